//! Ranks that something else starts, with the variables that torchrun and srun document, and their secret.

#![cfg(unix)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::ranks::{last, run};
use crate::support::{Run, Sandbox, TINY, finish};

pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// The ranks keep their secret in the sandbox.
fn rank(sandbox: &Sandbox, line: &str) -> Command {
    let mut command = sandbox.command(line.split_whitespace());
    command.env("HOME", sandbox.path("home")).env_remove("FERROSEQ_SECRET");
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// One of torchrun's ranks, of which rank 0 is to listen on `port`.
fn under_torchrun(sandbox: &Sandbox, line: &str, [index, ranks]: [usize; 2], port: u16) -> Command {
    let numbers = [
        ("RANK", index),
        ("LOCAL_RANK", index),
        ("WORLD_SIZE", ranks),
        ("MASTER_PORT", usize::from(port) - 1),
    ];
    let mut command = rank(sandbox, line);
    command
        .envs(numbers.map(|(name, value)| (name, value.to_string())))
        .env("MASTER_ADDR", "127.0.0.1");
    command
}

/// Starts a rank for each line.
pub(crate) fn torchrun(sandbox: &Sandbox, lines: &[&str]) -> Vec<Child> {
    let port = free_port();
    let start = |(index, line): (usize, &&str)| {
        under_torchrun(sandbox, line, [index, lines.len()], port).spawn().unwrap()
    };
    lines.iter().enumerate().map(start).collect()
}

/// A step of a job, whose first node is this machine.
struct Step {
    job: usize,
    step: usize,
    nodes: usize,
    tasks_per_node: usize,
}

impl Step {
    /// The job's number gives a port, so it is one whose port is free.
    fn new(nodes: usize, tasks_per_node: usize, from_port: u16) -> Self {
        let is_free = |&port: &u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
        let port = (from_port + std::process::id() as u16 % 900..).find(is_free).unwrap();
        Self { job: 1_230_000 + usize::from(port) % 10_000, step: 0, nodes, tasks_per_node }
    }

    fn task(&self, sandbox: &Sandbox, line: &str, task: usize) -> Child {
        let Self { job, step, nodes, tasks_per_node } = *self;
        let numbers = [
            ("SLURM_JOB_ID", job),
            ("SLURM_STEP_ID", step),
            ("SLURM_JOB_NUM_NODES", nodes),
            ("SLURM_STEP_NUM_NODES", nodes),
            ("SLURM_NTASKS", nodes * tasks_per_node),
            ("SLURM_STEP_NUM_TASKS", nodes * tasks_per_node),
            ("SLURM_PROCID", task),
            ("SLURM_NODEID", task / tasks_per_node),
            ("SLURM_LOCALID", task % tasks_per_node),
        ];
        let mut command = rank(sandbox, line);
        command.envs(numbers.map(|(name, value)| (name, value.to_string())));
        // No GPU is visible, so only the flags say how many ranks a task has.
        command
            .env("SLURM_STEP_NODELIST", "127.0.0.[1-2]")
            .env("CUDA_VISIBLE_DEVICES", "")
            .spawn()
            .unwrap()
    }

    fn run(&self, sandbox: &Sandbox, line: &str) -> Vec<Child> {
        (0..self.nodes * self.tasks_per_node).map(|task| self.task(sandbox, line, task)).collect()
    }
}

fn line() -> String {
    format!("train joined --cpu {TINY} --max-epoch 1")
}

#[test]
fn torchrun_and_srun_give_the_run_that_starts_its_own_ranks() {
    let sandbox = Sandbox::new();
    run(&sandbox, &format!("{} --distributed-world-size 4", line()));
    let assert_same = |folder: &str, launch: &dyn Fn(&str) -> Vec<Child>| {
        let children = launch(&format!("{} --save-dir {folder}", line()));
        let runs: Vec<_> = children.into_iter().map(|child| finish(child).succeeded()).collect();
        assert!(last(&sandbox, folder) == last(&sandbox, "checkpoints"), "{folder}");
        assert_eq!([&*runs[1].stdout, &runs[1].stderr], ["", ""]);
    };
    assert_same("torchrun", &|line| torchrun(&sandbox, &[line; 4]));
    assert_same("a_task_a_gpu", &|line| Step::new(2, 2, 20_000).run(&sandbox, line));
    assert_same("at_a_given_address", &|line| {
        let port = free_port();
        let line = format!("{line} --distributed-init-method tcp://127.0.0.1:{port}");
        let step = Step::new(2, 2, 20_000);
        let first = step.task(&sandbox, &line, 0);
        drop(wait_for("127.0.0.1", port));
        [first].into_iter().chain((1..4).map(|task| step.task(&sandbox, &line, task))).collect()
    });
    assert_same("a_task_a_node", &|line| {
        let line = format!("{line} --distributed-world-size 4 --distributed-port {}", free_port());
        Step::new(2, 1, 20_000).run(&sandbox, &line)
    });
}

#[test]
fn ranks_that_differ_or_do_not_fit_the_launch_are_refused() {
    let sandbox = Sandbox::new();
    let line = format!("{} --no-save", line());
    for child in torchrun(&sandbox, &[&format!("{line} --seed 2"), &line]) {
        finish(child).refused(&["rank 1 starts from", "the same flags"]);
    }
    let uneven =
        Step::new(2, 1, 21_000).task(&sandbox, &format!("{line} --distributed-world-size 5"), 0);
    finish(uneven).refused(&["--distributed-world-size is 5"]);
    let port = free_port();
    let [first, beyond] =
        [[0, 2], [2, 3]].map(|place| under_torchrun(&sandbox, &line, place, port).spawn().unwrap());
    finish(first).refused(&["rank 2 has called", "is 2"]);
    finish(beyond).refused(&["rank 0"]);
}

#[test]
fn the_shell_that_salloc_gives_is_no_launch() {
    let sandbox = Sandbox::new();
    let shell = Step { step: 0xFFFF_FFFA, ..Step::new(1, 2, 24_000) };
    let run = finish(shell.task(&sandbox, &format!("{} --no-save", line()), 0)).succeeded();
    assert!(!run.stderr.contains("ranks"), "{}", run.stderr);
}

#[test]
fn ranks_that_miss_each_other_say_where_they_wait() {
    let sandbox = Sandbox::new();
    let ports = [free_port(), free_port()];
    let children = [0, 1]
        .map(|index| under_torchrun(&sandbox, &line(), [index, 2], ports[index]).spawn().unwrap());
    let said = children.map(|mut child| {
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        let waiting = lines.find(|line| line.contains("is waiting"));
        child.kill().and_then(|()| child.wait()).unwrap();
        waiting.unwrap()
    });
    assert!(said[0].ends_with(&format!("127.0.0.1:{} for rank 1", ports[0])), "{said:?}");
    assert!(said[1].contains(&format!("for rank 0 at 127.0.0.1, port {}", ports[1])), "{said:?}");
}

#[test]
fn two_steps_of_one_job_run_at_once() {
    let sandbox = Sandbox::new();
    let first = Step::new(1, 2, 22_000);
    let second = Step { step: 1, ..first };
    let line = format!("{} --no-save", line());
    // The first step's rank 0 waits while the whole of the second runs.
    let waiting = first.task(&sandbox, &line, 0);
    drop(wait_for("127.0.0.1", 20_000 + (first.job % 10_000) as u16));
    for child in second.run(&sandbox, &format!("{line} --seed 2")) {
        finish(child).succeeded();
    }
    for child in [first.task(&sandbox, &line, 1), waiting] {
        finish(child).succeeded();
    }
}

fn wait_for(host: &str, port: u16) -> TcpStream {
    let connect = |_| {
        std::thread::sleep(Duration::from_millis(20));
        TcpStream::connect((host, port)).ok()
    };
    (0..3000).find_map(connect).expect("rank 0 listens")
}

#[test]
fn a_caller_without_the_secret_gets_nothing_and_the_run_goes_on() {
    let sandbox = Sandbox::new();
    let line = format!("{} --no-save", line());
    let port = free_port();
    let start = |index, secret| {
        under_torchrun(&sandbox, &line, [index, 2], port)
            .env("FERROSEQ_SECRET", secret)
            .spawn()
            .unwrap()
    };
    let first = start(0, "the run's");
    // This was all that a rank had to say.
    let mut stranger = wait_for("127.0.0.1", port);
    stranger.write_all(b"ferroseq\x01\0\0\0\0\0\0\0").unwrap();
    assert_eq!(stranger.read(&mut [0; 64]).unwrap_or(0), 0);
    finish(start(1, "another")).refused(&["not have the same secret", "set FERROSEQ_SECRET"]);
    finish(start(1, "the run's")).succeeded();
    assert!(finish(first).succeeded().stderr.contains("127.0.0.1 is turned away"));
}

#[test]
fn ranks_on_one_machine_need_no_home_to_share_a_secret() {
    let sandbox = Sandbox::new();
    sandbox.write("home", "a file, in which nothing can be made");
    let port = free_port();
    let line = format!("{} --no-save", line());
    let start = |index| {
        under_torchrun(&sandbox, &line, [index, 2], port)
            .env("TMPDIR", sandbox.path("tmp"))
            .spawn()
            .unwrap()
    };
    for child in [0, 1].map(start) {
        finish(child).succeeded();
    }
    assert_eq!(sandbox.list("tmp").len(), 1);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs a second loopback address")]
fn rank_0_listens_only_at_the_address_given() {
    let sandbox = Sandbox::new();
    let line = format!("{} --no-save --distributed-listen-address 127.0.0.2", line());
    let port = free_port();
    let start = |index| under_torchrun(&sandbox, &line, [index, 2], port).spawn().unwrap();
    let first = start(0);
    drop(wait_for("127.0.0.2", port));
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
    for child in [start(1), first] {
        finish(child).succeeded();
    }
}

#[test]
fn torchruns_own_limit_of_one_thread_is_not_obeyed() {
    let sandbox = Sandbox::new();
    let threads = |variables: &[(&str, &str)]| {
        let mut command =
            sandbox.on_cpu(format!("{} --no-save --max-update 1", line()).split_whitespace());
        let run =
            Run::of(command.env_remove("RAYON_NUM_THREADS").envs(variables.iter().copied()), "")
                .succeeded();
        run.stderr
            .split_once(" threads")
            .unwrap()
            .0
            .rsplit(' ')
            .next()
            .unwrap()
            .parse::<usize>()
            .unwrap()
    };
    let cores = std::thread::available_parallelism().unwrap().get();
    let torchrun = |limit| {
        [("TORCHELASTIC_RUN_ID", "7"), ("LOCAL_WORLD_SIZE", "2"), ("OMP_NUM_THREADS", limit)]
    };
    assert_eq!(threads(&torchrun("1")), (cores / 2).max(2));
    assert_eq!(threads(&torchrun("3")), 3);
    assert_eq!(threads(&torchrun("1")[1..]), 1);
}
