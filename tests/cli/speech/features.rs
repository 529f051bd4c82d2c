//! Decoding, `embed`, and the exports.

use std::path::Path;

use candle_core::{DType, Device};
use ferroseq::data::speech::{Video, VideoHeader};
use ferroseq::model::{Compute, HubertInference, ModelFile};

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
    assert_eq!(sums.len(), 8);
    for (name, sum) in sums {
        let video = Video::read(&sandbox.path(&name)).unwrap();
        assert_eq!(video.grey.iter().map(|&grey| u64::from(grey)).sum::<u64>(), sum, "{name}");
    }
    assert_eq!(Video::probe(&sandbox.path("speech/odd/cut.mp4")).unwrap().frames, 9);
    for (name, cause) in [("turned", "turned or mirrored"), ("rgb", "coded as RGB")] {
        let error = Video::probe(&sandbox.path(&format!("speech/odd/{name}.mp4"))).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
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
fn a_sound_is_the_same_however_it_was_saved() {
    let sandbox = Sandbox::with_speech();
    let plain = sandbox.read("speech/clips/train0.wav");
    let wide: Vec<u8> =
        first_sound(&sandbox).chunks(2).flat_map(|two| [0, two[0], two[1]].repeat(2)).collect();
    let of = |bytes: &[u8]| {
        sandbox.write("clip", bytes);
        embedded(&sandbox, "--path speech/hubert.pt --frames --audio clip")
    };
    let tag = b"ID3\x04\0\0\0\0\x01\x02".iter().copied().chain([0; 130]).collect::<Vec<_>>();
    for (how, bytes) in [
        ("in stereo and 24 bits", wav(16_000, 2, 24, &wide)),
        ("with an odd chunk", [&plain[..36], b"iXML\x03\0\0\0<a>\0", &plain[36..]].concat()),
        ("with a chunk at its end", [&plain[..], b"LIST\x04\0\0\0INFO"].concat()),
        ("through a pipe", [&plain[..40], &[0xFF; 4], &plain[44..]].concat()),
        ("with a tag", [&tag[..], &plain].concat()),
    ] {
        assert_eq!(of(&bytes), of(&plain), "{how}");
    }
    let flac = sandbox.read("speech/clips/valid1.flac");
    assert_eq!(of(&[&tag[..], &flac].concat()), of(&flac));
}

#[test]
fn a_model_of_one_modality_is_never_shown_the_other() {
    let sandbox = Sandbox::with_speech();
    sandbox
        .run(&format!("train {LIPS} --modalities audio --max-update 1 --no-save-optimizer-state"));
    sandbox.refuse(
        &format!("embed --path {LAST} --video speech/clips/valid0.mp4 --out x"),
        &["trained without video"],
    );
    sandbox.run(&format!("speech features speech/lips --splits valid --path {LAST} --out stored"));
    let heard =
        embedded(&sandbox, &format!("--path {LAST} --audio speech/clips/valid0.wav --frames"));
    let heard: Vec<u8> = heard.into_iter().flat_map(f32::to_le_bytes).collect();
    assert!(sandbox.read("stored/valid_0_1.npy")[128..].starts_with(&heard));
}

#[test]
fn an_export_takes_only_its_own_dictionaries() {
    let sandbox = Sandbox::with_speech();
    let line = "export speech/hubert.pt --format fairseq --data speech --out again.pt";
    sandbox.run(line);
    sandbox.write("speech/dict.km.txt", "3 1\n2 1\n1 1\n0 1\n");
    sandbox.refuse(line, &["dictionary"]);
}

/// The ResNet takes it in parts. A film that repeats must have features that do.
fn assert_a_long_video_has_no_seams(path: &Path) {
    let compute = Compute::new(Device::Cpu, DType::F32);
    let model = HubertInference::load(&ModelFile::open(path).unwrap(), &compute).unwrap();
    let header = VideoHeader { frames: 600, width: 16, height: 16 };
    let grey = (0..600 * 256).map(|at: usize| ((at % (7 * 256)).pow(2) % 251) as u8).collect();
    let video = (&Video { header, grey }, header.centre(16, path).unwrap());
    let frames = model.features(None, Some(video), Some(0)).unwrap().to_vec2::<f32>().unwrap();
    assert_ne!(frames[2], frames[3]);
    for frame in 9..598 {
        assert_close(&frames[frame], &frames[frame - 7], 1e-5, &format!("frame {frame}"));
    }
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
    assert_a_long_video_has_no_seams(&sandbox.path(LAST));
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
    let mut doubles = wav(16_000, 1, 64, &first_sound(&sandbox));
    doubles[20] = 3;
    sandbox.write("doubles.wav", doubles);
    for (flags, part) in [
        ("--audio doubles.wav", "32"),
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
