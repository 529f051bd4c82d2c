//! Data-parallel training in a process group: on the CPU in any build, and on two GPUs with NCCL.

#![cfg(unix)]

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::midi::with_songs;
use crate::musicbert::TINY_BERT;
use crate::stopping::assert_survives;
use crate::support::{Run, Sandbox, TINY, assert_close};

fn run(sandbox: &Sandbox, line: &str) -> Run {
    Run::of(&mut sandbox.command(line.split_whitespace()), "").succeeded()
}

fn last(sandbox: &Sandbox, folder: &str) -> std::collections::BTreeMap<String, Vec<f32>> {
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

/// The names of the environment variables through which a launcher tells a process its place.
struct Launcher {
    rank: &'static str,
    local_rank: &'static str,
    world_size: &'static str,
}

const TORCHRUN: Launcher =
    Launcher { rank: "RANK", local_rank: "LOCAL_RANK", world_size: "WORLD_SIZE" };
const SLURM: Launcher =
    Launcher { rank: "SLURM_PROCID", local_rank: "SLURM_LOCALID", world_size: "SLURM_NTASKS" };

/// Starts a rank for each line, as the launcher would.
fn launch(sandbox: &Sandbox, lines: &[&str], launcher: Launcher) -> Vec<Child> {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let start = |(index, line): (usize, &&str)| {
        let mut command = sandbox.command(line.split_whitespace());
        command.envs(
            [
                (launcher.rank, index),
                (launcher.local_rank, index),
                (launcher.world_size, lines.len()),
                ("MASTER_PORT", usize::from(port) - 1),
            ]
            .map(|(name, value)| (name, value.to_string())),
        );
        command
            .env("MASTER_ADDR", "127.0.0.1")
            .env("SLURM_STEP_ID", "0")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    lines.iter().enumerate().map(start).collect()
}

fn finish(child: Child) -> Run {
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { code: output.status.code(), stdout, stderr }
}

fn assert_the_others_name_a_dead_rank(device: &str, ranks: usize) {
    for victim in [0, ranks - 1] {
        let sandbox = Sandbox::new();
        let line = format!("train joined {TINY} {device} --log-interval 1 --max-tokens 60");
        let mut children = launch(&sandbox, &vec![&*line; ranks], TORCHRUN);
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
fn torchrun_and_slurm_give_the_run_that_starts_its_own_ranks() {
    let sandbox = Sandbox::new();
    let line = format!("train joined --cpu {TINY} --max-epoch 1");
    run(&sandbox, &format!("{line} --distributed-world-size 2"));
    for (folder, launcher) in [("torchrun", TORCHRUN), ("slurm", SLURM)] {
        let runs: Vec<_> =
            launch(&sandbox, &[&*format!("{line} --save-dir {folder}"); 2], launcher)
                .into_iter()
                .map(|child| finish(child).succeeded())
                .collect();
        assert!(last(&sandbox, folder) == last(&sandbox, "checkpoints"));
        assert_eq!([&*runs[1].stdout, &runs[1].stderr], ["", ""]);
    }
    let line = format!("{line} --no-save");
    for child in launch(&sandbox, &[&format!("{line} --seed 2"), &line], TORCHRUN) {
        finish(child).refused(&["rank 1 starts from", "the same flags"]);
    }
}

#[test]
#[ignore = "needs the nccl feature and two GPUs"]
fn nccl_two_ranks_equal_gradient_accumulation() {
    assert_two_ranks_equal_gradient_accumulation("");
}

#[test]
#[ignore = "needs the nccl feature and two GPUs"]
fn nccl_runs_move_between_process_group_sizes_and_name_a_dead_rank() {
    assert_a_run_moves_between_process_group_sizes("");
    assert_the_others_name_a_dead_rank("--bf16", 2);
}

#[test]
#[ignore = "needs the nccl feature and two GPUs"]
fn nccl_ranks_survive_kills_and_overflow_together() {
    let line = format!(
        "train joined {TINY} --distributed-world-size 2 --fp16 --fp16-init-scale 1048576 --batch-size 2 --max-valid-steps 1 --encoder-layers 1"
    );
    assert!(
        run(&Sandbox::new(), &format!("{line} --max-update 1")).stderr.contains("overflowed f16")
    );
    assert_survives(&Sandbox::new(), &line, &["KILL"], 8);
}
