//! Exports for Transformers and fairseq. `.ci/exports.py` runs them in those programs.

use serde_json::{Value, json};

use crate::raw_text::with_raw_text;
use crate::support::{LAST, Sandbox, TINY};

#[test]
fn an_exported_pt_is_the_same_model() {
    let sandbox = Sandbox::new();
    for name in ["post", "pre"] {
        sandbox.run(&format!("export models/{name}.pt --format fairseq --out {name}.pt"));
        let [before, after] = ["models/", ""]
            .map(|folder| sandbox.run(&format!("generate joined --path {folder}{name}.pt")).stdout);
        assert!(before.contains("\nH-"));
        assert_eq!(before, after);
    }
    sandbox
        .refuse("export post.pt --format fairseq --out post.pt", &["both an input and the output"]);
}

#[test]
fn transformers_gets_the_class_that_fits_and_fairseqs_ids() {
    let sandbox = with_raw_text();
    sandbox.run("preprocess -s en -t de --joined-dictionary --bpe sentencepiece --vocab-size 60 --trainpref train");
    let pre = "--encoder-normalize-before --decoder-normalize-before";
    let json = |name| serde_json::from_str::<Value>(&sandbox.text(name)).unwrap();
    for (flags, kind) in [
        (String::new(), "fsmt"),
        (pre.to_owned(), "m2m_100"),
        ("--layernorm-embedding".to_owned(), "bart"),
        (format!("{pre} --layernorm-embedding"), "mbart"),
        (format!("{pre} --decoder-learned-pos"), "pegasus"),
    ] {
        sandbox.run(&format!(
            "train data-bin {TINY} {flags} --max-update 1 --disable-validation --save-dir {kind}"
        ));
        sandbox.run(&format!("export {kind}/checkpoint_last.safetensors --format hf --out hf"));
        assert_eq!(json("hf/config.json")["model_type"], kind);
        assert!(
            sandbox
                .tensors("hf/model.safetensors")
                .contains_key("model.decoder.layers.0.fc1.weight")
        );
    }
    let commonest = sandbox.text("data-bin/dict.en.txt").split(' ').next().unwrap().to_owned();
    assert_eq!(
        json!(["<pad>", &commonest].map(|symbol| json("hf/vocab.json")[symbol].clone())),
        json!([1, 4])
    );
    assert!(sandbox.read("hf/source.spm") == sandbox.read("data-bin/tokenizer.en.model"));
    sandbox.refuse("translate hf/model.safetensors", &["export for Transformers"]);
}

#[test]
fn what_transformers_cannot_hold_is_refused() {
    let sandbox = Sandbox::new();
    sandbox
        .refuse("export models/pre.pt --format hf --out hf", &["encoder is 10 wide", "decoder 15"]);
    sandbox.run(&format!("train joined {TINY} --encoder-normalize-before --max-update 1"));
    sandbox.refuse(&format!("export {LAST} --format hf --out hf"), &["pre-norm on one side"]);
    assert!(!sandbox.path("hf").exists());
    sandbox.run("export models/post.pt --data joined --out model.safetensors");
    sandbox.refuse("export model.safetensors --format hf --out .", &["would replace"]);
    assert_eq!(
        sandbox.filter("translate model.safetensors", "the dog\n"),
        sandbox.filter("translate models/post.pt --data joined", "the dog\n")
    );
}
