//! Which rank this process is, by its flags or by what its launcher has put in the environment.

use crate::{DistributedOptions, Error, Result, TrainOptions};

/// Set for the ranks that another has started.
pub(super) const LAUNCHED: &str = "FERROSEQ_LAUNCHED";

/// This process's place in a run.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Placement {
    /// From 0. Rank 0 logs and saves.
    pub rank: usize,
    /// How many there are.
    pub(crate) ranks: usize,
    /// Its GPU, unless the flags decide that.
    pub device: Option<usize>,
    /// Where rank 0 listens.
    pub(super) host: String,
    /// Port 0 is any that is free.
    pub(super) port: u16,
    /// How many of the following ranks it starts.
    pub(super) followers: usize,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn number<T: std::str::FromStr>(name: &str) -> Result<Option<T>> {
    let parse = |text: String| {
        text.parse().map_err(|_| {
            Error::settings(
                format!(
                    "the environment variable {name} is {text:?}, which is not a number in range"
                ),
                "mend it, or unset it",
            )
        })
    };
    variable(name).map(parse).transpose()
}

/// The first host of a list such as `node[03-05,08],other`.
fn first_host(list: &str) -> String {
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

impl TrainOptions {
    /// Which rank this process is, by these flags or under torchrun or SLURM.
    #[doc(hidden)]
    pub fn placement(&self) -> Result<Placement> {
        self.distributed.placement()
    }
}

impl DistributedOptions {
    fn placement(&self) -> Result<Placement> {
        let asked = self.distributed_world_size;
        let placement = match self.by_launcher()? {
            Some(placement) => placement,
            None => self.by_flags(asked.unwrap_or(1))?,
        };
        let Placement { rank, ranks, .. } = placement;
        if rank >= ranks || asked.is_some_and(|asked| asked != ranks) {
            return Err(Error::settings(
                format!(
                    "this is rank {rank} of {ranks}, and --distributed-world-size is {}",
                    asked.unwrap_or(ranks)
                ),
                "ranks count from 0, and the flag must agree with the launcher's number of processes",
            ));
        }
        Ok(placement)
    }

    fn by_launcher(&self) -> Result<Option<Placement>> {
        let port = u16::try_from(self.distributed_port).ok().filter(|&port| port > 0);
        let host = variable("MASTER_ADDR")
            .or(variable("SLURM_STEP_NODELIST").map(|list| first_host(&list)));
        // A batch script has SLURM's variables too, although it is one process.
        let is_step = variable("SLURM_STEP_ID").is_some()
            || variable("SLURM_JOB_ID").is_none()
            || variable("SLURM_STEP_NODELIST").is_some();
        let tasks = number("SLURM_STEP_NUM_TASKS")?
            .or(number("SLURM_NTASKS")?)
            .filter(|&tasks: &usize| tasks > 1 && is_step);
        let (rank, ranks, device) = match (
            number("RANK")?.zip(number("WORLD_SIZE")?),
            number("SLURM_PROCID")?.zip(tasks),
        ) {
            (Some((rank, ranks)), _) => (rank, ranks, number("LOCAL_RANK")?),
            // SLURM may show each task only its own GPU.
            (_, Some((rank, ranks))) => {
                let local = number("SLURM_LOCALID")?;
                (rank, ranks, if visible_gpus() == 1 { None } else { local })
            }
            _ => return Ok(None),
        };
        // torchrun's own store holds MASTER_PORT.
        let after_master = number::<u16>("MASTER_PORT")?.map(|port| port.wrapping_add(1));
        let of_job = 20_000 + number::<u64>("SLURM_JOB_ID")?.unwrap_or(9501) % 10_000;
        let port = number(LAUNCHED)?.or(port).or(after_master).unwrap_or(of_job as u16);
        Ok(Some(Placement {
            rank,
            ranks,
            device,
            host: host.unwrap_or_else(|| "127.0.0.1".to_owned()),
            port,
            followers: 0,
        }))
    }

    fn by_flags(&self, ranks: usize) -> Result<Placement> {
        let rank = self.distributed_rank;
        let Some(url) = &self.distributed_init_method else {
            if rank > 0 || self.distributed_no_spawn && ranks > 1 {
                return Err(Error::settings(
                    "nothing says where the other ranks are",
                    "add --distributed-init-method tcp://HOST:PORT, with the host of rank 0",
                ));
            }
            return Ok(Placement {
                rank,
                ranks,
                device: (ranks > 1).then_some(0),
                host: "127.0.0.1".to_owned(),
                port: 0,
                followers: ranks - 1,
            });
        };
        let address = url.strip_prefix("tcp://").and_then(|rest| rest.rsplit_once(':')).and_then(
            |(host, port)| Some((host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?)),
        );
        let (host, port) = address.ok_or_else(|| {
            Error::settings(
                format!("--distributed-init-method cannot be {url}"),
                "give tcp://HOST:PORT",
            )
        })?;
        let local = if self.distributed_no_spawn {
            1
        } else {
            self.nprocs_per_node.unwrap_or_else(visible_gpus)
        };
        let followers = local.min(ranks.saturating_sub(rank)).saturating_sub(1);
        Ok(Placement { rank, ranks, device: (followers > 0).then_some(0), host, port, followers })
    }
}

pub(super) fn visible_gpus() -> usize {
    ferroseq_kernels::cards().map_or(0, |cards| cards.len())
}

#[test]
fn the_first_host_of_a_slurm_list_is_found() {
    assert_eq!(
        ["gpu7", "a,b[1-2]", "node[03-05,08],other", "r[1,2]n[7-9]x,y"].map(first_host),
        ["gpu7", "a", "node03", "r1n7x"]
    );
}
