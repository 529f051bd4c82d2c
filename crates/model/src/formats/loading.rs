//! Matching a file's tensors with a model's weights, and loading them.

use std::collections::BTreeSet;

use candle_core::Tensor;
use ferroseq_kernels::{PackedMatrix, Parameter, QuantizedRows};
use rayon::prelude::*;

use super::stored::{Element, Stored};
use super::{HEADS, ModelFile, is_weight, slot_prefix};
use crate::{Compute, ComputeType, Error, ErrorKind, Layout, Parameters, Purpose, Result, Weight};

fn joined(parts: &[&Stored]) -> Vec<f32> {
    let mut values = Vec::with_capacity(parts.iter().map(|part| part.length()).sum());
    for part in parts {
        part.append_values(&mut values);
    }
    values
}

impl ModelFile {
    fn misfit(&self, cause: String) -> Error {
        let help = "the model's flags and dictionaries must be those that the checkpoint was trained with; \
                    to start afresh, choose another --save-dir";
        Error::input(format!("{}: {cause}", self.path().display()), help)
    }

    /// The tensor for `weight` among those whose names start with `prefix`, if there is one.
    pub(crate) fn find(&self, prefix: &str, weight: &Weight) -> Result<Option<&Stored>> {
        let tensors = &self.contents.tensors;
        match weight.names.iter().find_map(|name| tensors.get(&format!("{prefix}{name}"))) {
            Some(stored) if stored.shape() != weight.shape() => Err(self.misfit(format!(
                "its {prefix}{} is {:?}, but the model's is {:?}",
                weight.name(),
                stored.shape(),
                weight.shape()
            ))),
            found => Ok(found),
        }
    }

    pub(crate) fn stored(&self, weight: &Weight) -> Result<&Stored> {
        ferroseq_data::check_cancelled()?;
        self.find("", weight)?.ok_or_else(|| self.misfit(format!("it has no {}", weight.name())))
    }

    pub(super) fn not_finite(&self, name: &str) -> Error {
        Error::new(
            ErrorKind::Diverged,
            format!("{}: {name} is not finite", self.path().display()),
            "the run had diverged; use an earlier checkpoint, which `train` takes as --restore-file",
        )
    }

    /// Fails if a weight holds a NaN or an infinity.
    pub(crate) fn check_finite(&self) -> Result<()> {
        let weights: Vec<_> = self.tensors().filter(|(name, _)| is_weight(name)).collect();
        match weights.into_par_iter().find_first(|(_, stored)| !stored.is_finite()) {
            Some((name, _)) => Err(self.not_finite(name)),
            None => Ok(()),
        }
    }

    /// Fails unless the file has the weights of `layout`, and no others, and all are finite.
    /// Classification heads may be missing on either side.
    pub fn check_weights(&self, layout: &Layout) -> Result<()> {
        self.check_finite()?;
        for weight in layout.weights().iter().filter(|weight| !weight.is_optional) {
            let first = self.stored(weight)?;
            for name in &weight.names {
                if self.contents.tensors.get(name).is_some_and(|twin| !twin.equals(first)) {
                    let cause =
                        format!("its {name} and {} differ, but the model ties them", weight.name());
                    return Err(self.misfit(cause));
                }
            }
        }
        match self.extra_weight(layout) {
            Some(extra) => Err(self.misfit(format!("it has {extra}, but the model does not"))),
            None => Ok(()),
        }
    }

    fn extra_weight(&self, layout: &Layout) -> Option<&String> {
        let known: BTreeSet<_> = layout.weights().iter().flat_map(|weight| &weight.names).collect();
        let mut names = self.contents.tensors.keys();
        names.find(|name| is_weight(name) && !name.starts_with(HEADS) && !known.contains(name))
    }

    /// Whether the file's weights differ from those of `layout` in their names, whatever their shapes.
    #[doc(hidden)]
    pub fn has_other_weights(&self, layout: &Layout) -> bool {
        let is_missing = |weight: &Weight| {
            !weight.is_optional && weight.names.iter().all(|name| self.shape(name).is_none())
        };
        self.extra_weight(layout).is_some() || layout.weights().iter().any(is_missing)
    }

    pub(crate) fn repeat_tied_weights(&mut self, layout: &Layout) {
        for weight in layout.weights() {
            let Ok(stored) = self.stored(weight).cloned() else { continue };
            for name in &weight.names {
                self.contents.tensors.entry(name.clone()).or_insert_with(|| stored.clone());
            }
        }
    }

    /// Whether `layout` has a head of which the file has none by that name.
    #[doc(hidden)]
    pub fn lacks_head(&self, layout: &Layout) -> bool {
        layout
            .weights()
            .iter()
            .any(|weight| weight.is_optional && self.shape(weight.name()).is_none())
    }

    pub(crate) fn is_int8(&self) -> bool {
        self.tensors().any(|(_, stored)| stored.element() == Element::I8)
    }

    /// What its model computes in on the CPU: what is asked for, or else what the file holds.
    fn compute_type(&self, compute: &Compute) -> ComputeType {
        let stored = if self.is_int8() && compute.device.is_cpu() {
            ComputeType::Int8
        } else {
            ComputeType::Float32
        };
        compute.asked_type.unwrap_or(stored)
    }

    /// The rows of these matrices, one after the other, in int8.
    pub(crate) fn quantized(&self, weights: &[Weight]) -> Result<QuantizedRows> {
        let of_weight = |weight: &Weight| {
            self.stored(weight)?.quantized().map_err(|cause| {
                Error::input(
                    format!(
                        "{}: {} cannot be used in int8: {cause}",
                        self.path().display(),
                        weight.name()
                    ),
                    "use --compute-type float32, or export the checkpoint again",
                )
            })
        };
        let mut rows = of_weight(&weights[0])?;
        for weight in &weights[1..] {
            rows.append(of_weight(weight)?)?;
        }
        Ok(rows)
    }

    /// The weights of `layout`, loaded for good.
    pub fn load_for_inference(&self, layout: Layout, compute: &Compute) -> Result<Parameters> {
        self.check_weights(&layout)?;
        let is_packed = layout.is_packable() && compute.device.is_cpu();
        if compute.asked_type == Some(ComputeType::Int8) && !is_packed {
            return Err(Error::settings(
                format!("{} holds a model that cannot compute in int8", self.path().display()),
                "only the transformer can; leave out --compute-type",
            ));
        }
        if is_packed {
            let is_int8 = self.compute_type(compute) == ComputeType::Int8;
            let mut compute = compute.clone();
            compute.asked_type = is_int8.then_some(ComputeType::Int8);
            return Parameters::of_regions(layout, &compute, |layout, weights, shape| {
                let parts =
                    weights.iter().map(|weight| self.stored(weight)).collect::<Result<Vec<_>>>()?;
                let parameter = if !layout.is_packed(&weights[0]) {
                    Parameter::for_inference(
                        Tensor::from_vec(joined(&parts), shape, &compute.device)?,
                        None,
                    )
                } else if is_int8 {
                    Parameter::of_packed(PackedMatrix::of_int8(&self.quantized(weights)?))?
                } else {
                    Parameter::of_packed(PackedMatrix::of_f32(joined(&parts), shape[0])?)?
                };
                parts.into_iter().for_each(Stored::release);
                Ok(parameter)
            });
        }
        let parameters = Parameters::new(layout, compute, Purpose::Inference)?;
        parameters.set_weights(|weight| Ok(self.stored(weight)?.values()))?;
        Ok(parameters)
    }

    /// Loads the weights for further training. Adapters or a head that the file lacks, or has in another
    /// size, get the starting values of `seed`. Returns whether the file had them all.
    #[doc(hidden)]
    pub fn load_weights_to_train(&self, parameters: &Parameters, seed: u32) -> Result<bool> {
        let layout = parameters.layout();
        self.check_weights(layout)?;
        let is_whole = layout.weights().iter().all(|weight| self.stored(weight).is_ok());
        parameters.set_weights(|weight| {
            if weight.is_optional && !is_whole {
                Ok(weight.initial_values(seed))
            } else {
                let stored = self.stored(weight)?;
                let values = stored.values();
                stored.release();
                Ok(values)
            }
        })?;
        Ok(is_whole)
    }

    /// Loads an optimiser's `slot` into a buffer that is laid out like the gradients of `parameters`.
    /// A weight that was not being trained has no slots in the file, and gets zeros.
    #[doc(hidden)]
    pub fn load_slot(&self, parameters: &Parameters, slot: &str, buffer: &Tensor) -> Result<()> {
        let prefix = slot_prefix(slot);
        let frozen = self.description().frozen()?;
        let has_adapters = self.description().settings.contains("lora_rank");
        parameters.fill(buffer, |weight| match self.find(&prefix, weight)? {
            Some(stored) if stored.is_finite() => Ok(stored.values()),
            Some(_) => Err(self.not_finite(&format!("{prefix}{}", weight.name()))),
            None if !weight.is_trainable()
                || has_adapters && !weight.is_optional
                || frozen.iter().any(|pattern| weight.matches(pattern.trim())) =>
            {
                Ok(vec![0.0; weight.region.length()])
            }
            None => Err(self.misfit(format!("it has no {prefix}{}", weight.name()))),
        })
    }
}
