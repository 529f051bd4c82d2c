//! The flags of training on several GPUs.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;

use super::numbers::{check_positive, positive};
use crate::Result;

/// fairseq's flags for training on several GPUs.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Several GPUs")]
#[non_exhaustive]
pub struct DistributedOptions {
    /// The number of ranks, one for each GPU; without torchrun or srun, this process starts them [default: 1]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub distributed_world_size: Option<usize>,
    /// On several machines without a launcher: the first rank of this one
    #[arg(long, value_name = "N", default_value_t = Self::default().distributed_rank)]
    pub distributed_rank: usize,
    /// On several machines without a launcher: where rank 0 listens, as tcp://HOST:PORT
    #[arg(long, value_name = "URL")]
    pub distributed_init_method: Option<String>,
    /// On several machines, without a launcher or with srun's one task a node: the ranks of this machine [default: its GPUs]
    #[arg(long, alias = "distributed-num-procs", value_name = "N", value_parser = positive)]
    pub nprocs_per_node: Option<usize>,
    /// Start no other rank
    #[arg(long)]
    pub distributed_no_spawn: bool,
    /// Under torchrun or srun: the port on which rank 0 listens [default: MASTER_PORT + 1]
    #[arg(long, value_name = "PORT", default_value_t = Self::default().distributed_port, hide_default_value = true)]
    pub distributed_port: i32,
    /// The IP address at which rank 0 listens and the others call it; with 0.0.0.0 or ::, it listens at all of its own
    #[arg(long, value_name = "ADDRESS")]
    pub distributed_listen_address: Option<IpAddr>,
    /// All-reduce each layer's gradients on a second stream while the backward pass goes on; untried on real GPUs
    #[arg(long)]
    pub overlap_gradient_sums: bool,
    #[arg(skip)]
    pub(crate) host: Option<Host>,
}

/// A program that a run is a guest in, such as Python. It is neither started again nor ended.
#[derive(Debug, Clone)]
pub struct Host {
    /// The `ferroseq` that runs this machine's other ranks, if there is one.
    pub program: Option<PathBuf>,
    /// The arguments with which it trains the same run.
    pub arguments: Vec<OsString>,
}

impl Default for DistributedOptions {
    fn default() -> Self {
        Self {
            distributed_world_size: None,
            distributed_rank: 0,
            distributed_init_method: None,
            nprocs_per_node: None,
            distributed_no_spawn: false,
            distributed_port: -1,
            distributed_listen_address: None,
            overlap_gradient_sums: false,
            host: None,
        }
    }
}

impl DistributedOptions {
    pub(super) fn check(&self) -> Result<()> {
        check_positive("distributed_world_size", self.distributed_world_size)?;
        check_positive("nprocs_per_node", self.nprocs_per_node)
    }
}
