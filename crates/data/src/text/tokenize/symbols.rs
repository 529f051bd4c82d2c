//! Symbols that no stage of a tokenizer may split, such as `>>pt<<`.

use regex::Regex;

use crate::{InputError, Result, words};

/// A run of text, or one of the symbols.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Segment<'a> {
    Text(&'a str),
    Symbol(&'a str),
}

#[derive(Clone, Default)]
pub(super) struct WholeSymbols {
    /// Sorted.
    symbols: Vec<String>,
    pattern: Option<Regex>,
}

/// Fails unless `symbol` could be a dictionary's.
pub(crate) fn check_symbol(symbol: &str) -> Result<()> {
    if words(symbol).eq([symbol]) {
        return Ok(());
    }
    Err(InputError::settings(
        format!("{symbol:?} cannot be a symbol"),
        "a symbol is not empty and has no white space; several are separated by commas",
    ))
}

impl WholeSymbols {
    pub(super) fn new(symbols: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut symbols: Vec<_> = symbols.into_iter().filter(|symbol| !symbol.is_empty()).collect();
        if symbols.is_empty() {
            return Ok(Self::default());
        }
        // Of those that start at one place, the first alternative is taken.
        symbols.sort_by_key(|symbol| std::cmp::Reverse(symbol.len()));
        let alternatives: Vec<_> = symbols.iter().map(|symbol| regex::escape(symbol)).collect();
        let pattern = Regex::new(&alternatives.join("|")).map_err(|cause| {
            InputError::settings(
                format!("{} symbols are too many to keep whole: {cause}", symbols.len()),
                "name fewer",
            )
        })?;
        symbols.sort();
        Ok(Self { symbols, pattern: Some(pattern) })
    }

    pub(super) fn contains(&self, token: &str) -> bool {
        self.symbols.binary_search_by(|symbol| symbol.as_str().cmp(token)).is_ok()
    }

    /// The symbols in `line` and the text between them. Without any, that is the line as it is.
    pub(super) fn split<'a>(&self, line: &'a str) -> Vec<Segment<'a>> {
        let mut segments = Vec::new();
        let mut start = 0;
        for found in self.pattern.iter().flat_map(|pattern| pattern.find_iter(line)) {
            segments.push(Segment::Text(line[start..found.start()].trim()));
            segments.push(Segment::Symbol(found.as_str()));
            start = found.end();
        }
        if segments.is_empty() {
            return vec![Segment::Text(line)];
        }
        segments.push(Segment::Text(line[start..].trim()));
        segments.retain(|segment| *segment != Segment::Text(""));
        segments
    }

    /// The tokens of `line`, of whose other text `encode` makes tokens.
    pub(super) fn encode(&self, line: &str, encode: impl Fn(&str) -> String) -> String {
        if self.pattern.is_none() {
            return encode(line);
        }
        let tokens = self.split(line).into_iter().map(|segment| match segment {
            Segment::Text(text) => encode(text),
            Segment::Symbol(symbol) => symbol.to_owned(),
        });
        joined(tokens)
    }

    /// The text of `tokens`, of whose other runs `decode` makes text. A symbol gets spaces around it.
    pub(super) fn decode(&self, tokens: &str, decode: impl Fn(&str) -> String) -> String {
        let all: Vec<_> = tokens.split(' ').collect();
        if !all.iter().any(|token| self.contains(token)) {
            return decode(tokens);
        }
        let runs = all.chunk_by(|a, b| !self.contains(a) && !self.contains(b));
        joined(runs.map(|run| match run {
            [symbol] if self.contains(symbol) => (*symbol).to_owned(),
            _ => decode(&run.join(" ")),
        }))
    }
}

fn joined(parts: impl Iterator<Item = String>) -> String {
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_longest_symbol_is_taken_wherever_it_stands() {
    use Segment::{Symbol, Text};
    let symbols = WholeSymbols::new(["<a", "<a>", "(.)"].map(String::from)).unwrap();
    assert_eq!(
        symbols.split("<a> x<a y (.)"),
        [Symbol("<a>"), Text("x"), Symbol("<a"), Text("y"), Symbol("(.)")]
    );
    assert_eq!(symbols.split(" (x) "), [Text(" (x) ")]);
}
