//! Decoding that cannot be compared with fairseq, whose n-gram blocking does nothing on a CPU and
//! whose samples come from another random number generator.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::{Run, Sandbox};

const GENERATE: &str = "generate joined --path models/post.pt";

fn has_repeat(text: &&str, size: usize) -> bool {
    let words = text.split(' ').collect::<Vec<_>>();
    let mut seen = HashSet::new();
    !words.windows(size).all(|ngram| seen.insert(ngram))
}

#[test]
fn blocked_ngrams_do_not_repeat() {
    let sandbox = Sandbox::new();
    let flags = "--min-len 20 --max-len-b 24 --nbest 5";
    assert!(
        sandbox
            .run(&format!("{GENERATE} {flags}"))
            .texts("H-")
            .iter()
            .any(|text| has_repeat(text, 3))
    );
    for size in 1..=3 {
        let run = sandbox.run(&format!("{GENERATE} {flags} --no-repeat-ngram-size {size}"));
        assert_eq!(run.texts("H-").len(), 60);
        assert!(!run.texts("H-").iter().any(|text| has_repeat(text, size)));
    }
}

#[test]
fn sampling_from_the_likeliest_token_is_greedy_search() {
    let sandbox = Sandbox::new();
    let greedy = sandbox.run(&format!("{GENERATE} --beam 1")).stdout;
    assert!(greedy.contains("\nH-"));
    for flags in ["--sampling-topk 1", "--sampling-topp 0.001"] {
        assert_eq!(sandbox.run(&format!("{GENERATE} --beam 1 --sampling {flags}")).stdout, greedy);
    }
}

#[test]
fn samples_follow_the_models_probabilities_and_the_seed() {
    let sandbox = Sandbox::new();
    let sample = |flags: &str| {
        let line = format!(
            "interactive joined --path models/post.pt --sampling --beam 40 --nbest 40 --max-len-b 1 --buffer-size 100 {flags}"
        );
        Run::of(
            &mut sandbox.on_cpu(line.split_whitespace()),
            &"the old dog sees the fox .\n".repeat(100),
        )
        .succeeded()
    };
    let run = sample("--temperature 2");
    let words = run.texts("H-");
    assert_eq!(words.len(), 4000);
    let chance = |index: usize| {
        run.texts("P-")[index].split(' ').next().unwrap().parse::<f64>().unwrap().exp2()
    };
    let first_of_each: Vec<usize> =
        (0..words.len()).filter(|&index| !words[..index].contains(&words[index])).collect();
    let total: f64 = first_of_each.iter().map(|&index| chance(index)).sum();
    for index in first_of_each {
        let count = words.iter().filter(|word| **word == words[index]).count();
        let wanted = 4000.0 * chance(index) / total;
        assert!(
            (count as f64 - wanted).abs() < 4.0 * wanted.sqrt(),
            "{}: {count}, not {wanted}",
            words[index]
        );
    }

    assert_eq!(sample("--temperature 2 --batch-size 7").texts("H-"), words);
    assert_ne!(sample("--temperature 2 --seed 2").texts("H-"), words);
    assert_eq!(
        sample("--temperature 9 --sampling-topk 3")
            .texts("H-")
            .into_iter()
            .collect::<HashSet<_>>()
            .len(),
        3
    );
}

#[test]
fn a_prefix_longer_than_the_reference_gives_the_reference() {
    let run = Sandbox::new().run(&format!("{GENERATE} --prefix-size 99"));
    let references: Vec<_> =
        run.texts("T-").iter().map(|text| text.replace("<<unk>>", "<unk>")).collect();
    assert_eq!(run.texts("H-"), references);
}

#[test]
fn a_lower_limit_on_length_is_obeyed() {
    let sandbox = Sandbox::new();
    let short =
        sandbox.text("text/test.en").lines().filter(|line| line.split(' ').count() < 8).count();
    let flags = "--max-source-positions 8 --skip-invalid-size-inputs-valid-test";
    assert_eq!(sandbox.run(&format!("{GENERATE} {flags}")).texts("H-").len(), short);
    let validate = format!(
        "validate joined --path models/post.pt --valid-subset test --log-format json {flags}"
    );
    assert_eq!(sandbox.run(&validate).series("test_bsz"), [short as f64]);
}

#[test]
fn shards_and_result_files_hold_the_same_lines() {
    let sandbox = Sandbox::new();
    let sorted = |text: &str| {
        let mut lines: Vec<String> =
            text.lines().filter(|line| !line.starts_with("Generate")).map(str::to_owned).collect();
        assert!(!lines.is_empty());
        lines.sort();
        lines
    };
    let shards = [0, 1].map(|shard| {
        assert_eq!(
            sandbox
                .run(&format!(
                    "{GENERATE} --batch-size 2 --num-shards 2 --shard-id {shard} --results-path r"
                ))
                .stdout,
            ""
        );
        sandbox.text("r/generate-test.txt")
    });
    assert_eq!(sorted(&shards.concat()), sorted(&sandbox.run(GENERATE).stdout));
}

#[test]
fn interactive_answers_each_line_before_it_reads_the_next() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.on_cpu("interactive joined --path models/post.pt".split(' '));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
    for (id, line) in ["", "the dog sees the fox ."].into_iter().enumerate() {
        writeln!(input, "{line}").unwrap();
        let answer: Vec<_> = output.by_ref().take(5).map(Result::unwrap).collect();
        assert_eq!(answer[0], format!("S-{id}\t{line}"));
        assert!(answer[4].starts_with(&format!("P-{id}\t")));
    }
    // Once no one reads, it ends quietly.
    drop(output);
    writeln!(input, "the fox").unwrap();
    assert!(child.wait().unwrap().success());
}
