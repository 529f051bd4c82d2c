//! Decoding, `embed`, and the exports.

use ferroseq::data::speech::Video;

use super::{LIPS, expected, first_sound, wav};
use crate::support::{LAST, Sandbox, assert_close};

fn embedded(sandbox: &Sandbox, flags: &str) -> Vec<f32> {
    sandbox.run(&format!("embed {flags} --out features.safetensors"));
    sandbox.tensors("features.safetensors").remove("features").unwrap()
}

#[test]
fn each_kind_of_video_has_ffmpegs_grey_values() {
    let sandbox = Sandbox::with_speech();
    let sums = expected(&sandbox)["grey_sums"].as_object().unwrap().clone();
    assert_eq!(sums.len(), 7);
    for (name, sum) in sums {
        let video = Video::read(&sandbox.path("speech/clips").join(&name)).unwrap();
        assert_eq!(video.grey.iter().map(|&grey| u64::from(grey)).sum::<u64>(), sum, "{name}");
    }
}

#[test]
fn the_features_are_fairseqs_from_its_file_and_from_ours() {
    let sandbox = Sandbox::with_speech();
    sandbox.run("export speech/hubert.safetensors --format fairseq --out again.pt");
    for (layer, wanted) in expected(&sandbox)["features"].as_object().unwrap() {
        let wanted: Vec<f32> = serde_json::from_value(wanted.clone()).unwrap();
        for model in ["speech/hubert.pt", "speech/hubert.safetensors", "again.pt"] {
            let flags = format!("--path {model} --audio speech/clips/valid1.flac {layer}");
            let frames = embedded(&sandbox, &format!("{flags} --frames"));
            let some: Vec<f32> = frames.chunks(16).step_by(6).flatten().copied().collect();
            assert_close(&some, &wanted, 1e-4, &flags);
            let mean = frames.iter().step_by(16).sum::<f32>() * 16.0 / frames.len() as f32;
            assert_close(&embedded(&sandbox, &flags)[..1], &[mean], 1e-5, "the mean");
        }
    }
}

#[test]
fn stereo_and_24_bits_are_the_same_sound() {
    let sandbox = Sandbox::with_speech();
    let wide: Vec<u8> =
        first_sound(&sandbox).chunks(2).flat_map(|two| [0, two[0], two[1]].repeat(2)).collect();
    sandbox.write("wide.wav", wav(16_000, 2, 24, &wide));
    let [plain, wide] = ["speech/clips/train0.wav", "wide.wav"].map(|clip| {
        embedded(&sandbox, &format!("--path speech/hubert.pt --frames --audio {clip}"))
    });
    assert_eq!(plain, wide);
}

#[test]
fn av_hubert_takes_either_modality_and_its_exports_keep_its_batch_norms() {
    let sandbox = Sandbox::with_speech();
    sandbox.run(&format!(
        "train {LIPS} --max-update 2 --disable-validation --no-save-optimizer-state"
    ));
    sandbox.run(&format!("export {LAST} --format fairseq --out lips.pt"));
    let [audio, video] = ["--audio speech/clips/valid0.wav", "--video speech/clips/valid0.mp4"];
    let of =
        |model: &str, clip: &str| embedded(&sandbox, &format!("--path {model} {clip} --frames"));
    let all = [audio, video, &format!("{audio} {video}")].map(|clip| of(LAST, clip));
    assert!(
        all.iter().all(|features| features.len() == 11 * 16)
            && all[0] != all[2]
            && all[1] != all[2]
    );
    assert_eq!(of("lips.pt", video), all[1]);
    sandbox.refuse("export lips.pt --format hf --out folder", &["AV-HuBERT"]);

    sandbox.run(
        "speech kmeans speech/lips --path lips.pt --layer 1 --clusters 3 --out lips.safetensors",
    );
    let labelled =
        sandbox.run("speech labels speech/lips --path lips.pt --layer 1 --kmeans lips.safetensors");
    assert!(
        labelled.stdout.contains("valid.km: 21 labels")
            && labelled.stderr.contains("--label-rate 25")
    );
}

#[test]
fn what_embed_cannot_do_is_refused() {
    let sandbox = Sandbox::with_speech();
    sandbox.write("short.wav", wav(16_000, 1, 16, &[0; 100]));
    sandbox.write("slow.wav", wav(8000, 1, 16, &first_sound(&sandbox)));
    for (flags, part) in [
        ("--audio short.wav", "too short"),
        ("--audio slow.wav", "8000 Hz"),
        ("--audio speech/train.km", "neither WAV nor FLAC"),
        ("--audio speech/clips/train0.wav --layer 3", "the model has 2"),
        ("--video speech/clips/train0.mp4", "takes no video"),
        ("speech/clips/train0.wav", "--audio"),
    ] {
        sandbox
            .refuse(&format!("embed --path speech/hubert.pt {flags} --out x.safetensors"), &[part]);
    }
    for out in ["speech/hubert.safetensors", "speech/kmeans.safetensors", "speech/clips/train0.wav"]
    {
        sandbox.refuse(
            &format!("embed --path speech/hubert.pt --audio speech/clips/valid0.wav --out {out}"),
            &["would be lost"],
        );
    }
}
