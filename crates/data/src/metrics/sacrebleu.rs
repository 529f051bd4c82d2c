//! BLEU as sacreBLEU computes it, on plain text.

use std::sync::LazyLock;

use regex::Regex;

use super::ngrams::{Overlap, add_to, overlap};
use crate::words;

pub(super) const VERSION: &str = concat!("ferroseq-", env!("CARGO_PKG_VERSION"));
const BLEU_ORDER: usize = 4;

/// How BLEU splits text into tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum BleuTokens {
    /// As mteval-v13a does: ASCII punctuation is split off
    #[value(name = "13a")]
    Mteval,
    /// All of Unicode's punctuation and symbols are split off
    Intl,
    /// Each character; for scripts without spaces
    Char,
    /// At white space only
    None,
}

type Rules = LazyLock<Vec<(Regex, &'static str)>>;

fn rules(list: &[(&str, &'static str)]) -> Vec<(Regex, &'static str)> {
    list.iter()
        .map(|&(pattern, new)| (Regex::new(pattern).expect("the pattern is valid"), new))
        .collect()
}

impl BleuTokens {
    fn spaced(self, line: &str) -> String {
        static MTEVAL: Rules = LazyLock::new(|| {
            rules(&[
                (r"[[:punct:]--[',.\-]]", " $0 "),
                ("([^0-9])([.,])", "$1 $2 "),
                ("([.,])([^0-9])", " $1 $2"),
                ("([0-9])-", "$1 - "),
            ])
        });
        static INTL: Rules = LazyLock::new(|| {
            rules(&[(r"(\PN)(\pP)", "$1 $2 "), (r"(\pP)(\PN)", " $1 $2"), (r"\pS", " $0 ")])
        });
        let apply = |rules: &Rules, text: String| {
            rules
                .iter()
                .fold(text, |text, (pattern, new)| pattern.replace_all(&text, *new).into_owned())
        };
        match self {
            Self::Mteval => {
                let entities = [
                    ("<skipped>", ""),
                    ("&quot;", "\""),
                    ("&amp;", "&"),
                    ("&lt;", "<"),
                    ("&gt;", ">"),
                ];
                apply(
                    &MTEVAL,
                    entities
                        .into_iter()
                        .fold(format!(" {line} "), |text, (old, new)| text.replace(old, new)),
                )
            }
            Self::Intl => apply(&INTL, line.trim_end().to_owned()),
            Self::Char => line.chars().flat_map(|character| [character, ' ']).collect(),
            Self::None => line.to_owned(),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Mteval => "13a",
            Self::Intl => "intl",
            Self::Char => "char",
            Self::None => "none",
        }
    }
}

pub(super) fn case(is_lowercased: bool) -> &'static str {
    if is_lowercased { "lc" } else { "mixed" }
}

/// The counts behind sacreBLEU's BLEU.
#[derive(Debug, Clone)]
pub struct SacreBleu {
    tokens: BleuTokens,
    counts: [Overlap; BLEU_ORDER],
}

impl SacreBleu {
    /// A score with no sentences yet.
    pub fn new(tokens: BleuTokens) -> Self {
        Self { tokens, counts: Default::default() }
    }

    /// Adds a sentence.
    pub fn add(&mut self, reference: &str, hypothesis: &str) {
        let reference = self.tokens.spaced(reference);
        let hypothesis = self.tokens.spaced(hypothesis);
        let reference: Vec<_> = words(&reference).collect();
        let hypothesis: Vec<_> = words(&hypothesis).collect();
        for (order, totals) in (1..).zip(&mut self.counts) {
            add_to(totals, overlap(&reference, &hypothesis, order));
        }
    }

    /// The n-gram counts, which ranks add up.
    #[doc(hidden)]
    pub fn counts(&self) -> &[u64] {
        self.counts.as_flattened()
    }

    /// Adds another's [`counts`](Self::counts).
    #[doc(hidden)]
    pub fn add_counts(&mut self, counts: impl IntoIterator<Item = u64>) {
        add_to(self.counts.as_flattened_mut(), counts);
    }

    /// An order without a match counts as half a match, the next as a quarter, and so on.
    fn precisions(&self) -> [f64; BLEU_ORDER] {
        let [_, _, matched_words] = self.counts[0];
        let mut smoothed = 1.0;
        self.counts.map(|[total, _, matched]| {
            let matched = if matched == 0 {
                smoothed /= 2.0;
                smoothed
            } else {
                matched as f64
            };
            if total == 0 || matched_words == 0 { 0.0 } else { 100.0 * matched / total as f64 }
        })
    }

    fn brevity(&self) -> f64 {
        let [hypothesis, reference, _] = self.counts[0].map(|count| count as f64);
        if hypothesis < reference { (1.0 - reference / hypothesis).exp() } else { 1.0 }
    }

    /// From 0 to 100.
    pub fn score(&self) -> f64 {
        self.brevity()
            * (self.precisions().map(f64::ln).iter().sum::<f64>() / BLEU_ORDER as f64).exp()
    }

    /// sacreBLEU's line, with its signature.
    pub fn report(&self, is_lowercased: bool) -> String {
        let [hypothesis, reference, _] = self.counts[0];
        format!(
            "BLEU|nrefs:1|case:{}|eff:no|tok:{}|smooth:exp|version:{VERSION} = {:.2} {} (BP = {:.3} ratio = {:.3} hyp_len = {hypothesis} ref_len = {reference})",
            case(is_lowercased),
            self.tokens.name(),
            self.score(),
            self.precisions().map(|precision| format!("{precision:.1}")).join("/"),
            self.brevity(),
            if reference > 0 { hypothesis as f64 / reference as f64 } else { 0.0 },
        )
    }
}
