//! One batch for a task to run.

use std::any::Any;
use std::rc::Rc;

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use ferroseq_kernels::{Dropout, Sequences, dropout};
use ferroseq_model::Pass;

use super::Drawn;
use crate::{Error, Result};

/// What [`Task::prepare`](crate::Task::prepare) has made of a batch.
pub type Prepared = Rc<dyn Any>;

/// One batch to run.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Job<'a> {
    /// The name of a split that has been loaded.
    pub split: &'a str,
    /// The batch's examples.
    pub examples: &'a [u32],
    /// The epoch or, in a run's nth validation, n. It counts from 1.
    pub epoch: u32,
    /// The weights and, in training, the dropout seed.
    pub pass: Pass<'a>,
    /// In training, what the summed loss is multiplied by before it is differentiated.
    pub loss_scale: Option<f32>,
    /// The accumulator.
    #[deprecated(note = "use `accumulator()`")]
    pub tally: &'a Tensor,
    pub(crate) prepared: Option<&'a Prepared>,
    pub(crate) drawn: Option<&'a Drawn>,
}

#[expect(deprecated, reason = "the field's name is released")]
impl<'a> Job<'a> {
    pub(crate) fn new(
        split: &'a str,
        examples: &'a [u32],
        epoch: u32,
        pass: Pass<'a>,
        accumulator: &'a Tensor,
    ) -> Self {
        Self {
            split,
            examples,
            epoch,
            pass,
            loss_scale: None,
            tally: accumulator,
            prepared: None,
            drawn: None,
        }
    }

    /// An f32 vector on the device to add sums to. It is read once, when the update ends.
    pub fn accumulator(&self) -> &'a Tensor {
        self.tally
    }
}

impl Job<'_> {
    /// Where the model computes.
    pub fn device(&self) -> &Device {
        &self.pass.parameters.compute().device
    }

    /// Whether the batch is trained on, and not validated on.
    pub fn is_training(&self) -> bool {
        self.loss_scale.is_some()
    }

    /// What [`Task::prepare`](crate::Task::prepare) has made for this job, or else what `make` makes now.
    pub fn prepared_or<T: 'static>(&self, make: impl FnOnce() -> Result<T>) -> Result<Rc<T>> {
        match self.prepared.and_then(|prepared| prepared.clone().downcast().ok()) {
            Some(prepared) => Ok(prepared),
            None => make().map(Rc::new),
        }
    }

    /// Runs `candle_nn` modules on the model's weights. `compute_loss` builds them and returns the
    /// loss, in nats and summed over the batch. That is added to the accumulator's first sum and, in
    /// training, differentiated; a trainable weight that gets no gradient is then an error.
    pub fn add_loss(
        &self,
        compute_loss: impl FnOnce(VarBuilder<'_>) -> Result<Tensor>,
    ) -> Result<()> {
        let parameters = self.pass.parameters;
        let compute_loss = |weights: VarBuilder<'_>| {
            compute_loss(weights).map_err(|error| error.in_code_of("the task's loss"))
        };
        let Some(scale) = self.loss_scale else {
            return self.add_to_sum(0, &compute_loss(parameters.var_builder())?);
        };
        let autograd = parameters.autograd();
        let loss = compute_loss(autograd.var_builder())?;
        autograd.backward(&loss, scale)?;
        self.add_to_sum(0, &loss)
    }

    /// Adds up `values`, and adds that to the accumulator's sum with this `index`.
    pub fn add_to_sum(&self, index: usize, values: &Tensor) -> Result<()> {
        let accumulator = self.accumulator();
        if index >= accumulator.elem_count() {
            return Err(Error::settings(
                format!(
                    "the task adds to sum {index}, but its accumulator has {}",
                    accumulator.elem_count()
                ),
                "sums count from 0; raise the task's `accumulator_size`",
            ));
        }
        let more = values.detach().to_dtype(DType::F32)?.sum_all()?.reshape(1)?;
        Ok(accumulator.slice_set(&(accumulator.narrow(0, index, 1)? + more)?, 0, index)?)
    }

    /// In training, dropout of f32 `values` whose first dimension is the job's examples. Each place in
    /// a model has a `site` of its own, from 0. Unlike candle's dropout, it repeats in a resumed run.
    pub fn dropout(&self, values: &Tensor, rate: f64, site: u16) -> Result<Tensor> {
        let count = self.examples.len();
        if values.dims().first() != Some(&count) || !(0.0..1.0).contains(&rate) {
            return Err(Error::settings(
                format!(
                    "dropout at {rate} cannot be applied to {:?} in a batch of {count}",
                    values.dims()
                ),
                "the rate is from 0 up to, but below, 1, and the first dimension has one entry for each example",
            ));
        }
        let seed = match self.pass.dropout_seed() {
            Some(seed) if rate > 0.0 => seed,
            _ => return Ok(values.clone()),
        };
        let rows = Sequences::new(self.examples.iter().map(|&id| (id, 1)), self.device())?;
        // The fused layers number their sites upwards, so these go down.
        let mask = Dropout::new(rate as f32, seed, u16::MAX - site, &rows);
        let ones = Tensor::ones((count, values.elem_count() / count), DType::F32, self.device())?;
        Ok((values * dropout(ones, mask)?.reshape(values.shape())?)?)
    }
}
