//! Hydra's grammar for the command line: `[+|++|~]key=value`.

use ferroseq_model::{Error, Result};

use super::value::{Located, Origin, Value};

const MAX_DEPTH: usize = 32;
/// A backslash before one of these takes its meaning away.
const ESCAPED: &str = "\\()[]{}:=, \t";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Action {
    Set,
    Add,
    Remove,
}

#[derive(Debug)]
pub(super) struct Override {
    pub(super) action: Action,
    pub(super) key: String,
    pub(super) value: Value,
    pub(super) origin: Origin,
}

impl Override {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let origin = Origin::Override(text.to_owned());
        let action = match text.chars().next() {
            Some('~') => Action::Remove,
            Some('+') => Action::Add,
            _ => Action::Set,
        };
        let (key, value) = match text.split_once('=') {
            Some((key, value)) => (key, parse_value(value, &origin)),
            None if action == Action::Remove => (text, Value::Null),
            None => {
                return Err(Error::settings(
                    format!("{origin} has no value"),
                    "write it as group.key=value",
                ));
            }
        };
        Ok(Self { action, key: dotted(key.trim_start_matches(['+', '~'])), value, origin })
    }
}

/// `a.b[0]` as `a.b.0`.
pub(super) fn dotted(key: &str) -> String {
    key.trim().trim_start_matches('[').replace('[', ".").replace(']', "")
}

/// The first of the `marks` in `text` that is outside all brackets and quotes.
pub(super) fn find_outside(text: &str, marks: &[char]) -> Option<usize> {
    let mut depth = 0usize;
    let mut quote = None;
    let mut may_quote = true;
    let mut characters = text.char_indices();
    while let Some((index, character)) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            _ if quote == Some(character) => quote = None,
            _ if quote.is_some() => {}
            '\'' | '"' if may_quote => quote = Some(character),
            _ if depth == 0 && marks.contains(&character) => return Some(index),
            '[' | '{' | '(' => depth += 1,
            ']' | '}' | ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        may_quote = "[{(,:".contains(character) || may_quote && character == ' ';
    }
    None
}

/// The items of a list whose brackets have been taken off.
pub(super) fn split_items(mut text: &str) -> Vec<&str> {
    let mut items = Vec::new();
    while let Some(comma) = find_outside(text, &[',']) {
        items.push(text[..comma].trim());
        text = &text[comma + 1..];
    }
    items.extend(Some(text.trim()).filter(|last| !last.is_empty()));
    items
}

/// What is inside `text`, if its first character is `open` and is closed by its last.
fn enclosed(text: &str, open: char, close: char) -> Option<&str> {
    let rest = text.strip_prefix(open)?;
    let end = find_outside(rest, &[close])?;
    (end + 1 == rest.len()).then(|| &rest[..end])
}

fn unescaped(text: &str, is_escaped: impl Fn(char) -> bool) -> String {
    let mut result = String::new();
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        let escaped = characters.next_if(|&next| character == '\\' && is_escaped(next));
        result.push(escaped.unwrap_or(character));
    }
    result
}

/// What follows none of the forms, such as `@@ ` or `(0.9,0.98)`, is a plain scalar.
pub(super) fn parse_value(text: &str, origin: &Origin) -> Value {
    parse_nested(text, origin, 0)
}

fn parse_nested(text: &str, origin: &Origin, depth: usize) -> Value {
    let trimmed = text.trim();
    let inner = |text: &str| parse_nested(text.trim(), origin, depth + 1);
    for quote in ['\'', '"'] {
        if let Some(quoted) = trimmed.strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote))
        {
            return Value::Text(unescaped(quoted, |next| next == quote));
        }
    }
    if depth < MAX_DEPTH {
        if let Some(items) = enclosed(trimmed, '[', ']') {
            return Value::List(split_items(items).into_iter().map(inner).collect());
        }
        let field = |item: &str| {
            let colon = find_outside(item, &[':'])?;
            let located = Located { value: inner(&item[colon + 1..]), origin: origin.clone() };
            Some((inner(&item[..colon]).spelled(), located))
        };
        let fields = enclosed(trimmed, '{', '}').map(split_items);
        if let Some(fields) = fields.and_then(|items| items.into_iter().map(field).collect()) {
            return Value::Table(fields);
        }
    }
    Value::plain(&unescaped(text, |next| ESCAPED.contains(next)))
}

#[test]
fn values_are_read_as_hydra_reads_them() {
    for (text, spelled) in [
        ("{a:[1, 'x,y'], \"b\": {c:${d:e,f}}}", r#"{"a":[1,"x,y"],"b":{"c":"${d:e,f}"}}"#),
        (r"'it\'s'", "it's"),
        (r"a\,b\ c\d", r"a,b c\d"),
        ("[(0.9,0.98), it's]", "(0.9,0.98),it's"),
        ("[a]b]", "[a]b]"),
        ("@@ ", "@@ "),
    ] {
        assert_eq!(Override::parse(&format!("key={text}")).unwrap().value.spelled(), spelled);
    }
}
