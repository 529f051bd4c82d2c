//! Building a dictionary, or taking a given one.

use super::inputs::SideOptions;
use super::options::PreprocessOptions;
use super::scan::WordCounts;
use crate::{Dictionary, InputError, Result};

pub(super) fn load_given(side: &SideOptions<'_>) -> Result<Option<Dictionary>> {
    side.given_dictionary.map(Dictionary::load).transpose()
}

/// Fails unless each side has a dictionary, or text to build one from.
pub(super) fn check_given(options: &PreprocessOptions, sides: &[SideOptions<'_>]) -> Result<()> {
    let owners = if options.joined_dictionary { &sides[..1] } else { sides };
    if options.trainpref.is_none() && owners.iter().any(|side| side.given_dictionary.is_none()) {
        return Err(InputError::settings(
            "there is no text to build a dictionary from",
            "give --trainpref, or existing dictionaries with --srcdict and --tgtdict",
        ));
    }
    Ok(())
}

/// A `given` dictionary, unless it lacks a symbol that the flags name.
pub(super) fn with_all_symbols(
    given: Dictionary,
    options: &PreprocessOptions,
    is_of_source: bool,
) -> Result<Dictionary> {
    let symbols = if is_of_source { options.symbols()? } else { options.tokenizers.symbols()? };
    match symbols.iter().find(|symbol| given.find(symbol).is_none()) {
        Some(symbol) => Err(InputError::settings(
            format!("the given dictionary has no {symbol}, so that would become <unk>"),
            format!("add the line `{symbol} 1` at its end, or let a new one be built"),
        )),
        None => Ok(given),
    }
}

/// The counted words, the chosen symbols, and the `pieces` that the tokenizers can make although the
/// training text has none.
pub(super) fn build_dictionary<'a>(
    mut counts: WordCounts,
    pieces: impl Iterator<Item = &'a String>,
    side: &SideOptions<'_>,
    options: &PreprocessOptions,
) -> Result<Dictionary> {
    for symbol in options.symbols()? {
        // As the commonest, it passes any threshold.
        let most = counts.values().copied().max().unwrap_or(1).max(side.selection.least_count);
        counts.insert(symbol.into(), most);
    }
    // An earlier release left the pieces out, and the same command into the same folder keeps its ids.
    if let Ok(stored) = Dictionary::load(&options.destdir.join(side.file("dict") + ".txt")) {
        let of_text = Dictionary::from_counts(counts.clone(), side.selection);
        if of_text.difference(&stored).is_none() {
            return Ok(of_text);
        }
    }
    for piece in pieces.filter(|piece| crate::words(piece).eq([piece.as_str()])) {
        counts.entry(piece.as_str().into()).or_default();
    }
    Ok(Dictionary::from_counts(counts, side.selection))
}
