//! Translation.

mod bleu;
mod options;
mod pairs;
mod sampled_softmax;
mod sampling;
mod task;

use ferroseq_model::{Family, TransformerFamily};

use crate::Registry;
use crate::config::WorkingDefaults;
use crate::registry::FamilyEntry;

pub use pairs::SentencePairs;

pub(crate) fn register(registry: &mut Registry) {
    registry.add_family_entry(FamilyEntry {
        suits: |_| true,
        working_defaults: |_| WorkingDefaults { prefers_muon: true, ..WorkingDefaults::TEXT },
        ..FamilyEntry::new(TransformerFamily.name(), task::NAME)
    });
    registry.add_task(task::NAME, Box::new(|request, _| request.translation(Vec::new())));
}
