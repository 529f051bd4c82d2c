//! fairseq's numbers, the flag that leaves them, and runs that are stopped or shared.

use super::{LIPS, SOUNDS, expected, first_sound, wav};
use crate::ranks::{assert_same_numbers, last};
use crate::support::{LAST, Record, Run, Sandbox, assert_close};

#[test]
fn going_on_from_fairseqs_checkpoint_logs_its_records() {
    let sandbox = Sandbox::with_speech();
    let is_time =
        |key: &str| ["wps", "ups", "wall", "gb_free"].iter().any(|end| key.ends_with(end));
    let number = |value: &serde_json::Value| {
        value.as_f64().or_else(|| value.as_str()?.parse().ok()).unwrap()
    };
    for case in expected(&sandbox)["runs"].as_array().unwrap() {
        let own = sandbox.run(case["command"].as_str().unwrap()).records();
        let original: Vec<Record> = serde_json::from_value(case["records"].clone()).unwrap();
        assert_eq!(own.len(), original.len());
        assert_eq!(own.iter().filter(|record| record.contains_key("loss")).count(), 12);
        for (ours, theirs) in own.iter().zip(&original) {
            for (key, value) in theirs.iter().filter(|(key, _)| !is_time(key)) {
                let tolerance = if key.ends_with("ppl") { 0.002 * number(value) } else { 0.002 };
                assert_close(&[number(&ours[key])], &[number(value)], tolerance, key);
            }
        }
    }
}

#[test]
fn one_flag_corrects_the_four_faults() {
    let sandbox = Sandbox::with_speech();
    let line = format!(
        "train {SOUNDS} --pad-audio --max-tokens 50000 --mask-prob 0.5 --pred-nomask-weight 1 --lr 0 --max-epoch 4 \
         --log-interval 1 --no-save"
    );
    let [plain, fixed] = ["", "--fix-faults"].map(|flag| sandbox.run(&format!("{line} {flag}")));
    let is_shared_by_five =
        |run: &Run| run.series("count_m_0").iter().all(|count| count % 5.0 == 0.0);
    assert!(is_shared_by_five(&plain) && !is_shared_by_five(&fixed));

    let is_steady = |run: &Run| run.series("valid_loss").windows(2).all(|pair| pair[0] == pair[1]);
    assert!(!is_steady(&plain) && is_steady(&fixed));

    // The 14, 12, 12, 10 and 9 pictures have two frames each, and labels for all but the last.
    let frames = |run: &Run| run.series("count_m_0")[0] + run.series("count_u_0")[0];
    assert!(
        frames(&plain) > 109.0 && frames(&fixed) == 109.0,
        "{} {}",
        frames(&plain),
        frames(&fixed)
    );

    let first = |run: &Run, key: &str| run.series(key)[0];
    let share = first(&fixed, "count_m_0") / frames(&fixed);
    let parts = share * first(&fixed, "loss_m_0") + (1.0 - share) * first(&fixed, "loss_u_0");
    assert_close(
        &[parts + first(&fixed, "loss_features_pen")],
        &[first(&fixed, "loss")],
        0.002,
        "the loss",
    );
}

#[cfg(unix)]
#[test]
fn kills_and_signals_change_no_bit() {
    let line = format!("train {SOUNDS} --cpu --update-freq 2 --valid-subset train");
    crate::stopping::assert_survives(&Sandbox::with_speech(), &line, &["KILL", "INT"], 40);
}

#[test]
fn a_run_with_video_and_noise_resumes_to_the_same_bits() {
    let sandbox = Sandbox::with_speech();
    std::fs::create_dir(sandbox.path("noise")).unwrap();
    for split in ["train", "valid"] {
        sandbox.write(
            &format!("noise/{split}.tsv"),
            "speech/clips/valid0.wav\nspeech/clips/train4.flac\n",
        );
    }
    let quiet = format!(
        "train {LIPS} --modality-dropout 0.5 --audio-dropout 0.5 --no-epoch-checkpoints --save-interval 9"
    );
    let line = format!(
        "{quiet} --noise-wav noise --noise-prob 0.7 --noise-snr (-5,5) --validate-interval-updates 2"
    );
    let whole = sandbox.run(&format!("{line} --max-update 5 --save-dir whole"));
    for updates in [2, 5] {
        sandbox.run(&format!("{line} --max-update {updates} --video-cache-mib 0 --save-dir parts"));
    }
    assert!(last(&sandbox, "whole") == last(&sandbox, "parts"));
    let without_noise = sandbox.run(&format!("{quiet} --max-update 2 --no-save"));
    assert_ne!(whole.series("loss")[..2], without_noise.series("loss"));
}

#[cfg(unix)]
#[test]
fn two_ranks_have_the_masks_and_the_updates_of_gradient_accumulation() {
    let sandbox = Sandbox::with_speech();
    let line =
        format!("train {SOUNDS} --max-tokens 9000 --max-update 7 --log-interval 1 --no-save");
    let one = sandbox.run(&format!("{line} --update-freq 2"));
    for flag in ["", "--overlap-gradient-sums"] {
        assert_same_numbers(
            &sandbox.run(&format!("{line} --distributed-world-size 2 {flag}")),
            &one,
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn micro_batches_add_up_to_their_batch() {
    let sandbox = Sandbox::with_speech();
    let line = format!(
        "train {SOUNDS} --conv-feature-layers [(2048,2,1),(8,1,320)] --pad-audio --max-tokens 50000 --max-update 2 \
         --log-interval 1 --no-save"
    );
    let cut = sandbox.limited("-d 600000", &line).succeeded();
    assert!(cut.stderr.contains("run in micro-batches"), "{}", cut.stderr);
    assert_same_numbers(&cut, &sandbox.run(&line));
}

#[test]
fn a_clip_that_is_damaged_within_stops_the_run_with_its_line_and_loses_no_update() {
    let sandbox = Sandbox::with_speech();
    let whole = sandbox.read("speech/clips/train4.flac");
    sandbox.write("speech/clips/train4.flac", [&whole[..300], &[0; 50], &whole[350..]].concat());
    let line = format!("train {SOUNDS} --max-tokens 9000 --curriculum 1 --max-update 6");
    Run::of(&mut sandbox.on_cpu(line.split_whitespace()), "")
        .refused(&["train.tsv, line 6", "train4.flac"]);
    sandbox.write("speech/clips/train4.flac", whole);
    assert!(sandbox.run(&line).stderr.contains("(epoch 1, 4 updates)"));
    sandbox.run(&format!("{line} --save-dir whole"));
    assert!(sandbox.tensors(LAST) == last(&sandbox, "whole"));
}

#[test]
fn it_learns_the_tones_and_validate_repeats_the_runs_loss() {
    let sandbox = Sandbox::with_speech();
    let run = sandbox.run(&format!(
        "train {SOUNDS} --fix-faults --pad-audio --mask-length 1 --mask-prob 0.2 --loss-weights [0] --pred-nomask-weight 1 --max-update 150 \
         --encoder-layerdrop 0 --save-interval 999 --validate-interval 999"
    ));
    let accuracy = run.series("valid_correct_u_0")[0];
    assert!(accuracy > 0.8, "{accuracy}");
    let again =
        sandbox.run(&format!("validate speech --path {LAST} --max-tokens 16000 --log-format json"));
    assert_eq!(again.series("valid_loss"), run.series("valid_loss"));
    let harder = sandbox.run(&format!("validate speech --path {LAST} --max-tokens 16000 --log-format json --mask-length 8 --mask-prob 0.9"));
    assert!(
        harder.series("valid_loss") > run.series("valid_loss")
            && !harder.stderr.contains("no effect")
    );
}

#[test]
fn a_model_goes_on_with_other_labels_and_keeps_its_shape() {
    let sandbox = Sandbox::with_speech();
    sandbox.run("speech kmeans speech --clusters 7 --out seven.safetensors");
    sandbox.run("speech labels speech --kmeans seven.safetensors --name seven");
    sandbox.run(
        "train speech --finetune-from-model speech/hubert.pt --labels seven --label-rate 100 --max-tokens 16000 \
         --lr 0 --max-update 1",
    );
    let [old, new] = ["speech/hubert.safetensors", LAST].map(|path| sandbox.tensors(path));
    assert_eq!(new["label_embs_concat"].len(), 11 * 8);
    assert!(old.iter().all(|(name, values)| name == "label_embs_concat" || new[name] == *values));
}

#[test]
fn a_member_of_an_archive_is_the_file_itself() {
    let sandbox = Sandbox::with_speech();
    let line = format!("train {SOUNDS} --max-epoch 1 --no-save");
    let plain = sandbox.run(&line);
    let sound = wav(16_000, 1, 16, &first_sound(&sandbox));
    sandbox.write("speech/clips/all.zip", [&[7; 30], &sound[..], &[7; 90]].concat());
    let member = format!("all.zip:30:{}", sound.len());
    sandbox
        .write("speech/train.tsv", sandbox.text("speech/train.tsv").replace("train0.wav", &member));
    assert_eq!(sandbox.run(&line).series("train_loss"), plain.series("train_loss"));
}

#[test]
fn the_validation_at_a_stop_changes_no_later_mask() {
    let sandbox = Sandbox::with_speech();
    for (updates, folder) in [(5, "whole"), (2, "parts"), (5, "parts")] {
        sandbox.run(&format!("train {SOUNDS} --max-update {updates} --save-dir {folder}"));
    }
    assert!(last(&sandbox, "whole") == last(&sandbox, "parts"));
}
