//! The one generator of a run, which fairseq has in NumPy's global one. Most tasks never draw from it.
//!
//! Every rank draws for all batches of an update or a validation, in their order. So ranks have masks
//! of their own, the same that one rank would have had, and any rank's state is the run's.

use ferroseq_data::Draws;
use ferroseq_model::TrainingState;

use crate::Task;
use crate::tasks::{Drawn, Visiting};

pub(crate) struct Generator {
    draws: Draws,
    has_drawn: bool,
}

impl Generator {
    pub(crate) fn new(seed: u32) -> Self {
        Self { draws: Draws::new(seed), has_drawn: false }
    }

    /// As `state` has it. A run that goes on from a `.pt` starts it anew, as fairseq does.
    pub(crate) fn of(state: &TrainingState, seed: u32) -> Self {
        let restored = state.generator.as_deref().and_then(Draws::restore);
        restored.map_or_else(|| Self::new(seed), |draws| Self { draws, has_drawn: false })
    }

    /// What `task` draws for each of the `batches`.
    pub(crate) fn draw<'a>(
        &mut self,
        task: &dyn Task,
        visiting: Visiting<'_>,
        batches: impl Iterator<Item = &'a [u32]>,
    ) -> Vec<Option<Drawn>> {
        let drawn: Vec<_> =
            batches.map(|batch| task.draw(visiting, batch, &mut self.draws)).collect();
        self.has_drawn |= drawn.iter().any(Option::is_some);
        drawn
    }

    /// Makes its draws part of the run. Work that is interrupted does not, and so draws the same again.
    pub(crate) fn commit(self, state: &mut TrainingState) {
        if self.has_drawn {
            state.generator = Some(self.draws.save());
        }
    }
}

/// The modules that none of an update's batches runs.
pub(crate) fn skipped_by_all(drawn: &[Option<Drawn>]) -> Vec<&str> {
    let skips = |batch: &Option<Drawn>, module: &String| {
        batch.as_ref().is_some_and(|batch| batch.skipped_modules.contains(module))
    };
    let candidates = drawn.iter().take(1).flatten().flat_map(|first| &first.skipped_modules);
    candidates
        .filter(|module| drawn.iter().all(|batch| skips(batch, module)))
        .map(String::as_str)
        .collect()
}
