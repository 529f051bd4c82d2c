//! Notes' labels, from a table whose rows name a file, an onset and a pitch.

use std::collections::BTreeMap;
use std::path::Path;

use foldhash::HashMap;

use super::file_table::{Header, normalized, read_text, tails};
use super::labelling::{Labelling, NoteLabel};
use super::origins::Origins;
use super::song::Song;
use crate::io::table::{Row, without_guard};
use crate::{InputError, Result};

const EXAMPLE: &str = "file,onset,pitch,label";
/// The header is looked for in this many lines. A table of notes may have millions.
const HEAD_LINES: usize = 1000;
const SHOWN_ROWS: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Unit {
    Ticks,
    Beats,
    Seconds,
}

const ONSET_COLUMNS: [(&str, Unit); 9] = [
    ("onset", Unit::Ticks),
    ("onset_ticks", Unit::Ticks),
    ("onset_tick", Unit::Ticks),
    ("onset_beats", Unit::Beats),
    ("onset_quarter", Unit::Beats),
    ("onset_beat", Unit::Beats),
    ("onset_seconds", Unit::Seconds),
    ("onset_second", Unit::Seconds),
    ("onset_sec", Unit::Seconds),
];
const UNITS_HELP: &str = "an onset is in ticks, unless its column is named onset_beats or onset_seconds; a pitch is a key from 0 to 127; `embed` writes such a table";

#[derive(Debug, Clone, Copy)]
struct NoteRow {
    line: u64,
    onset: f64,
    track: Option<u16>,
    pitch: u8,
    label: NoteLabel,
}

/// The rows that gave no note a label, by line, each with the reason.
#[derive(Default)]
struct Leftovers {
    count: usize,
    first: BTreeMap<u64, String>,
}

impl Leftovers {
    fn add(&mut self, line: u64, reason: impl FnOnce() -> String) {
        self.count += 1;
        let is_shown = self.first.len() < SHOWN_ROWS
            || self.first.last_key_value().is_some_and(|(&last, _)| line < last);
        if is_shown {
            self.first.insert(line, reason());
        }
        if self.first.len() > SHOWN_ROWS {
            self.first.pop_last();
        }
    }

    fn listed(&self) -> String {
        let mut lines: Vec<_> =
            self.first.iter().map(|(line, reason)| format!("\n  line {line}: {reason}")).collect();
        if self.count > lines.len() {
            lines.push(format!("\n  and {} more", self.count - lines.len()));
        }
        lines.concat()
    }
}

/// A table with a header, and a row for each note that has a label.
#[derive(Debug)]
pub(super) struct NoteTable {
    header: Header,
    unit: Unit,
    label_column: usize,
    /// By the name of their file.
    rows: HashMap<String, Vec<NoteRow>>,
}

impl NoteTable {
    /// Reads and checks every row. The labels are in the `column` of that name.
    pub(super) fn read(
        path: &Path,
        column: Option<&str>,
        labelling: &mut Labelling,
    ) -> Result<Self> {
        let text = read_text(path)?;
        let head = text.match_indices('\n').nth(HEAD_LINES).map_or(text.len(), |(end, _)| end);
        let header = Header::find(path, &text[..head], EXAMPLE)?;
        let lacks = |name| {
            InputError::new(header.lacks(name), format!("name the columns as in `{EXAMPLE}`"))
        };
        let (onset_column, unit) = ONSET_COLUMNS
            .iter()
            .find_map(|&(name, unit)| {
                let spaced = || header.find_column(&name.replace('_', " "));
                Some((header.find_column(name).or_else(spaced)?, unit))
            })
            .ok_or_else(|| lacks("onset"))?;
        let pitch_column = header.find_column("pitch").ok_or_else(|| lacks("pitch"))?;
        let track_column = header.find_column("track");
        let keys: Vec<_> = [onset_column, pitch_column].into_iter().chain(track_column).collect();
        let label_column = header.column(column, &keys, "--label-column")?;
        let track_column = track_column.filter(|&column| column != label_column);

        let whole = |row: &Row, column: usize, limit: u64| {
            let number = header.number(row, column)?;
            if number.fract() == 0.0 && (0.0..=limit as f64).contains(&number) {
                return Ok(number);
            }
            let range =
                if limit < u64::MAX { format!(" from 0 to {limit}") } else { String::new() };
            let cause =
                format!("its {} {number} is not a whole number{range}", header.heading(column));
            Err(header.fault(row.line, cause, UNITS_HELP))
        };
        let mut by_spelling: HashMap<String, Vec<NoteRow>> = HashMap::default();
        header.read_rows(&text, |mut row| {
            let onset = match unit {
                Unit::Ticks => whole(&row, onset_column, u64::MAX)?,
                Unit::Beats | Unit::Seconds => header.number(&row, onset_column)?,
            };
            let track = track_column.map(|column| whole(&row, column, u16::MAX.into()));
            let label = without_guard(header.cell(&row, label_column)?);
            let note = NoteRow {
                line: row.line,
                onset,
                track: track.transpose()?.map(|track| track as u16),
                pitch: whole(&row, pitch_column, 127)? as u8,
                label: labelling.number(label, || header.place(row.line))?,
            };
            header.cell(&row, header.file_column)?;
            by_spelling.entry(row.cells.swap_remove(header.file_column)).or_default().push(note);
            Ok(())
        })?;
        let mut rows: HashMap<String, Vec<NoteRow>> = HashMap::default();
        for (name, more) in by_spelling {
            rows.entry(normalized(without_guard(&name))).or_default().extend(more);
        }
        Ok(Self { header, unit, label_column, rows })
    }

    pub(super) fn label_heading(&self) -> &str {
        self.header.heading(self.label_column)
    }

    /// How the table names the file at `path`: by the whole path, or by its last folders and name.
    pub(super) fn name_of(&self, path: &str) -> Option<&str> {
        tails(&normalized(path)).find_map(|tail| Some(&**self.rows.get_key_value(tail)?.0))
    }

    /// For each song, the label of each note. The rows that match no note are counted and shown.
    pub(super) fn label(
        &self,
        songs: &[Song],
        labelling: &Labelling,
    ) -> Result<Vec<Vec<NoteLabel>>> {
        let mut owners: HashMap<&str, (&Song, &str)> = HashMap::default();
        for song in songs {
            for (path, _) in song.files() {
                let Some(name) = self.name_of(path) else { continue };
                let &mut (owner, other) = owners.entry(name).or_insert((song, path));
                if !std::ptr::eq(owner, song) {
                    let line = self.rows[name].iter().map(|row| row.line).min().unwrap_or(0);
                    let cause = format!("the name fits both {other} and {path}");
                    return Err(self.header.fault(line, cause, "add the folder to it"));
                }
            }
        }
        let mut unmatched = Leftovers::default();
        let mut unclear = Leftovers::default();
        let of_song = |song| self.label_song(song, labelling, &mut unmatched, &mut unclear);
        let labels = songs.iter().map(of_song).collect::<Result<Vec<_>>>()?;
        let off_the_notes = unmatched.count;
        let mut of_songs = 0;
        for (name, rows) in &self.rows {
            let reason = match owners.get(&**name) {
                Some((song, path)) if song.path == *path => {
                    of_songs += rows.len();
                    continue;
                }
                Some((song, _)) => format!("{name} repeats {}, and is left out", song.path),
                None => format!("{name} is none of the usable MIDI files"),
            };
            rows.iter().for_each(|row| unmatched.add(row.line, || reason.clone()));
        }

        let path = self.header.path.display();
        let all: usize = self.rows.values().map(Vec::len).sum();
        let account = format!(
            "{} of the {all} rows of {path} match no note:{}",
            unmatched.count,
            unmatched.listed()
        );
        if of_songs == 0 {
            return Err(InputError::new(
                account,
                "name each file by its path within the folder or archive",
            ));
        }
        if 2 * off_the_notes > of_songs {
            return Err(InputError::new(account, UNITS_HELP));
        }
        if unmatched.count > 0 {
            log::warn!("{account}");
        }
        if unclear.count > 0 {
            log::warn!(
                "{} rows of {path} are left out, since only a column named track could tell their notes apart:{}",
                unclear.count,
                unclear.listed()
            );
        }
        Ok(labels)
    }

    fn label_song(
        &self,
        song: &Song,
        labelling: &Labelling,
        unmatched: &mut Leftovers,
        unclear: &mut Leftovers,
    ) -> Result<Vec<NoteLabel>> {
        let mut labels = vec![None; song.notes.len()];
        let Some(name) = self.name_of(&song.path) else { return Ok(labels) };
        let rows = &self.rows[name];
        let keys = Keys::new(&song.origins, rows[0].track.is_some());
        // By the first of the keys that they match.
        let mut matches: BTreeMap<usize, Vec<&NoteRow>> = BTreeMap::new();
        let mut misses = Vec::new();
        for row in rows {
            match keys.find(row, self.unit) {
                Some(first) => matches.entry(first).or_default().push(row),
                None => misses.push(row),
            }
        }
        // If most of a file's rows are off, as by an upbeat, the others have met notes by chance.
        let is_off = 2 * misses.len() > rows.len();
        for row in &misses {
            unmatched.add(row.line, || {
                let track = row.track.map_or(String::new(), |track| format!(" in track {track}"));
                let more = if is_off { "; most of its rows miss, so none is used" } else { "" };
                format!("{name} has no pitch {} at {}{track}{more}", row.pitch, row.onset)
            });
        }
        if is_off {
            unmatched.count += rows.len() - misses.len();
            return Ok(labels);
        }
        for (first, mut rows) in matches {
            rows.sort_by_key(|row| row.line);
            let notes = keys.notes_from(first);
            match rows.iter().find(|row| row.label != rows[0].label) {
                None => notes.for_each(|note| labels[note] = rows[0].label),
                Some(other) if notes.count() == 1 => {
                    let cause = format!(
                        "line {} has the same note, but labels it {:?}",
                        rows[0].line,
                        labelling.name(rows[0].label)
                    );
                    return Err(self.header.fault(other.line, cause, "keep one of the two"));
                }
                Some(_) => rows.iter().for_each(|row| {
                    unclear.add(row.line, || {
                        format!("{name} has pitch {} more than once at {}", row.pitch, row.onset)
                    });
                }),
            }
        }
        Ok(labels)
    }
}

/// What a row says of a note, apart from its onset.
type Voice = (u8, Option<u16>);

/// A song's notes, sorted for rows to find them.
struct Keys<'a> {
    origins: &'a Origins,
    /// Each with its onset and its index in the song.
    sorted: Vec<(Voice, u64, usize)>,
}

impl<'a> Keys<'a> {
    fn new(origins: &'a Origins, has_tracks: bool) -> Self {
        let notes = origins.notes.iter().zip(0..);
        let mut sorted: Vec<_> = notes
            .map(|(note, index)| {
                ((note.pitch, has_tracks.then_some(note.track)), note.onset, index)
            })
            .collect();
        sorted.sort_unstable();
        Self { origins, sorted }
    }

    /// Where the nearest notes start. A tick must be exact; beats and seconds may be off by half a position.
    fn find(&self, row: &NoteRow, unit: Unit) -> Option<usize> {
        let ticks_per_beat = self.origins.ticks_per_beat;
        let (tick, tolerance) = match unit {
            Unit::Ticks => (row.onset, 0.0),
            Unit::Beats => (row.onset * ticks_per_beat, ticks_per_beat / 32.0),
            Unit::Seconds => (self.origins.tick_at(row.onset), ticks_per_beat / 32.0),
        };
        let voice = (row.pitch, row.track);
        let first_from =
            |onset: u64| self.sorted.partition_point(|key| (key.0, key.1) < (voice, onset));
        let later = first_from(tick.ceil() as u64);
        let neighbours = self.sorted[later.saturating_sub(1)..].iter().take(2);
        let distance = |onset: &u64| (*onset as f64 - tick).abs();
        let nearest = neighbours
            .filter(|key| key.0 == voice)
            .map(|key| key.1)
            .min_by(|a, b| distance(a).total_cmp(&distance(b)));
        nearest.filter(|onset| distance(onset) <= tolerance).map(first_from)
    }

    /// The indices in the song of the notes that share the key at `first`.
    fn notes_from(&self, first: usize) -> impl Iterator<Item = usize> {
        let (voice, onset, _) = self.sorted[first];
        let same =
            self.sorted[first..].iter().take_while(move |key| (key.0, key.1) == (voice, onset));
        same.map(|key| key.2)
    }
}
