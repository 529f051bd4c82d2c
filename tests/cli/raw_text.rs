//! From raw text to plain translations.

use crate::support::{LAST, Run, Sandbox, TINY};

const LEARN: &str = "preprocess -s en -t de --joined-dictionary --tokenizer moses --bpe sentencepiece --vocab-size 60";

/// Has `train.{en,de}`, with words and full stops as people write them.
pub(crate) fn with_raw_text() -> Sandbox {
    let sandbox = Sandbox::new();
    for language in ["en", "de"] {
        let text =
            sandbox.text(&format!("text/train.{language}")).replace("@@ ", "").replace(" .", ".");
        sandbox.write(
            &format!("train.{language}"),
            text.lines().take(150).map(|line| format!("{line}\n")).collect::<String>(),
        );
    }
    sandbox
}

#[test]
fn a_model_translates_plain_text_with_nothing_beside_it() {
    let sandbox = with_raw_text();
    sandbox.run(&format!("{LEARN} --trainpref train --validpref train --destdir data"));
    let bleu = "--eval-bleu --best-checkpoint-metric bleu --maximize-best-checkpoint-metric --validate-interval 20";
    let run = sandbox.run(&format!("train data {TINY} --encoder-embed-dim 32 --lr 0.003 --warmup-updates 50 --max-epoch 60 --max-source-positions 40 --save-interval 20 {bleu}"));
    let scores = run.series("valid_bleu");
    assert!(scores[2] > scores[0] && scores[2] > 30.0, "{scores:?}");
    assert!(!run.logs("train_bleu"));
    sandbox.run(&format!("export {LAST} --out model.safetensors"));
    std::fs::remove_dir_all(sandbox.path("data")).unwrap();

    let output = sandbox.filter("translate model.safetensors", &sandbox.text("train.en"));
    let score = sandbox.filter("score --ref train.de --sacrebleu", &output);
    assert!(score.contains(&format!(" = {:.2} ", scores[2])), "{score} {scores:?}");

    let input = format!(
        "the dog sees the fox.\n\n  \r\n{}\nthe old bear hears the small eagle.",
        "the fox sees the dog. ".repeat(9)
    );
    let output = sandbox.filter(&format!("translate {LAST}"), &input);
    let lines: Vec<_> = output.lines().collect();
    assert_eq!(
        lines.iter().map(|line| line.starts_with("der ")).collect::<Vec<_>>(),
        [true, false, false, true, true]
    );
    assert!(
        lines[1].is_empty()
            && lines[2].is_empty()
            && !output.contains(['▁', '@'])
            && !output.contains(" .")
    );
    for search in ["", "--max-len-a 0.5 --max-len-b 1", "--sampling --beam 1"] {
        let outputs = ["", "--batch-size 1", "--buffer-size 2"]
            .map(|size| sandbox.filter(&format!("translate {LAST} {search} {size}"), &input));
        assert!(outputs[0] == outputs[1] && outputs[1] == outputs[2], "{search}");
    }
    let run =
        Run::of(&mut sandbox.on_cpu(["interactive", "--path", LAST]), "the dog sees the fox.\n")
            .succeeded();
    assert_eq!(run.texts("D-"), lines[..1]);
    assert!(run.texts("H-")[0].contains('▁'));
}

#[test]
fn a_table_gives_the_data_of_two_files() {
    let sandbox = with_raw_text();
    sandbox.write("train.en", sandbox.text("train.en") + "he said \"yes, sir\"\n");
    sandbox.write("train.de", sandbox.text("train.de") + "ja; gern\n");
    sandbox.run(&format!("{LEARN} --trainpref train --destdir files"));
    let [english, german] = ["train.en", "train.de"].map(|name| sandbox.text(name));
    let table = |row: &dyn Fn(&str, &str) -> String| {
        english.lines().zip(german.lines()).map(|(a, b)| row(a, b)).collect::<String>()
    };
    let quoted = |cell: &str| format!("\"{}\"", cell.replace('"', "\"\""));
    for (name, text) in [
        ("plain.tsv", table(&|a, b| format!("{a}\t{b}\n"))),
        ("quoted.tsv", table(&|a, b| format!("{}\t{}\r\n", quoted(a), quoted(b)))),
        (
            "excel.csv",
            "\u{feff}Pairs\r\n\r\nid;German;en_US\r\n".to_owned()
                + &table(&|a, b| format!("1;{};{}\r\n", quoted(b), quoted(a))),
        ),
        ("comma.csv", table(&|a, b| format!("{},{b}\n", quoted(a)))),
    ] {
        sandbox.write(name, text);
        sandbox.run(&format!("{LEARN} --trainpref {name} --destdir of-{name}"));
        assert!(!sandbox.list("files").is_empty());
        for file in sandbox.list("files") {
            assert!(
                sandbox.read(&format!("files/{file}"))
                    == sandbox.read(&format!("of-{name}/{file}")),
                "{name}: {file}"
            );
        }
    }
}

#[test]
fn faulty_rows_and_another_tokenizer_are_refused_and_leave_nothing() {
    let sandbox = with_raw_text();
    let count = || std::fs::read_dir(sandbox.path("")).unwrap().count();
    sandbox.write("a.tsv", "a\tb\n\nc\nd\te\n");
    sandbox.write("b.csv", "a,b\nc,\"d\ne,f\ng,h\ni,j\n");
    let before = count();
    sandbox.refuse(
        "preprocess -s en -t de --trainpref a.tsv",
        &["a.tsv, line 3", "expected 2 columns, found 1"],
    );
    sandbox.refuse("preprocess -s en -t de --trainpref b.csv", &["b.csv, line 2", "quote"]);
    for (name, text, parts) in [
        ("a.tsv", "Hello, you\tHallo\nYes, sir\n", ["line 2", "expected 2 columns"]),
        ("a.tsv", "id\ten\tde\tscore\n2\tEine Katze\t0.5\n", ["line 2", "expected 4 columns"]),
        ("b.csv", "en,de\nA dog,\"Ein Hund\nA cat,Eine Katze\n", ["line 2", "quote"]),
        ("b.csv", "fr,de\nchien,Hund\n", ["line 1", "not en and de"]),
    ] {
        sandbox.write(name, text);
        sandbox.refuse(&format!("preprocess -s en -t de --trainpref {name}"), &parts);
    }
    assert_eq!(count(), before);
    sandbox.run(&format!("{LEARN} --trainpref train"));
    sandbox.refuse("preprocess -s en -t de --joined-dictionary --bpe sentencepiece --testpref train --srcdict data-bin/dict.en.txt --bpe-model-src tokenizers/bpe.model --bpe-model-tgt tokenizers/bpe.model", &["tokenizer.en.json exists"]);
}

#[test]
fn a_stored_tokenizer_of_the_first_format_still_works() {
    let sandbox = Sandbox::new();
    for (language, pieces) in
        [("en", "the dog &@@ a@@ p@@ o@@ s@@ ;@@ s\n"), ("de", "▁ the ▁dog ' s\n")]
    {
        assert_eq!(
            sandbox.filter(
                &format!("tokenizer encode --from format/v1-tokenizer.{language}.json"),
                "the dog's\n"
            ),
            pieces
        );
    }
    sandbox.write(
        "new.json",
        sandbox.text("format/v1-tokenizer.en.json").replace("tokenizer\":1", "tokenizer\":3"),
    );
    sandbox.refuse("tokenizer encode --from new.json", &["new.json", "version 3"]);
}

#[test]
fn moses_keeps_the_abbreviations_that_it_was_stored_with() {
    let sandbox = Sandbox::new();
    for (version, tokens) in [(1, "Sra . Ruiz\n"), (2, "Sra. Ruiz\n")] {
        let line = format!("tokenizer encode --from format/v{version}-tokenizer.es.json");
        assert_eq!(sandbox.filter(&line, "Sra. Ruiz\n"), tokens);
    }
}

#[test]
fn the_dictionary_has_every_piece_of_a_given_model() {
    let sandbox = Sandbox::new();
    sandbox.write("train.en", "the dog\n");
    sandbox.write("valid.en", "Weber kaufte 7 Äpfel\n");
    let run = sandbox.run("preprocess --only-source -s en --bpe sentencepiece --sentencepiece-model tokenizers/unigram.model --trainpref train --validpref valid");
    assert_eq!(run.stderr.matches(" 0.000% replaced").count(), 2, "{}", run.stderr);
}

#[test]
fn columns_are_found_by_their_headings_or_by_flags() {
    let sandbox = Sandbox::empty();
    let tables = [
        ("source,de,en\nwiki,Danke,Thanks\n", ""),
        ("text_en,text_de\nThanks,Danke\n", ""),
        ("My corpus, second draft\n\nid,English,German\n,,\n1,Thanks,Danke\n", ""),
        ("source,de_clean,en_clean\nwiki,Danke,Thanks\n", ""),
        ("English (US),German (Germany)\nThanks,Danke\n", ""),
        ("EnglishText,GermanText\nThanks,Danke\n", ""),
        ("Danke,Thanks\n", ""),
        ("a,b,c\nThanks,x,Danke\n", "--source-column c --target-column a"),
        ("Thanks,x,Danke\n", "--source-column 3 --target-column 1"),
    ];
    for (index, (table, flags)) in tables.into_iter().enumerate() {
        sandbox.write("t.csv", table);
        sandbox.run(&format!(
            "preprocess -s de -t en --dataset-impl raw --trainpref t.csv --destdir {index} {flags}"
        ));
        let sides = ["de", "en"].map(|side| sandbox.text(&format!("{index}/train.de-en.{side}")));
        assert_eq!(sides, ["Danke\n", "Thanks\n"], "{table}");
    }
    for (table, parts) in [
        ("key,en\n1,One\n", ["t.csv, line 1", "not both de and en"]),
        ("source,text,translation\nwiki,Eins,One\n", ["either source or text", "--source-column"]),
        ("English,Tysk\nOne,Eins\n", ["t.csv, line 1", "--source-column"]),
        ("a,b,c,d\nde,en,Eins,One\nde,en,Zwei,Two\n", ["found 4", "--source-column"]),
        ("de_old,de_new,en\na,b,c\n", ["de_old and de_new", "--source-column"]),
        ("de,en\n\"Eins,One\nZwei\",Two\n", ["t.csv, line 2", "quote"]),
    ] {
        sandbox.write("t.csv", table);
        let run =
            Run::of(&mut sandbox.on_cpu("preprocess -s de -t en --trainpref t.csv".split(' ')), "");
        assert!(parts.iter().all(|part| run.stderr.contains(part)), "{}", run.stderr);
    }
}

#[test]
fn quotes_are_kept_where_they_are_the_sentences_own() {
    let sandbox = Sandbox::new();
    for (name, text, german) in [
        ("a.tsv", "He left.\t\"Er ging.\nShe came.\tSie kam.\"\n", "\"Er ging.\nSie kam.\"\n"),
        ("b.csv", "\"A dog\", \"Ein Hund\"\n", "Ein Hund\n"),
    ] {
        sandbox.write(name, text);
        sandbox.run(&format!(
            "preprocess -s en -t de --dataset-impl raw --trainpref {name} --destdir of-{name}"
        ));
        assert_eq!(sandbox.text(&format!("of-{name}/train.en-de.de")), german);
    }
}

#[test]
fn stored_tokenizers_follow_their_dictionaries_and_outlive_a_flag_for_one_stage() {
    let sandbox = with_raw_text();
    sandbox.run(&format!("{LEARN} --trainpref train --validpref train"));
    sandbox.run("preprocess -s en -t de --testpref train --joined-dictionary --srcdict data-bin/dict.en.txt");
    assert!(
        sandbox.read("data-bin/test.en-de.de.bin") == sandbox.read("data-bin/train.en-de.de.bin")
    );
    sandbox.run(&format!("train data-bin {TINY} --max-update 1 --tokenizer moses"));
    assert!(
        sandbox
            .run("inspect checkpoints")
            .stdout
            .contains("target tokenizer: Moses (de), then SentencePiece")
    );
    sandbox.refuse(&format!("translate {LAST} -s de"), &["source_lang: \"en\" -> \"de\""]);
    sandbox.refuse(
        &format!("export {LAST} --out checkpoints/checkpoint_best.pt"),
        &["is a checkpoint"],
    );
    sandbox.refuse("preprocess -s en -t de --trainpref train --vocab-size 50", &["--bpe"]);
}

#[test]
fn a_word_list_without_newmm_is_refused() {
    let sandbox = with_raw_text();
    for line in ["preprocess -s en -t de --trainpref train", "tokenizer train train.en --out model"]
    {
        sandbox
            .refuse(&format!("{line} --word-list train.en"), &["--word-list", "--tokenizer newmm"]);
    }
}

#[test]
fn moses_is_undone_for_bleu_although_only_subwords_are_stored() {
    let sandbox = Sandbox::new();
    sandbox.write("train.en", "it is here\n");
    sandbox.write("train.de", "es ist &quot; hier &quot; .\n");
    sandbox.run("preprocess -s en -t de --trainpref train --validpref train --joined-dictionary --bpe subword_nmt --vocab-size 2");
    let flags = "--max-update 1 --eval-bleu --eval-bleu-print-samples --eval-bleu-detok moses";
    let messages = sandbox.run(&format!("train data-bin {TINY} {flags}")).stderr;
    assert!(messages.contains("example reference: es ist \"hier\"."), "{messages}");
}
