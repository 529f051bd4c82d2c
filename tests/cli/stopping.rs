//! Runs that are killed, signalled or out of disk.

#![cfg(unix)]

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use rand_mt::Mt;

use crate::midi::with_songs;
use crate::musicbert::TINY_BERT;
use crate::support::{LAST, Run, Sandbox, TINY};

/// A run that saves after every second update, and is ended by `--patience`.
const RUN: &str = "--log-interval 1 --save-interval-updates 2 --keep-interval-updates 1 --no-epoch-checkpoints --patience 3 --max-update 40 --lr 0.03";

pub(crate) fn signal(name: &str, process: u32) {
    Command::new("sh")
        .args(["-c", &format!("kill -{name} {process}")])
        .stderr(Stdio::null())
        .status()
        .unwrap();
}

/// Starts the command, and sends it the signal at a random moment between its first few records.
fn interrupt(mut command: Command, name: &str, draws: &mut Mt) -> Child {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let started = Instant::now();
    let count = 1 + draws.next_u32() % 6;
    let times: Vec<_> = lines.by_ref().take(count as usize).map(|_| started.elapsed()).collect();
    if let [first, .., last] = times[..] {
        std::thread::sleep(
            ((last - first) / count)
                .mul_f64(2.0 * f64::from(draws.next_u32()) / f64::from(u32::MAX)),
        );
    }
    if name == "KILL" {
        child.kill().unwrap()
    } else {
        signal(name, child.id())
    }
    lines.for_each(drop);
    child
}

/// Runs the line over and over, each time to its end, until it has been stopped `stops` times.
pub(crate) fn assert_survives(sandbox: &Sandbox, line: &str, signals: &[&str], stops: usize) {
    let command = |folder: &str| {
        sandbox.command(format!("{line} {RUN} --save-dir {folder}").split_whitespace())
    };
    let unbroken = Run::of(&mut command("unbroken"), "").succeeded();
    let mut draws = Mt::new(1);
    let mut stopped = 0;
    while stopped < stops {
        loop {
            let name = signals[stopped % signals.len()];
            let status = interrupt(command("broken"), name, &mut draws).wait().unwrap();
            match status.code() {
                Some(0) => break,
                Some(code) => assert_eq!(code, if name == "INT" { 130 } else { 143 }),
                None => {}
            }
            stopped += 1;
        }
        for name in ["last", "best"] {
            let [whole, resumed] = ["unbroken", "broken"]
                .map(|folder| sandbox.tensors(&format!("{folder}/checkpoint_{name}.safetensors")));
            assert!(whole == resumed, "checkpoint_{name} differs after {stopped} stops");
        }
        let reason = |run: &Run| run.stderr.rsplit(" s: ").next().unwrap().to_owned();
        assert_eq!(reason(&Run::of(&mut command("broken"), "").succeeded()), reason(&unbroken));
        assert!(
            std::fs::read_dir(sandbox.path("broken")).unwrap().all(|file| !file
                .unwrap()
                .file_name()
                .to_string_lossy()
                .contains("partial"))
        );
        std::fs::remove_dir_all(sandbox.path("broken")).unwrap();
    }
}

#[test]
fn translation_survives_a_hundred_kills() {
    assert_survives(&Sandbox::new(), &format!("train joined --cpu {TINY}"), &["KILL"], 100);
}

#[test]
fn musicbert_survives_a_hundred_kills() {
    assert_survives(&with_songs(), &format!("train songs --cpu {TINY_BERT}"), &["KILL"], 100);
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn both_models_survive_a_hundred_kills_on_the_gpu() {
    let small = "--max-valid-steps 0 --batch-size 2";
    assert_survives(
        &Sandbox::new(),
        &format!("train joined --fp16 {TINY} {small} --encoder-layers 1"),
        &["KILL"],
        50,
    );
    assert_survives(
        &with_songs(),
        &format!("train songs --bf16 {TINY_BERT} {small} --tokens-per-sample 120"),
        &["KILL"],
        50,
    );
}

#[test]
fn signals_within_an_update_or_a_validation_change_nothing() {
    let line = format!("train joined --cpu {TINY} --update-freq 3 --valid-subset train");
    assert_survives(&Sandbox::new(), &line, &["INT", "TERM"], 30);
}

#[test]
fn a_signal_saves_at_once() {
    let sandbox = Sandbox::new();
    let line =
        format!("train joined {TINY} --log-interval 1 --save-interval 100000 --disable-validation");
    let stopped =
        interrupt(sandbox.on_cpu(line.split_whitespace()), "TERM", &mut Mt::new(1)).wait().unwrap();
    assert_eq!(stopped.code(), Some(143));
    assert_eq!(sandbox.list("checkpoints"), ["checkpoint_last.safetensors"]);
    let log = sandbox.text("checkpoints/log.jsonl");
    let updates = log.rsplit("num_updates\": \"").next().unwrap().split('"').next().unwrap();
    assert!(
        sandbox.run("inspect checkpoints").stdout.contains(&format!("training: {updates} updates"))
    );
}

#[test]
fn a_full_disk_leaves_the_last_checkpoint_whole() {
    let sandbox = Sandbox::new();
    let line = format!(
        "train joined {TINY} --log-format none --no-epoch-checkpoints --disable-validation"
    );
    sandbox.run(&format!("{line} --max-epoch 1"));
    let before = sandbox.read(LAST);
    sandbox.limited("-f 60", &format!("{line} --max-epoch 2")).refused(&[
        "cannot write checkpoints/",
        &format!("{LAST}, and it is whole"),
        "free some space",
    ]);
    assert!(sandbox.read(LAST) == before);
    assert_eq!(std::fs::read_dir(sandbox.path("checkpoints")).unwrap().count(), 4);
}
