//! A dictionary's symbols have no white space, but a few of a pre-trained model's tokens do. Such a
//! character, and any other that a text file might not keep, is spelt like `<U+0085>`.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

fn needs_escape(character: char) -> bool {
    character.is_whitespace() || character.is_control() || character == '\u{FEFF}'
}

/// The dictionary's symbol for a `token`.
pub(super) fn to_symbol(token: &str) -> Cow<'_, str> {
    if !token.contains(needs_escape) {
        return token.into();
    }
    let spell = |character: char| {
        if needs_escape(character) {
            format!("<U+{:04X}>", u32::from(character))
        } else {
            character.into()
        }
    };
    token.chars().map(spell).collect()
}

/// The token of a dictionary's `symbol`.
pub(super) fn to_token(symbol: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"<U\+([0-9A-F]{4})>").expect("the pattern is valid"));
    ESCAPE.replace_all(symbol, |found: &Captures<'_>| {
        let character = u32::from_str_radix(&found[1], 16).ok().and_then(char::from_u32);
        character.filter(|&own| needs_escape(own)).map_or_else(|| found[0].to_owned(), String::from)
    })
}

#[test]
fn a_symbol_is_one_word_and_gives_its_token_back() {
    for token in ["▁a", "a\u{85}b", " ", "\u{1C}\u{FEFF}", "<U+0041>"] {
        let symbol = to_symbol(token);
        assert!(crate::words(&symbol).eq([&*symbol]), "{symbol}");
        assert_eq!(to_token(&symbol), token);
    }
}
