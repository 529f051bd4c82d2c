//! What leaves a MusicBERT: vectors that can be traced, takes of a song, arrays of ids, and exports.

use std::collections::BTreeSet;

use crate::duets::{BEAT, BEATS, SONGS, bass_keys, file_of, note_task, track, tune_keys};
use crate::midi::with_songs;
use crate::musicbert::TINY_BERT;
use crate::song_targets::numbers;
use crate::support::{LAST, Sandbox, assert_close};

/// That of `TINY_BERT`.
const WIDTH: usize = 16;

fn pretrained(flags: &str) -> Sandbox {
    let sandbox = Sandbox::empty().with_duets();
    sandbox.run(&format!("train duets {TINY_BERT} --max-update 20 --no-epoch-checkpoints {flags}"));
    sandbox
}

fn rows(sandbox: &Sandbox, table: &str) -> Vec<Vec<String>> {
    sandbox.text(table).lines().map(|line| line.split('\t').map(str::to_owned).collect()).collect()
}

#[test]
fn each_vector_has_a_row_that_names_its_note_or_its_bar() {
    // The model sees the bass before the tune, which the song has after it.
    let sandbox = pretrained("--hide-fields instrument");
    let embed = format!("embed --path {LAST} duets/3.mid duets/4.mid");
    sandbox.run(&format!("{embed} --out notes.safetensors"));
    let notes = rows(&sandbox, "notes.rows.tsv");
    assert_eq!(notes[0], ["tensor", "row", "file", "track", "track_name", "onset", "pitch", "bar"]);
    assert_eq!(notes.len(), 1 + 2 * 36);
    let tokens = sandbox.run("midi tokens duets/4.mid").stdout;
    for (index, (row, line)) in notes[37..].iter().zip(tokens.lines()).enumerate() {
        let octuple: Vec<u32> = line.split(' ').map(|value| value.parse().unwrap()).collect();
        let [bar, position, instrument, pitch] = octuple[..4] else { panic!() };
        let track = if instrument == 40 { "1 TUNE" } else { "2 BASS" };
        let onset = BEAT * (4 * bar + position / 16);
        assert_eq!(
            row.join(" "),
            format!("notes.1 {index} duets/4.mid {track} {onset} {pitch} {bar}")
        );
    }

    sandbox.run(&format!("{embed} --pool bar --out bars.safetensors"));
    let bars = rows(&sandbox, "bars.rows.tsv");
    assert_eq!(bars[0], ["tensor", "row", "file", "bar", "onset", "notes"]);
    assert_eq!(bars[9], ["bars.1", "2", "duets/4.mid", "2", "768", "6"]);
    let of_notes = sandbox.tensors("notes.safetensors");
    let of_bars = sandbox.tensors("bars.safetensors");
    let third_bar = &of_notes["notes.1"][12 * WIDTH..18 * WIDTH];
    let mean: Vec<_> =
        (0..WIDTH).map(|at| third_bar[at..].iter().step_by(WIDTH).sum::<f32>() / 6.0).collect();
    assert_close(&of_bars["bars.1"][2 * WIDTH..3 * WIDTH], &mean, 1e-5, "a bar");

    sandbox.run(&format!("{embed} --pool song --out songs.safetensors"));
    let of_songs = sandbox.tensors("songs.safetensors");
    assert!(of_songs.keys().eq(["song.0", "song.1"]) && of_songs["song.1"] == of_notes["song.1"]);

    sandbox.write("mine.rows.tsv", "my own work\n");
    sandbox.refuse(&format!("{embed} --out mine.safetensors"), &["mine.rows.tsv", "would be lost"]);
}

#[test]
fn a_layers_vectors_are_those_of_a_model_that_ends_there() {
    let sandbox = pretrained("--encoder-layers 2");
    let vectors = |flags: &str| {
        sandbox.run(&format!("embed duets/3.mid --out v.safetensors {flags}"));
        sandbox.tensors("v.safetensors")
    };
    let [before, first, second] =
        [0, 1, 2].map(|layer| vectors(&format!("--path {LAST} --layer {layer}")));
    assert!(second == vectors(&format!("--path {LAST}")) && before != first && first != second);

    sandbox.write("modeling_musicbert.py", "my own work");
    sandbox.refuse(&format!("export {LAST} --format hf --out ."), &["modeling_musicbert.py"]);

    // A folder for Transformers is easy to cut down to its first layer.
    sandbox.run(&format!("export {LAST} --format hf --out short"));
    let config = sandbox
        .text("short/config.json")
        .replace("\"num_hidden_layers\": 2", "\"num_hidden_layers\": 1");
    sandbox.write("short/config.json", config);
    let path = sandbox.path("short/model.safetensors");
    let mut weights = candle_core::safetensors::load(&path, &candle_core::Device::Cpu).unwrap();
    weights.retain(|name, _| !name.contains(".layers.1."));
    candle_core::safetensors::save(&weights, &path).unwrap();
    assert!(first == vectors("--path short"));
    sandbox.refuse(
        &format!("embed duets --out v.safetensors --path {LAST} --layer 3"),
        &["the model has 2"],
    );
}

#[test]
fn takes_are_drawn_from_a_seed_and_one_track_can_change_alone() {
    let sandbox = pretrained("");
    let fill = format!("fill --path {LAST} duets/3.mid --bars 1-4");
    let filled = |flags: &str| {
        sandbox.run(&format!("{fill} --out new.mid {flags}"));
        sandbox.read("new.mid")
    };
    assert!(
        filled("--seed 5") == filled("--seed 5 --temperature 1")
            && filled("--seed 5") != filled("--seed 6")
    );
    assert!(
        filled("") == filled("--temperature 0 --seed 9")
            && filled("") == filled("--temperature 0.000001")
    );
    sandbox.run(&format!("{fill} --out take.mid --seed 5 --takes 3"));
    let takes = [1, 2, 3].map(|take| sandbox.read(&format!("take-{take}.mid")));
    assert!(BTreeSet::from(takes.clone()).len() == 3 && takes[0] == filled("--seed 5"));

    let notes_of = |file: &str, program: &str| -> Vec<String> {
        let notes = sandbox.run(&format!("midi tokens {file}")).stdout;
        notes
            .lines()
            .filter(|note| note.split(' ').nth(2) == Some(program))
            .map(str::to_owned)
            .collect()
    };
    assert!(filled("--seed 5 --track 2") == filled("--seed 5 --track bass"));
    sandbox.write("named.mid", file_of(&[track("32", [0, 32, 50], &bass_keys(3), BEAT)]));
    sandbox.run(&format!("fill --path {LAST} named.mid --bars 1 --track 32 --out other.mid"));
    assert_eq!(notes_of("new.mid", "40"), notes_of("duets/3.mid", "40"));
    assert_ne!(notes_of("new.mid", "32"), notes_of("duets/3.mid", "32"));
    sandbox.refuse(&format!("{fill} --out new.mid --track drums"), &["1 TUNE, 2 BASS"]);
    sandbox
        .refuse(&format!("{fill} --out new.mid --takes 2 --temperature 0"), &["would be the same"]);
}

#[test]
fn arrays_hold_each_note_once_as_the_model_is_shown_it() {
    // A window has 10 notes.
    let sandbox = pretrained("--hide-fields velocity --tokens-per-sample 96 --held-out 20");
    sandbox.run(&format!("midi encode duets --arrays-for {LAST} --out arrays"));
    let mut notes = Vec::new();
    for split in ["train", "valid", "test"] {
        let name = format!("arrays/midi_{split}.safetensors");
        let bytes = sandbox.read(&name);
        let files =
            safetensors::SafeTensors::read_metadata(&bytes).unwrap().1.metadata().clone().unwrap();
        let arrays = sandbox.tensors(&name);
        for (at, octuple) in arrays["input_ids"].chunks(8).enumerate() {
            assert_eq!(arrays["attention_mask"][8 * at] == 0.0, octuple == [1.0; 8]);
            if arrays["owned"][at] == 1.0 {
                let [song, onset, pitch] =
                    ["song", "onset", "pitch"].map(|name| arrays[name][at] as u32);
                assert_eq!([octuple[3], octuple[5]], [517.0 + pitch as f32, 1236.0]);
                notes.push((files[&format!("file.{song}")].clone(), onset, pitch as u8));
            }
        }
    }
    let of_song = |number: u32| {
        let tune = (0..BEATS).zip(tune_keys(number));
        let all = tune.chain((0..BEATS).step_by(2).zip(bass_keys(number)));
        all.map(move |(beat, key)| (format!("duets/{number}.mid"), beat * BEAT, key))
    };
    let mut wanted: Vec<_> = (0..SONGS).flat_map(of_song).collect();
    wanted.sort();
    notes.sort();
    assert_eq!(notes, wanted);
}

#[test]
fn every_kind_of_model_comes_back_from_its_exports() {
    let sandbox = with_songs().with_duets();
    sandbox.write("numbers.csv", numbers());
    let on_songs = |flags: &str| format!("songs {TINY_BERT} {flags}");
    // With whether the original has such a head.
    let tasks = [
        (on_songs("--task sentence_prediction --classification-head-name style"), true),
        (on_songs("--task sentence_prediction_multilabel"), true),
        (on_songs("--labels numbers.csv --label-column year --regression-target"), true),
        (on_songs("--task sentence_prediction --linear-probe"), false),
        (note_task(), false),
    ];
    let numbers_in = |text: String| -> Vec<f64> {
        text.split(['\t', ',', '\n']).filter_map(|cell| cell.parse().ok()).collect()
    };
    for (index, (task, is_originals)) in tasks.iter().enumerate() {
        sandbox.run(&format!("train {task} --max-update 3 --save-dir {index}"));
        let model = format!("{index}/checkpoint_last.safetensors");
        let [folder, pt] = [format!("{index}/hf"), format!("{index}/model.pt")];
        sandbox.run(&format!("export {model} --format hf --out {folder}"));
        assert_eq!(
            sandbox.list(&folder),
            ["config.json", "model.safetensors", "modeling_musicbert.py"]
        );
        let warnings = sandbox.run(&format!("export {model} --format fairseq --out {pt}")).stderr;
        assert_eq!(warnings.contains("only the encoder is written"), !is_originals, "{warnings}");

        let labels =
            |model: &str| sandbox.run(&format!("classify --path {model} duets/1.mid")).stdout;
        assert_eq!(labels(&folder), labels(&model), "{task}");
        if *is_originals {
            // A .pt has no names for its classes, so its line has their numbers before the values.
            let values = |line: String| numbers_in(line.rsplit('\t').next().unwrap().to_owned());
            assert_close(&values(labels(&pt)), &values(labels(&model)), 1e-3, task);
        }
        let vectors = |model: &str| {
            sandbox.run(&format!("embed --path {model} duets/1.mid --out v.safetensors"));
            sandbox.tensors("v.safetensors")
        };
        assert!(vectors(&pt) == vectors(&model), "{task}");
    }
}
