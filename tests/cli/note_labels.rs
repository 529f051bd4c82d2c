//! Labels on single notes: where they come from, what the model is shown, and what `classify` makes of it.

use std::collections::BTreeSet;

use midly::{MetaMessage, MidiMessage, Smf, TrackEventKind};
use serde_json::json;

use crate::duets::{
    BEAT, BEATS, bass_keys, duet, file_of, note_table, note_task, track, tune_keys,
};
use crate::musicbert::TINY_BERT;
use crate::support::{LAST, Run, Sandbox};

fn duets() -> Sandbox {
    Sandbox::empty().with_duets()
}

fn trained() -> (Sandbox, Run) {
    let sandbox = duets();
    let run = sandbox.run(&format!("train {} --max-update 60 --no-epoch-checkpoints", note_task()));
    (sandbox, run)
}

fn last_value(run: &Run, key: &str) -> f64 {
    *run.series(key).last().unwrap()
}

/// The classes of a run, in their order.
fn labels(run: &Run) -> serde_json::Value {
    let records = run.records();
    records.iter().find_map(|record| record.get("valid_confusion")).unwrap()["labels"].clone()
}

#[test]
fn track_names_are_learnt_and_scored_beside_the_majority() {
    let (sandbox, run) = trained();
    let keys = [
        "accuracy",
        "accuracy_baseline",
        "f1_TUNE",
        "f1_BASS",
        "f1_score_macro",
        "f1_score_macro_baseline",
    ];
    let scores = keys.map(|key| last_value(&run, &format!("valid_{key}")));
    assert_eq!(scores, [100.0, 66.67, 1.0, 1.0, 1.0, 0.4]);

    let line = format!("validate duets --path {LAST} --valid-subset all");
    let all = sandbox.run(&format!("{line} --log-format json"));
    assert_eq!(
        all.records()[0]["all_confusion"],
        json!({"labels": ["BASS", "TUNE"], "counts": [[240, 0], [0, 480]]})
    );
    let shown = sandbox.run(&line).stdout;
    let has_row = |row: &[&str]| {
        shown.lines().any(|line| line.split_whitespace().collect::<Vec<_>>().ends_with(row))
    };
    assert!(has_row(&["TUNE", "0", "480"]) && has_row(&["BASS", "240", "0"]), "{shown}");
}

#[test]
fn each_source_gives_its_labels_and_hides_its_own_field() {
    let sandbox = duets();
    for (source, wanted, hidden) in [
        ("track", json!(["1", "2"]), json!(null)),
        ("program", json!(["32", "40"]), json!("instrument")),
        ("velocity", json!(["ff", "mp"]), json!("velocity")),
        ("track --rename-labels 1=right,2=left", json!(["left", "right"]), json!(null)),
    ] {
        let _ = std::fs::remove_dir_all(sandbox.path("checkpoints"));
        let run =
            sandbox.run(&format!("train duets {TINY_BERT} --max-update 1 --note-labels {source}"));
        assert_eq!(labels(&run), wanted);
        assert_eq!(sandbox.settings(LAST)["hide_fields"], hidden, "{source}");
    }
    let line = format!("train duets {TINY_BERT} --max-update 1 --no-save");
    sandbox.refuse(&format!("{line} --note-labels program"), &["label", "another --save-dir"]);
    let line = format!("{line} --save-dir new");
    let shown = sandbox.run(&format!("{line} --note-labels velocity --hide-fields tempo"));
    assert!(shown.stderr.contains("shown the velocity, which gives each label away"));
    sandbox.refuse(&format!("{line} --task note_prediction"), &["--note-labels", "--labels"]);
    sandbox.refuse(
        &format!("{line} --note-labels track --hide-fields bar"),
        &["\"bar\" is not one of"],
    );
    sandbox.refuse(
        &format!("{line} --note-labels track --rename-labels 1=2"),
        &["two or more labels"],
    );
    sandbox.write("duets/odd.mid", file_of(&[track("", [9, 0, 9], &[1, 2, 3], BEAT)]));
    let drums = sandbox.run(&format!("{line} --note-labels program")).stderr;
    assert!(drums.contains("hiding the instrument does not hide them"), "{drums}");
    sandbox.write("duets/odd.mid", file_of(&[track("Bass", [0, 0, 9], &[1, 2, 3], BEAT)]));
    sandbox.refuse(
        &format!("{line} --note-labels track-name"),
        &["odd.mid, track 1", "--rename-labels"],
    );
}

#[test]
fn hidden_fields_and_the_order_of_tracks_change_no_answer() {
    let (sandbox, _) = trained();
    // Its parts meet on key 60, where only what is hidden could tell them apart.
    let [mut upper, mut lower] =
        [tune_keys(30), tune_keys(31).iter().map(|key| key - 30).collect()];
    [upper[5], lower[5]] = [60, 60];
    let [first, second] = [[0, 40, 100], [1, 32, 50]];
    sandbox.write(
        "a.mid",
        file_of(&[track("", first, &upper, BEAT), track("", second, &lower, BEAT)]),
    );
    sandbox.write(
        "b.mid",
        file_of(&[track("", first, &lower, BEAT), track("", second, &upper, BEAT)]),
    );
    sandbox.run(&format!("export {LAST} --out model.safetensors"));
    let answers = |model: &str, file: &str| -> BTreeSet<String> {
        let notes = sandbox.run(&format!("classify --path {model} {file} --json")).records();
        assert_eq!(notes.len(), 2 * BEATS as usize);
        let answer = |note: &crate::support::Record| {
            json!([note["onset"], note["pitch"], note["probabilities"]]).to_string()
        };
        notes.iter().map(answer).collect()
    };
    assert_eq!(answers(LAST, "a.mid"), answers("model.safetensors", "b.mid"));

    let line =
        format!("train duets {TINY_BERT} --note-labels track-name --max-update 9 --save-dir shown");
    sandbox.run(&line);
    let shown = "shown/checkpoint_last.safetensors";
    assert_ne!(answers(shown, "a.mid"), answers(shown, "b.mid"));
}

#[test]
fn fine_tuning_keeps_hiding_what_pre_training_hid_and_warns_of_songs_that_it_saw() {
    let sandbox = duets();
    let hide = "--hide-fields velocity,instrument";
    let run = sandbox.run(&format!("train duets {TINY_BERT} {hide} --held-out 10 --max-update 2"));
    assert!(run.logs("valid_accuracy_pitch") && !run.logs("valid_accuracy_velocity"));
    let line =
        format!("train duets --note-labels track-name --finetune-from-model {LAST} --max-update 1");
    let same = sandbox.run(&format!("{line} --save-dir tuned"));
    assert!(!same.stderr.contains("was pre-trained on"), "{}", same.stderr);
    assert_eq!(
        sandbox.settings("tuned/checkpoint_last.safetensors")["hide_fields"],
        "instrument,velocity"
    );
    let other = sandbox.run(&format!("{line} --split-seed 5 --save-dir other"));
    assert!(other.stderr.contains("of the songs that are held out here"), "{}", other.stderr);
    let fewer = sandbox.run(&format!("{line} --hide-fields tempo --save-dir fewer")).stderr;
    assert!(fewer.contains("is now shown the instrument and velocity"), "{fewer}");
}

#[test]
fn a_table_in_ticks_beats_or_seconds_gives_the_labels_of_the_tracks() {
    let sandbox = duets();
    let flags = "--max-update 3 --hide-fields velocity,instrument";
    sandbox.run(&format!("train duets {TINY_BERT} {flags} --note-labels track-name"));
    let tables = [
        note_table("file,onset,pitch,label", |song, beat, key, name| {
            format!("{song}.mid,{},{key},{name}", beat * BEAT)
        }),
        note_table("Label\tOnset Beats\tPitch\tTrack\tFile", |song, beat, key, name| {
            format!("{name}\t{beat}.01\t{key}\t{}\tduets/{song}.mid", 1 + u8::from(name == "BASS"))
        }),
        note_table("\u{FEFF}file;onset_seconds;pitch;label\r", |song, beat, key, name| {
            format!("{song}.mid;{},{};{key};\"{name}\"\r", beat / 2, beat % 2 * 5)
        }),
    ];
    for (index, table) in tables.iter().enumerate() {
        sandbox.write("notes.csv", table);
        let line =
            format!("train duets {TINY_BERT} {flags} --task note_prediction --labels notes.csv");
        let run = sandbox.run(&format!("{line} --save-dir {index}"));
        assert!(!run.stderr.contains("match no note"), "{}", run.stderr);
        assert!(
            sandbox.tensors(&format!("{index}/checkpoint_last.safetensors"))
                == sandbox.tensors(LAST)
        );
    }
    sandbox
        .refuse("validate duets --path 0/checkpoint_last.safetensors", &["in a table", "--labels"]);
}

#[test]
fn bad_rows_are_named_before_the_first_update() {
    let sandbox = duets();
    let row = |song, beat, key, name: &str| format!("{song}.mid,{},{key},{name}", beat * BEAT);
    let table = note_table("file,onset,pitch,label", row);
    let line = format!(
        "train duets {TINY_BERT} --note-labels table --labels notes.csv --max-update 1 --no-save"
    );

    sandbox.write("notes.csv", format!("{table}3.mid,7,60,TUNE\nlost.mid,0,60,TUNE\n"));
    let warnings = sandbox.run(&line).stderr;
    for part in [
        "2 of the 722 rows of notes.csv match no note",
        "line 722: 3.mid has no pitch 60 at 7",
        "line 723: lost.mid is none",
    ] {
        assert!(warnings.contains(part), "{part}: {warnings}");
    }
    for (last_row, cause) in [
        ("0.mid,0,72,BASS", "line 2 has the same note, but labels it \"TUNE\""),
        ("0.mid,0.5,72,TUNE", "onset 0.5 is not a whole number"),
        ("0.mid,0,C5,TUNE", "C5"),
        ("0.mid,0,128,TUNE", "from 0 to 127"),
        ("0.mid,0,72,", "label"),
    ] {
        sandbox.write("notes.csv", format!("{table}{last_row}\n"));
        sandbox.refuse(&line, &["notes.csv, line 722", cause]);
    }
    // One file is two beats late, and some of its rows meet other notes.
    let late = |song, beat, key, name: &str| row(song, beat + 2 * u32::from(song == 0), key, name);
    sandbox.write("notes.csv", note_table("file,onset,pitch,label", late));
    let warnings = sandbox.run(&format!("{line} --transpose 1")).stderr;
    for part in ["36 of the 720 rows", "36 of the 720 notes have no label", "not their labels"] {
        assert!(warnings.contains(part), "{part}: {warnings}");
    }
    // Beats that are taken for ticks would fit only each song's first notes.
    let in_beats = |song, beat, key, name: &str| format!("{song}.mid,{beat},{key},{name}");
    sandbox.write("notes.csv", note_table("file,onset,pitch,label", in_beats));
    sandbox.refuse(&line, &["match no note", "onset_beats"]);
    sandbox.write("notes.csv", table.replacen("pitch", "key", 1));
    sandbox.refuse(&line, &["notes.csv", "\"pitch\""]);
}

#[test]
fn labels_that_look_like_formulas_come_back_from_a_table() {
    let sandbox = duets();
    sandbox.run(&format!("train {} --max-update 60 --rename-labels TUNE=+,BASS=-", note_task()));
    let table = sandbox.run(&format!("classify --path {LAST} duets")).stdout;
    assert!(table.contains("\t'+\t") && table.contains("\t'-\t"));
    sandbox.write("own.tsv", table);
    let line = format!("validate duets --path {LAST} --labels own.tsv --log-format json");
    assert_eq!(sandbox.run(&line).series("valid_accuracy"), [100.0]);
}

#[test]
fn a_batch_without_a_labelled_note_does_no_harm() {
    let sandbox = duets();
    let first_beats = |song, beat, key, name: &str| match beat {
        0 => format!("{song}.mid,0,{key},{name}"),
        _ => String::new(),
    };
    sandbox.write("notes.csv", note_table("file,onset,pitch,label", first_beats));
    let run = sandbox.run(&format!(
        "train duets {TINY_BERT} --note-labels table --labels notes.csv --tokens-per-sample 48 --batch-size 1 --max-update 40"
    ));
    assert!(run.stderr.contains("680 of the 720 notes have no label"), "{}", run.stderr);
    assert!(run.series("valid_loss").iter().all(|loss| loss.is_finite()));
    assert!(sandbox.tensors(LAST).values().flatten().all(|value| value.is_finite()));
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let sandbox = duets();
    for threads in ["1", "3"] {
        let line =
            format!("train {} --structured-init --max-update 5 --save-dir {threads}", note_task());
        Run::of(sandbox.on_cpu(line.split_whitespace()).env("RAYON_NUM_THREADS", threads), "")
            .succeeded();
    }
    assert!(crate::ranks::last(&sandbox, "1") == crate::ranks::last(&sandbox, "3"));
}

#[test]
fn a_class_without_weight_is_never_chosen() {
    let sandbox = duets();
    let line = format!("train {} --max-update 30 --no-save --class-weights", note_task());
    let run = sandbox.run(&format!("{line} TUNE=0"));
    assert_eq!(["valid_f1_TUNE", "valid_accuracy"].map(|key| last_value(&run, key)), [0.0, 33.33]);
    let balanced = sandbox.run(&format!("{line} balanced")).stderr;
    assert!(balanced.contains("class weights: BASS 1.500, TUNE 0.750"), "{balanced}");
    sandbox.refuse(&format!("{line} DRUMS=2"), &["\"DRUMS\" is none of the labels: BASS, TUNE"]);
    sandbox.refuse(&format!("{line} TUNE=-1"), &["--class-weights", "balanced"]);
}

#[test]
fn classify_lists_the_notes_of_a_new_file_in_a_table_that_can_be_trained_on() {
    let (sandbox, _) = trained();
    sandbox.write("new.mid", duet(33));
    let table = sandbox.run(&format!("classify --path {LAST} new.mid")).stdout;
    let mut lines = table.lines();
    assert_eq!(lines.next(), Some("file\ttrack\tonset\tpitch\tlabel\tprobability"));
    let found: BTreeSet<_> =
        lines.map(|line| line.rsplit_once('\t').unwrap().0.to_owned()).collect();
    let tune = (0..)
        .zip(tune_keys(33))
        .map(|(beat, key)| format!("new.mid\t1\t{}\t{key}\tTUNE", beat * BEAT));
    let bass = (0..)
        .zip(bass_keys(33))
        .map(|(note, key)| format!("new.mid\t2\t{}\t{key}\tBASS", 2 * note * BEAT));
    assert_eq!(found, tune.chain(bass).collect());

    sandbox.write("own.tsv", sandbox.run(&format!("classify --path {LAST} duets")).stdout);
    let line = format!("validate duets --path {LAST} --labels own.tsv --log-format json");
    assert_eq!(sandbox.run(&line).series("valid_accuracy"), [100.0]);
}

/// Each track's name, and the ticks and messages of its notes; then all other events.
fn contents(bytes: &[u8]) -> (Vec<(String, BTreeSet<String>)>, BTreeSet<String>) {
    let mut tracks = Vec::new();
    let mut others = BTreeSet::new();
    for track in Smf::parse(bytes).unwrap().tracks {
        let mut name = String::new();
        let mut notes = BTreeSet::new();
        let mut tick = 0;
        for event in track {
            tick += event.delta.as_int();
            let line = format!("{tick} {:?}", event.kind);
            match event.kind {
                TrackEventKind::Meta(MetaMessage::EndOfTrack) => {}
                TrackEventKind::Meta(MetaMessage::TrackName(text)) => {
                    name = String::from_utf8(text.to_vec()).unwrap();
                }
                TrackEventKind::Midi {
                    message: MidiMessage::NoteOn { .. } | MidiMessage::NoteOff { .. },
                    ..
                } => drop(notes.insert(line)),
                _ => drop(others.insert(line)),
            }
        }
        tracks.push((name, notes));
    }
    (tracks, others)
}

#[test]
fn classify_writes_a_track_for_each_class_and_keeps_all_else() {
    let (sandbox, _) = trained();
    let tune = track("TUNE", [3, 5, 70], &tune_keys(33), BEAT);
    let bass = track("BASS", [3, 5, 71], &bass_keys(33), 2 * BEAT);
    // One piano plays both, with a pedal.
    let mut timed = vec![(5, vec![0xB3, 64, 127]), (500, vec![0xB3, 64, 0])];
    for events in [&tune[1..], &bass[2..]] {
        let mut tick = 0;
        timed.extend(events.iter().map(|(delta, bytes)| {
            tick += delta;
            (tick, bytes.clone())
        }));
    }
    timed.sort_by_key(|event| event.0);
    let mut before = 0;
    let piano =
        timed.into_iter().map(|(tick, bytes)| (tick - std::mem::replace(&mut before, tick), bytes));
    sandbox.write("piano.mid", file_of(&[piano.collect()]));

    sandbox.run(&format!("classify --path {LAST} piano.mid --out parts.mid"));
    let (tracks, others) = contents(&sandbox.read("parts.mid"));
    assert_eq!(others, contents(&sandbox.read("piano.mid")).1);
    let with_notes: Vec<_> = tracks.into_iter().filter(|(_, notes)| !notes.is_empty()).collect();
    assert_eq!(with_notes, contents(&file_of(&[bass, tune])).0[1..]);

    sandbox.refuse(
        &format!("classify --path {LAST} piano.mid --out piano.mid"),
        &["both an input and the output"],
    );
    sandbox.refuse(
        &format!("classify --path {LAST} piano.mid parts.mid --out x.mid"),
        &["one MIDI file"],
    );
}
