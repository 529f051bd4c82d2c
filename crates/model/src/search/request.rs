//! What a search is given, and what it finds.

use ferroseq_data::{BOS, Tags};

/// A sentence to translate.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Request {
    /// Its number, which with the seed decides what is sampled for it.
    pub id: u32,
    /// Its ids, ending in `</s>`.
    pub source: Vec<u32>,
    /// Ids that the translation must start with.
    pub prefix: Vec<u32>,
    /// The translation may have this many tokens, even if the search's flags allow fewer.
    pub(crate) room: usize,
    /// The decoder's first input, in place of the model's own.
    pub(crate) start: Option<u32>,
}

impl Request {
    /// With no prefix.
    pub fn new(id: u32, source: Vec<u32>) -> Self {
        Self { id, source, prefix: Vec::new(), room: 0, start: None }
    }

    /// For a `source` that has its tags, in the direction of these `tags`.
    #[doc(hidden)]
    pub fn tagged(id: u32, source: Vec<u32>, tags: &Tags) -> Self {
        // Whether BART's `<s>` is forced is up to its generation configuration.
        let prefix = tags.target.filter(|&tag| tag != BOS).into_iter().collect();
        Self { prefix, start: tags.start, ..Self::new(id, source) }
    }

    /// The same request, with a prefix.
    pub fn with_prefix(self, prefix: Vec<u32>) -> Self {
        Self { prefix, ..self }
    }
}

/// A translation. Scores are natural logarithms.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Hypothesis {
    /// Its ids, ending in `</s>`.
    pub tokens: Vec<u32>,
    /// The score by which it was ranked.
    pub score: f32,
    /// The log-probability of each token.
    pub token_scores: Vec<f32>,
    /// Whether it ends only because it had reached the greatest length.
    pub is_cut_off: bool,
}
