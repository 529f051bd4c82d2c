//! Fine-tuning on whole songs beyond classes: numbers, groups of candidates, and a linear probe.

use crate::duets::note_task;
use crate::midi::with_songs;
use crate::musicbert::{TINY_BERT, with_binarized_songs};
use crate::support::{LAST, Run, Sandbox, assert_close};

/// A table of the 24 songs, of which the even ones are waltzes.
pub(crate) fn song_table(header: &str, cells: impl Fn(u32) -> String) -> String {
    let rows = (0..24).map(|number| format!("{number}.mid,{}\n", cells(number)));
    format!("file,{header}\n{}", rows.collect::<String>())
}

/// Each song's fold, its beats in a bar, and a number far from 0 that follows from those.
pub(crate) fn numbers() -> String {
    song_table("fold,beats,year", |number| {
        format!("{},{},{}", number / 6, 3 + number % 2, 1850 + 100 * (number % 2))
    })
}

fn last_values<const N: usize>(run: &Run, keys: [&str; N]) -> [f64; N] {
    keys.map(|key| *run.series(&format!("valid_{key}")).last().unwrap())
}

#[test]
fn a_regression_is_scored_in_its_own_units_beside_the_mean() {
    let sandbox = with_songs();
    sandbox.write("numbers.csv", numbers());
    let line = format!(
        "train songs {TINY_BERT} --regression-target --labels numbers.csv --valid-fold 0 --dropout 0 --attention-dropout 0 --no-epoch-checkpoints"
    );
    let run = sandbox.run(&format!("{line} --label-column beats,year --max-update 150"));
    let baselines =
        ["mse_beats_baseline", "mae_beats_baseline", "mse_year_baseline", "mae_year_baseline"];
    assert_eq!(last_values(&run, baselines), [0.25, 0.5, 2500.0, 50.0]);
    let [mse, r2, pearson] = last_values(&run, ["mse_year", "r2_year", "pearson_year"]);
    assert!(r2 > 0.95 && pearson > 0.97, "{r2} {pearson}");
    assert_close(&[r2], &[1.0 - mse / 2500.0], 1e-4, "R²");

    let answers =
        sandbox.run(&format!("classify --path {LAST} songs/waltz/0.mid songs/march/1.mid --json"));
    let years: Vec<_> =
        answers.records().iter().map(|song| song["values"]["year"].as_f64().unwrap()).collect();
    assert_close(&years, &[1850.0, 1950.0], 15.0, "years");

    sandbox.refuse(
        &format!("validate songs --path {LAST} --labels numbers.csv --label-column year,beats"),
        &["year is the model's target number 2"],
    );
    let arrays = format!("midi encode songs --arrays-for {LAST} --out arrays");
    sandbox.refuse(&arrays, &["cannot be told without its labels"]);
    assert!(sandbox.run(&format!("{arrays} --held-out 0")).stdout.contains("(24 train"));

    let line = format!("{line} --max-update 1 --save-dir other --label-column year");
    sandbox.write("numbers.csv", numbers().replace("5.mid,0,4,1950", "5.mid,0,4,late"));
    sandbox.refuse(&line, &["numbers.csv, line 7", "late"]);
    sandbox.write("numbers.csv", numbers().replace("1950", "1850"));
    sandbox.refuse(&line, &["the year does not vary"]);
}

#[test]
fn candidates_are_ranked_within_their_groups_beside_a_random_order() {
    let sandbox = with_songs();
    // Each of six groups has one waltz, which is right, and two marches.
    let candidates = |right: u32| {
        let rows = (0..6).map(|group| {
            let [waltz, march, other] = [2 * group, 2 * group + 1, 2 * group + 13];
            format!("{waltz}.mid,{group},{right}\n{march}.mid,{group},0\n{other}.mid,{group},0\n")
        });
        format!("file,query,label\n{}", rows.collect::<String>())
    };
    sandbox.write("pairs.csv", candidates(1));
    let line = format!(
        "train songs {TINY_BERT} --labels pairs.csv --group-column query --hits-at 1,2 --no-save --max-update"
    );
    let run = sandbox.run(&format!("{line} 60"));
    assert_eq!(last_values(&run, ["map", "hits@1", "hits@2"]), [1.0; 3]);
    assert_eq!(
        last_values(&run, ["map_baseline", "hits@1_baseline", "hits@2_baseline"]),
        [0.6111, 0.3333, 0.6667]
    );
    assert_eq!(last_values(&run, ["accuracy_baseline"]), [66.7]);

    sandbox.write("pairs.csv", candidates(7));
    sandbox.refuse(&format!("{line} 1"), &["--positive-label", "none of the labels: 0, 7"]);
    assert!(sandbox.run(&format!("{line} 1 --positive-label 7")).logs("valid_map"));

    for number in (13..24).step_by(2) {
        sandbox.write(&format!("songs/march/{number}.mid"), sandbox.read("songs/march/23.mid"));
    }
    let warnings = sandbox.run(&format!("{line} 1 --positive-label 7")).stderr;
    assert!(warnings.contains("the same notes as one that is trained on"), "{warnings}");
}

#[test]
fn the_originals_layout_has_groups_of_lines_and_numbers() {
    let sandbox = with_binarized_songs();
    let lines = sandbox.text("raw-songs/midi_train.txt");
    let of_style =
        |is_waltz: bool| lines.lines().filter(move |line| line.contains("<6-8>") == is_waltz);
    let pairs = of_style(true).zip(of_style(false)).take(8);
    sandbox.write(
        "lines",
        pairs.map(|(waltz, march)| format!("{waltz}\n{march}\n")).collect::<String>(),
    );
    sandbox.write("labels", "1\n0\n".repeat(8));
    let preprocess = "preprocess --only-source";
    sandbox.run(&format!("{preprocess} --srcdict bin/dict.txt --trainpref lines --validpref lines --destdir nsp/input0"));
    sandbox.run(&format!("{preprocess} --trainpref labels --validpref labels --destdir nsp/label"));
    let line =
        format!("train nsp {TINY_BERT} --task sentence_prediction --no-save --max-update 60");
    let run = sandbox.run(&format!("{line} --group-size 4 --hits-at 1,2"));
    assert_eq!(last_values(&run, ["map", "hits@1", "hits@2"]), [1.0, 0.5, 1.0]);
    sandbox.refuse(&format!("{line} --group-size 5"), &["16 lines", "groups of 5"]);

    let line = format!("{line} --regression-target --num-classes 1");
    for split in ["train", "valid"] {
        sandbox.write(&format!("nsp/label/{split}.label"), "1\n-1.0\n".repeat(8));
    }
    let [mse, baseline] = last_values(&sandbox.run(&line), ["mse", "mse_baseline"]);
    assert!(mse < 0.1 && baseline == 1.0, "{mse} {baseline}");
    sandbox.write("nsp/label/valid.label", "1\nnan\n".repeat(8));
    sandbox.refuse(&line, &["valid.label, line 2", "nan"]);
}

#[test]
fn a_linear_probe_learns_and_leaves_the_encoder_as_it_was() {
    let sandbox = with_songs().with_duets();
    sandbox.run(&format!("train songs {TINY_BERT} --max-update 300 --no-epoch-checkpoints"));
    let encoder = |sandbox: &Sandbox, file: &str| {
        let mut tensors = sandbox.tensors(file);
        tensors.retain(|name, _| name.starts_with("encoder."));
        tensors
    };
    let songs = "songs --task sentence_prediction --held-out 20 --log-format json".to_owned();
    for (index, task) in [songs, note_task()].iter().enumerate() {
        let run = sandbox.run(&format!(
            "train {task} --linear-probe --finetune-from-model {LAST} --save-dir {index} --max-update 200 --lr 0.03 --no-epoch-checkpoints"
        ));
        let [accuracy, baseline] = last_values(&run, ["accuracy", "accuracy_baseline"]);
        assert!(accuracy > baseline + 15.0, "{task}: {accuracy} beside {baseline}");
        let probe = format!("{index}/checkpoint_last.safetensors");
        assert!(encoder(&sandbox, &probe) == encoder(&sandbox, LAST));
        let tensors = sandbox.tensors(&probe);
        assert_eq!(
            tensors.keys().filter(|name| name.starts_with("classification_heads.")).count(),
            2
        );
    }
}
