//! Infilling: masking some fields of some bars of a song, and letting the model predict them.

use std::ops::RangeInclusive;

use ferroseq_data::music::{FIELDS, Field, MASK, Note, cover, window_ids};

use super::MusicBertInference;
use crate::{Error, Result};

/// A window is filled in this many rounds, surest tokens first, so that later ones see earlier ones.
const ROUNDS: usize = 8;

/// What to mask and predict anew.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Infill {
    /// Bars, numbered from 0.
    pub bars: Vec<RangeInclusive<u32>>,
    /// Fields other than the bar.
    pub fields: Vec<Field>,
}

impl Infill {
    /// Those `fields` of the notes in those `bars`.
    pub fn new(bars: Vec<RangeInclusive<u32>>, fields: Vec<Field>) -> Self {
        Self { bars, fields }
    }

    /// Whether `note` is in one of the bars.
    pub fn covers(&self, note: Note) -> bool {
        self.bars.iter().any(|bars| bars.contains(&note.get(Field::Bar)))
    }
}

impl MusicBertInference {
    /// The same as [`infill`](Self::infill).
    #[deprecated(note = "renamed to `infill`")]
    pub fn rewrite(&self, notes: &[Note], infill: &Infill) -> Result<Vec<Note>> {
        self.infill(notes, infill)
    }

    /// The same number of notes, in the same order, with the model's choices in the chosen places.
    pub fn infill(&self, notes: &[Note], infill: &Infill) -> Result<Vec<Note>> {
        let mut notes = notes.to_vec();
        let fields =
            || Field::ALL[1..].iter().copied().filter(|field| infill.fields.contains(field));
        for part in cover(&notes, self.window_size) {
            // Note `n` is octuple `n - window.start + 1`, after that of `<s>`.
            let index_of = |note: usize, field: Field| {
                FIELDS * (note - part.window.start + 1) + field as usize
            };
            let note_at = |index: usize| index / FIELDS + part.window.start - 1;
            let mut line = window_ids(&notes[part.window.clone()]);
            let chosen: Vec<usize> = (part.owned.start..part.window.end)
                .filter(|&note| infill.covers(notes[note]))
                .collect();
            for &note in &chosen {
                for field in fields() {
                    line[index_of(note, field)] = MASK;
                }
            }
            let mut left =
                chosen.iter().filter(|note| part.owned.contains(note)).count() * fields().count();
            let each_round = left.div_ceil(ROUNDS);
            // A window may begin or end within a bar.
            let bars = notes[part.window.start].get(Field::Bar)
                ..=notes[part.window.end - 1].get(Field::Bar);
            let unseen: Vec<Note> = notes[..part.window.start]
                .iter()
                .chain(&notes[part.window.end..])
                .copied()
                .filter(|note| bars.contains(&note.get(Field::Bar)))
                .collect();

            while left > 0 {
                let mut masks = self.score_masks(&line)?;
                masks.retain(|(index, _)| part.owned.contains(&note_at(*index)));
                let sureness = |(index, scores): &(usize, Vec<f32>)| {
                    choose(&line, &unseen, *index, notes[note_at(*index)], scores).0
                };
                let mut masks: Vec<_> =
                    masks.into_iter().map(|mask| (sureness(&mask), mask)).collect();
                masks.sort_by(|a, b| b.0.total_cmp(&a.0));
                for (_, (index, scores)) in masks.into_iter().take(each_round) {
                    let note = &mut notes[note_at(index)];
                    let field = Field::ALL[index % FIELDS];
                    let mut values = note.values();
                    values[field as usize] = choose(&line, &unseen, index, *note, &scores).1;
                    line[index] = field.ids().start + values[field as usize];
                    *note = Note::new(values)
                        .map_err(|cause| Error::input(cause, "please report this"))?;
                    left -= 1;
                }
            }
        }
        Ok(notes)
    }
}

/// The score and the value of the likeliest choice for token `index` that `note` can take, and that
/// does not strike a key twice at once, in the `line` or among the `unseen` notes around it.
fn choose(line: &[u32], unseen: &[Note], index: usize, note: Note, scores: &[f32]) -> (f32, u32) {
    // Bar, position, instrument and pitch tell one note from another.
    const IDENTITY: usize = Field::Pitch as usize + 1;
    let field = Field::ALL[index % FIELDS];
    let octuples = line.as_chunks::<FIELDS>().0;
    let own = &octuples[index / FIELDS];
    let differs_only_here = |other: &&[u32; FIELDS]| {
        (0..IDENTITY).all(|at| at == field as usize || other[at] == own[at] && own[at] != MASK)
    };
    let taken: Vec<u32> =
        octuples.iter().filter(differs_only_here).map(|other| other[field as usize]).collect();
    let first = field.ids().start;
    let is_struck = |value: u32| {
        let clashes = |other: &Note| {
            Field::ALL[..IDENTITY].iter().all(|&at| {
                if at == field {
                    other.get(at) == value
                } else {
                    own[at as usize] != MASK && other.get(at) == note.get(at)
                }
            })
        };
        (field as usize) < IDENTITY
            && (taken.contains(&(first + value)) || unseen.iter().any(clashes))
    };
    let free = note.alternatives(field).filter(|&value| !is_struck(value));
    let best = free
        .map(|value| (scores[(first + value) as usize], value))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    best.unwrap_or((f32::NEG_INFINITY, note.get(field)))
}
