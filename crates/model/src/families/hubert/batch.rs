//! A batch of clips, with all that has been drawn for it.

use candle_core::{DType, Tensor};
use ferroseq_kernels::copy_as;

use crate::{Compute, Result};

/// Clips of one length, after cropping and padding.
#[derive(Debug, Clone, Default)]
pub struct SpeechBatch {
    /// Each clip's index in its split, which picks its dropout masks.
    pub ids: Vec<u32>,
    /// The steps of each row of the input.
    pub steps: usize,
    /// `[clips, steps, sound width]`, unless it is left out.
    pub sound: Option<Vec<f32>>,
    /// `[clips, steps, side, side]`, unless it is left out.
    pub pictures: Option<Vec<f32>>,
    /// How many of the front end's frames are used, from each row's start.
    pub frames: usize,
    /// How many of those are not padding, for each clip.
    pub real_frames: Vec<usize>,
    /// For each clip, the frames that become the mask's embedding: steps of the sound if the model
    /// masks its input, and else features. It is empty if nothing is masked.
    pub masked: Vec<Vec<u32>>,
    /// Likewise the channels that become 0 in all of a clip's frames.
    pub masked_channels: Vec<Vec<u32>>,
    /// The encoder's layers that run, in order.
    pub layers: Vec<usize>,
}

/// Frames whose labels are asked for.
#[derive(Debug, Clone, Default)]
pub struct Predictions {
    /// Among the real frames of all clips, end to end.
    pub rows: Vec<u32>,
    /// For each set of labels, each row's class in it.
    pub targets: Vec<Vec<u32>>,
    /// What their loss is multiplied by. With 0, it is only measured.
    pub weight: f64,
}

/// `values` as rows of this `width` on the device, in its type.
pub(super) fn upload(values: &[f32], width: usize, compute: &Compute) -> Result<Tensor> {
    // A narrow matrix would be cast an element to a thread.
    let flat = Tensor::from_slice(values, (1, values.len()), &compute.device)?;
    let flat = if compute.dtype == DType::F32 { flat } else { copy_as(&flat, compute.dtype)? };
    Ok(flat.reshape((values.len() / width, width))?)
}
