//! Moses' non-breaking prefixes: abbreviations, after which a full stop does not end a sentence.

use foldhash::HashSet;

/// scripts/make_prefixes.py writes this, and describes it.
const TABLE: &str = include_str!("prefixes.txt");

pub(in crate::text) struct Prefixes {
    always: HashSet<&'static str>,
    before_a_number: HashSet<&'static str>,
}

fn row(language: &str) -> Option<impl Iterator<Item = &'static str> + use<>> {
    TABLE.lines().find_map(|line| {
        let mut columns = line.split('\t');
        columns.next()?.split(' ').any(|name| name == language).then_some(columns)
    })
}

impl Prefixes {
    /// Whether `language` has prefixes of its own.
    pub(super) fn exist_for(language: &str) -> bool {
        row(language).is_some()
    }

    /// A language that has none gets the English ones.
    pub(in crate::text) fn of(language: &str) -> Self {
        let mut columns = row(language).or_else(|| row("en")).expect("the table has English");
        let mut next = || columns.next().unwrap_or_default().split_whitespace().collect();
        Self { always: next(), before_a_number: next() }
    }

    /// Whether `stem` is an abbreviation, when `next` starts the word after it.
    pub(in crate::text) fn contain(&self, stem: &str, next: Option<char>) -> bool {
        self.always.contains(stem)
            || self.before_a_number.contains(stem) && next.is_some_and(|next| next.is_ascii_digit())
    }
}
