use std::io::Write;

use crate::support::{Sandbox, expected};

#[track_caller]
fn assert_same_files(sandbox: &Sandbox, made: &str, wanted: &str) {
    assert!(!sandbox.list(wanted).is_empty());
    let mut names = sandbox.list(made);
    // fairseq keeps no text beside a dataset.
    names.retain(|name| name.starts_with("dict.") || !name.ends_with(".txt"));
    assert_eq!(names, sandbox.list(wanted));
    for name in sandbox.list(wanted) {
        assert!(
            sandbox.read(&format!("{made}/{name}")) == sandbox.read(&format!("{wanted}/{name}")),
            "{made}/{name} differs"
        );
    }
}

#[test]
fn the_files_are_fairseqs_byte_for_byte() {
    let sandbox = Sandbox::new();
    for (name, flags) in expected()["preprocess"].as_object().unwrap() {
        sandbox.run(&format!(
            "preprocess {} --workers 4 --destdir our-{name}",
            flags.as_str().unwrap()
        ));
        assert_same_files(&sandbox, &format!("our-{name}"), name);
    }
}

#[test]
fn text_as_people_save_it_gives_the_clean_files() {
    let sandbox = Sandbox::new();
    let clean = sandbox.text("text/train.de");
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        format!("\u{FEFF}{clean}").encode_utf16().flat_map(order).collect()
    };
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(clean.as_bytes()).unwrap();
    let variants: [(&str, Vec<u8>); 9] = [
        ("de", clean.replace('\n', "\r\n").into()),
        ("de", clean.replace('\n', "\r").into()),
        ("de", clean.replace(" den ", "\rden ").into()),
        ("de", format!("\u{FEFF}{clean}").into()),
        ("de", clean.trim_end().into()),
        ("de", format!("{clean}\n \n").into()),
        ("de", utf16(u16::to_le_bytes)),
        ("de", utf16(u16::to_be_bytes)),
        ("de.gz", gzip.finish().unwrap()),
    ];
    let flags = expected()["preprocess"]["joined"].as_str().unwrap().to_owned();
    for (index, (ending, bytes)) in variants.into_iter().enumerate() {
        sandbox.write(&format!("v{index}.en"), sandbox.read("text/train.en"));
        sandbox.write(&format!("v{index}.{ending}"), bytes);
        sandbox.run(&format!("preprocess {flags} --trainpref v{index} --destdir out{index}"));
        assert_same_files(&sandbox, &format!("out{index}"), "joined");
    }
}

#[test]
fn a_corpus_of_many_blocks_keeps_its_order_and_a_large_dictionary_takes_32_bits() {
    const LINES: u32 = 300_000;
    let sandbox = Sandbox::new();
    let text: String = (0..LINES).map(|line| format!("common word-{line:07}\n")).collect();
    sandbox.write("many", text);
    sandbox.run("preprocess --only-source --trainpref many --destdir out");
    let wanted: Vec<u8> =
        (0..LINES).flat_map(|line| [4, 5 + line, 2]).flat_map(u32::to_le_bytes).collect();
    assert!(sandbox.read("out/train.bin") == wanted);
    assert_eq!(sandbox.read("out/train.idx")[17], 9, "the code of u32");
}

#[test]
fn every_layout_trains_alike() {
    let sandbox = Sandbox::new();
    let losses = ["mmap", "lazy", "raw"].map(|layout| {
        sandbox.run(&format!("preprocess -s en -t de --trainpref text/train --joined-dictionary --dataset-impl {layout} --destdir as-{layout}"));
        let flags = "--max-update 4 --log-interval 1 --no-save --disable-validation";
        sandbox.run(&format!("train as-{layout} {} {flags}", crate::support::TINY)).series("loss")
    });
    assert_eq!(losses[0].len(), 4);
    assert!(losses[0] == losses[1] && losses[0] == losses[2]);
}

#[test]
fn faulty_text_is_refused_before_anything_is_written() {
    let sandbox = Sandbox::new();
    let line = "preprocess -s en -t de --trainpref text/train --validpref bad --destdir out";
    sandbox.write("bad.en", "a\nb\nc\n");
    sandbox.refuse(line, &["cannot read bad.de"]);
    sandbox.write("bad.de", "a\nb\n");
    sandbox.refuse(line, &["bad.en has 3 lines but bad.de has 2"]);
    sandbox.write("bad.de", b"a\nB\xE4r\nc\n");
    sandbox.refuse(line, &["bad.de, line 2: byte 2 (0xE4)", "iconv"]);
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_joined_dictionary_has_both_languages_even_if_one_is_written() {
    let sandbox = Sandbox::new();
    sandbox.run("preprocess -s en -t de --trainpref text/train --joined-dictionary --only-source --destdir out");
    assert_eq!(sandbox.text("out/dict.en.txt"), sandbox.text("joined/dict.en.txt"));
}

#[test]
fn text_that_would_hide_the_new_dataset_is_refused() {
    let line = "preprocess -s en -t de --testpref text/valid --srcdict raw/dict.en.txt --joined-dictionary --destdir raw";
    Sandbox::new().refuse(line, &["raw/test.en-de.en is text"]);
}

#[test]
fn an_existing_dictionary_is_kept_unless_the_new_one_is_the_same() {
    let sandbox = Sandbox::new();
    let before = sandbox.read("joined/dict.en.txt");
    sandbox
        .run("preprocess -s en -t de --trainpref text/train --joined-dictionary --destdir joined");
    sandbox.refuse(
        "preprocess -s en -t de --trainpref text/test --destdir joined",
        &["dict.en.txt exists", "--srcdict"],
    );
    assert_eq!(sandbox.read("joined/dict.en.txt"), before);
}

/// They were short for `--source-lang` and `--target-lang` before there was a `--source-column`.
#[test]
fn source_and_target_name_the_languages() {
    let sandbox = Sandbox::new();
    sandbox.run("preprocess --source en --target de --trainpref text/train --destdir short");
    assert!(sandbox.path("short/train.en-de.de.bin").exists());
}
