//! Merging LoRA's adapters into the matrices that they change.

use candle_core::{Device, Tensor};
use ferroseq_data::InputError;
use ferroseq_kernels::{Parameter, linear};

use super::ModelFile;
use super::contents::damaged;
use super::stored::Stored;
use crate::config::Lora;
use crate::{Resolver, Result};

fn matrix(stored: &Stored) -> Result<Tensor> {
    Ok(Tensor::from_vec(stored.values(), stored.shape(), &Device::Cpu)?)
}

impl ModelFile {
    /// The same model without adapters, in memory. If it had any, it has lost its training state too.
    #[doc(hidden)]
    pub fn merged(&self) -> Result<Self> {
        let mut file = self.clone();
        let Some(lora) = Lora::read(&mut Resolver::new(&self.description().settings))? else {
            return Ok(file);
        };
        let contents = &mut file.contents;
        contents.training = None;
        contents.ema.clear();
        contents.tensors.retain(|name, _| super::is_weight(name));
        contents.description.settings =
            self.description().settings.filtered(|key| !key.starts_with("lora_"));

        let [down_suffix, up_suffix] = Lora::SUFFIXES;
        for layer in self.contents.tensors.keys().filter_map(|name| name.strip_suffix(down_suffix))
        {
            let Some(down) = contents.tensors.remove(&format!("{layer}{down_suffix}")) else {
                continue;
            };
            let up = contents.tensors.remove(&format!("{layer}{up_suffix}"));
            let fits = |(up, weight): &(Stored, &mut Stored)| match (up.shape(), down.shape()) {
                (&[outputs, rank], &[same, inputs]) => {
                    rank == same && weight.shape() == [outputs, inputs]
                }
                _ => false,
            };
            let Some((up, weight)) =
                up.zip(contents.tensors.get_mut(&format!("{layer}.weight"))).filter(fits)
            else {
                return Err(damaged(format!("the adapter of {layer} does not fit it"))
                    .within(self.path().display())
                    .into());
            };
            let down = Parameter::for_inference(matrix(&down)?.t()?.force_contiguous()?, None);
            let change = (linear(&matrix(&up)?, &down, None)? * lora.scale())?;
            let values = (matrix(weight)? + change)?.flatten_all()?.to_vec1()?;
            weight.release();
            *weight = Stored::of_values(&values, weight.shape().to_vec())
                .map_err(|cause| InputError::io("merge the adapters of", self.path(), &cause))?;
        }
        Ok(file)
    }
}
