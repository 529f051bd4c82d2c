//! The all-reduce of an update's gradients.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use candle_core::Tensor;
use ferroseq_kernels::Communicator;
use ferroseq_model::Parameters;

use super::ProcessGroup;
use crate::{Error, Result};

/// One update's sum of the gradients over the ranks. Every rank makes the same calls in the same
/// order, whether or not it has run a batch.
pub(crate) struct GradientAllReduce<'a> {
    group: &'a ProcessGroup,
    gradients: &'a Tensor,
    /// The parts that may be summed early, from the last on, and how many of them are still to be.
    layers: &'a [Range<usize>],
    left: Cell<usize>,
}

impl<'a> GradientAllReduce<'a> {
    pub(crate) fn new(group: &'a ProcessGroup, parameters: &'a Parameters) -> Result<Self> {
        let layers = if group.overlaps { parameters.layout().layers() } else { &[] };
        Ok(Self {
            group,
            gradients: parameters.gradients()?,
            layers,
            left: Cell::new(layers.len()),
        })
    }

    /// NCCL takes its memory in its first all-reduce, so that is done before any batch can fill the GPU.
    pub(crate) fn warm_up(group: &'a ProcessGroup, parameters: &'a Parameters) -> Result<()> {
        Self::new(group, parameters)?.finish()?;
        group.wait(Duration::from_secs(300))
    }

    /// Whether it starts on layers as they are done.
    pub(crate) fn overlaps(&self) -> bool {
        !self.layers.is_empty()
    }

    fn start(&self, part: &Range<usize>) -> Result<()> {
        if part.is_empty() {
            Ok(())
        } else {
            self.group.start_all_reduce(&self.gradients.narrow(0, part.start, part.len())?)
        }
    }

    /// Starts on the layers from `first` on.
    pub(crate) fn layers_done(&self, first: usize) -> Result<()> {
        if first > self.left.get() {
            return Err(Error::settings(
                "the task runs a second backward pass over gradients that are being summed",
                "leave out --overlap-gradient-sums",
            ));
        }
        while self.left.get() > first {
            self.start(&self.layers[self.left.get() - 1])?;
            self.left.set(self.left.get() - 1);
        }
        Ok(())
    }

    /// Sums the rest, and makes the device's further work wait for it all.
    pub(crate) fn finish(self) -> Result<()> {
        self.layers_done(0)?;
        let ends = [0].into_iter().chain(self.layers.iter().map(|layer| layer.end));
        let starts =
            self.layers.iter().map(|layer| layer.start).chain([self.gradients.elem_count()]);
        ends.zip(starts).try_for_each(|(from, to)| self.start(&(from..to)))?;
        Ok(self.group.communicator.as_ref().map_or(Ok(()), Communicator::finish)?)
    }
}
