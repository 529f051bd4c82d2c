//! Translation.

mod fine_tuning;
mod mixing;
mod multilingual;
mod options;
mod pairs;
mod sampled_softmax;
mod sampling;
mod scores;
mod task;

use ferroseq_model::{Family, MULTILINGUAL_TASK, TransformerFamily};

use crate::Registry;
use crate::config::WorkingDefaults;
use crate::registry::FamilyEntry;

pub use pairs::SentencePairs;

pub(crate) fn register(registry: &mut Registry) {
    registry.add_family_entry(FamilyEntry {
        suits: |_| true,
        task: Box::new(|options| {
            if options.languages.many.lang_pairs.is_some() { MULTILINGUAL_TASK } else { task::NAME }
        }),
        working_defaults: |_, _| WorkingDefaults { prefers_muon: true, ..WorkingDefaults::TEXT },
        ..FamilyEntry::new(TransformerFamily.name(), task::NAME)
    });
    registry.add_task(task::NAME, Box::new(|request, _| request.translation(Vec::new())));
    registry.add_task(
        MULTILINGUAL_TASK,
        Box::new(|request, _| request.translation_task(MULTILINGUAL_TASK, Vec::new())),
    );
}
