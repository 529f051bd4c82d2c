//! The labels that some data uses, and the classes that they become.

use foldhash::HashMap;
use unicode_normalization::UnicodeNormalization;

use crate::{Dictionary, InputError, Result, UNK};

#[derive(Debug)]
struct Label {
    name: String,
    /// Where it was first seen.
    place: String,
    uses: usize,
}

/// Distinct labels, numbered as they come.
#[derive(Debug, Default)]
pub struct LabelSet {
    labels: Vec<Label>,
    numbers: HashMap<String, usize>,
}

/// What is left of a label when its spelling is set aside.
fn plain(label: &str) -> String {
    let plain: String = label.trim_end_matches('.').nfkc().collect();
    // Case alone may carry meaning in a very short label, as in the chords CM7 and Cm7.
    if plain.chars().filter(|c| c.is_alphabetic()).count() > 2 {
        plain.to_lowercase()
    } else {
        plain
    }
}

/// Whether two labels are the major and the minor of one chord, as `EbM7` and `Ebm7` are.
fn are_major_and_minor(a: &str, b: &str) -> bool {
    let is_chord = |label: &str| {
        let rest = label.strip_prefix(|root| ('A'..='G').contains(&root));
        let rest = rest.map(|rest| rest.trim_start_matches(['b', '#', '♭', '♯', ':']));
        let rest = rest.and_then(|rest| rest.strip_prefix(['M', 'm']));
        rest.is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
    };
    is_chord(a) && is_chord(b) && a.contains('M') != b.contains('M')
}

/// The same for Roman numerals, as `III` and `iii` are.
fn are_major_and_minor_degrees(a: &str, b: &str) -> bool {
    let letters = |label: &str| label.replace(|character: char| !character.is_alphabetic(), "");
    let is_degree = |label: &str| letters(label).chars().all(|letter| "IVivbo".contains(letter));
    is_degree(a) && is_degree(b) && letters(a) != letters(b)
}

impl LabelSet {
    /// The number of the label called `name`, which stands at `place`. This is not yet a use of it.
    pub(super) fn number(&mut self, name: &str, place: impl FnOnce() -> String) -> usize {
        if let Some(&number) = self.numbers.get(name) {
            return number;
        }
        self.numbers.insert(name.to_owned(), self.labels.len());
        // A dictionary has a line for each label, so a line break in one is spelt out.
        self.labels.push(Label { name: name.replace('\n', "\\n"), place: place(), uses: 0 });
        self.labels.len() - 1
    }

    pub(super) fn count_use(&mut self, number: usize) {
        self.labels[number].uses += 1;
    }

    /// Counts a use of the label called `name` at `place`, and returns its number.
    pub fn add(&mut self, name: &str, place: impl FnOnce() -> String) -> usize {
        let number = self.number(name, place);
        self.count_use(number);
        number
    }

    pub(super) fn name(&self, number: usize) -> &str {
        &self.labels[number].name
    }

    pub(super) fn count(&self) -> usize {
        self.labels.len()
    }

    /// The labels that are used, in alphabetical order after the four special symbols. Two that look
    /// like spellings of one are refused, since they would silently become two classes.
    pub fn dictionary(&self, things: &str, help: &str) -> Result<Dictionary> {
        let mut labels: Vec<_> = self.labels.iter().filter(|label| label.uses > 0).collect();
        labels.sort_by_key(|label| &label.name);
        let specials = Dictionary::with_specials();
        let mut spellings = HashMap::default();
        for &label in &labels {
            if (0..=UNK).any(|id| specials.symbol(id) == label.name) {
                let cause = format!("{} is a dictionary's own symbol, and no label", label.name);
                return Err(InputError::new(cause, "give it another name").within(&label.place));
            }
            if let Some(other) = spellings.insert(plain(&label.name), label)
                && !are_major_and_minor(&other.name, &label.name)
                && !are_major_and_minor_degrees(&other.name, &label.name)
            {
                return Err(InputError::new(
                    format!(
                        "the labels {:?} ({} {things}) and {:?} ({}) differ only in spelling; see {} and {}",
                        other.name, other.uses, label.name, label.uses, other.place, label.place
                    ),
                    help,
                ));
            }
        }
        let lines: Vec<_> =
            labels.iter().map(|label| format!("{} {}", label.name, label.uses)).collect();
        log::info!("{} labels: {}", lines.len(), lines[..lines.len().min(20)].join(", "));
        Dictionary::parse(
            &lines.iter().map(|line| format!("{line}\n")).collect::<String>(),
            "the labels",
        )
    }

    /// For each label's number, which of the first `count` classes of `dictionary` it is. A label
    /// that is not used gets any.
    pub fn classes(&self, dictionary: &Dictionary, count: usize) -> Result<Vec<u32>> {
        let class = |label: &Label| match dictionary.id(&label.name).checked_sub(UNK + 1) {
            Some(class) if (class as usize) < count => Ok(class),
            _ if label.uses == 0 => Ok(0),
            _ => Err(InputError::new(
                format!("its label {:?} is none of the model's {count} classes", label.name),
                "check the label, or leave out --num-classes",
            )
            .within(&label.place)),
        };
        self.labels.iter().map(class).collect()
    }
}

#[test]
fn two_spellings_of_a_label_are_refused() {
    let accepted = |labels: [&str; 2]| {
        let mut set = LabelSet::default();
        for label in labels {
            set.add(label, String::new);
        }
        set.dictionary("songs", "").is_ok()
    };
    assert!([["jig", "reel"], ["CM7", "Cm7"], ["EbM7", "Ebm7"]].into_iter().all(accepted));
    assert!(accepted(["III", "iii"]) && accepted(["bVII7", "bvii7"]) && !accepted(["III", "III."]));
    let refused =
        [["jig", "Jig"], ["jig", "jig."], ["é", "e\u{301}"], ["CMaj", "Cmaj"], ["<s>", "a"]];
    assert!(!refused.into_iter().any(accepted));
}
