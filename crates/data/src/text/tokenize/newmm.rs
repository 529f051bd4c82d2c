//! Thai word segmentation, by nlpo3.

use nlpo3::tokenizer::newmm::NewmmTokenizer;
use nlpo3::tokenizer::tokenizer_trait::Tokenizer;

use crate::words;

/// A space in Thai ends a phrase, so it has to survive as a token.
const SPACE: &str = "<space>";

pub(super) struct Newmm(NewmmTokenizer);

impl Newmm {
    pub(super) fn new(list: &str) -> Self {
        Self(NewmmTokenizer::from_word_list(
            list.lines()
                .map(str::trim)
                .filter(|word| !word.is_empty())
                .map(str::to_owned)
                .collect(),
        ))
    }

    pub(super) fn split(&self, line: &str) -> String {
        let line = words(line).collect::<Vec<_>>().join(" ");
        // nlpo3 gives up on a text that is too ambiguous, unless it may first cut it into parts.
        let tokens =
            self.0.segment(&line, false, false).or_else(|_| self.0.segment(&line, true, false));
        let tokens = tokens
            .unwrap_or_else(|_| vec![line])
            .into_iter()
            .map(|token| token.replace(' ', &format!(" {SPACE} ")));
        words(&tokens.collect::<Vec<_>>().join(" ")).collect::<Vec<_>>().join(" ")
    }

    pub(super) fn join(tokens: &str) -> String {
        tokens.replace(' ', "").replace(SPACE, " ")
    }
}
