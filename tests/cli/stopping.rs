//! Runs that are killed, signalled or out of disk.

#![cfg(unix)]

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use rand_mt::Mt;

use crate::gpu::has_bf16;
use crate::midi::with_songs;
use crate::musicbert::TINY_BERT;
use crate::support::{LAST, Run, Sandbox, TINY, finish};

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
fn interrupt(mut command: Command, name: &str, draws: &mut Mt) -> Run {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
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
    finish(child)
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
            let run = interrupt(command("broken"), name, &mut draws);
            match run.code {
                Some(0) => break,
                Some(code) => assert_eq!(
                    code,
                    match name {
                        "INT" => 130,
                        "USR1" => 128 + libc::SIGUSR1,
                        _ => 143,
                    },
                    "{}",
                    run.stderr
                ),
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
fn both_models_survive_kills_on_the_gpu() {
    // A real GPU takes a second to start, so the kit asks for fewer.
    let kills = std::env::var("KILLS").map_or(50, |count| count.parse().unwrap());
    let small = "--max-valid-steps 0 --batch-size 2";
    let half = if has_bf16() { "--bf16" } else { "--fp16" };
    assert_survives(
        &Sandbox::new(),
        &format!("train joined --fp16 {TINY} {small} --encoder-layers 1"),
        &["KILL"],
        kills,
    );
    assert_survives(
        &with_songs(),
        &format!("train songs {half} {TINY_BERT} {small} --tokens-per-sample 120"),
        &["KILL"],
        kills,
    );
}

#[test]
fn signals_within_an_update_or_a_validation_change_nothing() {
    let line = format!("train joined --cpu {TINY} --update-freq 3 --valid-subset train");
    assert_survives(&Sandbox::new(), &line, &["INT", "TERM", "USR1"], 30);
}

#[test]
fn a_signal_saves_at_once() {
    let sandbox = Sandbox::new();
    let line =
        format!("train joined {TINY} --log-interval 1 --save-interval 100000 --disable-validation");
    let stopped = interrupt(sandbox.on_cpu(line.split_whitespace()), "TERM", &mut Mt::new(1));
    assert_eq!(stopped.code, Some(143));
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
    assert_eq!(std::fs::read_dir(sandbox.path("checkpoints")).unwrap().count(), 5);
}

/// Starts an endless run through `sh`, after `before`, and waits for its first record.
fn begin(sandbox: &Sandbox, before: &str) -> (Child, impl Iterator<Item = String> + use<>) {
    let line =
        format!("train joined {TINY} --log-interval 1 --save-interval 100000 --disable-validation");
    let inner = sandbox.on_cpu(line.split_whitespace());
    let mut child = Command::new("sh")
        .args(["-c", &format!("{before} && exec \"$@\""), "sh"])
        .arg(inner.get_program())
        .args(inner.get_args())
        .current_dir(sandbox.path("."))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    lines.next().unwrap();
    (child, lines)
}

#[test]
fn a_signal_that_was_ignored_stays_so() {
    let sandbox = Sandbox::new();
    let (mut child, mut lines) = begin(&sandbox, "trap '' HUP USR1");
    signal("HUP", child.id());
    signal("USR1", child.id());
    // A pipe holds fewer records than these.
    assert!(lines.nth(500).is_some());
    signal("TERM", child.id());
    lines.for_each(drop);
    assert_eq!(child.wait().unwrap().code(), Some(143));
}

#[test]
fn a_hang_up_saves() {
    // Under `nohup` the run would inherit an ignored SIGHUP.
    // SAFETY: this sets no handler, and nothing else here touches that signal.
    unsafe { libc::signal(libc::SIGHUP, libc::SIG_DFL) };
    let sandbox = Sandbox::new();
    let (mut child, lines) = begin(&sandbox, "true");
    signal("HUP", child.id());
    lines.for_each(drop);
    assert_eq!(child.wait().unwrap().code(), Some(129));
    assert_eq!(sandbox.list("checkpoints"), ["checkpoint_last.safetensors"]);
}

#[test]
fn data_that_is_rewritten_in_place_stops_the_run() {
    const DATA: &str = "joined/train.en-de.de.bin";
    for is_cut_short in [false, true] {
        let sandbox = Sandbox::new();
        let (child, mut lines) = begin(&sandbox, "true");
        let mut file = std::fs::File::options().write(true).open(sandbox.path(DATA)).unwrap();
        file.set_modified(std::time::SystemTime::now()).unwrap();
        assert!(lines.nth(500).is_some(), "touching it is no reason to stop");
        if is_cut_short { file.set_len(0) } else { file.write_all(&[5, 0, 5, 0, 5, 0]) }.unwrap();
        lines.for_each(drop);
        let Run { code, stderr: message, .. } = finish(child);
        assert_eq!(code, Some(1), "{message}");
        assert!(message.contains("while it was being read"), "{message}");
        if !is_cut_short {
            assert!(message.contains(DATA) && sandbox.path(LAST).exists(), "{message}");
        }
    }
}
