//! An exponential moving average of the weights, by fairseq's rules.

use candle_core::Tensor;
use ferroseq_kernels::{copy_into, move_towards};
use ferroseq_model::{ModelFile, Parameters};

use crate::{EmaOptions, Error, Result};

pub(crate) struct Ema<'a> {
    options: &'a EmaOptions,
    /// Laid out like the weights.
    pub(crate) values: Tensor,
}

impl<'a> Ema<'a> {
    /// If the `options` ask for one. It goes on from that of the `resumed` file, or else starts
    /// from `--ema-seed-model` or from the `parameters`.
    pub(crate) fn new(
        options: &'a EmaOptions,
        parameters: &Parameters,
        resumed: Option<&ModelFile>,
        check_seed: impl FnOnce(&ModelFile) -> Result<()>,
    ) -> Result<Option<Self>> {
        if !options.is_kept() {
            return Ok(None);
        }
        if let Some(own) =
            parameters.layout().weights().iter().find(|own| own.name().starts_with("ema."))
        {
            return Err(Error::settings(
                format!(
                    "the model's {} has a name that checkpoints keep for the average",
                    own.name()
                ),
                "rename it, or leave out --store-ema and --use-ema",
            ));
        }
        let values = parameters.weights().zeros_like()?;
        match (resumed.filter(|file| file.has_ema()), &options.ema_seed_model) {
            (Some(file), _) => file.load_ema(parameters, &values)?,
            (None, Some(path)) => {
                let seed = ModelFile::open(path)?;
                seed.check_weights(parameters.layout())?;
                check_seed(&seed)?;
                seed.load_ema(parameters, &values)?;
            }
            (None, None) => {
                if let Some(file) = resumed {
                    let path = file.path().display();
                    log::warn!(
                        "{path} has no average of the weights, so that starts from its weights"
                    );
                }
                copy_into(parameters.weights(), &values)?;
            }
        }
        Ok(Some(Self { options, values }))
    }

    /// Follows the weights as they are after so many `updates`.
    pub(crate) fn update(&self, parameters: &Parameters, updates: u64) -> Result<()> {
        if !updates.is_multiple_of(self.options.ema_update_freq) {
            return Ok(());
        }
        if updates < self.options.ema_start_update {
            return Ok(copy_into(parameters.weights(), &self.values)?);
        }
        let share = (1.0 - self.options.ema_decay) as f32;
        Ok(move_towards(&self.values, parameters.weights(), share)?)
    }

    /// The parameters to validate, if that is done with the average. They keep packed copies of it,
    /// so each validation takes new ones.
    pub(crate) fn for_validation(&self, parameters: &Parameters) -> Result<Option<Parameters>> {
        self.options.use_ema.then(|| parameters.with_weights(&self.values)).transpose()
    }
}
