//! BLEU as sacreBLEU computes it, on plain text.

use std::sync::LazyLock;

use regex::Regex;

use super::ngrams::{Overlap, add_to, closest_length, matches};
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
    /// Each Chinese character, and the rest as 13a
    Zh,
}

/// What sacreBLEU's `zh` sets apart. The first range is an accident there, but it counts in scores.
fn is_chinese(character: char) -> bool {
    matches!(u32::from(character),
        0x2001..=0x2A6D | 0x2E80..=0x2FDF | 0x2FF0..=0x303F | 0x3100..=0x312F | 0x31A0..=0x31EF
        | 0x3200..=0x4DB5 | 0x4E00..=0x9FBB | 0xF900..=0xFA2D | 0xFA30..=0xFA6A | 0xFA70..=0xFAD9
        | 0xFE10..=0xFE1F | 0xFE30..=0xFE4F | 0xFF00..=0xFFEF)
}

/// Warns if BLEU with these `tokens` would take whole phrases of the `references` for words. `flag` is
/// how the command is given other tokens.
pub fn warn_of_unsplit_script<'a>(
    references: impl Iterator<Item = &'a str>,
    tokens: BleuTokens,
    flag: &str,
) {
    // Roughly the letters that a character is worth, if its script is written without spaces.
    let worth = |character: char| match u32::from(character) {
        0x3040..=0x30FF | 0x3400..=0x9FFF => 3,
        0xE00..=0x109F | 0x1780..=0x17FF => 1,
        _ => 0,
    };
    const LONGEST_WORD: usize = 11;
    let mut letters = 0;
    let mut in_phrases = 0;
    for reference in references.take(1000) {
        for word in words(&tokens.spaced(reference)) {
            let unspaced: usize = word.chars().map(worth).sum();
            letters += unspaced.max(word.chars().count());
            if unspaced > LONGEST_WORD {
                in_phrases += unspaced;
            }
        }
    }
    if 2 * in_phrases > letters {
        log::warn!(
            "BLEU's tokens ({}) cannot split this script into words, so the score means little; add {flag} zh for Chinese, or else {flag} char",
            tokens.name()
        );
    }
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
            Self::Zh => {
                let mut spaced = String::new();
                for character in line.trim().chars() {
                    if is_chinese(character) {
                        spaced.extend([' ', character, ' '])
                    } else {
                        spaced.push(character)
                    }
                }
                apply(&MTEVAL, spaced)
            }
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Mteval => "13a",
            Self::Intl => "intl",
            Self::Char => "char",
            Self::None => "none",
            Self::Zh => "zh",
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
    /// The most references that a sentence has had.
    references: usize,
}

impl SacreBleu {
    /// A score with no sentences yet.
    pub fn new(tokens: BleuTokens) -> Self {
        Self { tokens, counts: Default::default(), references: 1 }
    }

    /// Adds a sentence.
    pub fn add(&mut self, reference: &str, hypothesis: &str) {
        self.add_with_references(&[reference], hypothesis);
    }

    /// The same for a sentence that has several references.
    pub fn add_with_references(&mut self, references: &[&str], hypothesis: &str) {
        self.references = self.references.max(references.len());
        let references: Vec<_> = references.iter().map(|line| self.tokens.spaced(line)).collect();
        let references: Vec<Vec<_>> = references.iter().map(|line| words(line).collect()).collect();
        let hypothesis = self.tokens.spaced(hypothesis);
        let hypothesis: Vec<_> = words(&hypothesis).collect();
        let length = closest_length(&references, hypothesis.len());
        for (order, totals) in (1..).zip(&mut self.counts) {
            let ngrams = hypothesis.windows(order);
            let matched =
                matches(references.iter().map(|words| words.windows(order)), ngrams.clone());
            add_to(totals, [ngrams.len() as u64, length.saturating_sub(order - 1) as u64, matched]);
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
            "BLEU|nrefs:{}|case:{}|eff:no|tok:{}|smooth:exp|version:{VERSION} = {:.2} {} (BP = {:.3} ratio = {:.3} hyp_len = {hypothesis} ref_len = {reference})",
            self.references,
            case(is_lowercased),
            self.tokens.name(),
            self.score(),
            self.precisions().map(|precision| format!("{precision:.1}")).join("/"),
            self.brevity(),
            if reference > 0 { hypothesis as f64 / reference as f64 } else { 0.0 },
        )
    }
}
