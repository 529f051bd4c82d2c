//! Songs of two tracks, whose notes a model can learn to tell apart.

use std::fmt::Write;

use crate::midi::midi;
use crate::musicbert::TINY_BERT;
use crate::support::Sandbox;

pub(crate) const SONGS: u32 = 20;
pub(crate) const BEATS: u32 = 24;
/// In ticks.
pub(crate) const BEAT: u32 = 96;

/// The key of each beat of the tune in song `number`. It lies above the bass.
pub(crate) fn tune_keys(number: u32) -> Vec<u8> {
    (0..BEATS)
        .map(|beat| 72 + ((beat * beat * (number + 1) + beat * (number / 5)) % 13) as u8)
        .collect()
}

/// The bass plays on every other beat.
pub(crate) fn bass_keys(number: u32) -> Vec<u8> {
    (0..BEATS / 2).map(|note| 36 + ((note * (number + 2)) % 11) as u8).collect()
}

/// A track's events: notes of one `length`, each after the other.
pub(crate) fn track(
    name: &str,
    [channel, program, velocity]: [u8; 3],
    keys: &[u8],
    length: u32,
) -> Vec<(u32, Vec<u8>)> {
    let name = [&[0xFF, 0x03, name.len() as u8], name.as_bytes()].concat();
    let mut events = vec![(0, name), (0, vec![0xC0 | channel, program])];
    for &key in keys {
        events.push((0, vec![0x90 | channel, key, velocity]));
        events.push((length, vec![0x80 | channel, key, 0]));
    }
    events
}

/// A file of these tracks, after one that has only the tempo: 120 beats a minute.
pub(crate) fn file_of(tracks: &[Vec<(u32, Vec<u8>)>]) -> Vec<u8> {
    let mut all = vec![vec![(0, &[0xFF, 0x51, 3, 0x07, 0xA1, 0x20][..])]];
    for events in tracks {
        all.push(events.iter().map(|(delta, bytes)| (*delta, &bytes[..])).collect());
    }
    midi(&all.iter().map(Vec::as_slice).collect::<Vec<_>>())
}

/// Track 1 is a loud violin's `TUNE`, and track 2 a soft `BASS`.
pub(crate) fn duet(number: u32) -> Vec<u8> {
    file_of(&[
        track("TUNE", [0, 40, 100], &tune_keys(number), BEAT),
        track("BASS", [1, 32, 50], &bass_keys(number), 2 * BEAT),
    ])
}

impl Sandbox {
    /// Adds the folder `duets`.
    pub(crate) fn with_duets(self) -> Self {
        std::fs::create_dir(self.path("duets")).unwrap();
        (0..SONGS).for_each(|number| self.write(&format!("duets/{number}.mid"), duet(number)));
        self
    }
}

/// A table of the duets' notes, with a `header` and a `row` for each file, beat, key and track's name.
pub(crate) fn note_table(header: &str, row: impl Fn(u32, u32, u8, &str) -> String) -> String {
    let mut text = format!("{header}\n");
    for number in 0..SONGS {
        for (name, keys, step) in [("TUNE", tune_keys(number), 1), ("BASS", bass_keys(number), 2)] {
            for (note, key) in (0..).zip(keys) {
                writeln!(text, "{}", row(number, note * step, key, name)).unwrap();
            }
        }
    }
    text
}

/// The data and the flags that label the duets' notes by their tracks' names, without what gives those away.
pub(crate) fn note_task() -> String {
    format!("duets {TINY_BERT} --note-labels track-name --hide-fields velocity,instrument")
}
