//! Splitting a paragraph into sentences, and joining their translations.

use super::tokenize::{Prefixes, is_cjk};

/// These end a sentence only before a space.
const STOPS: [char; 8] = ['.', '!', '?', '…', '।', '॥', '؟', '۔'];
/// These end one wherever they stand.
const WIDE_STOPS: [char; 3] = ['。', '！', '？'];
/// What may follow a sentence's stop, and still belongs to it.
const CLOSERS: [char; 13] = ['"', '\'', ')', ']', '”', '“', '’', '‘', '»', '«', '」', '』', '）'];

/// Splits text where a stop is followed by something that can start a sentence.
pub struct SentenceSplitter {
    prefixes: Prefixes,
}

impl SentenceSplitter {
    /// With the abbreviations that Moses has for `language`.
    pub fn new(language: &str) -> Self {
        Self { prefixes: Prefixes::of(language.split(['_', '-']).next().unwrap_or(language)) }
    }

    /// The sentences of `line`, without the spaces between them.
    pub fn split<'a>(&self, line: &'a str) -> Vec<&'a str> {
        let is_stop = |character| STOPS.contains(&character) || WIDE_STOPS.contains(&character);
        let mut sentences = Vec::new();
        let mut start = 0;
        let mut end = 0;
        while let Some(found) = line[end..].find(is_stop) {
            let stop = end + found;
            let rest = line[stop..].trim_start_matches(is_stop).trim_start_matches(CLOSERS);
            end = line.len() - rest.len();
            if self.ends_sentence(&line[start..stop], &line[stop..end], rest) {
                sentences.push(line[start..end].trim());
                start = end;
            }
        }
        sentences.push(line[start..].trim());
        sentences.retain(|sentence| !sentence.is_empty());
        sentences
    }

    fn ends_sentence(&self, before: &str, marks: &str, after: &str) -> bool {
        if marks.contains(WIDE_STOPS) {
            return true;
        }
        if !after.starts_with(char::is_whitespace) {
            return false;
        }
        let word = before.rsplit(char::is_whitespace).next().unwrap_or_default();
        let next = after.trim_start().chars().next();
        if next.is_some_and(|next| STOPS.contains(&next)) {
            return false;
        }
        // Text that is already tokenised has a space before its stop, and may be in lower case.
        if word.is_empty() {
            return !before.trim().is_empty();
        }
        let stem = word.trim_start_matches(|character: char| !character.is_alphanumeric());
        let has_inner_stop = stem.contains('.') && stem.contains(char::is_alphabetic);
        let is_abbreviation = marks == "." && (has_inner_stop || self.prefixes.contain(stem, next));
        !is_abbreviation && !next.is_some_and(char::is_lowercase)
    }
}

/// Adds `sentence` to `paragraph`, after a space unless the script has none.
pub fn append_sentence(paragraph: &mut String, sentence: &str) {
    let is_unspaced = |character| {
        WIDE_STOPS.contains(&character) || is_cjk(character) && !('가'..='힣').contains(&character)
    };
    if !(paragraph.is_empty() || sentence.is_empty() || paragraph.ends_with(is_unspaced)) {
        paragraph.push(' ');
    }
    paragraph.push_str(sentence);
}

#[test]
fn a_stop_ends_a_sentence_unless_it_abbreviates() {
    for (language, sentences) in [
        ("en", &["Dr. Lee paid 3.50 in the U.S. Army.", "\"Why?\"", "No. 5 knows... or not!"][..]),
        ("de_DE", &["Am 3. Mai kam er bzw. Ute.", "Gut."]),
        ("en", &["the dog sleeps .", "the fox . . .", "yes"]),
        ("zh", &["他说：「好。」", "我们走吧！"]),
    ] {
        let mut paragraph = String::new();
        for sentence in sentences {
            paragraph += sentence;
            paragraph += if language == "zh" { "" } else { " " };
        }
        assert_eq!(SentenceSplitter::new(language).split(&paragraph), sentences);
    }
}
