//! Runs whose flags give no batch, optimiser, rate or schedule.

use crate::support::{LAST, Sandbox};

const SMALL: &str = "train joined --arch transformer_tiny --log-format json --no-epoch-checkpoints";

#[test]
fn a_small_model_learns_within_300_updates() {
    let muon = "--optimizer muon --lr 0.008 --lr-scheduler wsd --adam-betas 0.9,0.98 --weight-decay 0.05 --warmup-updates 30";
    let adam = "--lr 0.004 --lr-scheduler inverse_sqrt --adam-betas 0.9,0.98 --warmup-updates 75";
    for (flags, chosen) in [("", muon), ("--optimizer adam", adam)] {
        let run = Sandbox::new().run(&format!(
            "{SMALL} --max-update 300 --save-interval 1000 --validate-interval 1000 {flags}"
        ));
        assert!(run.stderr.contains(&format!("--max-tokens 4096 {chosen}\n")), "{}", run.stderr);
        // A model that ignored the source could not get below a bit for each token.
        assert!(run.series("valid_loss")[0] < 0.5, "{:?}", run.series("valid_loss"));
    }
}

#[test]
fn only_a_new_model_with_no_flag_for_its_optimiser_gets_muon() {
    let sandbox = Sandbox::new();
    let course = |folder: &str, flags: &str| {
        sandbox.run(&format!("{SMALL} --max-update 1 --save-dir {folder} {flags}"));
        let settings = sandbox.settings(&format!("{folder}/checkpoint_last.safetensors"));
        ["optimizer", "lr_scheduler"].map(|key| settings[key].as_str().unwrap().to_owned())
    };
    assert_eq!(course("new", ""), ["muon", "wsd"]);
    assert_eq!(course("patient", "--patience 3"), ["muon", "inverse_sqrt"]);
    assert_eq!(course("rate", "--lr 0.001"), ["adam", "fixed"]);
    assert_eq!(course("warm", "--warmup-updates 4"), ["adam", "inverse_sqrt"]);
    assert_eq!(course("decay", "--weight-decay 0.01"), ["adam", "inverse_sqrt"]);
    let tuned = course("tuned", "--finetune-from-model new/checkpoint_last.safetensors");
    assert_eq!(tuned, ["adam", "inverse_sqrt"]);
}

#[test]
fn flags_that_are_given_keep_fairseqs_meaning() {
    let sandbox = Sandbox::new();
    let rates = |flags: &str| {
        sandbox
            .run(&format!("{SMALL} --max-update 2 --log-interval 1 --no-save {flags}"))
            .series("lr")
    };
    assert_eq!(rates("--lr 0.001"), [0.001, 0.001]);
    assert_eq!(rates("--lr 0.004 --lr-scheduler inverse_sqrt"), [1e-6, 2e-6]);
    assert_eq!(rates("--warmup-updates 4"), [0.001, 0.002]);
    assert_eq!(rates("--warmup-updates 0"), [0.004, 0.004]);
}

#[test]
fn a_resumed_run_keeps_its_course() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{SMALL} --max-update 8"));
    let resumed = sandbox.run(&format!("{SMALL} --max-update 40"));
    assert!(!resumed.stderr.contains("changed since") && !resumed.stderr.contains("chosen"));
    assert_eq!(sandbox.settings(LAST)["warmup_updates"], 1);
    assert_eq!(sandbox.settings(LAST)["optimizer"], "muon");

    // This is what a run without --lr once stored.
    let line = format!("{SMALL} --save-dir old --log-interval 1");
    sandbox.run(&format!("{line} --lr 0.25 --batch-size 8 --max-update 1"));
    let resumed = sandbox.run(&format!("{line} --max-update 2"));
    assert_eq!([resumed.series("lr"), resumed.series("bsz")], [[0.25], [8.0]]);
    assert_eq!(sandbox.settings("old/checkpoint_last.safetensors")["optimizer"], "adam");
}
