//! What Slurm's variables say of a launch.

use super::environment::{number, variable};
use crate::Result;

/// Higher numbers are those of a batch script, or of salloc's shell.
const LAST_NORMAL_STEP: u64 = 0xFFFF_FFF0;

/// The first host of a list such as `node[03-05,08],other`.
pub(super) fn first_host(list: &str) -> String {
    let mut host = String::new();
    let mut rest = list;
    while let Some((before, inside)) =
        rest.split_once('[').filter(|(before, _)| !before.contains(','))
    {
        let (numbers, after) = inside.split_once(']').unwrap_or((inside, ""));
        host.extend([before, numbers.split([',', '-']).next().unwrap_or_default()]);
        rest = after;
    }
    host + rest.split(',').next().unwrap_or_default()
}

/// What srun has started.
#[derive(Clone, Copy)]
pub(super) struct SlurmStep {
    pub(super) task: usize,
    pub(super) tasks: usize,
    pub(super) nodes: Option<usize>,
}

impl SlurmStep {
    pub(super) fn of_this_process() -> Result<Option<Self>> {
        // A batch script has Slurm's variables too, although it is one process.
        let is_step = match number::<u64>("SLURM_STEP_ID")? {
            Some(step) => step <= LAST_NORMAL_STEP,
            None => variable("SLURM_JOB_ID").is_none() || variable("SLURM_STEP_NODELIST").is_some(),
        };
        let tasks = number("SLURM_STEP_NUM_TASKS")?.or(number("SLURM_NTASKS")?);
        let nodes = number("SLURM_STEP_NUM_NODES")?.or(number("SLURM_NNODES")?);
        Ok(match number("SLURM_PROCID")?.zip(tasks) {
            Some((task, tasks @ 1..)) if is_step => Some(Self { task, tasks, nodes }),
            _ => None,
        })
    }
}

/// From 20000 to 29999. Steps of one job may run at once, and so may neighbouring jobs.
pub(super) fn port_of_step() -> Result<u16> {
    const STEP_DISTANCE: u64 = 1009;
    let job = number::<u64>("SLURM_JOB_ID")?.unwrap_or(9501) % 10_000;
    let step = number::<u64>("SLURM_STEP_ID")?.unwrap_or(0) % 10_000;
    Ok((20_000 + (job + STEP_DISTANCE * step) % 10_000) as u16)
}

#[test]
fn the_first_host_of_a_slurm_list_is_found() {
    assert_eq!(
        ["gpu7", "a,b[1-2]", "node[03-05,08],other", "r[1,2]n[7-9]x,y"].map(first_host),
        ["gpu7", "a", "node03", "r1n7x"]
    );
}
