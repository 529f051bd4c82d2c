//! Cutting a song into lines that the model takes: so many notes, within 256 bars.

use std::ops::Range;

use super::Song;
use super::octuple::{CLOSING, DRUMS, Field, Note, OPENING, bar_length};
use crate::random::Draws;

/// The most notes in a line.
pub const WINDOW_NOTES: usize = 1000;

const BARS: u32 = 256;

fn bar(note: &Note) -> u32 {
    note.get(Field::Bar)
}

/// The notes of a window that come within 256 bars of its first.
fn within_reach(notes: &[Note]) -> &[Note] {
    &notes[..notes.partition_point(|note| bar(note) - bar(&notes[0]) < BARS)]
}

/// Warns of the songs in which a window of `size` notes can be cut short by the limit on bars.
pub fn warn_of_sparse_songs(songs: &[Song], size: usize) {
    let is_sparse = |song: &&Song| {
        let size = size.clamp(1, song.notes.len());
        song.notes.windows(size).any(|window| bar(&window[size - 1]) - bar(&window[0]) >= BARS)
    };
    let mut sparse = songs.iter().filter(is_sparse);
    if let Some(first) = sparse.next() {
        log::warn!(
            "in {} songs, such as {}, a window of {size} notes spans more than {BARS} bars; the notes beyond those are left unread in training",
            1 + sparse.count(),
            first.path
        );
    }
}

/// `<s>`, the notes moved to start at `first_bar` and raised by `semitones`, and `</s>`.
fn ids(notes: &[Note], first_bar: u32, semitones: i32) -> Vec<u32> {
    let octuples = notes.iter().flat_map(|note| {
        let mut values = note.values();
        values[Field::Bar as usize] = bar(note) - bar(&notes[0]) + first_bar;
        values[Field::Pitch as usize] = note
            .get(Field::Pitch)
            .saturating_add_signed(if note.is_drum() { 0 } else { semitones });
        Field::ALL.map(|field| field.ids().start + values[field as usize])
    });
    OPENING.into_iter().chain(octuples).chain(CLOSING).collect()
}

/// The line for a window of [`cover`]. Its bars keep their numbers if those fit, and else start at 0.
pub fn window_ids(notes: &[Note]) -> Vec<u32> {
    let notes = within_reach(notes);
    ids(notes, own_first_bar(notes), 0)
}

fn own_first_bar(notes: &[Note]) -> u32 {
    match notes.first() {
        Some(first) if notes.iter().all(|note| bar(note) < BARS) => bar(first),
        _ => 0,
    }
}

/// How a training window is moved.
#[derive(Debug, Clone, Copy, Default)]
pub struct Moves {
    /// The most semitones by which it goes up or down.
    pub transpose: u32,
    /// Whether its bars are numbered as in [`window_ids`], and not from any at which they fit.
    pub keeps_bars: bool,
    /// Whether its notes come later by a part of a bar.
    pub shifts_bar_lines: bool,
}

/// The same notes, later by less than their shortest bar.
fn shifted(notes: &[Note], draws: &mut Draws) -> Vec<Note> {
    let bars = || notes.chunk_by(|a, b| bar(a) == bar(b));
    let length = |notes: &[Note]| bar_length(notes[0].get(Field::Signature)) as u32;
    let shift = draws.below(bars().map(length).min().unwrap_or(1) as usize) as u32;
    let mut moved: Vec<Note> = Vec::with_capacity(notes.len());
    for notes in bars() {
        let length = length(notes);
        for note in notes {
            let mut values = note.values();
            let position = note.get(Field::Position) + shift;
            // If positions are hidden, the notes of a bar are not in their order, and no bar may go back.
            let earliest = moved.last().map_or(0, bar);
            values[Field::Bar as usize] = earliest.max(bar(note) + u32::from(position >= length));
            values[Field::Position as usize] = position % length;
            moved.push(Note::new(values).expect("no bar is longer than the field of positions"));
        }
    }
    moved
}

/// The line for a window that is moved at random.
pub(super) fn moved_window_ids(notes: &[Note], moves: Moves, draws: &mut Draws) -> Vec<u32> {
    let later = moves.shifts_bar_lines.then(|| shifted(notes, draws));
    let notes = later.as_deref().unwrap_or(notes);
    let fitting = within_reach(notes);
    let room = if fitting.len() < notes.len() {
        1
    } else {
        BARS - (bar(&notes[notes.len() - 1]) - bar(&notes[0]))
    };
    let first_bar =
        if moves.keeps_bars { own_first_bar(fitting) } else { draws.below(room as usize) as u32 };
    let mut down = moves.transpose;
    let mut up = moves.transpose;
    for note in fitting.iter().filter(|note| !note.is_drum()) {
        let pitch = note.get(Field::Pitch);
        down = down.min(pitch);
        up = up.min(DRUMS - 1 - pitch);
    }
    ids(fitting, first_bar, draws.below((down + up + 1) as usize) as i32 - down as i32)
}

/// The original's windows: a quarter of a window apart, from a random start.
pub(super) fn overlapping_windows(notes: usize, draws: &mut Draws) -> Vec<Range<usize>> {
    let ends =
        (WINDOW_NOTES - draws.below(WINDOW_NOTES)..notes + WINDOW_NOTES).step_by(WINDOW_NOTES / 4);
    ends.map(|end| end.saturating_sub(WINDOW_NOTES)..end.min(notes)).collect()
}

/// How many windows of `size` notes an epoch takes from a song.
pub fn window_count(notes: usize, size: usize) -> usize {
    notes.div_ceil(size)
}

/// The choice of a training window, which is a function of these numbers.
#[derive(Debug, Clone, Copy)]
pub struct WindowDraw {
    /// The run's seed.
    pub seed: u32,
    /// The epoch.
    pub epoch: u32,
    /// The example's number in its split.
    pub example: u32,
    /// The most notes in a window.
    pub size: usize,
    /// How it is moved.
    pub moves: Moves,
}

impl WindowDraw {
    /// The line for a window whose middle is in part `part` of `parts` equal parts of the song.
    pub fn ids(&self, notes: &[Note], part: usize, parts: usize) -> Vec<u32> {
        self.window(notes, part, parts).1
    }

    /// The same, after the index of its first note.
    pub fn window(&self, notes: &[Note], part: usize, parts: usize) -> (usize, Vec<u32>) {
        let mut draws = Draws::keyed([self.seed, self.epoch, self.example]);
        let size = self.size.min(notes.len());
        let middle = (part * notes.len() + draws.below(notes.len())) / parts;
        let start = middle.saturating_sub(size / 2).min(notes.len() - size);
        (start, moved_window_ids(&notes[start..start + size], self.moves, &mut draws))
    }
}

/// A window, and the notes that take their results from it. The others are only context.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cover {
    /// Indices into the song.
    pub window: Range<usize>,
    /// Indices into the song, all within the window.
    pub owned: Range<usize>,
}

/// Windows of at most `size` notes that between them own each note once, with context on both sides.
pub fn cover(notes: &[Note], size: usize) -> Vec<Cover> {
    cover_with_margin(notes, size, 8)
}

/// The same with more context, for a result that is about single notes.
pub fn cover_closely(notes: &[Note], size: usize) -> Vec<Cover> {
    cover_with_margin(notes, size, 3)
}

/// One `part`th of a window comes before the notes that it owns, and one of the rest after them.
fn cover_with_margin(notes: &[Note], size: usize, part: usize) -> Vec<Cover> {
    let mut covers = Vec::new();
    let mut next = 0;
    while next < notes.len() {
        let reach = BARS / part as u32;
        let near = notes[..next].partition_point(|note| bar(&notes[next]) - bar(note) > reach);
        let start = near.max(next.saturating_sub(size / part));
        let end = start + within_reach(&notes[start..notes.len().min(start + size.max(1))]).len();
        let owned_end = if end == notes.len() { end } else { end - (end - next) / part };
        covers.push(Cover { window: start..end, owned: next..owned_end });
        next = owned_end;
    }
    covers
}

#[cfg(test)]
mod tests {
    use super::*;

    fn song(notes: u32, bar_of: impl Fn(u32) -> u32) -> Vec<Note> {
        (0..notes)
            .map(|index| Note::new([bar_of(index), 0, 0, 2 + index % 120, 1, 1, 9, 35]).unwrap())
            .collect()
    }

    #[test]
    fn a_cover_owns_every_note_once_in_windows_that_fit() {
        for notes in [
            song(1, |_| 900),
            song(2500, |index| index / 20),
            song(700, |index| index * 3),
            song(9, |index| index * 999),
        ] {
            for (size, part) in [(1, 8), (7, 8), (1000, 8), (1, 3), (7, 3), (1000, 3)] {
                let covers = cover_with_margin(&notes, size, part);
                assert!(covers.iter().flat_map(|cover| cover.owned.clone()).eq(0..notes.len()));
                for Cover { window, owned } in covers {
                    assert!(
                        window.start <= owned.start
                            && owned.end <= window.end
                            && window.len() <= size
                    );
                    let line = window_ids(&notes[window.clone()]);
                    assert_eq!(
                        (line.len(), super::super::lines::fault(&line)),
                        (8 * window.len() + 16, None)
                    );
                }
            }
        }
    }

    #[test]
    fn shifted_notes_keep_their_distances_across_a_change_of_metre() {
        // A bar of 4/4, which has 64 positions, and two of 2/4.
        let places = [[0, 0, 9], [0, 40, 9], [0, 63, 9], [1, 0, 7], [1, 31, 7], [2, 5, 7]];
        let notes = places.map(|[bar, position, metre]| {
            Note::new([bar, position, 0, 60, 1, 1, metre, 35]).unwrap()
        });
        let time = |note: &Note| [0, 64, 96, 128][bar(note) as usize] + note.get(Field::Position);
        let mut shifts = std::collections::BTreeSet::new();
        for seed in 0..300 {
            let later = shifted(&notes, &mut Draws::new(seed));
            let shift = time(&later[0]);
            assert!(later.iter().map(time).eq(notes.iter().map(|note| time(note) + shift)));
            shifts.insert(shift);
        }
        assert!(shifts.into_iter().eq(0..32));
    }

    #[test]
    fn drawn_windows_are_well_formed_and_new_in_each_epoch() {
        let notes = song(300, |index| index * 2);
        let line = |epoch, size| {
            let moves = Moves {
                transpose: 6,
                keeps_bars: epoch % 2 == 0,
                shifts_bar_lines: epoch % 3 == 0,
            };
            WindowDraw { seed: 1, epoch, example: 0, size, moves }.ids(&notes, 1, 3)
        };
        assert!((0..200).all(|epoch| super::super::lines::fault(&line(epoch, 1 + epoch as usize)).is_none()));
        assert!(line(1, 50) == line(1, 50) && line(1, 50) != line(2, 50));
    }
}
