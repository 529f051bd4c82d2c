//! Data-parallel training in a process group: on the CPU in any build, and on two GPUs with NCCL.

#![cfg(unix)]

use std::io::{BufRead, BufReader};

use crate::launchers::{free_port, torchrun};
use crate::midi::with_songs;
use crate::musicbert::TINY_BERT;
use crate::stopping::assert_survives;
use crate::support::{Run, Sandbox, TINY, assert_close, finish};

pub(crate) fn run(sandbox: &Sandbox, line: &str) -> Run {
    Run::of(&mut sandbox.command(line.split_whitespace()), "").succeeded()
}

pub(crate) fn last(
    sandbox: &Sandbox,
    folder: &str,
) -> std::collections::BTreeMap<String, Vec<f32>> {
    sandbox.tensors(&format!("{folder}/checkpoint_last.safetensors"))
}

#[track_caller]
fn assert_same_updates(found: &Run, wanted: &Run) {
    for key in ["loss", "gnorm", "bsz", "wpb"] {
        assert_close(&found.series(key), &wanted.series(key), 0.0015, key);
    }
}

/// The same updates and the same validations.
#[track_caller]
pub(crate) fn assert_same_numbers(found: &Run, wanted: &Run) {
    assert_same_updates(found, wanted);
    for key in ["valid_loss", "valid_bsz"] {
        assert_close(&found.series(key), &wanted.series(key), 0.0015, key);
    }
}

/// Two ranks that all-reduce their gradients make the updates of one rank with `--update-freq 2`.
/// An epoch has nine batches, so in its last update the second rank has none.
fn assert_two_ranks_equal_gradient_accumulation(device: &str) {
    let sandbox = with_songs();
    let pre = "--encoder-normalize-before --decoder-normalize-before --max-tokens-valid 100";
    let tasks = [
        format!("joined {TINY} {pre}"),
        format!("songs {TINY_BERT} --encoder-layers 2 --batch-size 2"),
        format!("songs {TINY_BERT} --task sentence_prediction --batch-size 2"),
    ];
    for (index, task) in tasks.iter().enumerate() {
        let line = format!("train {task} {device} --lr 0.003 --log-interval 1 --max-update 6");
        let one =
            run(&sandbox, &format!("{line} --update-freq 2 --distributed-world-size 1 --no-save"));
        for (folder, flag) in [("plain", ""), ("overlapped", "--overlap-gradient-sums")] {
            assert_same_numbers(
                &run(
                    &sandbox,
                    &format!("{line} --distributed-world-size 2 --save-dir {folder}{index} {flag}"),
                ),
                &one,
            );
        }
        assert!(
            last(&sandbox, &format!("plain{index}"))
                == last(&sandbox, &format!("overlapped{index}"))
        );
    }
}

fn assert_a_run_moves_between_process_group_sizes(device: &str) {
    let sandbox = Sandbox::new();
    let line = format!(
        "train joined {TINY} {device} --lr 0.003 --log-interval 1 --disable-validation --max-tokens 100"
    );
    let whole = run(&sandbox, &format!("{line} --update-freq 2 --max-update 6 --no-save"));
    let parts = [
        "--distributed-world-size 2 --max-update 2",
        "--update-freq 2 --max-update 4",
        "--distributed-world-size 2 --max-update 6",
    ];
    let stdout = parts.map(|part| run(&sandbox, &format!("{line} {part}")).stdout).concat();
    assert_same_updates(&Run { stdout, stderr: String::new(), code: None }, &whole);
}

fn assert_the_others_name_a_dead_rank(device: &str, ranks: usize) {
    for victim in [0, ranks - 1] {
        let sandbox = Sandbox::new();
        let line = format!("train joined {TINY} {device} --log-interval 1 --max-tokens 60");
        let mut children = torchrun(&sandbox, &vec![&*line; ranks]);
        BufReader::new(children[0].stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let mut dead = children.remove(victim);
        dead.kill().and_then(|()| dead.wait()).unwrap();
        for survivor in children.into_iter().map(finish) {
            assert!(
                survivor.code == Some(1)
                    && survivor.stderr.contains(&format!("error: rank {victim} has died")),
                "{}",
                survivor.stderr
            );
        }
    }
}

#[test]
fn two_ranks_equal_gradient_accumulation() {
    assert_two_ranks_equal_gradient_accumulation("--cpu");
}

#[test]
fn a_run_moves_between_process_group_sizes() {
    assert_a_run_moves_between_process_group_sizes("--cpu");
}

#[test]
fn the_others_name_a_dead_rank() {
    assert_the_others_name_a_dead_rank("--cpu", 3);
}

#[test]
fn two_ranks_survive_kills_and_signals() {
    assert_survives(
        &Sandbox::new(),
        &format!("train joined --cpu {TINY} --distributed-world-size 2"),
        &["KILL", "TERM"],
        20,
    );
}

#[test]
#[ignore = "needs the cuda feature and two GPUs"]
fn nccl_two_ranks_equal_gradient_accumulation() {
    assert_two_ranks_equal_gradient_accumulation("");
}

#[test]
#[ignore = "needs the cuda feature and two GPUs"]
fn nccl_runs_move_between_process_group_sizes_and_name_a_dead_rank() {
    assert_a_run_moves_between_process_group_sizes("");
    assert_the_others_name_a_dead_rank("--bf16", 2);
}

#[test]
#[ignore = "needs the cuda feature and two GPUs"]
fn nccl_ranks_survive_kills_and_overflow_together() {
    let line = format!(
        "train joined {TINY} --distributed-world-size 2 --fp16 --fp16-init-scale 1048576 --batch-size 2 --max-valid-steps 1 --encoder-layers 1"
    );
    assert!(
        run(&Sandbox::new(), &format!("{line} --max-update 1")).stderr.contains("overflowed f16")
    );
    assert_survives(&Sandbox::new(), &line, &["KILL"], 8);
}

#[test]
#[ignore = "needs the cuda feature and two GPUs"]
fn nccl_the_only_task_of_a_node_uses_all_its_gpus() {
    let sandbox = Sandbox::new();
    let line =
        format!("train joined {TINY} --max-update 1 --no-save --distributed-port {}", free_port());
    let step = [
        ("SLURM_STEP_ID", "0"),
        ("SLURM_PROCID", "0"),
        ("SLURM_STEP_NUM_TASKS", "1"),
        ("SLURM_STEP_NUM_NODES", "1"),
    ];
    let mut command = sandbox.command(line.split_whitespace());
    let run = Run::of(command.envs(step).env("CUDA_VISIBLE_DEVICES", "0,1"), "").succeeded();
    assert!(run.stderr.contains("on each of 2 ranks"), "{}", run.stderr);
}
