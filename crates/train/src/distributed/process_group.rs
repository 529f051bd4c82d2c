//! The processes that train one model together. Most runs are a group of one.

use std::time::{Duration, Instant};

use candle_core::Tensor;
use ferroseq_kernels::{Communicator, GpuUnavailable, gpu_vendor};
use ferroseq_model::{Compute, Parameters};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connections::Connections;
use super::followers::Followers;
use super::placement::{Placement, visible_gpus};
use super::rendezvous;
use crate::{DistributedOptions, Error, ErrorKind, Result};

pub(crate) struct ProcessGroup {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(super) overlaps: bool,
    pub(super) communicator: Option<Communicator>,
    connections: Option<Connections>,
    followers: Followers,
}

fn lost(reason: impl Into<String>) -> Error {
    Error::new(
        ErrorKind::Io,
        reason,
        "mend that, and run the command again; it resumes from the last checkpoint",
    )
}

impl ProcessGroup {
    pub(crate) fn alone() -> Self {
        Self {
            rank: 0,
            size: 1,
            overlaps: false,
            communicator: None,
            connections: None,
            followers: Followers::default(),
        }
    }

    /// Fails if this machine cannot have such a group.
    pub(crate) fn check(
        options: &DistributedOptions,
        placement: &Placement,
        compute: &Compute,
    ) -> Result<()> {
        if compute.device.is_cpu() {
            return Ok(());
        }
        let gpus = visible_gpus();
        let local = placement.followers + 1;
        if local > gpus {
            return Err(Error::settings(
                format!("{local} ranks need as many GPUs, but only {gpus} are visible"),
                format!(
                    "lower --distributed-world-size and raise --update-freq by as much, or check {}",
                    gpu_vendor().visible_devices()
                ),
            ));
        }
        if placement.ranks > 1
            && let Err(GpuUnavailable::Unusable { cause, remedy }) = Communicator::load()
        {
            let library = gpu_vendor().collectives();
            let cause = format!("{} GPUs need {library}, but {cause}", placement.ranks);
            return Err(Error::new(ErrorKind::Device, cause, remedy));
        }
        if gpus > 1 && placement.ranks == 1 && options.distributed_world_size.is_none() {
            log::warn!(
                "{gpus} GPUs are visible and one is used; fairseq would use all, as --distributed-world-size {gpus} does"
            );
        }
        Ok(())
    }

    /// Starts this machine's other ranks, and waits for all. Each must have the same `fingerprint`.
    pub(crate) fn join(
        &mut self,
        options: &DistributedOptions,
        placement: &Placement,
        compute: &Compute,
        fingerprint: String,
    ) -> Result<()> {
        if options.distributed_port > u16::MAX.into() {
            log::warn!(
                "--distributed-port {} is no port, and is ignored",
                options.distributed_port
            );
        }
        self.followers = Followers::new(options.host.clone());
        let streams = rendezvous::connect(placement, &mut self.followers)?;
        let connections = Connections::new(streams, options.host.is_none())
            .map_err(|cause| rendezvous::cannot_meet(placement, &cause))?;
        self.rank = placement.rank;
        self.size = placement.ranks;
        self.overlaps = options.overlap_gradient_sums;
        self.connections = Some(connections);
        let fingerprints = self.all_gather(format!(
            "{fingerprint}, {}, overlap {}",
            if compute.device.is_cpu() { "CPU".to_owned() } else { compute.to_string() },
            self.overlaps
        ))?;
        if let Some(odd) = fingerprints.iter().position(|other| *other != fingerprints[0]) {
            return Err(Error::settings(
                format!(
                    "rank {odd} starts from {}, but rank 0 from {}",
                    fingerprints[odd], fingerprints[0]
                ),
                "every rank needs the same flags, the same data and the same save folder",
            ));
        }
        if !compute.device.is_cpu() {
            let unique_id = self
                .all_gather((self.rank == 0).then(Communicator::unique_id).transpose()?)?
                .swap_remove(0);
            let unique_id = unique_id.unwrap_or_default();
            let joined = Communicator::join(
                &compute.device,
                &unique_id,
                self.rank,
                self.size,
                self.overlaps,
            );
            self.communicator = Some(joined.map_err(|cause| {
                let fault = format!("rank {} cannot join the other GPUs: {cause}", self.rank);
                let help = format!("each rank needs a GPU of its own; check the launcher's GPUs, {} and --device-id", gpu_vendor().visible_devices());
                Error::new(ErrorKind::Device, fault, help)
            })?);
        }
        Ok(())
    }

    /// This rank's shard of some batches, as fairseq assigns them.
    pub(crate) fn shard<T>(&self, batches: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        batches.into_iter().skip(self.rank).step_by(self.size)
    }

    /// Fails if another rank is gone.
    pub(crate) fn check_alive(&self) -> Result<()> {
        self.connections
            .as_ref()
            .and_then(Connections::failure)
            .map_or(Ok(()), |reason| Err(lost(reason)))
    }

    /// Rank 0 merges what each rank has, in their order, and all get the result.
    fn reduce(
        &self,
        connections: &Connections,
        own: Vec<u8>,
        merge: impl FnOnce(Vec<Vec<u8>>) -> Vec<u8>,
    ) -> Result<Vec<u8>> {
        if self.rank > 0 {
            connections.send(&own);
            return Ok(connections.receive().map_err(lost)?.swap_remove(0));
        }
        let merged = merge([own].into_iter().chain(connections.receive().map_err(lost)?).collect());
        connections.send(&merged);
        Ok(merged)
    }

    /// What each rank has to say, in their order.
    pub(crate) fn all_gather<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>> {
        let Some(connections) = &self.connections else { return Ok(vec![own]) };
        let all = self.reduce(connections, serde_json::json!(own).to_string().into(), |parts| {
            [&b"["[..], &parts.join(&b','), b"]"].concat()
        })?;
        serde_json::from_slice(&all).map_err(|cause| {
            Error::settings(
                format!("the ranks do not understand each other: {cause}"),
                "run the same version of ferroseq on each",
            )
        })
    }

    pub(super) fn start_all_reduce(&self, buffer: &Tensor) -> Result<()> {
        match (&self.communicator, &self.connections) {
            (Some(communicator), _) => Ok(communicator.start_all_reduce(buffer)?),
            (None, Some(connections)) => {
                let values = |bytes: &[u8]| {
                    bytes
                        .as_chunks()
                        .0
                        .iter()
                        .map(|&value| f32::from_le_bytes(value))
                        .collect::<Vec<_>>()
                };
                let bytes =
                    |values: Vec<f32>| values.into_iter().flat_map(f32::to_le_bytes).collect();
                let add = |sum: Vec<f32>, more: Vec<f32>| {
                    sum.into_iter().zip(more).map(|(a, b)| a + b).collect()
                };
                let sum = self.reduce(connections, bytes(buffer.to_vec1()?), |parts| {
                    bytes(parts.iter().map(|part| values(part)).reduce(add).unwrap_or_default())
                })?;
                Ok(buffer.slice_set(&Tensor::new(values(&sum), buffer.device())?, 0, 0)?)
            }
            (None, None) => Ok(()),
        }
    }

    /// Waits for the device in a way that no other rank can make endless.
    pub(crate) fn wait(&self, patience: Duration) -> Result<()> {
        let Some(communicator) = &self.communicator else { return Ok(()) };
        let started = Instant::now();
        let is_late = || started.elapsed() > patience;
        match communicator.wait(|| self.check_alive().is_err() || is_late()) {
            Err(_) if is_late() => Err(Error::new(
                ErrorKind::Device,
                format!(
                    "the GPUs have not all-reduced their gradients in {} s",
                    patience.as_secs()
                ),
                "NCCL_DEBUG=INFO shows how they are connected; on some machines NCCL_P2P_DISABLE=1 helps",
            )),
            result => Ok(result?),
        }
    }

    /// Fails unless all ranks hold the same weights, bit for bit.
    pub(crate) fn compare_weights(&self, parameters: &Parameters) -> Result<()> {
        if self.size == 1 {
            return Ok(());
        }
        let mut sum = 0;
        for (_, part) in parameters.named_parts(parameters.weights())? {
            let values = part.flatten_all()?.force_contiguous()?.to_vec1::<f32>()?;
            sum = ferroseq_data::checksum(
                [sum].into_iter().chain(values.into_iter().map(f32::to_bits)),
            );
        }
        let odd = self
            .all_gather(sum)?
            .split_first()
            .and_then(|(first, rest)| rest.iter().position(|other| other != first));
        let Some(rank) = odd.map(|position| position + 1) else { return Ok(()) };
        Err(lost(format!(
            "rank {rank} has other weights than rank 0, so a GPU or a link between them may be faulty"
        )))
    }

    /// Tells the others how this rank has ended. A failure that another's caused gets that one's name.
    pub(crate) fn leave(&self, result: Result<()>) -> Result<()> {
        let Some(connections) = &self.connections else { return result };
        // No rank leaves while rank 0 is still saving.
        let Err(error) = result.and_then(|()| self.all_gather(())) else {
            connections.close(None);
            return Ok(());
        };
        // NCCL may notice a death a moment before the connection does.
        let started = Instant::now();
        while matches!(error, Error::Compute(_))
            && connections.failure().is_none()
            && started.elapsed() < Duration::from_secs(1)
        {
            std::thread::sleep(Duration::from_millis(10));
        }
        let error = if matches!(error, Error::Compute(_)) {
            self.check_alive().err().unwrap_or(error)
        } else {
            error
        };
        connections.close(Some(&format!("rank {} has stopped: {error}", self.rank)));
        Err(error)
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Some(connections) = &self.connections
        {
            connections.close(Some(&format!("rank {} has crashed", self.rank)));
        }
    }
}
