//! The originals' recipes and flags.

use super::SOUNDS;
use crate::ranks::last;
use crate::support::{Run, Sandbox, TINY};

const LIPS: &str = "hydra-train --config-dir speech/recipes --config-name lips.yaml task.data=speech/lips \
    task.label_dir=speech model.label_rate=100 hydra.run.dir=run common.user_dir=some/where/avhubert";
const RECIPE: &str = "hydra-train --config-dir speech/recipes --config-name sounds task.data=speech \
    task.label_dir=speech task.labels=[\"km\"] model.label_rate=100";
const REMEDY: &str = "common.cpu=true distributed_training.distributed_world_size=1";

#[test]
fn without_a_gpu_the_message_gives_the_overrides_that_work() {
    let sandbox = Sandbox::with_speech();
    let mut command = sandbox.command(LIPS.split_whitespace());
    Run::of(command.env("CUDA_VISIBLE_DEVICES", ""), "").refused(&["asks for 32 GPUs", REMEDY]);
    assert!(!sandbox.path("run").exists());
    let run = sandbox.run(&format!("{LIPS} {REMEDY}"));
    assert!(
        run.logs("correct_m_0") && run.stderr.contains("--input-modality --wav-input"),
        "{}",
        run.stderr
    );
    assert!(sandbox.list("run/checkpoints").contains(&"checkpoint_last.safetensors".to_owned()));
}

#[test]
fn fewer_ranks_accumulate_to_the_recipes_update_and_the_runs_own_recipe_repeats_it() {
    let sandbox = Sandbox::with_speech();
    let cluster =
        "distributed_training.distributed_world_size=4 distributed_training.nprocs_per_node=2";
    let fitted = sandbox.run(&format!("{RECIPE} hydra.run.dir=fitted common.cpu=true {cluster}"));
    assert!(
        fitted.stderr.contains("asks for 4 GPUs and has 1 rank")
            && fitted.stderr.contains("--update-freq 4")
    );
    assert_eq!(fitted.series("bsz"), [4.0; 3]);
    sandbox.run(&format!("{RECIPE} hydra.run.dir=plain {REMEDY} optimization.update_freq=[4]"));
    assert!(last(&sandbox, "fitted/checkpoints") == last(&sandbox, "plain/checkpoints"));
    sandbox.run("train --config fitted/checkpoints/recipe.yaml --save-dir again");
    assert!(last(&sandbox, "again") == last(&sandbox, "plain/checkpoints"));
}

#[test]
fn the_data_and_the_labels_are_enough_to_start() {
    let sandbox = Sandbox::with_speech();
    let unnamed = SOUNDS
        .replace("--arch hubert", "")
        .replace("--max-tokens 16000", "")
        .replace("--optimizer adam --lr 0.01", "");
    for (folder, labels) in ["km", "[km]", "['km']", "[\"km\"]"].iter().enumerate() {
        sandbox
            .run(&format!("train {unnamed} --labels {labels} --max-update 1 --save-dir {folder}"));
        let settings = sandbox.settings(&format!("{folder}/checkpoint_last.safetensors"));
        assert_eq!((&settings["arch"], &settings["labels"][0]), (&"hubert".into(), &"km".into()));
    }
}

#[test]
fn fine_tuning_for_recognition_is_refused_by_name() {
    let sandbox = Sandbox::with_speech();
    sandbox.write("asr.yaml", "checkpoint: {unheard_of: 1}\nlr_scheduler: {_name: tri_stage}\nmodel: {_name: av_hubert_seq2seq}\n");
    for (line, name) in [
        ("hydra-train --config-name asr".to_owned(), "av_hubert_seq2seq"),
        ("train speech --arch hubert_ctc --lr 0.1 --apply-mask".to_owned(), "hubert_ctc"),
        (format!("train {SOUNDS} --criterion ctc"), "ctc"),
        (format!("train {SOUNDS} --fine-tuning"), "--fine-tuning"),
        (format!("train {SOUNDS} --w2v-path speech/hubert.pt"), "--w2v-path"),
        (format!("train {SOUNDS} --label-rate -1"), "-1"),
    ] {
        sandbox.refuse(&line, &[name, "recognition", "not supported"]);
    }
}

#[test]
fn no_flag_is_ignored() {
    let sandbox = Sandbox::with_speech();
    for (flags, parts) in [
        ("--image-aug", &["--image-aug does not apply"][..]),
        ("--label-smoothing 0.1", &["--label-smoothing does not apply"]),
        ("--target-glu", &["target-glu", "not supported"]),
        ("--no-mask-overlap", &["no-mask-overlap", "not supported"]),
        ("--conv-feature-layers __import__('os')", &["--conv-feature-layers"]),
        ("--mask-prob 0", &["no frame has a loss"]),
        ("--labels mfcc", &["dict.mfcc.txt", "dictionaries for km"]),
        ("--max-tokens 8000", &["train.tsv, line 2", "--max-sample-size"]),
    ] {
        sandbox.refuse(&format!("train {SOUNDS} {flags}"), parts);
    }
    let text = Sandbox::new();
    text.refuse(
        &format!("train joined {TINY} --pad-audio"),
        &["--pad-audio does not apply to --task translation"],
    );
    text.refuse(
        &format!("train joined {TINY} --encoder-layerdrop 0.1"),
        &["--encoder-layerdrop does not apply"],
    );
    text.run(&format!("train joined {TINY} --encoder-layerdrop 0 --max-update 1 --no-save"));
}
