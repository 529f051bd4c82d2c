//! The output layer's loss over some of its classes: their rows are gathered into a small layer,
//! whose gradient is then added back.

use candle_core::{DType, Device, Result, Tensor};

use super::embedding::{embed_backward, gather_rows};
use crate::{Lookup, OutputLoss, Parameter, send_together};

/// The classes of a sampled softmax, on a device.
#[derive(Debug)]
pub struct SampledSoftmax {
    classes: Lookup,
    targets: Lookup,
    offsets: Parameter,
}

impl SampledSoftmax {
    /// The `targets` are indices into `classes`, and `offsets` are added to the classes' logits.
    pub fn new(
        classes: Vec<u32>,
        targets: Vec<u32>,
        offsets: &[f32],
        device: &Device,
    ) -> Result<Self> {
        let mut classes = Lookup::new(classes, &Device::Cpu)?;
        let mut targets = Lookup::new(targets, &Device::Cpu)?;
        if !device.is_cpu() {
            classes.prepare_backward()?;
            send_together(&mut [&mut classes, &mut targets], device)?;
        }
        let offsets = Parameter::for_inference(Tensor::new(offsets, device)?, None);
        Ok(Self { classes, targets, offsets })
    }

    /// Lets `differentiate` run the loss of an output layer with this `weight`, and adds to that
    /// weight's gradient.
    pub fn with_loss<T>(
        &self,
        weight: &Parameter,
        label_smoothing: f32,
        differentiate: impl FnOnce(OutputLoss<'_>) -> Result<T>,
    ) -> Result<T> {
        let rows = gather_rows(weight.gemm_operand(), &self.classes)?;
        let gradient = Tensor::zeros(rows.shape(), DType::F32, rows.device())?;
        let result = differentiate(OutputLoss {
            weight: &Parameter::trainable(rows, None, gradient.clone()),
            bias: Some(&self.offsets),
            targets: &self.targets,
            label_smoothing,
        })?;
        embed_backward((weight, &self.classes), 1.0, &gradient)?;
        Ok(result)
    }
}
