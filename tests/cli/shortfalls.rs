//! Translations and scores that are worse than they look are mended, or warned of.

use crate::support::{LAST, Run, Sandbox, TINY};

fn fed(sandbox: &Sandbox, line: &str, input: &str) -> Run {
    Run::of(&mut sandbox.on_cpu(line.split_whitespace()), input).succeeded()
}

#[test]
fn a_translation_may_grow_with_its_source_and_one_that_is_cut_off_is_counted() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("train joined {TINY} --lr 0 --max-update 1"));
    let source = "the dog sees the fox . ".repeat(20);
    let lengths = ["", "--max-len-b 200"].map(|flag| {
        // With this least length an untrained model does not stop by itself in time.
        let run =
            fed(&sandbox, &format!("translate {LAST} --beam 1 --min-len 200 {flag}"), &source);
        assert!(run.stderr.contains("1 of 1 translations were cut off"), "{}", run.stderr);
        run.stdout.split(' ').count()
    });
    assert_eq!(lengths, [3 * 121, 200]);
}

#[test]
fn input_that_the_model_cannot_read_is_warned_of() {
    let sandbox = Sandbox::new();
    sandbox.write("train.en", "un café\n");
    sandbox.write("train.de", "a coffee\n");
    sandbox.run("preprocess -s en -t de --trainpref train --validpref train --joined-dictionary");
    sandbox.run(&format!("train data-bin {TINY} --max-update 1"));
    let warnings = |input| fed(&sandbox, &format!("translate {LAST} --max-len-b 3"), input).stderr;
    let [known, unknown, decomposed] = ["un café", "ein Tee", "un cafe\u{301}"].map(warnings);
    assert!(!known.contains("<unk>") && !known.contains("NFC"), "{known}");
    assert!(unknown.contains("2 of the input's 2 tokens are <unk>"), "{unknown}");
    assert!(decomposed.contains("convert it to NFC"), "{decomposed}");
}

#[test]
fn a_paragraph_gives_its_sentences_translations() {
    let sandbox = Sandbox::new();
    sandbox.run("export models/post.pt --data joined --out model.safetensors");
    let translate = "translate model.safetensors --max-len-b 12";
    let apart = sandbox.filter(translate, "the dog sees the fox .\nthe old fox sees the dog .\n");
    let paragraph = "the dog sees the fox . the old fox sees the dog .\n\n";
    assert_eq!(
        sandbox.filter(&format!("{translate} --split-sentences"), paragraph),
        apart.replacen('\n', " ", 1) + "\n"
    );
}

#[test]
fn unknown_words_are_copied_or_looked_up() {
    let sandbox = Sandbox::new();
    sandbox.run("export models/post.pt --data joined --out model.safetensors");
    sandbox.write("glossary", "wombat Beuteltier\n");
    for (flag, word) in
        [("", "<unk>"), ("--replace-unk", "wombat"), ("--replace-unk glossary", "Beuteltier")]
    {
        let line = format!("translate model.safetensors --unkpen=-1000 --max-len-b 1 {flag}");
        assert_eq!(sandbox.filter(&line, "the wombat sees the fox .\n").trim_end(), word);
    }
}

#[test]
fn bleu_is_against_the_references_as_they_were_given() {
    let sandbox = Sandbox::new();
    // Moses cannot put these spaces back, and the dictionary lacks the last word.
    let references = sandbox.text("text/valid.de").replace("@@ ", "").replace(" .", " Ωmega .");
    sandbox.write("valid.de", &references);
    sandbox.write("valid.en", sandbox.text("text/valid.en").replace("@@ ", ""));
    for language in ["en", "de"] {
        let text = sandbox.text(&format!("text/train.{language}")).replace("@@ ", "");
        sandbox.write(&format!("train.{language}"), text);
    }
    sandbox.run("preprocess -s en -t de --trainpref train --validpref valid --joined-dictionary --tokenizer moses");
    let train = format!(
        "train data-bin {TINY} --max-epoch 6 --validate-interval 6 --save-interval 6 --eval-bleu"
    );
    let logged = sandbox.run(&train).series("valid_bleu")[0];
    let translations = sandbox.filter(&format!("translate {LAST}"), &sandbox.text("valid.en"));
    let truth = sandbox.filter("score --ref valid.de --sacrebleu", &translations);
    let figures = truth.split_once(" = ").unwrap().1.trim_end();
    let score: f64 = figures.split(' ').next().unwrap().parse().unwrap();
    assert!(score > 0.0 && (logged - score).abs() < 0.011, "{logged} and {truth}");

    let generate =
        format!("generate data-bin --path {LAST} --gen-subset valid --scoring sacrebleu");
    let run = sandbox.run(&generate);
    assert!(run.stdout.trim_end().ends_with(figures), "{} and {truth}", run.stdout);
    std::fs::remove_file(sandbox.path("data-bin/valid.en-de.de.txt")).unwrap();
    assert!(sandbox.run(&generate).stderr.contains("is not the true score"));
}

#[test]
fn a_path_that_exists_is_not_split() {
    let sandbox = Sandbox::new();
    sandbox.write("12:30,a.pt", sandbox.read("models/post.pt"));
    let generate = |path: &str| sandbox.run(&format!("generate joined --path {path}")).stdout;
    assert_eq!(generate("12:30,a.pt"), generate("models/post.pt"));
    assert_eq!(generate("12:30,a.pt:12:30,a.pt"), generate("models/post.pt:models/post.pt"));
    for language in ["en", "de"] {
        sandbox.write(&format!("a,b.{language}"), sandbox.read(&format!("text/valid.{language}")));
    }
    sandbox.run("preprocess -s en -t de --trainpref text/train --validpref a,b");
    assert!(!sandbox.path("data-bin/valid1.en-de.en.bin").exists());
}
