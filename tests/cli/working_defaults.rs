//! Runs whose flags give no batch, rate or schedule.

use crate::support::{LAST, Sandbox};

const SMALL: &str = "train joined --arch transformer_tiny --log-format json --no-epoch-checkpoints";

#[test]
fn a_small_model_learns_within_300_updates() {
    let run = Sandbox::new()
        .run(&format!("{SMALL} --max-update 300 --save-interval 1000 --validate-interval 1000"));
    let chosen = "--max-tokens 4096 --lr 0.004 --lr-scheduler inverse_sqrt --adam-betas 0.9,0.98 --warmup-updates 75\n";
    assert!(run.stderr.contains(chosen), "{}", run.stderr);
    // A model that ignored the source could not get below a bit for each token.
    assert!(run.series("valid_loss")[0] < 0.5, "{:?}", run.series("valid_loss"));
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
    assert_eq!(sandbox.settings(LAST)["warmup_updates"], 2);

    // This is what a run without --lr once stored.
    let line = format!("{SMALL} --save-dir old --log-interval 1");
    sandbox.run(&format!("{line} --lr 0.25 --batch-size 8 --max-update 1"));
    let resumed = sandbox.run(&format!("{line} --max-update 2"));
    assert_eq!([resumed.series("lr"), resumed.series("bsz")], [[0.25], [8.0]]);
}
