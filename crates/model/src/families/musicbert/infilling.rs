//! Infilling: masking some fields of some bars of a song, and letting the model predict them.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use ferroseq_data::music::{
    Arranged, Cover, EditableSong, FIELDS, Field, MASK, Note, cover, window_ids,
};
use rand_mt::Mt;

use super::MusicBertInference;
use crate::{Error, Result};

/// A window is filled in this many rounds, surest tokens first, so that later ones see earlier ones.
const ROUNDS: usize = 8;
/// Bar, position, instrument and pitch tell one note from another.
const IDENTITY: usize = Field::Pitch as usize + 1;

/// What to mask and predict anew.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Infill {
    /// Bars, numbered from 0.
    pub bars: Vec<RangeInclusive<u32>>,
    /// Fields other than the bar.
    pub fields: Vec<Field>,
    /// At 0 the likeliest value is taken. Above it values are drawn, at 1 with the model's own chances.
    pub temperature: f32,
    /// Decides the draws.
    pub seed: u64,
}

impl Infill {
    /// Those `fields` of the notes in those `bars`.
    pub fn new(bars: Vec<RangeInclusive<u32>>, fields: Vec<Field>) -> Self {
        Self { bars, fields, temperature: 0.0, seed: 1 }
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
        let is_chosen: Vec<_> = notes.iter().map(|&note| infill.covers(note)).collect();
        Filling::new(self, notes, &is_chosen, infill, None)?.run()
    }

    /// The same for the chosen notes of a file, in which none may be struck while its key is still held.
    #[doc(hidden)]
    pub fn infill_song(
        &self,
        song: &mut EditableSong,
        is_chosen: &[bool],
        infill: &Infill,
    ) -> Result<Vec<Note>> {
        let notes = song.notes();
        if infill.fields.contains(&Field::Pitch) {
            (0..notes.len()).filter(|&index| is_chosen[index]).for_each(|index| song.lift(index));
        }
        Filling::new(self, &notes, is_chosen, infill, Some(song))?.run()
    }
}

fn identity(note: Note) -> [u32; IDENTITY] {
    std::array::from_fn(|field| note.values()[field])
}

/// A song that is being filled in, a window at a time.
struct Filling<'a> {
    model: &'a MusicBertInference,
    infill: &'a Infill,
    /// The song, as far as it has been filled in. A note's number is its place here.
    arranged: Arranged,
    /// In the song's own order.
    is_chosen: &'a [bool],
    generator: Mt,
    /// How many notes outside the window have each identity. A window may begin or end within a chord.
    unseen: HashMap<[u32; IDENTITY], usize>,
    song: Option<&'a mut EditableSong>,
}

impl<'a> Filling<'a> {
    fn new(
        model: &'a MusicBertInference,
        notes: &[Note],
        is_chosen: &'a [bool],
        infill: &'a Infill,
        song: Option<&'a mut EditableSong>,
    ) -> Result<Self> {
        let hidden = model.model().config().hidden_fields();
        if let Some(field) = infill.fields.iter().find(|&&field| hidden.contains(field)) {
            return Err(Error::settings(
                format!("the {} is hidden from this model, which cannot predict it", field.name()),
                "leave it out of --fields, or use a model without --hide-fields",
            ));
        }
        let mut unseen = HashMap::new();
        for &note in notes {
            *unseen.entry(identity(note)).or_default() += 1;
        }
        Ok(Self {
            model,
            infill,
            arranged: hidden.arrange(notes),
            is_chosen,
            generator: Mt::new_with_key([infill.seed as u32, (infill.seed >> 32) as u32]),
            unseen,
            song,
        })
    }

    fn run(mut self) -> Result<Vec<Note>> {
        for part in cover(&self.arranged.notes, self.model.window_size) {
            for &note in &self.arranged.notes[part.window.clone()] {
                self.unseen.entry(identity(note)).and_modify(|count| *count -= 1);
            }
            self.fill_window(&part)?;
            for &note in &self.arranged.notes[part.window] {
                *self.unseen.entry(identity(note)).or_default() += 1;
            }
        }
        Ok(self.arranged.restore(self.arranged.notes.iter().copied()))
    }

    fn fill_window(&mut self, part: &Cover) -> Result<()> {
        let infill = self.infill;
        let fields =
            || Field::ALL[1..].iter().copied().filter(|field| infill.fields.contains(field));
        // Note `n` is octuple `n - window.start + 1`, after that of `<s>`.
        let index_of =
            |note: usize, field: Field| FIELDS * (note - part.window.start + 1) + field as usize;
        let note_at = |index: usize| index / FIELDS + part.window.start - 1;
        let mut line = window_ids(&self.arranged.notes[part.window.clone()]);
        let chosen: Vec<usize> = (part.owned.start..part.window.end)
            .filter(|&note| self.is_chosen[self.arranged.indices[note]])
            .collect();
        for &note in &chosen {
            for field in fields() {
                line[index_of(note, field)] = MASK;
            }
        }
        let mut left =
            chosen.iter().filter(|note| part.owned.contains(note)).count() * fields().count();
        let each_round = left.div_ceil(ROUNDS);
        while left > 0 {
            let mut masks = Vec::new();
            for (index, scores) in self.model.score_masks(&line)? {
                if part.owned.contains(&note_at(index)) {
                    masks.push((
                        self.choose(&line, index, note_at(index), &scores).0,
                        index,
                        scores,
                    ));
                }
            }
            masks.sort_by(|a, b| b.0.total_cmp(&a.0));
            for (_, index, mut scores) in masks.into_iter().take(each_round) {
                self.perturb(&mut scores);
                let number = note_at(index);
                let field = Field::ALL[index % FIELDS];
                let note = self.choose(&line, index, number, &scores).1;
                line[index] = field.ids().start + note.get(field);
                self.arranged.notes[number] = note;
                if let Some(song) = &mut self.song
                    && line[index_of(number, Field::Pitch)] != MASK
                {
                    song.place(self.arranged.indices[number], note);
                }
                left -= 1;
            }
        }
        Ok(())
    }

    /// Adds Gumbel noise, so that the best of whichever values are allowed is a draw from among them.
    /// The order of the tokens is settled before, or it would favour the lucky draws.
    fn perturb(&mut self, scores: &mut [f32]) {
        if self.infill.temperature > 0.0 {
            for score in scores {
                let uniform = (f64::from(self.generator.next_u32()) + 0.5) / 2f64.powi(32);
                *score -= self.infill.temperature * (-uniform.ln()).ln() as f32;
            }
        }
    }

    /// The likeliest choice for token `index` of the `line`, which is of note `number`, with its score. It
    /// strikes no key twice at once, and if it can, none that is still held.
    fn choose(&mut self, line: &[u32], index: usize, number: usize, scores: &[f32]) -> (f32, Note) {
        let note = self.arranged.notes[number];
        let field = Field::ALL[index % FIELDS];
        let octuples = line.as_chunks::<FIELDS>().0;
        let own = &octuples[index / FIELDS];
        let others = || (0..IDENTITY).filter(|&at| at != field as usize);
        let can_clash = (field as usize) < IDENTITY && others().all(|at| own[at] != MASK);
        let taken: Vec<u32> = octuples
            .iter()
            .filter(|other| can_clash && others().all(|at| other[at] == own[at]))
            .map(|other| other[field as usize])
            .collect();
        let mut choices = Vec::new();
        for value in note.alternatives(field).rev() {
            let mut values = note.values();
            values[field as usize] = value;
            let id = field.ids().start + value;
            let is_unseen =
                |choice: Note| self.unseen.get(&identity(choice)).is_some_and(|&count| count > 0);
            let choice = Note::new(values)
                .ok()
                .filter(|&choice| !(can_clash && (taken.contains(&id) || is_unseen(choice))));
            choices.extend(choice.map(|choice| (scores[id as usize], choice)));
        }
        choices.sort_by(|a, b| b.0.total_cmp(&a.0));

        let has_pitch = own[Field::Pitch as usize] != MASK;
        let is_timed = field == Field::Pitch
            || has_pitch && [Field::Position, Field::Duration].contains(&field);
        let mut best = None;
        if let Some(song) = self.song.as_mut().filter(|_| is_timed) {
            let in_song = self.arranged.indices[number];
            song.lift(in_song);
            best = choices.iter().find(|(_, choice)| song.has_room(in_song, *choice));
            if has_pitch {
                song.place(in_song, note);
            }
        }
        best.or(choices.first()).copied().unwrap_or((f32::NEG_INFINITY, note))
    }
}
