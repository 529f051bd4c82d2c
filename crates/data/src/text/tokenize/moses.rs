//! The Moses tokenizer, with the behaviour of sacremoses.

use regex::Regex;

use super::Prefixes;
use crate::words;

/// The only languages that had rules of their own in version 1 of the tokenizers' format.
pub(super) const FIRST_LANGUAGES: [&str; 3] = ["en", "de", "fr"];

pub(super) const ENTITIES: [(&str, &str); 8] = [
    ("&", "&amp;"),
    ("|", "&#124;"),
    ("<", "&lt;"),
    (">", "&gt;"),
    ("'", "&apos;"),
    ("\"", "&quot;"),
    ("[", "&#91;"),
    ("]", "&#93;"),
];

/// Indic vowel killers and nuktas, which belong to their words although Unicode calls them marks.
const WORD_MARKS: &str = r"\u{93C}\u{94D}\u{9BC}\u{9CD}\u{A3C}\u{A4D}\u{ABC}\u{ACD}\u{B3C}\u{B4D}\u{BCD}\u{C4D}\u{CBC}\u{CCD}\u{D4D}\u{DCA}\u{EBA}\u{1039}";

pub(super) struct Moses {
    pub(super) language: String,
    /// If not, a language but the first three is given English abbreviations and quotes.
    pub(super) has_own_rules: bool,
    prefixes: Prefixes,
    splits_dashes: bool,
    escapes: bool,
    pub(super) letter: Regex,
    alphanumeric: Regex,
    symbol: Regex,
    /// Patterns and their replacements, applied in turn.
    rules: Vec<(Regex, &'static str)>,
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

impl Moses {
    pub(super) fn new(
        language: &str,
        has_own_rules: bool,
        splits_dashes: bool,
        escapes: bool,
    ) -> Self {
        // Elsewhere each Chinese character or Korean syllable is a token of its own.
        let foreign = match language {
            "zh" | "ja" => r"\u{AC00}-\u{D7A3}",
            "ko" => r"\p{Han}",
            _ => r"\p{Han}\u{AC00}-\u{D7A3}",
        };
        // sacremoses takes these scripts' punctuation for letters too.
        let scripts = match language {
            _ if !has_own_rules => "",
            "zh" => r"\p{scx=Han}",
            "ja" => r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}",
            "ko" => r"\p{scx=Hangul}",
            _ => "",
        };
        let own = format!(r"[[{scripts}]--[\x00-\u{{10FF}}]]");
        let own = if scripts.is_empty() { "" } else { &own };
        let letters = format!(r"[\p{{Alphabetic}}--[{foreign}]]{WORD_MARKS}{own}");
        let letter = format!("[{letters}]");
        let other = format!("[^{letters}]");
        let apostrophe = |before: &str, after: &str, replacement| {
            (regex(&format!("({before})'({after})")), replacement)
        };
        let mut rules = vec![
            (regex(r"\.{2,}"), " $0 "),
            (regex(r"(\PN),"), "$1 , "),
            (regex(r",(\PN)"), " , $1"),
            (regex(r"(\pN),$"), "$1 , "),
        ];
        let apart = "$1 ' $2";
        let english = "$1 '$2";
        match language {
            "en" => rules.extend([
                apostrophe(&other, &other, apart),
                apostrophe(&format!(r"[^{letters}\pN]"), &letter, apart),
                apostrophe(&letter, &other, apart),
                apostrophe(&letter, &letter, english),
                apostrophe(r"\pN", "s", english),
            ]),
            "fr" | "it" => rules.extend([
                apostrophe(&other, &other, apart),
                apostrophe(&other, &letter, apart),
                apostrophe(&letter, &other, apart),
                apostrophe(&letter, &letter, "$1' $2"),
            ]),
            _ => rules.push((regex("'"), " ' ")),
        }
        Self {
            language: language.to_owned(),
            has_own_rules,
            prefixes: Prefixes::of(if has_own_rules || FIRST_LANGUAGES.contains(&language) {
                language
            } else {
                "en"
            }),
            splits_dashes,
            escapes,
            letter: regex(&letter),
            alphanumeric: regex(&format!(r"[{letters}\p{{Nd}}]")),
            symbol: regex(&format!(r"[^{letters}\p{{Nd}}\s.'`,\-]")),
            rules,
        }
    }

    pub(super) fn split(&self, line: &str) -> String {
        let mut text = words(line).collect::<Vec<_>>().join(" ");
        text.retain(|character| character >= ' ');
        let mut text = self.symbol.replace_all(text.trim(), " $0 ").into_owned();
        if self.splits_dashes && text.contains('-') {
            text = self.split_dashes(&text);
        }
        for (pattern, replacement) in &self.rules {
            if let std::borrow::Cow::Owned(changed) = pattern.replace_all(&text, *replacement) {
                text = changed;
            }
        }
        let mut text = self.split_full_stops(&text);
        if let Some(before) = text.strip_suffix(".'") {
            text = format!("{before} . ' ");
        }
        if self.escapes {
            for (plain, entity) in ENTITIES {
                if text.contains(plain) {
                    text = text.replace(plain, entity);
                }
            }
        }
        text
    }

    fn split_dashes(&self, text: &str) -> String {
        let is_alphanumeric = |character: Option<char>| {
            character.is_some_and(|c| self.alphanumeric.is_match(c.encode_utf8(&mut [0; 4])))
        };
        let mut split = String::new();
        for (at, character) in text.char_indices() {
            let joins_words = character == '-'
                && is_alphanumeric(text[..at].chars().next_back())
                && is_alphanumeric(text[at + 1..].chars().next());
            if joins_words { split.push_str(" @-@ ") } else { split.push(character) }
        }
        split
    }

    fn split_full_stops(&self, text: &str) -> String {
        let tokens: Vec<_> = words(text).collect();
        let split = tokens.iter().enumerate().map(|(index, &token)| {
            let next = tokens.get(index + 1).and_then(|next| next.chars().next());
            match token.strip_suffix('.') {
                Some(stem)
                    if !stem.is_empty()
                        && !stem.ends_with('.')
                        && !self.keeps_its_stop(stem, next) =>
                {
                    format!("{stem} .")
                }
                _ => token.to_owned(),
            }
        });
        split.collect::<Vec<_>>().join(" ")
    }

    fn keeps_its_stop(&self, stem: &str, next: Option<char>) -> bool {
        self.prefixes.contain(stem, next)
            || next.is_some_and(char::is_lowercase)
            || stem.contains('.') && self.letter.is_match(stem)
    }
}
