//! Octuples as text: lines of tokens such as `<3-60>`, or a note a line as eight integers.

use std::path::Path;

use super::octuple::{CLOSING, FIELDS, Field, Note, OPENING, dictionary};
use crate::{EOS, InputError, Lines, Result, UNK, words};

type Parsed<T> = std::result::Result<T, String>;

/// Applies `parse` to each line that has words, with its index.
fn parse_lines<T>(
    path: &Path,
    help: &str,
    mut parse: impl FnMut(usize, &str) -> Parsed<T>,
) -> Result<Vec<T>> {
    let mut parsed = Vec::new();
    for (index, line) in Lines::open(path)?.enumerate() {
        let line = line?;
        if words(&line).next().is_some() {
            parsed.push(parse(index, &line).map_err(|cause| {
                InputError::new(format!("{}, line {}: {cause}", path.display(), index + 1), help)
            })?);
        }
    }
    if parsed.is_empty() {
        return Err(InputError::new(format!("{} is empty", path.display()), help));
    }
    Ok(parsed)
}

/// A line of `midi encode`, which lacks its last `</s>`, gets it.
fn parse_tokens(line: &str) -> Parsed<Vec<u32>> {
    let id = |(index, word): (usize, &str)| match dictionary().id(word) {
        UNK if word != "<unk>" => {
            Err(format!("token {} is {word:?}, which is not in the octuple dictionary", index + 1))
        }
        id => Ok(id),
    };
    let mut ids = words(line).enumerate().map(id).collect::<Parsed<Vec<_>>>()?;
    if ids.len() % FIELDS == FIELDS - 1 && ids.ends_with(&CLOSING[1..]) {
        ids.push(EOS);
    }
    if !ids.len().is_multiple_of(FIELDS) {
        return Err(format!("its {} tokens are not whole octuples", ids.len()));
    }
    Ok(ids)
}

/// The index and the ids of each line of tokens, of which a line may have `longest`.
pub fn read_token_lines(path: &Path, longest: usize) -> Result<Vec<(usize, Vec<u32>)>> {
    let help = "a line holds eight tokens for each note, as `midi encode` writes them; a longer song can be given as a MIDI file";
    parse_lines(path, help, |index, line| match parse_tokens(line)? {
        ids if ids.len() > longest => {
            Err(format!("it has {} tokens, and the model takes {longest}", ids.len()))
        }
        ids => Ok((index, ids)),
    })
}

/// The notes of a song, in either form.
pub fn read_notes(path: &Path) -> Result<Vec<Note>> {
    let help =
        "give a note a line as `midi tokens` prints them, or one line of what `midi encode` writes";
    let mut has_tokens = false;
    let lines = parse_lines(path, help, |_, line| {
        if !line.trim_start().starts_with('<') {
            let values: Option<Vec<u32>> = words(line).map(|word| word.parse().ok()).collect();
            let values = values
                .and_then(|values| values.try_into().ok())
                .ok_or(format!("expected eight whole numbers, found {line:?}"))?;
            return Ok(vec![Note::new(values)?]);
        }
        if std::mem::replace(&mut has_tokens, true) {
            return Err("a second line of tokens would be another song".to_owned());
        }
        let ids = parse_tokens(line)?;
        ids.as_chunks()
            .0
            .iter()
            .filter(|octuple| ![OPENING, CLOSING].contains(octuple))
            .map(note_of)
            .collect()
    })?;
    Ok(lines.concat())
}

fn note_of(ids: &[u32; FIELDS]) -> Parsed<Note> {
    match Field::ALL.iter().zip(ids).find(|(field, id)| !field.ids().contains(*id)) {
        Some((field, &id)) => {
            Err(format!("{} stands where a {} belongs", dictionary().symbol(id), field.name()))
        }
        None => Note::new(Field::ALL.map(|field| ids[field as usize] - field.ids().start)),
    }
}
