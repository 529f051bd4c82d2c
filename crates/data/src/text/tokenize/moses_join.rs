//! The Moses detokenizer, with the behaviour of sacremoses.

use std::sync::LazyLock;

use foldhash::HashMap;
use regex::Regex;

use super::moses::{ENTITIES, Moses};
use crate::words;

pub(in crate::text) fn is_cjk(character: char) -> bool {
    matches!(u32::from(character),
        0x1100..=0x11FF | 0x2E80..=0xA4CF | 0xA840..=0xA87F | 0xAC00..=0xD7AF
        | 0xF900..=0xFAFF | 0xFE30..=0xFE4F | 0xFF65..=0xFFDC | 0x20000..=0x2FFFF)
}

/// Which side of a token takes no space.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Clings {
    Left,
    Right,
    Neither,
}

impl Moses {
    fn is_letter(&self, character: Option<char>) -> bool {
        character.is_some_and(|character| self.letter.is_match(character.encode_utf8(&mut [0; 4])))
    }

    pub(super) fn join(&self, text: &str) -> String {
        let text = format!(" {} ", words(text).collect::<Vec<_>>().join(" ")).replace(" @-@ ", "-");
        // The ampersand goes last, so that it makes no new entity.
        let entities = [("|", "&bar;"), ("[", "&bra;"), ("]", "&ket;")]
            .into_iter()
            .chain(ENTITIES.into_iter().rev());
        let text = entities.fold(text, |text, (plain, entity)| text.replace(entity, plain));
        let tokens: Vec<_> = words(&text).collect();

        let mut joined = String::new();
        let mut before = Clings::Right;
        let mut open_quotes = HashMap::default();
        for (index, token) in tokens.iter().enumerate() {
            let previous = index.checked_sub(1).map(|index| tokens[index]);
            let clings =
                self.clings(token, previous, tokens.get(index + 1).copied(), &mut open_quotes);
            let is_french_mark =
                self.language == "fr" && token.len() == 1 && "?!:;\\%".contains(token);
            if clings != Clings::Left && before != Clings::Right || is_french_mark && index > 0 {
                joined.push(' ');
            }
            joined.push_str(token);
            before = clings;
        }
        joined
    }

    fn clings<'a>(
        &self,
        token: &'a str,
        previous: Option<&str>,
        next: Option<&str>,
        open_quotes: &mut HashMap<&'a str, bool>,
    ) -> Clings {
        static OPENING: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^[\p{Sc}(\[{¿¡]+$").expect("the pattern is valid"));
        let consists_of =
            |allowed: &str| token.chars().all(|character| allowed.contains(character));
        let language = &*self.language;
        if token.starts_with(is_cjk) && language != "ko" {
            if previous.is_some_and(|previous| previous.ends_with(is_cjk)) {
                Clings::Left
            } else {
                Clings::Neither
            }
        } else if OPENING.is_match(token) {
            Clings::Right
        } else if consists_of(",.?!:;\\%}])")
            || language == "en"
                && previous.is_some()
                && token.strip_prefix('\'').is_some_and(|rest| self.is_letter(rest.chars().next()))
        {
            Clings::Left
        } else if ["fr", "it", "ga"].contains(&language)
            && token.strip_suffix('\'').is_some_and(|rest| self.is_letter(rest.chars().next_back()))
            && self.is_letter(next.and_then(|next| next.chars().next()))
        {
            Clings::Right
        } else if consists_of("'\"„“`") {
            let is_open =
                open_quotes.entry(if consists_of("„“") { "\"" } else { token }).or_default();
            if language == "cs" && self.has_own_rules && ["„", "“"].contains(&token) {
                *is_open = token == "“";
            }
            let is_possessive = !*is_open
                && language == "en"
                && token == "'"
                && previous.is_some_and(|previous| previous.ends_with('s'));
            *is_open = !*is_open && !is_possessive;
            if *is_open { Clings::Right } else { Clings::Left }
        } else {
            Clings::Neither
        }
    }
}
