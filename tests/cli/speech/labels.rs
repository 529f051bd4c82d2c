//! From a folder of clips to labels.

use std::collections::{BTreeMap, BTreeSet};

use super::{LIPS, SOUNDS, first_sound, wav};
use crate::support::Sandbox;

#[test]
fn manifests_list_each_clip_once_and_are_trained_on() {
    let sandbox = Sandbox::with_speech();
    for (model, flag, own) in [(SOUNDS, "--audio-only", "speech"), (LIPS, "", "speech/lips")] {
        let folder = format!("data{flag}");
        let written = sandbox
            .run(&format!("speech manifest speech/clips {flag} --held-out 20 --out {folder}"));
        assert_eq!(
            written.stdout,
            format!("{folder}/train.tsv: 5 clips\n{folder}/valid.tsv: 2 clips\n")
        );
        let clips = |folder: &str| -> BTreeSet<String> {
            let texts =
                ["train", "valid"].map(|split| sandbox.text(&format!("{folder}/{split}.tsv")));
            let root =
                format!("{}/", sandbox.path("speech/clips").canonicalize().unwrap().display());
            texts
                .iter()
                .flat_map(|text| text.lines().skip(1))
                .map(|line| line.replace(&root, ""))
                .collect()
        };
        assert_eq!(clips(&folder), clips(own));
        sandbox.run(&format!("speech labels {folder} --kmeans speech/kmeans.safetensors"));
        let flags = model.split_once(' ').unwrap().1;
        sandbox
            .run(&format!("train {folder} {flags} --label-dir {folder} --max-update 1 --no-save"));
    }
}

/// Whether most frames of each tone have one label, and each tone another.
fn tell_the_tones_apart(sandbox: &Sandbox, labels: &str) -> bool {
    let [tones, labels] = ["speech/train.km", labels].map(|path| sandbox.text(path));
    assert_eq!(tones.split_whitespace().count(), labels.split_whitespace().count());
    let mut counts: BTreeMap<&str, BTreeMap<&str, usize>> = BTreeMap::new();
    for (tone, label) in tones.split_whitespace().zip(labels.split_whitespace()) {
        *counts.entry(tone).or_default().entry(label).or_default() += 1;
    }
    let usual = counts
        .values()
        .filter_map(|own| own.iter().find(|(_, count)| 2 * **count > own.values().sum()));
    usual.map(|(label, _)| label).collect::<BTreeSet<_>>().len() == 4
}

#[test]
fn clusters_of_mfccs_are_the_tones_whether_the_features_are_stored_or_not() {
    let sandbox = Sandbox::with_speech();
    for shard in 0..2 {
        sandbox
            .run(&format!("speech features speech --out mfcc --num-shards 2 --shard-id {shard}"));
    }
    assert_eq!(sandbox.text("mfcc/train_0_2.len"), "54\n46\n");
    for (name, source) in [("fresh", ""), ("stored", "--features mfcc")] {
        sandbox
            .run(&format!("speech kmeans speech --clusters 4 {source} --out {name}.safetensors"));
        sandbox.run(&format!(
            "speech labels speech --kmeans {name}.safetensors {source} --out {name}"
        ));
    }
    assert_eq!(sandbox.text("fresh/dict.km.txt"), "0 1\n1 1\n2 1\n3 1\n");
    assert_eq!(sandbox.text("fresh/valid.km"), sandbox.text("stored/valid.km"));
    assert!(tell_the_tones_apart(&sandbox, "fresh/train.km"));
}

#[test]
fn the_first_format_of_clusters_opens() {
    let sandbox = Sandbox::with_speech();
    sandbox.run("speech labels speech --kmeans speech/kmeans.safetensors --name old");
    assert!(tell_the_tones_apart(&sandbox, "speech/train.old"));
}

#[test]
fn a_layers_labels_train_the_next_round() {
    let sandbox = Sandbox::with_speech();
    let layer = "--path speech/hubert.pt --layer 1";
    sandbox.run(&format!(
        "speech kmeans speech {layer} --clusters 5 --percent 50 --out next.safetensors"
    ));
    let labelled =
        sandbox.run(&format!("speech labels speech {layer} --kmeans next.safetensors --name next"));
    assert!(labelled.stderr.contains("--labels next --label-rate 50"), "{}", labelled.stderr);
    sandbox.run(&format!("train {SOUNDS} --labels next --label-rate 50 --max-update 1"));
    for other in [
        "",
        "--path speech/hubert.pt --layer 2",
        "--path checkpoints/checkpoint_last.safetensors --layer 1",
    ] {
        sandbox.refuse(
            &format!("speech labels speech {other} --kmeans next.safetensors"),
            &["has clusters of layer 1"],
        );
    }
}

#[test]
fn nothing_else_is_overwritten_and_faults_are_named() {
    let sandbox = Sandbox::with_speech();
    let before = sandbox.list("speech");
    for (line, part) in [
        (
            "labels speech --kmeans speech/kmeans.safetensors --name tsv",
            "train.tsv is a file of another kind",
        ),
        ("labels speech --kmeans speech/hubert.safetensors", "named centres"),
        (
            "labels speech --kmeans speech/kmeans.safetensors --features speech",
            "no features of train",
        ),
        ("kmeans speech --clusters 2 --out speech/hubert.safetensors", "would be lost"),
        ("kmeans speech --clusters 999 --out x", "218 frames cannot make 999 clusters"),
        ("features speech --shard-id 1 --out x", "--num-shards is 1"),
        ("features speech/clips --out x", "train.tsv"),
        ("manifest speech/lips --out x", "has no WAV, FLAC or mp4 files"),
    ] {
        sandbox.refuse(&format!("speech {line}"), &[part]);
    }
    sandbox.write("speech/clips/valid0.wav", wav(8000, 1, 16, &first_sound(&sandbox)));
    sandbox.refuse("speech manifest speech/clips --audio-only --out x", &["valid0.wav", "8000 Hz"]);
    sandbox.refuse(
        "speech labels speech --kmeans speech/kmeans.safetensors --name new",
        &["valid.tsv, line 2", "8000 Hz"],
    );
    assert_eq!(sandbox.list("speech"), before);
}

#[test]
fn stored_features_are_not_taken_for_others_and_stale_splits_are_named() {
    let sandbox = Sandbox::with_speech();
    let store = |layer: usize, flags: &str| {
        sandbox.run(&format!("speech features speech --path speech/hubert.pt --layer {layer} --out stored --num-shards 2 {flags}"))
    };
    store(1, "--shard-id 0");
    store(2, "--shard-id 1");
    let learn = "speech kmeans speech --features stored --clusters 3 --out three";
    sandbox.refuse(learn, &["other features than the first shard"]);
    store(1, "--shard-id 1");
    sandbox.run(learn);
    sandbox.refuse(
        "speech labels speech --kmeans three --path speech/hubert.pt --layer 2",
        &["clusters of layer 1"],
    );
    let label = "speech labels speech --kmeans three --features stored --splits train";
    assert!(sandbox.run(label).stderr.contains("valid.km is left as it was"));
    let swapped = sandbox
        .text("speech/train.tsv")
        .replace("train1", "x")
        .replace("train2", "train1")
        .replace("\nx", "\ntrain2");
    sandbox.write("speech/train.tsv", swapped);
    sandbox.refuse(label, &["which are not the 5 that"]);
    let all = sandbox.run("speech manifest speech/clips --audio-only --held-out 0 --out speech");
    assert!(all.stderr.contains("valid.tsv is left as it was"));
}
