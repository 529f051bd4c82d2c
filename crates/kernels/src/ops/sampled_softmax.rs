//! The output layer's loss over some of its classes: their rows are gathered into a small layer,
//! whose gradient is then added back.

use candle_core::{DType, Device, Result, Tensor};

use super::copy::add_into;
use super::embedding::{embed_backward, gather_rows};
use crate::{Lookup, OutputLoss, Parameter, send_together};

/// The classes of a sampled softmax, on a device.
#[derive(Debug)]
pub struct SampledSoftmax {
    classes: Lookup,
    targets: Lookup,
    offsets: Tensor,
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
        Ok(Self { classes, targets, offsets: Tensor::new(offsets, device)? })
    }

    /// Lets `differentiate` run the `whole` loss over these classes alone, and adds to its weight's
    /// gradient. Its bias is a constant.
    pub fn with_loss<T>(
        &self,
        whole: OutputLoss<'_>,
        differentiate: impl FnOnce(OutputLoss<'_>) -> Result<T>,
    ) -> Result<T> {
        let rows = gather_rows(whole.weight.gemm_operand(), &self.classes)?;
        let part = if whole.weight.is_frozen() {
            Parameter::frozen_in_training(rows, None)?
        } else {
            let gradient = Tensor::zeros(rows.shape(), DType::F32, rows.device())?;
            Parameter::trainable(rows, None, gradient)
        };
        let mut offsets = self.offsets.clone();
        if let Some(bias) = whole.bias {
            offsets = gather_rows(&bias.value().unsqueeze(1)?, &self.classes)?.flatten_all()?;
            add_into(&self.offsets, &offsets)?;
        }
        let bias = Parameter::for_inference(offsets, None);
        let result = differentiate(OutputLoss {
            weight: &part,
            bias: Some(&bias),
            targets: &self.targets,
            ..whole
        })?;
        if let Some(gradient) = part.wanted_gradient()? {
            embed_backward((whole.weight, &self.classes), 1.0, gradient)?;
        }
        Ok(result)
    }
}
