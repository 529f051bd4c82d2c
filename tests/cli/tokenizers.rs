//! `tokenizer` and `score`, beside what the usual tools printed in tests/fixtures/tokenizers/make_tokenizers.py.

use std::collections::BTreeMap;

use crate::support::{Run, Sandbox};

fn expected(sandbox: &Sandbox, part: &str) -> BTreeMap<String, Vec<String>> {
    let all: BTreeMap<String, _> = serde_json::from_str::<BTreeMap<_, BTreeMap<_, _>>>(
        &sandbox.text("tokenizers/expected.json"),
    )
    .unwrap();
    assert!(!all[part].is_empty());
    all[part].clone()
}

#[test]
fn pieces_tokens_and_scores_are_the_usual_tools() {
    let sandbox = Sandbox::new();
    let text = sandbox.text("tokenizers/text");
    for (line, wanted) in expected(&sandbox, "cases") {
        let output = sandbox
            .filter(&line, &text)
            .replace(concat!("ferroseq-", env!("CARGO_PKG_VERSION")), "VERSION");
        assert_eq!(output.lines().collect::<Vec<_>>(), wanted, "{line}");
    }
    for (language, wanted) in expected(&sandbox, "joined") {
        let flags = format!("--tokenizer moses -s {language} --bpe-codes tokenizers/codes");
        let pieces = sandbox.filter(&format!("tokenizer encode {flags}"), &text);
        assert_eq!(
            sandbox
                .filter(&format!("tokenizer decode {flags}"), &pieces)
                .lines()
                .collect::<Vec<_>>(),
            wanted
        );
    }
}

#[test]
fn pieces_are_joined_as_sentencepiece_joins_them() {
    let sandbox = Sandbox::new();
    for (model, lines) in expected(&sandbox, "decoded") {
        let (pieces, texts): (Vec<_>, Vec<_>) =
            lines.iter().map(|line| line.split_once('\t').unwrap()).unzip();
        let line = format!("tokenizer decode --sentencepiece-model tokenizers/{model}");
        let output = sandbox.filter(&line, &pieces.join("\n"));
        assert_eq!(output.lines().collect::<Vec<_>>(), texts, "{model}");
    }
}

#[test]
fn fastbpes_codes_split_as_they_do_there() {
    let sandbox = Sandbox::new();
    let wanted = &expected(&sandbox, "fastbpe")["fast.codes"];
    let tokens = |line: &str| -> Vec<String> {
        line.split(' ').filter(|token| !token.is_empty()).map(str::to_owned).collect()
    };
    for flag in ["--bpe fastbpe", ""] {
        let line = format!("tokenizer encode {flag} --bpe-codes tokenizers/fast.codes");
        let output = sandbox.filter(&line, &sandbox.text("tokenizers/text"));
        assert_eq!(
            Vec::from_iter(output.lines().map(tokens)),
            Vec::from_iter(wanted.iter().map(|line| tokens(line)))
        );
    }
}

#[test]
fn moses_knows_each_languages_abbreviations() {
    let sandbox = Sandbox::new();
    let languages = expected(&sandbox, "abbreviated");
    assert!(languages.len() >= 38);
    for (language, lines) in languages {
        let line = format!("tokenizer encode --tokenizer moses -s {language}");
        assert_eq!(sandbox.filter(&line, &lines[0]).trim_end(), lines[1], "{language}");
    }
}

#[test]
fn chinese_is_scored_by_its_characters_or_warned_of() {
    let sandbox = Sandbox::empty();
    sandbox.write("references", "小猫在花园里追蝴蝶。\n");
    let score = |flags: &str| {
        let line = format!("score --ref references --sacrebleu {flags}");
        Run::of(&mut sandbox.on_cpu(line.split_whitespace()), "小猫在花园里追小鸟。\n").succeeded()
    };
    assert!(score("").stderr.contains("--tokenize zh"));
    let run = score("--tokenize zh");
    assert!(
        run.stdout.contains(" 80.0/66.7/62.5/57.1 ") && run.stderr.is_empty(),
        "{}",
        run.stdout
    );
}

#[test]
fn learned_codes_are_subword_nmts() {
    let sandbox = Sandbox::new();
    sandbox.run("tokenizer train tokenizers/text --bpe subword_nmt --vocab-size 30 --out codes");
    assert_eq!(sandbox.text("codes"), sandbox.text("tokenizers/codes"));
}

#[test]
fn a_learned_unigram_model_finds_words_and_loses_nothing() {
    let sandbox = Sandbox::new();
    sandbox.run("tokenizer train text/train.en --vocab-size 45 --out en.model");
    let pieces =
        sandbox.filter("tokenizer encode --sentencepiece-model en.model", "the tiger  sees Ωx\n");
    assert!(pieces.starts_with("▁the ▁tiger ▁see"), "{pieces}");
    assert_eq!(
        sandbox.filter("tokenizer decode --sentencepiece-model en.model", &pieces),
        "the tiger sees Ωx\n"
    );
    sandbox.refuse(
        "tokenizer train text/train.en --vocab-size 9 --out en.model",
        &["--vocab-size 9 has no room"],
    );
}

#[test]
fn thai_words_and_spaces_come_back() {
    let sandbox = Sandbox::new();
    sandbox.write("words", "แมว\r\nกิน\r\nปลา\r\nและ\r\nหมา\r\n");
    let text = "แมวกินปลา และหมากิน\n";
    let flags = "--tokenizer newmm --word-list words";
    let tokens = sandbox.filter(&format!("tokenizer encode {flags}"), text);
    assert_eq!(tokens, "แมว กิน ปลา <space> และ หมา กิน\n");
    assert_eq!(sandbox.filter(&format!("tokenizer decode {flags}"), &tokens), text);
    sandbox.refuse("tokenizer encode --tokenizer newmm", &["--word-list"]);
}

#[test]
fn damaged_models_are_named() {
    let sandbox = Sandbox::new();
    sandbox.write("cut.model", &sandbox.read("tokenizers/unigram.model")[..700]);
    sandbox.refuse(
        "tokenizer encode --sentencepiece-model cut.model",
        &["cut.model", "not a usable SentencePiece model"],
    );
    sandbox.write("codes", "#version: 0.2\na b\nc\n");
    sandbox.refuse("tokenizer encode --bpe-codes codes", &["codes: line 3", "two symbols"]);
    sandbox.refuse("tokenizer encode --bpe sentencepiece", &["--sentencepiece-model"]);
}
