//! Fitting a run that asks for many GPUs to those that there are. Fewer ranks take more batches each,
//! so the updates stay the same.

use ferroseq_kernels::{GpuUnavailable, cards};
use ferroseq_model::ComputeOptions;

use super::placement::largest_divisor;
use crate::{DistributedOptions, Error, ErrorKind, Result, TrainOptions};

impl DistributedOptions {
    /// How many ranks there will be where so many are `asked` for.
    fn available_ranks(&self, asked: usize, compute: &ComputeOptions) -> Result<usize> {
        if let Some(placement) = self.by_launcher()? {
            return Ok(placement.ranks);
        }
        if self.distributed_init_method.is_some()
            || self.distributed_rank > 0
            || self.distributed_no_spawn
        {
            return Ok(asked);
        }
        // Ranks on the CPU are processes of their own, but not those that were meant for a cluster.
        let is_for_cluster = self.nprocs_per_node.is_some_and(|each| each < asked);
        if compute.cpu {
            return Ok(if is_for_cluster { 1 } else { asked });
        }
        let lack = match cards() {
            Ok(cards) => return Ok(largest_divisor(asked, cards.len())),
            Err(_) if !(is_for_cluster || compute.fp16 || compute.bf16) => return Ok(asked),
            Err(GpuUnavailable::Unusable { cause, .. } | GpuUnavailable::NoRocm { cause, .. }) => {
                cause
            }
            Err(GpuUnavailable::NoDriver) => "this machine has no NVIDIA driver".to_owned(),
            Err(_) => "this build of ferroseq has no CUDA".to_owned(),
        };
        Err(Error::new(
            ErrorKind::Device,
            format!("the run asks for {asked} GPUs, and there is none: {lack}"),
            "to train on the CPU, add `common.cpu=true distributed_training.distributed_world_size=1` to `hydra-train`, \
             or `--cpu --distributed-world-size 1` to `train`; `ferroseq doctor` looks at the GPUs",
        ))
    }
}

impl TrainOptions {
    /// Lowers the number of ranks to what there is, and raises `--update-freq` by as much.
    pub(crate) fn fit_to_devices(&mut self, compute: &ComputeOptions) -> Result<()> {
        let Some(asked @ 2..) = self.distributed.distributed_world_size else { return Ok(()) };
        let ranks = self.distributed.available_ranks(asked, compute)?;
        if ranks < asked && asked.is_multiple_of(ranks) {
            let factor = asked / ranks;
            self.distributed.distributed_world_size = Some(ranks);
            self.update_freq = self.update_freq.map(|batches| batches.saturating_mul(factor));
            log::info!(
                "the run asks for {asked} GPUs and has {ranks} {}, so each accumulates {factor} times as many batches (--update-freq {}) for the same update",
                if ranks == 1 { "rank" } else { "ranks" },
                self.update_freq
                    .values()
                    .map(|batches| batches.to_string())
                    .collect::<Vec<_>>()
                    .join(",")
            );
        }
        Ok(())
    }
}
