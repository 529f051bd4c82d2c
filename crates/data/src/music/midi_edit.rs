//! Changing some notes of a MIDI file, and nothing else in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use midly::{Format, Header, MetaMessage, MidiMessage, Smf, TrackEventKind};

use super::keyboard::{Keyboard, NewTracks, Stroke};
use super::midi_parts::move_into_parts;
use super::midi_read::{Key, Performance, PlayedNote, timed_events};
use super::midi_write::{Events, tempo_event, to_midi, track, velocity_of};
use super::octuple::{DRUMS, Field, Note, POSITIONS_PER_BEAT};
use super::origins::{Origins, indexed_notes};
use super::quantize::{duration_of, read_file, unusable};
use crate::{InputError, Result};

/// A MIDI file, with the events that each of its notes came from.
#[derive(Clone)]
pub struct EditableSong {
    bytes: Vec<u8>,
    performance: Performance,
    /// Sorted, each with its index in the performance.
    notes: Vec<(Note, usize)>,
    /// Where each note is held on the keyboard, unless it has been lifted.
    held: Vec<Option<Stroke>>,
    keyboard: Keyboard,
}

impl EditableSong {
    /// Reads all of the file at `path`.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = read_file(path)?;
        let mut performance = Performance::read(&bytes).map_err(|cause| unusable(path, &cause))?;
        let notes = indexed_notes(&mut performance, &path.to_string_lossy())
            .map_err(|cause| unusable(path, &cause))?;
        let held = vec![None; notes.len()];
        let mut song = Self { bytes, performance, notes, held, keyboard: Keyboard::default() };
        for (key, ticks) in &song.performance.strays {
            song.keyboard.press(Stroke { key: *key, start: ticks.start, end: ticks.end });
        }
        for index in 0..song.notes.len() {
            song.place(index, song.notes[index].0);
        }
        Ok(song)
    }

    /// Its notes as the file has them, sorted.
    pub fn notes(&self) -> Vec<Note> {
        self.notes.iter().map(|&(note, _)| note).collect()
    }

    /// Where those came from.
    pub fn origins(&self) -> Origins {
        Origins::new(&self.performance, &self.notes)
    }

    /// Takes note `index` off the keyboard, while it is being decided.
    pub fn lift(&mut self, index: usize) {
        if let Some(stroke) = self.held[index].take() {
            self.keyboard.release(stroke);
        }
    }

    /// Puts it back as `note`.
    pub fn place(&mut self, index: usize, note: Note) {
        self.lift(index);
        let stroke = self.stroke(index, note);
        self.keyboard.press(stroke);
        self.held[index] = Some(stroke);
    }

    /// Whether the lifted note `index` can become `note` in its own track, and cut no other short.
    pub fn has_room(&self, index: usize, note: Note) -> bool {
        self.keyboard.is_free(self.stroke(index, note))
    }

    fn played(&self, index: usize) -> &PlayedNote {
        &self.performance.notes[self.notes[index].1]
    }

    /// A field that is not changed keeps its ticks, and a moved note stays as early or late as it was played.
    fn stroke(&self, index: usize, note: Note) -> Stroke {
        let (old, played) = (self.notes[index].0, self.played(index));
        let ticks = |positions: f64| {
            (positions * self.performance.ticks_per_beat as f64 / POSITIONS_PER_BEAT as f64).round()
                as i64
        };
        let moved = f64::from(note.get(Field::Position)) - f64::from(old.get(Field::Position));
        let start = played.start.saturating_add_signed(ticks(moved));
        let end = if note.get(Field::Duration) == old.get(Field::Duration) {
            played.end.saturating_add_signed(ticks(moved))
        } else {
            ticks(
                (self.performance.position(start) + duration_of(note.get(Field::Duration))) as f64,
            ) as u64
        };
        let key = Key { number: (note.get(Field::Pitch) % DRUMS) as u8, ..played.key };
        Stroke { key, start, end: end.max(start + 1) }
    }

    /// The file with these `notes` in the place of its own, one for one.
    pub fn with_notes(mut self, notes: &[Note]) -> Result<Vec<u8>> {
        let differs = |index: usize, fields: &[Field]| {
            fields.iter().any(|&field| notes[index].get(field) != self.notes[index].0.get(field))
        };
        if (0..notes.len()).any(|index| differs(index, &[Field::Signature])) {
            log::warn!(
                "another metre moves the later bars, so the whole file is made anew, as by `midi decode`"
            );
            return Ok(to_midi(notes));
        }
        let moving = [Field::Position, Field::Instrument, Field::Pitch, Field::Duration];
        let moved: Vec<_> = (0..notes.len()).filter(|&index| differs(index, &moving)).collect();
        let louder: Vec<_> =
            (0..notes.len()).filter(|&index| differs(index, &[Field::Velocity])).collect();

        let bytes = std::mem::take(&mut self.bytes);
        let (header, mut tracks) = events_of(&bytes);
        let count = tracks.len();
        for index in louder {
            let PlayedNote { key, events: [on, _], .. } = *self.played(index);
            let event = &mut tracks[usize::from(key.track)][on as usize].1;
            *event = note_on(key, velocity_of(notes[index]));
        }
        self.move_notes(&moved, notes, &mut tracks);
        self.change_tempos(notes, &mut tracks);
        file_of(header, count, tracks)
    }

    /// The file with its notes in new tracks, by their `classes`, which have these `names`. All else
    /// stays in its own track.
    pub fn with_parts(&self, classes: &[usize], names: &[String]) -> Result<Vec<u8>> {
        let (header, mut tracks) = events_of(&self.bytes);
        let count = tracks.len();
        let mut classes: Vec<_> = self.notes.iter().map(|&(_, index)| index).zip(classes).collect();
        classes.sort_unstable();
        let notes = classes.iter().map(|&(index, &class)| (&self.performance.notes[index], class));
        move_into_parts(&mut tracks, notes, names);
        file_of(header, count, tracks)
    }

    /// Takes the events of the `moved` notes out of the `tracks`, and puts new ones in.
    fn move_notes(&mut self, moved: &[usize], notes: &[Note], tracks: &mut Vec<Events<'_>>) {
        let mut removed = BTreeSet::new();
        for &index in moved {
            let PlayedNote { key, events, .. } = *self.played(index);
            removed.extend(events.map(|event| (key.track, event)));
            self.lift(index);
        }
        for index in (0..notes.len()).filter(|index| moved.binary_search(index).is_err()) {
            // A note-off may also end a note that stays.
            let PlayedNote { key, events: [_, off], .. } = *self.played(index);
            removed.remove(&(key.track, off));
            self.place(index, notes[index]);
        }

        let mut new_tracks = NewTracks::beside(tracks);
        // At one tick, ends come before all else and starts after it.
        let mut added: BTreeMap<u16, [Events<'_>; 2]> = BTreeMap::new();
        for &index in moved {
            let (note, played) = (notes[index], self.played(index));
            let is_as_loud = note.get(Field::Velocity) == self.notes[index].0.get(Field::Velocity);
            let velocity = if is_as_loud { played.velocity } else { velocity_of(note) };
            let mut stroke = self.stroke(index, note);
            let instrument = note.get(Field::Instrument);
            let is_own = instrument == played.instrument;
            if !(is_own && self.keyboard.is_free(stroke)) {
                stroke = new_tracks.house(stroke, instrument, is_own, &self.keyboard);
            }
            self.keyboard.press(stroke);
            let [ends, starts] = added.entry(stroke.key.track).or_default();
            ends.push((stroke.end, note_on(stroke.key, 0)));
            starts.push((stroke.start, note_on(stroke.key, velocity)));
        }
        if !new_tracks.tracks.is_empty() {
            log::info!(
                "{} tracks are added, for notes of another instrument or whose key is already held",
                new_tracks.tracks.len()
            );
        }
        tracks.extend(new_tracks.tracks);
        for (number, events) in (0..=u16::MAX).zip(tracks) {
            let [ends, starts] = added.remove(&number).unwrap_or_default();
            let kept = (0..)
                .zip(events.drain(..))
                .filter(|(event, _)| !removed.contains(&(number, *event)));
            *events = ends.into_iter().chain(kept.map(|(_, event)| event)).chain(starts).collect();
        }
    }

    /// Notes that start together take the mean of their tempos. After them, the file's own comes back.
    fn change_tempos(&self, notes: &[Note], tracks: &mut [Events<'_>]) {
        let is_tempo = |event: &(u64, TrackEventKind<'_>)| {
            matches!(event.1, TrackEventKind::Meta(MetaMessage::Tempo(_)))
        };
        let mut own: Events<'_> = tracks.iter().flatten().copied().filter(is_tempo).collect();
        own.sort_by_key(|event| event.0);
        let mut starts: Vec<_> =
            (0..notes.len()).map(|index| (self.stroke(index, notes[index]).start, index)).collect();
        starts.sort_unstable();
        let conductor = tracks.iter().rposition(|events| events.iter().any(is_tempo)).unwrap_or(0);
        let position = |tick| self.performance.position(tick);
        let mut was_changed = false;
        for chord in starts.chunk_by(|a, b| position(a.0) == position(b.0)) {
            let tick = chord[0].0;
            let tempos = chord.iter().map(|&(_, index)| notes[index].get(Field::Tempo));
            let is_changed = !tempos
                .clone()
                .eq(chord.iter().map(|&(_, index)| self.notes[index].0.get(Field::Tempo)));
            if is_changed {
                let mean = tempos.map(f64::from).sum::<f64>() / chord.len() as f64;
                tracks[conductor].push((tick, tempo_event(mean.round_ties_even())));
            } else if was_changed {
                let earlier = own[..own.partition_point(|event| event.0 <= tick)].last();
                let usual = TrackEventKind::Meta(MetaMessage::Tempo(500_000.into()));
                tracks[conductor].push((tick, earlier.map_or(usual, |event| event.1)));
            }
            was_changed = is_changed;
        }
    }
}

/// The tracks of a file that has been read once.
fn events_of(bytes: &[u8]) -> (Header, Vec<Events<'_>>) {
    let (header, tracks) = midly::parse(bytes).expect("it has been read once");
    let count = tracks.size_hint().0;
    let tracks = tracks.take(count).flatten();
    (header, tracks.map(|events| timed_events(events).flatten().collect()).collect())
}

/// A file that had `count` tracks, with these.
fn file_of(mut header: Header, count: usize, tracks: Vec<Events<'_>>) -> Result<Vec<u8>> {
    if tracks.len() > count {
        header.format = Format::Parallel;
    }
    let file = Smf { header, tracks: tracks.into_iter().map(track).collect() };
    let mut written = Vec::new();
    file.write(&mut written).map_err(|cause| {
        InputError::new(
            format!("the new MIDI file cannot be made: {cause}"),
            "merge some tracks first",
        )
    })?;
    Ok(written)
}

/// With a velocity of 0 it ends the note.
fn note_on(key: Key, velocity: u8) -> TrackEventKind<'static> {
    let message = MidiMessage::NoteOn { key: key.number.into(), vel: velocity.into() };
    TrackEventKind::Midi { channel: key.channel.into(), message }
}
