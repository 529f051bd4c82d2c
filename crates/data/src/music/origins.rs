//! Where in its file each note of a song came from.

use super::entries::spelt;
use super::midi_read::Performance;
use super::octuple::Note;
use super::quantize::{Reach, quantize};

/// A note as its file has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Origin {
    /// Its track's place in the file, from 0.
    pub track: u16,
    /// The tick at which it starts.
    pub onset: u64,
    /// Its key, also if it is a drum.
    pub pitch: u8,
    pub(super) velocity: u8,
}

/// From this tick and second on, a second has so many ticks.
#[derive(Debug, Clone, Copy)]
struct Pace {
    tick: f64,
    second: f64,
    ticks_per_second: f64,
}

/// The origins of a song's notes, in their order.
#[derive(Debug, Clone, Default)]
pub struct Origins {
    /// One for each note.
    pub notes: Vec<Origin>,
    /// One for each track; it is empty if the track has no name.
    pub track_names: Vec<String>,
    pub(super) ticks_per_beat: f64,
    paces: Vec<Pace>,
}

/// The sorted notes of a `performance`, each with its index there.
pub(super) fn indexed_notes(
    performance: &mut Performance,
    name: &str,
) -> Result<Vec<(Note, usize)>, String> {
    let mut notes: Vec<_> =
        quantize(performance, Reach::Whole, name)?.into_iter().zip(0..).collect();
    notes.sort_unstable();
    Ok(notes)
}

/// All the notes of a MIDI file, sorted, and their origins.
pub(super) fn traced_notes_of(bytes: &[u8], name: &str) -> Result<(Vec<Note>, Origins), String> {
    let mut performance = Performance::read(bytes)?;
    let notes = indexed_notes(&mut performance, name)?;
    let origins = Origins::new(&performance, &notes);
    Ok((notes.into_iter().map(|(note, _)| note).collect(), origins))
}

impl Origins {
    pub(super) fn new(performance: &Performance, notes: &[(Note, usize)]) -> Self {
        let origin = |&(_, index): &(Note, usize)| {
            let played = &performance.notes[index];
            Origin {
                track: played.key.track,
                onset: played.start,
                pitch: played.key.number,
                velocity: played.velocity,
            }
        };
        // Some sequencers pad a name with spaces or zeros.
        let name = |bytes: &Vec<u8>| {
            spelt(bytes).trim_matches(|c: char| c.is_whitespace() || c == '\0').to_owned()
        };
        Self {
            notes: notes.iter().map(origin).collect(),
            track_names: performance.track_names.iter().map(name).collect(),
            ticks_per_beat: performance.ticks_per_beat as f64,
            paces: paces(performance),
        }
    }

    /// The name of the track that a note is in.
    pub fn track_name(&self, note: Origin) -> &str {
        &self.track_names[usize::from(note.track)]
    }

    /// The tick that is played at this `second`.
    pub(super) fn tick_at(&self, second: f64) -> f64 {
        let begun = self.paces.partition_point(|pace| pace.second <= second);
        let pace = self.paces[begun.saturating_sub(1)];
        pace.tick + (second - pace.second) * pace.ticks_per_second
    }
}

fn paces(performance: &Performance) -> Vec<Pace> {
    let mut tempos: Vec<_> = performance.tempos.iter().collect();
    tempos.sort_by_key(|tempo| tempo.tick);
    let mut paces: Vec<Pace> = Vec::new();
    for tempo in tempos {
        let tick = tempo.tick as f64;
        let second = paces
            .last()
            .map_or(0.0, |last| last.second + (tick - last.tick) / last.ticks_per_second);
        let ticks_per_second = tempo.beats_per_minute / 60.0 * performance.ticks_per_beat as f64;
        paces.push(Pace { tick, second, ticks_per_second });
    }
    paces
}
