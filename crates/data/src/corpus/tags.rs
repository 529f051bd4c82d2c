//! The tokens that mark a sentence's language. As in fairseq, datasets do not have them: they are added
//! when a sentence is read.

use std::sync::Arc;

use crate::EOS;

/// The ids that one direction of translation adds to its sentences.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tags {
    /// Goes before the source.
    pub source: Option<u32>,
    /// A source that already begins with one of these gets no other.
    pub typed: Arc<[u32]>,
    /// Takes the place of the source's `</s>`.
    pub source_end: Option<u32>,
    /// Goes before the target.
    pub target: Option<u32>,
    /// The decoder's first input, in place of the model's own.
    pub start: Option<u32>,
}

impl Tags {
    /// A source, which ends in `</s>`, as the model takes it.
    pub fn tag_source(&self, mut ids: Vec<u32>) -> Vec<u32> {
        if let Some((end, last)) = self.source_end.zip(ids.last_mut())
            && *last == EOS
        {
            *last = end;
        }
        if let Some(tag) = self.source
            && !ids.first().is_some_and(|first| self.typed.contains(first))
        {
            ids.insert(0, tag);
        }
        ids
    }

    /// A target as the model predicts it.
    pub fn tag_target(&self, mut ids: Vec<u32>) -> Vec<u32> {
        ids.splice(..0, self.target);
        ids
    }

    /// A target or a translation without its tag, wherever that is.
    pub fn untagged(&self, ids: &[u32]) -> Vec<u32> {
        ids.iter().copied().filter(|&id| Some(id) != self.target).collect()
    }

    /// How much longer a source may become.
    pub fn source_length(&self) -> usize {
        self.source.into_iter().len()
    }
}
