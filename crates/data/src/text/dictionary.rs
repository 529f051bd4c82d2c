//! The mapping between words and ids, and its text format.

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use crate::{InputError, Lines, Result, words};

/// The id of `<s>`.
pub const BOS: u32 = 0;
/// The id of `<pad>`.
pub const PAD: u32 = 1;
/// The id of `</s>`.
pub const EOS: u32 = 2;
/// The id of `<unk>`.
pub const UNK: u32 = 3;

pub(super) const SPECIALS: [&str; 4] = ["<s>", "<pad>", "</s>", "<unk>"];
const OVERWRITE: &str = " #fairseq:overwrite";

/// Which counted words become a dictionary.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Selection {
    pub(crate) least_count: i64,
    /// Including the special symbols.
    pub(crate) most_symbols: Option<usize>,
    pub(crate) padding_factor: usize,
}

/// Symbols in the order of their ids, starting with the four special ones.
#[derive(Debug, Clone)]
pub struct Dictionary {
    // Both sides, and every direction of a multilingual run, may have a copy.
    entries: Arc<Vec<(Box<str>, i64)>>,
    ids: Arc<HashMap<Box<str>, u32>>,
}

impl Dictionary {
    pub(crate) fn with_specials() -> Self {
        let mut dictionary = Self { entries: Arc::default(), ids: Arc::default() };
        for special in SPECIALS {
            dictionary.push(special, 1);
        }
        dictionary
    }

    pub(crate) fn push(&mut self, symbol: &str, count: i64) {
        Arc::make_mut(&mut self.ids).insert(symbol.into(), self.entries.len() as u32);
        Arc::make_mut(&mut self.entries).push((symbol.into(), count));
    }

    /// Gives `symbol` the next id, unless it has one.
    #[doc(hidden)]
    pub fn add_symbol(&mut self, symbol: &str) {
        if self.find(symbol).is_none() {
            self.push(symbol, 1);
        }
    }

    pub(crate) fn from_counts(counts: HashMap<Box<str>, i64>, selection: Selection) -> Self {
        let mut counted: Vec<_> = counts
            .into_iter()
            .filter(|(word, count)| *count >= selection.least_count && !SPECIALS.contains(&&**word))
            .collect();
        counted.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        if let Some(most) = selection.most_symbols {
            counted.truncate(most.saturating_sub(SPECIALS.len()));
        }
        let mut dictionary = Self::with_specials();
        for (word, count) in counted {
            dictionary.push(&word, count);
        }
        let mut fillers = (0..).map(|number| format!("madeupword{number:04}"));
        while !dictionary.size().is_multiple_of(selection.padding_factor.max(1)) {
            let filler = fillers.find(|filler| !dictionary.ids.contains_key(&**filler));
            dictionary.push(&filler.expect("the fillers never run out"), 0);
        }
        dictionary
    }

    /// Reads a `dict.*.txt` file.
    pub fn load(path: &Path) -> Result<Self> {
        let dictionary = Self::parse(&Lines::open(path)?.read_all()?, &path.display().to_string())?;
        if dictionary.size() == SPECIALS.len() {
            return Err(InputError::new(
                format!("{} has no words", path.display()),
                "copy it again, or run `preprocess` again",
            ));
        }
        Ok(dictionary)
    }

    /// Reads `word count` lines. `origin` names their file in errors.
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        let mut dictionary = Self::with_specials();
        for (index, line) in text.trim_end().lines().enumerate() {
            let place = || format!("{origin}, line {}", index + 1);
            let line = line.trim_end();
            let entry = line.strip_suffix(OVERWRITE).unwrap_or(line);
            let fields = entry.rsplit_once(' ');
            let Some((word, Ok(count))) = fields.map(|(word, count)| (word, count.parse())) else {
                return Err(InputError::new(
                    format!("{}: expected a word, a space and a count, found {line:?}", place()),
                    "mend the line; for a SentencePiece .vocab file, replace each tab and score \
                     with ` 1` and drop the special symbols",
                ));
            };
            if entry.len() == line.len()
                && let Some(&id) = dictionary.ids.get(word)
            {
                let earlier = match (id as usize).checked_sub(SPECIALS.len()) {
                    Some(index) => format!("already on line {}", index + 1),
                    None => "a special symbol that every dictionary starts with".to_owned(),
                };
                return Err(InputError::new(
                    format!("{}: {word:?} is {earlier}", place()),
                    format!("remove the line, or end it in `{OVERWRITE}` to give it a second id"),
                ));
            }
            dictionary.push(word, count);
        }
        Ok(dictionary)
    }

    /// The text that [`parse`](Self::parse) turns back into this dictionary.
    pub fn to_text(&self) -> String {
        let mut seen: foldhash::HashSet<&str> = SPECIALS.into_iter().collect();
        let mut text = String::new();
        for (word, count) in &self.entries[SPECIALS.len()..] {
            let flag = if seen.insert(word) { "" } else { OVERWRITE };
            let _ = writeln!(text, "{word} {count}{flag}");
        }
        text
    }

    /// The number of ids, the special ones included.
    pub fn size(&self) -> usize {
        self.entries.len()
    }

    /// The symbol with this id, or `<unk>` if there is none.
    pub fn symbol(&self, id: u32) -> &str {
        self.entries.get(id as usize).map_or(SPECIALS[UNK as usize], |entry| &entry.0)
    }

    /// The id of `word`, or [`UNK`].
    pub fn id(&self, word: &str) -> u32 {
        self.find(word).unwrap_or(UNK)
    }

    /// The id of `word`, if the dictionary has it.
    pub fn find(&self, word: &str) -> Option<u32> {
        self.ids.get(word).copied()
    }

    /// The ids of the words of `line`, then [`EOS`].
    pub fn encode(&self, line: &str) -> Vec<u32> {
        words(line).map(|word| self.id(word)).chain([EOS]).collect()
    }

    /// The symbols of `ids` joined by spaces, without `<s>` and `</s>`, and `unknown` for [`UNK`].
    pub fn decode(&self, ids: &[u32], unknown: &str) -> String {
        let shown = ids.iter().filter(|&&id| id != BOS && id != EOS);
        let symbols: Vec<_> =
            shown.map(|&id| if id == UNK { unknown } else { self.symbol(id) }).collect();
        symbols.join(" ")
    }

    /// How this dictionary gives ids another meaning than `other`, if it does. Counts are ignored.
    pub fn difference(&self, other: &Self) -> Option<String> {
        if self.size() != other.size() {
            return Some(format!("{} symbols against {}", self.size(), other.size()));
        }
        let id = (0..self.size() as u32).find(|&id| self.symbol(id) != other.symbol(id))?;
        Some(format!("id {id} is {:?} against {:?}", self.symbol(id), other.symbol(id)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overwritten_word_takes_a_new_id_and_survives_saving() {
        let text = "a 3\nb 2\na 1 #fairseq:overwrite\n<unk> 1 #fairseq:overwrite\n";
        let dictionary = Dictionary::parse(text, "test").unwrap();
        assert_eq!(dictionary.encode("a b <unk> c"), [6, 5, 7, UNK, EOS]);
        assert_eq!(dictionary.symbol(4), "a");
        assert_eq!(dictionary.to_text(), text);
    }

    #[test]
    fn bad_lines_are_named() {
        let error = |text| Dictionary::parse(text, "d.txt").unwrap_err().to_string();
        assert_eq!(error("a 1\nb 1\na 2\n"), "d.txt, line 3: \"a\" is already on line 1");
        assert!(error("a 1\nb\t-3.5\n").starts_with("d.txt, line 2: expected"));
        assert!(error("</s> 1\n").contains("special symbol"));
    }
}
