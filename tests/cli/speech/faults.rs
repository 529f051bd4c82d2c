//! Faulty data is named, with its file and its line, before the first update.

use super::{LIPS, SOUNDS, first_sound, wav};
use crate::support::Sandbox;

#[track_caller]
fn assert_refused(model: &str, damage: impl Fn(&Sandbox), parts: &[&str]) {
    let sandbox = Sandbox::with_speech();
    damage(&sandbox);
    sandbox.refuse(&format!("train {model} --max-update 1"), parts);
    assert!(!sandbox.path("checkpoints").exists());
}

fn cut(name: &str) -> impl Fn(&Sandbox) {
    move |sandbox| {
        let path = format!("speech/clips/{name}");
        let bytes = sandbox.read(&path);
        sandbox.write(&path, &bytes[..bytes.len() * 9 / 10]);
    }
}

fn edit(path: &str, change: impl Fn(String) -> String) -> impl Fn(&Sandbox) {
    move |sandbox| sandbox.write(path, change(sandbox.text(path)))
}

#[test]
fn a_missing_or_cut_clip() {
    let remove = |name: &'static str| {
        move |sandbox: &Sandbox| {
            std::fs::remove_file(sandbox.path("speech/clips").join(name)).unwrap()
        }
    };
    assert_refused(SOUNDS, remove("train2.flac"), &["train.tsv, line 4", "train2.flac"]);
    assert_refused(LIPS, remove("valid1.mp4"), &["valid.tsv, line 3", "valid1.mp4"]);
    assert_refused(SOUNDS, cut("valid0.wav"), &["valid.tsv, line 2", "valid0.wav is cut short"]);
    assert_refused(SOUNDS, cut("train3.flac"), &["train.tsv, line 5", "train3.flac", "cut short"]);
    assert_refused(LIPS, cut("train1.mp4"), &["train.tsv, line 3", "train1.mp4", "cut short"]);
    let shorter = |sandbox: &Sandbox| {
        sandbox.write("speech/clips/train1.mp4", sandbox.read("speech/clips/train3.mp4"))
    };
    assert_refused(LIPS, shorter, &["train.tsv, line 3", "has 10 frames, but is listed with 12"]);
}

#[test]
fn a_wrong_sample_rate() {
    let slower = |sandbox: &Sandbox| {
        sandbox.write("speech/clips/train0.wav", wav(8000, 1, 16, &first_sound(sandbox)))
    };
    for model in [SOUNDS, LIPS] {
        assert_refused(model, slower, &["train.tsv, line 2", "8000 Hz", "16000 Hz"]);
    }
}

#[test]
fn a_wrong_label_rate_and_labels_out_of_step() {
    for model in [SOUNDS, LIPS] {
        assert_refused(
            &format!("{model} --label-rate 25"),
            |_| {},
            &["train.km, line 1", "train.tsv, line 2", "--label-rate 100"],
        );
        let longer = edit("speech/valid.km", |text| text.trim_end().to_owned() + &" 1".repeat(20));
        assert_refused(model, longer, &["valid.km, line 2", "valid.tsv, line 3", "58 labels"]);
        let fewer = edit("speech/train.km", |text| text.split_once('\n').unwrap().1.to_owned());
        assert_refused(model, fewer, &["train.km has 4 lines", "5 clips"]);
    }
}

#[test]
fn a_manifest_of_another_form() {
    assert_refused(
        SOUNDS,
        edit("speech/train.tsv", |text| text.replace('\t', " ")),
        &["train.tsv, line 2", "tabs"],
    );
    let rootless = edit("speech/train.tsv", |text| text.split_once('\n').unwrap().1.to_owned());
    assert_refused(SOUNDS, rootless, &["train.tsv, line 1", "root folder"]);
    assert_refused(&LIPS.replace("speech/lips", "speech"), |_| {}, &["needs video"]);
}

#[test]
fn faulty_clips_are_left_out_by_name_if_that_is_asked_for() {
    let sandbox = Sandbox::with_speech();
    cut("train3.flac")(&sandbox);
    let run = sandbox.run(&format!("train {SOUNDS} --skip-invalid-lines --max-epoch 1 --no-save"));
    assert!(
        run.stderr.contains("train.tsv, line 5") && run.stderr.contains("4 of 5 clips"),
        "{}",
        run.stderr
    );
}

#[test]
fn files_as_an_editor_saves_them_give_the_same_run() {
    let sandbox = Sandbox::with_speech();
    let line = format!("train {SOUNDS} --max-epoch 1 --no-save");
    let clean = sandbox.run(&line);
    for name in ["train.tsv", "valid.tsv", "train.km", "valid.km", "dict.km.txt"] {
        edit(&format!("speech/{name}"), |text| {
            format!("\u{feff}{}\r\n", text.replace('\n', " \r\n"))
        })(&sandbox);
    }
    let saved = sandbox.run(&line);
    for key in ["train_loss", "valid_loss"] {
        assert_eq!(saved.series(key), clean.series(key));
    }
}

#[test]
fn inspect_checks_the_clips_and_their_labels() {
    let sandbox = Sandbox::with_speech();
    let report = sandbox.run("inspect speech").stdout;
    assert!(
        report.contains(
            "train.tsv: 5 clips, 2.3 seconds at 16000 Hz\ntrain.km: 218 labels of 8 classes"
        ),
        "{report}"
    );
    assert!(sandbox.run("inspect speech/lips").stdout.contains("valid.tsv: 2 clips with video"));
    cut("valid1.flac")(&sandbox);
    sandbox.refuse("inspect speech", &["valid.tsv, line 3"]);
}
