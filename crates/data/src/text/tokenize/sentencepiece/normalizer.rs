//! What a SentencePiece model does to text before splitting it.

use super::proto::NormalizerSpec;
use super::trie::Trie;

/// What stands for a space.
pub(in crate::text::tokenize) const SPACE: char = '\u{2581}';

pub(super) struct Normalizer {
    /// Maps text to the place of its replacement in `replacements`, where a NUL ends each.
    rules: Trie,
    replacements: String,
    adds_space: bool,
    trims_spaces: bool,
    escapes_spaces: bool,
    space_is_suffix: bool,
}

impl Normalizer {
    /// `None` if the table of rules is damaged.
    pub(super) fn new(spec: &NormalizerSpec, space_is_suffix: bool) -> Option<Self> {
        // The table is the size of the trie, the trie, and the replacements.
        let (rules, replacements) = match spec.precompiled_charsmap() {
            [] => (&[][..], &[][..]),
            table => {
                let (size, rest) = table.split_first_chunk()?;
                rest.split_at_checked(u32::from_le_bytes(*size) as usize)?
            }
        };
        Some(Self {
            rules: Trie::from_bytes(rules),
            replacements: String::from_utf8(replacements.to_vec()).ok()?,
            adds_space: spec.add_dummy_prefix(),
            trims_spaces: spec.remove_extra_whitespaces(),
            escapes_spaces: spec.escape_whitespaces(),
            space_is_suffix,
        })
    }

    /// What the start of `text` becomes, and how many bytes that takes from it.
    fn first<'a>(&'a self, text: &'a str, user_symbols: &Trie) -> (&'a str, usize) {
        let kept = |length: usize| (&text[..length], length);
        let replaced = |(length, place): (usize, u32)| {
            Some((self.replacements.get(place as usize..)?.split('\0').next()?, length))
        };
        (user_symbols.prefixes(text).last().map(|(length, _)| kept(length)))
            .or_else(|| self.rules.prefixes(text).last().and_then(replaced))
            .unwrap_or_else(|| kept(text.chars().next().map_or(0, char::len_utf8)))
    }

    pub(super) fn apply(&self, mut text: &str, user_symbols: &Trie) -> String {
        let space = if self.escapes_spaces { SPACE } else { ' ' };
        let mut result = String::new();
        if self.adds_space && !self.space_is_suffix && !text.is_empty() {
            result.push(space);
        }
        let mut follows_space = true;
        while !text.is_empty() {
            let (part, length) = self.first(text, user_symbols);
            let part = if follows_space && self.trims_spaces {
                part.trim_start_matches(' ')
            } else {
                part
            };
            result.extend(
                part.chars().map(|character| if character == ' ' { space } else { character }),
            );
            follows_space = part.ends_with(' ') || part.is_empty() && follows_space;
            text = &text[length..];
        }
        if self.trims_spaces {
            result.truncate(result.trim_end_matches(space).len());
        }
        if self.adds_space && self.space_is_suffix && !result.is_empty() {
            result.push(space);
        }
        result
    }
}

/// Whether a `table` of rules has a trie, and replacements that are text.
pub(in crate::text::tokenize) fn is_whole_charsmap(table: &[u8]) -> bool {
    let spec =
        NormalizerSpec { precompiled_charsmap: Some(table.to_vec()), ..NormalizerSpec::default() };
    let trie_bytes = table.first_chunk().map_or(0, |&size| u32::from_le_bytes(size));
    // The units of a double array come in blocks of 256.
    trie_bytes > 0 && trie_bytes.is_multiple_of(4 * 256) && Normalizer::new(&spec, false).is_some()
}

/// The normalisation of the models that are learned here: every kind of white space becomes a
/// space, and what is invisible goes. Letters stay as they are, so a translation can spell them.
fn replacement(character: char) -> Option<&'static str> {
    match character {
        ' ' | '\0' => None,
        '\u{200B}' | '\u{1C}'..='\u{1F}' | SPACE => Some(" "),
        _ if character.is_whitespace() => Some(" "),
        '\u{FEFF}' => Some(""),
        _ => character.is_control().then_some(""),
    }
}

/// Applies [`replacement`] to each character.
pub(in crate::text::tokenize) fn tidy(text: &str) -> String {
    text.chars()
        .filter_map(|character| {
            replacement(character).map_or(Some(character), |new| new.chars().next())
        })
        .collect()
}

/// [`replacement`] as the rules of a `.model`.
pub(super) fn tidying_spec() -> NormalizerSpec {
    let rules: Vec<_> = ('\0'..='\u{FFFF}')
        .filter_map(|character| {
            Some((character.to_string(), u32::from(replacement(character)?.is_empty())))
        })
        .collect();
    let trie = Trie::build(rules.iter().map(|(text, place)| (&**text, *place)));
    let table = [&(trie.len() as u32).to_le_bytes()[..], &trie, b" \0"].concat();
    NormalizerSpec {
        name: Some(b"user_defined".to_vec()),
        precompiled_charsmap: Some(table),
        ..NormalizerSpec::default()
    }
}
