//! One model for many directions, and synthetic pairs. tests/fixtures/make_languages.py ran fairseq.

use std::collections::BTreeMap;

use crate::parity::{Case, assert_same_line, assert_same_record};
use crate::support::{LAST, Run, Sandbox, TINY, assert_close};

const PAIRS: &str = "--lang-pairs en-de,en-fr,cs-en";
const SPLITS: &str = "--trainpref languages/train --validpref languages/valid";

fn with_data() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .run(&format!("preprocess {PAIRS} {SPLITS} --srcdict languages/dict.txt --destdir many"));
    sandbox
}

/// fairseq has no keys for a single direction.
fn without_directions(record: &str) -> String {
    let is_shared = |field: &&str| !field.split(':').next().unwrap().contains('-');
    record.split(", ").filter(is_shared).collect::<Vec<_>>().join(", ")
}

#[test]
fn every_case_gives_fairseqs_output() {
    let sandbox = with_data();
    for name in sandbox.list("joined").iter().filter(|name| name.starts_with("valid.")) {
        let copy = format!("joined/{}", name.replace("valid", "train1"));
        sandbox.write(&copy, sandbox.read(&format!("joined/{name}")));
    }
    let cases: BTreeMap<String, Case> =
        serde_json::from_slice(&sandbox.read("languages/expected.json")).unwrap();
    assert_eq!(cases.len(), 10);
    for (name, Case { arguments, mut output }) in cases {
        println!("{name}");
        let run =
            Run::of(&mut sandbox.on_cpu(arguments.iter().map(String::as_str)), "").succeeded();
        let mut lines: Vec<_> = run.stdout.lines().map(str::to_owned).collect();
        assert_eq!(lines.len(), output.len());
        if arguments[0] == "train" {
            for (line, wanted) in lines.iter().zip(&output) {
                assert_same_record(&without_directions(line), wanted);
            }
            continue;
        }
        // This task of fairseq's shuffles sentences of one length.
        for each in [&mut lines, &mut output] {
            each.sort_by_key(|line| line[2..].split('\t').next().unwrap().parse::<u32>().ok());
        }
        lines.iter().zip(&output).for_each(|(line, wanted)| assert_same_line(line, wanted));
    }
}

#[test]
fn validation_reports_each_direction_as_if_it_were_alone() {
    let sandbox = with_data();
    let line = "validate many --path languages/many.pt --log-format json --eval-bleu --eval-chrf \
                --eval-bleu-args {\"beam\":1,\"max_len_b\":15}";
    let all = sandbox.run(line);
    let mut scores = Vec::new();
    for (source, target) in [("en", "de"), ("en", "fr"), ("cs", "en")] {
        let alone = sandbox.run(&format!("{line} -s {source} -t {target}"));
        for key in ["valid_loss", "valid_bleu", "valid_chrf"] {
            let own = all.series(&format!("{key}_{source}-{target}"));
            assert_close(&own, &alone.series(key), 0.0015, key);
        }
        scores.extend(alone.series("valid_bleu"));
    }
    assert!(scores[0] > 20.0 && scores[0] != scores[1], "{scores:?}");
    assert_close(&all.series("valid_bleu"), &[scores.iter().sum::<f64>() / 3.0], 0.011, "the mean");
}

#[test]
fn a_sampled_run_resumes_to_the_same_bits_and_its_model_remembers_the_tags() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("preprocess {PAIRS} {SPLITS} --bpe sentencepiece --vocab-size 300"));
    let tags =
        format!("{PAIRS} --encoder-langtok src --decoder-langtok --sampling-method temperature");
    let train = format!("train data-bin {TINY} {tags} --encoder-embed-dim 32 --max-update");
    sandbox.run(&format!("{train} 300 --no-epoch-checkpoints --save-dir whole"));
    for updates in [17, 300] {
        sandbox.run(&format!("{train} {updates} --no-epoch-checkpoints"));
    }
    assert!(sandbox.tensors(LAST) == sandbox.tensors("whole/checkpoint_last.safetensors"));

    sandbox.run(&format!("export {LAST} --out model.safetensors"));
    let translate = |flags: &str| {
        sandbox.filter(&format!("translate model.safetensors {flags}"), "The dog sees a mouse.\n")
    };
    assert!(translate("-t de").starts_with("Der Hund"));
    assert!(translate("-s en -t fr").starts_with("Le chien"));
    sandbox.refuse("translate model.safetensors -s en", &["--target-lang", "de"]);
    sandbox.refuse("translate model.safetensors -s en -t ger", &["\"ger\""]);
    let line = "generate data-bin --path model.safetensors -s en -t fr --gen-subset valid";
    assert!(sandbox.run(line).texts("H-").iter().all(|text| !text.contains("__fr__")));
    let kept = sandbox.run(&format!("{line} --keep-inference-langtok"));
    assert!(kept.texts("H-").iter().all(|text| text.starts_with("__fr__ ")));
}

#[test]
fn directions_that_cannot_work_are_refused() {
    let sandbox = with_data();
    let line = format!("train many {TINY} --decoder-langtok --max-update 1");
    sandbox.refuse(&format!("{line} --lang-pairs en-de,en-es"), &["dict.es.txt"]);
    sandbox.refuse(&format!("{line} --lang-pairs en-de,ende"), &["ende"]);
    sandbox.refuse(&format!("{line} {PAIRS} --langs en,de,fr"), &["cs", "--langs"]);
    sandbox.refuse(&format!("{line} {PAIRS} --sampling-weights {{'en-de':1}}"), &["en-fr"]);
    sandbox.write("many/dict.fr.txt", "autre 1\n".to_owned() + &sandbox.text("many/dict.fr.txt"));
    sandbox.refuse(&format!("{line} {PAIRS}"), &["dictionaries", "fr"]);
}

#[test]
fn a_chosen_symbol_stays_whole_in_every_tokenizer() {
    let sandbox = Sandbox::with_models(&["marian", "m2m100", "bart"]);
    let kinds = [
        "--tokenizer moses",
        "--bpe sentencepiece --vocab-size 80",
        "--tokenizer moses --bpe subword_nmt --vocab-size 20",
        "--vocab-from marian",
        "--vocab-from m2m100",
        "--vocab-from bart",
    ];
    for (index, flags) in kinds.iter().enumerate() {
        let symbols = "--user-defined-symbols >>pt<<,<2x>";
        sandbox
            .run(&format!("preprocess -s en -t de {SPLITS} {flags} {symbols} --destdir {index}"));
        let from = format!("--from {index}/tokenizer.en.json");
        let tokens =
            sandbox.filter(&format!("tokenizer encode {from}"), ">>pt<< The dog <2x> sees.\n");
        assert!(tokens.starts_with(">>pt<< ") && tokens.contains(" <2x> "), "{flags}: {tokens}");
        let dictionary = sandbox.text(&format!("{index}/dict.en.txt"));
        assert!(dictionary.lines().any(|line| line.starts_with(">>pt<< ")), "{flags}");
        let text = sandbox.filter(&format!("tokenizer decode {from}"), &tokens);
        assert_eq!(text, ">>pt<< The dog <2x> sees.\n", "{flags}");
    }
}

#[test]
fn synthetic_pairs_are_tagged_and_follow_the_upsampled_real_ones() {
    let sandbox = Sandbox::new();
    let flags =
        "--syntheticpref languages/valid --bpe sentencepiece --vocab-size 200 --joined-dictionary";
    sandbox.run(&format!("preprocess -s en -t de {SPLITS} {flags}"));
    let run = sandbox.run(&format!(
        "train data-bin {TINY} --upsample-primary 3 --max-epoch 1 --max-tokens 99999"
    ));
    assert_eq!(run.series("train_bsz")[0] * run.series("train_num_updates")[0], 3.0 * 100.0 + 16.0);
    let sources = |split: &str| {
        let run = sandbox.run(&format!(
            "generate data-bin --path {LAST} --gen-subset {split} --score-reference"
        ));
        run.texts("S-").into_iter().map(str::to_owned).collect::<Vec<_>>()
    };
    assert_eq!(
        sources("train1"),
        Vec::from_iter(sources("valid").iter().map(|line| format!("<BT> {line}")))
    );
}
