//! Folders of MIDI files that have duplicates or change between runs, and tasks that share a --save-dir.

use crate::midi::{tune, with_songs};
use crate::musicbert::TINY_BERT;
use crate::support::LAST;

#[test]
fn one_task_never_overwrites_the_run_of_another() {
    let sandbox = with_songs();
    let line = format!("train songs {TINY_BERT} --max-update 1");
    sandbox.run(&format!("{line} --task sentence_prediction"));
    let saved = sandbox.read(LAST);
    for flags in ["", "--restore-file checkpoints/checkpoint_best.pt --reset-optimizer"] {
        sandbox.refuse(&format!("{line} {flags}"), &["add --task sentence_prediction"]);
    }
    assert!(sandbox.read(LAST) == saved);
}

#[test]
fn windows_shrink_to_fit_max_tokens() {
    let run = with_songs().run("train songs --arch musicbert_tiny --max-tokens 100 --max-update 1 --no-save --log-format json");
    assert!(
        !run.stderr.contains("too long") && run.stderr.contains("\"max_positions\":8192"),
        "{}",
        run.stderr
    );
    assert!(run.series("train_wpb")[0] <= 100.0);
}

#[test]
fn a_changed_corpus_is_warned_of() {
    let sandbox = with_songs();
    sandbox.run(&format!("train songs {TINY_BERT} --max-update 1"));
    let lines = [
        format!("train songs {TINY_BERT} --max-update 1"),
        format!("validate songs --path {LAST}"),
    ];
    let warns =
        || lines.each_ref().map(|line| sandbox.run(line).stderr.contains("trained on other songs"));
    assert_eq!(warns(), [false; 2]);
    sandbox.write("songs/new.mid", tune(50, 70, true));
    assert_eq!(warns(), [true; 2]);
}

#[test]
fn a_song_has_the_labels_of_all_its_copies() {
    let sandbox = with_songs();
    std::fs::create_dir(sandbox.path("songs/backup")).unwrap();
    sandbox.write("songs/backup/0.mid", sandbox.read("songs/waltz/0.mid"));
    sandbox.write("labels.csv", "file,label\nwaltz/0.mid,three\n1.mid,four\n");
    let log = |flags: &str| {
        sandbox
            .run(&format!(
                "train songs {TINY_BERT} --max-update 1 --no-save --disable-validation {flags}"
            ))
            .stderr
    };
    assert!(log("--labels labels.csv").contains("2 labels: four 1, three 1"));
    assert!(log("--task sentence_prediction_multilabel").contains("backup 1, march 12, waltz 12"));
    assert!(log("--task sentence_prediction").contains("backup 1, march 12, waltz 12"));
    assert!(
        log("--task sentence_prediction --split-by order").contains("labelled backup and waltz")
    );
}

#[test]
fn a_whole_folder_is_scored_in_spite_of_a_damaged_zip() {
    let sandbox = with_songs();
    sandbox.run(&format!("train songs {TINY_BERT} --task sentence_prediction --max-update 1"));
    sandbox.write("songs/waltz/more.zip", "PK");
    let line = format!("validate songs --path {LAST} --valid-subset all --log-format json");
    let run = sandbox.run(&format!("{line} --batch-size 99"));
    assert_eq!(run.series("all_bsz"), [24.0]);
    assert!(run.stderr.contains("25 files: 24 used, 1 unreadable"));
    sandbox.refuse(&format!("{line} --valid-fold 3"), &["--valid-fold does not apply"]);
    sandbox.refuse("midi encode songs/waltz/more.zip --out raw", &["not a whole zip"]);
}
