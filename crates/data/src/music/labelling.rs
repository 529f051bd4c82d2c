//! Renaming and numbering the labels of notes.

use std::collections::BTreeMap;

use super::label_set::LabelSet;
use crate::{InputError, Result};

/// The most classes of notes. A confusion matrix has the square of this.
const MAX_CLASSES: usize = 1024;

/// A label's number or, once there is a dictionary, its class.
pub type NoteLabel = Option<u16>;

/// Numbers the labels as they are found, under their new names.
#[derive(Debug)]
pub(super) struct Labelling {
    set: LabelSet,
    /// By the old name, the new one and whether that was ever needed. An empty one is no label.
    renames: BTreeMap<String, (String, bool)>,
}

impl Labelling {
    /// `renames` are pairs of an old and a new name.
    pub(super) fn new(renames: Vec<(String, String)>) -> Self {
        let renames = renames.into_iter().map(|(old, new)| (old, (new, false))).collect();
        Self { set: LabelSet::default(), renames }
    }

    pub(super) fn number(&mut self, name: &str, place: impl Fn() -> String) -> Result<NoteLabel> {
        let name = match self.renames.get_mut(name) {
            Some((new, was_needed)) => {
                *was_needed = true;
                new
            }
            None => name,
        };
        if name.is_empty() {
            return Ok(None);
        }
        let number = self.set.number(name, &place);
        if self.set.count() > MAX_CLASSES {
            return Err(InputError::new(
                format!("{name:?} is one label more than the limit of {MAX_CLASSES}"),
                "check that these are classes; --rename-labels merges some",
            )
            .within(place()));
        }
        Ok(Some(number as u16))
    }

    pub(super) fn name(&self, label: NoteLabel) -> &str {
        label.map_or("", |number| self.set.name(number.into()))
    }

    /// The labels that were found. A new name that was never needed is warned of.
    pub(super) fn finish(self) -> LabelSet {
        for (old, _) in self.renames.iter().filter(|(_, (_, was_needed))| !was_needed) {
            log::warn!("--rename-labels names {old:?}, and no note has that label");
        }
        self.set
    }
}
