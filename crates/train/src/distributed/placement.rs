//! Which rank this process is, by its flags or by what its launcher has put in the environment.

use std::net::IpAddr;

use super::environment::{number, variable};
use super::slurm::{SlurmStep, first_host, port_of_step};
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
    /// Where the others call rank 0.
    pub(super) host: String,
    /// Where it listens, if that is not decided by `host`.
    pub(super) listen_address: Option<IpAddr>,
    /// Port 0 is any that is free.
    pub(super) port: u16,
    /// How many of the following ranks it starts.
    pub(super) followers: usize,
}

impl Placement {
    /// One that starts no other rank, in a run on this machine.
    fn new(rank: usize, ranks: usize) -> Self {
        let host = "127.0.0.1".to_owned();
        Self { rank, ranks, device: None, host, listen_address: None, port: 0, followers: 0 }
    }

    /// Makes it the first of this machine's `count` ranks, and the one that starts the rest.
    fn leading(self, count: usize) -> Self {
        Self { followers: count.saturating_sub(1), device: (count > 1).then_some(0), ..self }
    }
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
        let mut placement = match self.by_launcher()? {
            Some(placement) => placement,
            None => self.by_flags(asked.unwrap_or(1))?,
        };
        let Placement { rank, ranks, .. } = placement;
        if rank >= ranks || asked.is_some_and(|asked| !asked.is_multiple_of(ranks)) {
            return Err(Error::settings(
                format!(
                    "this is rank {rank} of {ranks}, and --distributed-world-size is {}",
                    asked.unwrap_or(ranks)
                ),
                "ranks count from 0, and the flag must be a multiple of the launcher's number of processes",
            ));
        }
        if let Some(address) = self.distributed_listen_address {
            placement.listen_address = Some(address);
            if !address.is_unspecified() {
                placement.host = address.to_string();
            }
        }
        Ok(placement)
    }

    fn port(&self) -> Option<u16> {
        u16::try_from(self.distributed_port).ok().filter(|&port| port > 0)
    }

    /// The host and port of `--distributed-init-method`.
    fn address(&self) -> Option<(String, u16)> {
        let (host, port) =
            self.distributed_init_method.as_ref()?.strip_prefix("tcp://")?.rsplit_once(':')?;
        Some((host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?))
    }

    pub(super) fn by_launcher(&self) -> Result<Option<Placement>> {
        let (mut placement, is_one_machine) = match number("RANK")?.zip(number("WORLD_SIZE")?) {
            Some((rank, ranks)) => {
                let placement =
                    Placement { device: number("LOCAL_RANK")?, ..Placement::new(rank, ranks) };
                (placement, number("LOCAL_WORLD_SIZE")? == Some(ranks))
            }
            None => match SlurmStep::of_this_process()? {
                // fairseq takes a single task for a launch only if it is given a port.
                Some(step)
                    if step.tasks > 1
                        || self.port().is_some() && self.distributed_init_method.is_none() =>
                {
                    let placement = self.by_slurm(&step)?;
                    if let Some((host, port)) = self.address() {
                        return Ok(Some(Placement { host, port, ..placement }));
                    }
                    (placement, step.nodes == Some(1) || step.tasks == 1)
                }
                _ => return Ok(None),
            },
        };
        let host = variable("MASTER_ADDR")
            .or(variable("SLURM_STEP_NODELIST").map(|list| first_host(&list)));
        // A run on one machine opens no port to the network.
        if !is_one_machine && let Some(host) = host {
            placement.host = host;
        }
        // torchrun's own store holds MASTER_PORT.
        let after_master =
            number::<u16>("MASTER_PORT")?.map(|port| port.checked_add(1).unwrap_or(u16::MAX - 1));
        placement.port =
            number(LAUNCHED)?.or(self.port()).or(after_master).unwrap_or(port_of_step()?);
        Ok(Some(placement))
    }

    fn by_slurm(&self, step: &SlurmStep) -> Result<Placement> {
        let SlurmStep { task, tasks, nodes } = *step;
        // As in fairseq, the only task of a node starts a rank for each of its GPUs.
        if (nodes == Some(tasks) || tasks == 1) && !self.distributed_no_spawn {
            let asked = self.distributed_world_size.map(|ranks| ranks / tasks);
            let each = self.nprocs_per_node.or(asked).unwrap_or_else(visible_gpus);
            // A recipe may have been written for larger nodes.
            let most =
                [asked, Some(visible_gpus())].into_iter().flatten().filter(|&most| most > 0).min();
            let each = most.map_or(each, |most| largest_divisor(each, most));
            if each > 1 {
                return Ok(Placement::new(task.saturating_mul(each), tasks.saturating_mul(each))
                    .leading(each));
            }
        }
        // Slurm may show each task only its own GPU.
        let device =
            if tasks == 1 || visible_gpus() == 1 { None } else { number("SLURM_LOCALID")? };
        Ok(Placement { device, ..Placement::new(task, tasks) })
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
            return Ok(Placement::new(rank, ranks).leading(ranks));
        };
        let (host, port) = self.address().ok_or_else(|| {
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
        let placement = Placement { host, port, ..Placement::new(rank, ranks) };
        Ok(placement.leading(local.min(ranks.saturating_sub(rank))))
    }
}

pub(super) fn visible_gpus() -> usize {
    ferroseq_kernels::cards().map_or(0, |cards| cards.len())
}

/// The most ranks, up to `most`, that the work of `ranks` divides evenly among.
pub(super) fn largest_divisor(ranks: usize, most: usize) -> usize {
    (1..=most.min(ranks)).rfind(|&fewer| ranks.is_multiple_of(fewer)).unwrap_or(1)
}
