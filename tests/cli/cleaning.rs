//! `preprocess` dropping training pairs.

use crate::support::Sandbox;

const LINE: &str = "preprocess -s en -t de --trainpref train --validpref valid --dataset-impl raw";
/// Each training pair, and why `--clean` drops it.
const PAIRS: [(&str, &str, &str); 10] = [
    ("a dog", "ein Hund", ""),
    (" ", "leer", "empty"),
    ("The Cat", "the  cat", "copy"),
    ("a dog", "ein  Hund", "duplicate"),
    ("a dog", "der Hund", ""),
    ("hi", "ein sehr langer Satz", "length_ratio"),
    ("held out", "beiseite", "held_out"),
    ("held out", "draußen", ""),
    ("the weather is fine", "天气很好", ""),
    ("=1+1", "=1+1", "copy"),
];

fn with_corpus() -> Sandbox {
    let sandbox = Sandbox::empty();
    sandbox.write("train.en", PAIRS.map(|(source, _, _)| format!("{source}\n")).concat());
    sandbox.write("train.de", PAIRS.map(|(_, target, _)| format!("{target}\n")).concat());
    sandbox.write("valid.en", "held out\nsame\n");
    sandbox.write("valid.de", "beiseite\nsame\n");
    sandbox
}

#[test]
fn each_flag_drops_its_own_pairs_and_no_flag_drops_none() {
    for (flags, reasons) in [
        ("", &[][..]),
        ("--drop-empty", &["empty"]),
        ("--drop-copies", &["copy"]),
        ("--drop-duplicates", &["duplicate"]),
        ("--drop-held-out", &["held_out"]),
        ("--max-length-ratio 3", &["length_ratio", "empty"]),
        ("--clean", &["empty", "copy", "duplicate", "held_out", "length_ratio"]),
    ] {
        let sandbox = with_corpus();
        sandbox.run(&format!("{LINE} {flags}"));
        let kept = PAIRS.iter().filter(|(_, _, reason)| !reasons.contains(reason));
        let targets: String = kept.map(|(_, target, _)| format!("{target}\n")).collect();
        assert_eq!(sandbox.text("data-bin/train.en-de.de"), targets, "{flags}");
        assert_eq!(sandbox.text("data-bin/valid.en-de.de"), "beiseite\nsame\n");
    }
}

#[test]
fn the_dropped_pairs_are_counted_and_written() {
    let sandbox = with_corpus();
    let original = sandbox.read("train.de");
    let run = sandbox.run(&format!("{LINE} --clean --dropped dropped.tsv"));
    let account =
        "dropped 6 of 10 pairs (1 empty, 2 copy, 1 length_ratio, 1 held_out, 1 duplicate)";
    assert!(run.stderr.contains(account), "{}", run.stderr);
    let table = sandbox.text("dropped.tsv");
    let rows: Vec<_> = table.lines().collect();
    assert_eq!(rows.len(), 7);
    assert_eq!(rows[0], "reason\tcorpus\tpair\tsource\ttarget");
    assert_eq!(rows[4], "length_ratio\ttrain (en-de)\t6\thi\tein sehr langer Satz");
    // A spreadsheet would take it for a formula.
    assert!(rows[6].ends_with("\t'=1+1\t'=1+1"));
    assert!(!sandbox.text("data-bin/dict.de.txt").contains("langer"));
    assert_eq!(sandbox.read("train.de"), original);
}

#[test]
fn cleaning_that_cannot_work_is_refused_and_loses_nothing() {
    let sandbox = with_corpus();
    let original = sandbox.read("train.de");
    sandbox.refuse(&format!("{LINE} --clean --dropped train.de"), &["train.de", "would be lost"]);
    sandbox.refuse(&format!("{LINE} --dropped dropped.tsv"), &["--clean"]);
    sandbox.refuse(&format!("{LINE} --max-length-ratio 0.5"), &["--max-length-ratio", "0.5"]);
    assert_eq!(sandbox.read("train.de"), original);
    sandbox.write("train.de", sandbox.read("train.en"));
    sandbox.refuse(&format!("{LINE} --clean"), &["dropped 10 of 10 pairs"]);
    sandbox.write("train.de", "ein Hund\n");
    sandbox.refuse(&format!("{LINE} --clean"), &["train.en", "10", "train.de"]);
    assert!(!sandbox.path("data-bin").exists());
}
