//! What is done around any optimiser: its slots, clipping, and the weights that it leaves alone.

use std::cell::Cell;
use std::collections::BTreeMap;

use candle_core::Tensor;
use ferroseq_kernels::blend_into;
use ferroseq_model::{ModelFile, OptimizerState, Parameters, Weight};

use super::{Optimizer, Step};
use crate::{Error, OptimizerOptions, Result};

/// An optimiser with its state.
pub(crate) struct Updater<'a> {
    options: &'a OptimizerOptions,
    optimizer: Box<dyn Optimizer>,
    /// By name, each laid out like the gradients.
    pub(crate) slots: Vec<(String, Tensor)>,
    steps: u64,
    /// By a weight's name, how many of those have left it out.
    pub(crate) skipped_steps: BTreeMap<String, u64>,
}

impl<'a> Updater<'a> {
    pub(crate) fn new(
        options: &'a OptimizerOptions,
        optimizer: Box<dyn Optimizer>,
        parameters: &Parameters,
    ) -> Result<Self> {
        let slot = |&name: &&str| Ok((name.to_owned(), parameters.gradients()?.zeros_like()?));
        let slots = optimizer.slots().iter().map(slot).collect::<Result<_>>()?;
        Ok(Self { options, optimizer, slots, steps: 0, skipped_steps: BTreeMap::new() })
    }

    /// The optimiser's name, as a sentence has it.
    pub(crate) fn title(&self) -> String {
        let mut letters = self.options.name.chars();
        letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
    }

    /// What a checkpoint keeps besides the slots.
    pub(crate) fn state(&self) -> OptimizerState {
        OptimizerState {
            name: self.options.name.clone(),
            step: self.steps,
            slots: self.slots.iter().map(|(name, _)| name.clone()).collect(),
            settings: self.optimizer.state(),
        }
    }

    pub(crate) fn restore(
        &mut self,
        file: &ModelFile,
        mut saved: OptimizerState,
        parameters: &Parameters,
    ) -> Result<()> {
        let own = self.state();
        if saved.name != own.name || saved.slots != own.slots {
            let describe =
                |state: &OptimizerState| format!("{} [{}]", state.name, state.slots.join(", "));
            return Err(Error::settings(
                format!(
                    "{} has the state of the optimiser {}, not of {}",
                    file.path().display(),
                    describe(&saved),
                    describe(&own)
                ),
                format!(
                    "to resume it, give --optimizer {}; to change the optimiser, add --reset-optimizer",
                    saved.name
                ),
            ));
        }
        let overrides = &self.options.optimizer_overrides;
        if let Some(key) = overrides.keys().find(|key| !own.settings.contains(key)) {
            let known: Vec<_> = own.settings.keys().collect();
            let known = if known.is_empty() { "nothing".to_owned() } else { known.join(", ") };
            return Err(Error::settings(
                format!("--optimizer-overrides cannot set {key}"),
                format!("for {} it takes {known}; --lr sets the rate", own.name),
            ));
        }
        for (name, buffer) in &self.slots {
            file.load_slot(parameters, name, buffer)?;
        }
        self.steps = saved.step;
        saved.settings.extend(overrides.clone());
        self.optimizer.restore(&saved.settings)
    }

    /// What `--clip-norm` multiplies a gradient of this `norm` by.
    pub(crate) fn clipping(&self, norm: f64) -> f64 {
        let limit = self.options.clip_norm;
        if limit > 0.0 { (limit / (norm + 1e-6)).min(1.0) } else { 1.0 }
    }

    /// Moves each buffer by the mean of the changes that so many `micro_batches` have made to it.
    pub(crate) fn move_buffers(&self, parameters: &Parameters, micro_batches: usize) -> Result<()> {
        for range in parameters.layout().ranges(Weight::is_live_buffer) {
            let part = |values: &Tensor| values.narrow(0, range.start, range.len());
            let share = (1.0 / micro_batches.max(1) as f64) as f32;
            blend_into(&part(parameters.gradients()?)?, &part(parameters.weights())?, 1.0, share)?;
        }
        Ok(())
    }

    /// Updates the weights from the gradients times `gradient_scale`, and clears the gradients. As in
    /// fairseq, Adam leaves the `skipped_modules` alone, moments and all.
    pub(crate) fn step(
        &mut self,
        parameters: &Parameters,
        learning_rate: f64,
        gradient_scale: f64,
        skipped_modules: &[&str],
    ) -> Result<()> {
        let layout = parameters.layout();
        let gradients = parameters.gradients()?;
        let is_adam = self.options.name == OptimizerOptions::ADAM;
        let is_skipped = |weight: &Weight| {
            is_adam
                && weight.is_trainable()
                && skipped_modules.iter().any(|name| weight.is_in(name))
        };
        for weight in layout.weights().iter().filter(|weight| is_skipped(weight)) {
            *self.skipped_steps.entry(weight.name().to_owned()).or_default() += 1;
        }
        self.steps += 1;
        let own_number = |weight: &Weight| {
            let skipped = self.skipped_steps.get(weight.name()).copied().unwrap_or(0);
            (weight.is_trainable() && !is_skipped(weight))
                .then(|| self.steps.saturating_sub(skipped).max(1))
        };
        let step = Step {
            number: self.steps,
            own_number: &own_number,
            learning_rate,
            parameters,
            slots: &self.slots,
            gradient_scale,
            was_fused: Cell::new(false),
        };
        self.optimizer.step(&step).map_err(|error| {
            error.in_code_of(format_args!("the optimiser {}", self.options.name))
        })?;
        let was_fused = step.was_fused.get();
        for range in layout.ranges(|weight| !(was_fused && weight.is_trainable())) {
            gradients.narrow(0, range.start, range.len())?.zero_set()?;
        }
        if !was_fused || layout.weights().iter().any(Weight::is_live_buffer) {
            parameters.refresh_half_weights()?;
        }
        Ok(())
    }
}
