//! R-Drop (Liang et al., 2021): a batch runs twice, with different dropout, and the two predictions
//! are drawn together.

use ferroseq_model::{Resolver, Settings};

use crate::{Job, Result};

/// The weight of the divergence, if R-Drop is on.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct RDrop(Option<f32>);

impl RDrop {
    /// For the model that has these `settings`.
    pub(super) fn read(reader: &mut Resolver, model: &Settings) -> Result<Self> {
        let alpha = reader.optional::<f64>("rdrop_alpha")?.unwrap_or(0.0);
        if !(0.0..=1e6).contains(&alpha) {
            return Err(Resolver::invalid("rdrop_alpha", alpha, "give 0, or a weight such as 5"));
        }
        let is_dropout = |key: &str| {
            key.ends_with("dropout") && model.get::<f64>(key).is_ok_and(|rate| rate > Some(0.0))
        };
        if alpha > 0.0 && !model.keys().any(is_dropout) {
            log::warn!("without dropout, --rdrop-alpha only doubles the work");
        }
        Ok(Self((alpha > 0.0).then_some(alpha as f32)))
    }

    pub(super) fn is_on(self) -> bool {
        self.0.is_some()
    }

    /// The passes whose activations are held at once.
    pub(super) fn passes(self) -> usize {
        1 + usize::from(self.is_on())
    }

    /// Alpha and the loss scale, if the `job` is run twice. Without dropout, validation need not be.
    pub(super) fn weights_for(self, job: &Job<'_>) -> Option<(f32, f32)> {
        self.0.zip(job.loss_scale)
    }
}
