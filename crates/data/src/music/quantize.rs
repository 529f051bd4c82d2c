//! From ticks to octuples.

use std::path::Path;

use super::entries::read_limited;
use super::midi_read::{Performance, SignatureChange};
use super::octuple::{COMMON_TIME, Note, POSITIONS_PER_BEAT, bar_length};
use crate::{InputError, Result};

/// How much of a song is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// Its first 4,096 beats, as in the original encoder.
    Original,
    /// All of it.
    Whole,
}

/// The sorted notes of the MIDI file at `path`. It may have none.
pub fn read_song(path: &Path, reach: Reach) -> Result<Vec<Note>> {
    notes_of(&read_file(path)?, reach, &path.to_string_lossy())
        .map_err(|cause| unusable(path, &cause))
}

pub(super) fn read_file(path: &Path) -> Result<Vec<u8>> {
    std::fs::File::open(path)
        .and_then(read_limited)
        .map_err(|cause| InputError::io("read", path, &cause))
}

pub(super) fn unusable(path: &Path, cause: &str) -> InputError {
    InputError::new(
        format!("{}: {cause}", path.display()),
        "save it again as a standard MIDI file from a sequencer",
    )
}

pub(super) fn notes_of(
    bytes: &[u8],
    reach: Reach,
    name: &str,
) -> std::result::Result<Vec<Note>, String> {
    let mut notes = quantize(&mut Performance::read(bytes)?, reach, name)?;
    notes.sort_unstable();
    Ok(notes)
}

/// Sorts the notes of a `performance` by their starts, and returns the octuples of those within `reach`.
pub(super) fn quantize(
    performance: &mut Performance,
    reach: Reach,
    name: &str,
) -> std::result::Result<Vec<Note>, String> {
    performance.notes.sort_by_key(|note| note.start);
    let position = |tick: u64| performance.position(tick);
    let mut onsets: Vec<u64> = performance.notes.iter().map(|note| position(note.start)).collect();
    let limit =
        if reach == Reach::Original { 4096 * POSITIONS_PER_BEAT } else { u64::from(u32::MAX) };
    let end = onsets.last().map_or(0, |last| limit.min(last + 1));
    let kept = onsets.partition_point(|&onset| onset < limit);
    if kept < onsets.len() {
        log::warn!(
            "{name}: {} notes from beat {} on are left out",
            onsets.len() - kept,
            limit / POSITIONS_PER_BEAT
        );
        onsets.truncate(kept);
    }

    // A tempo applies to the notes up to the next in the list. Where two overlap, the later wins.
    let mut tempos = vec![tempo_code(120.0); kept];
    let first_at = |tick| onsets.partition_point(|&onset| onset < position(tick));
    for (index, change) in performance.tempos.iter().enumerate() {
        let until = performance.tempos.get(index + 1).map_or(kept, |next| first_at(next.tick));
        if let Some(covered) = tempos.get_mut(first_at(change.tick)..until) {
            covered.fill(tempo_code(change.beats_per_minute));
        }
    }

    let mut bars = Bars::new(&performance.signatures, position, end)?;
    let notes = performance.notes.iter().zip(onsets).zip(tempos).map(|((note, onset), tempo)| {
        let (bar, offset) = bars.advance_to(onset);
        let duration = duration_code(position(note.end) - onset);
        Note::new([
            bar,
            offset,
            note.instrument,
            note.pitch,
            duration,
            u32::from(note.velocity / 4),
            bars.signature_at(onset),
            tempo,
        ])
    });
    notes.collect()
}

pub(super) fn tempo_code(beats_per_minute: f64) -> u32 {
    (12.0 * (beats_per_minute.clamp(16.0, 256.0) / 16.0).log2()).round_ties_even() as u32
}

/// Sixteen steps of one position, then sixteen of two, and so on.
fn duration_code(positions: u64) -> u32 {
    let octave = (positions / 16 + 1).ilog2();
    (16 * u64::from(octave) + ((positions - 16 * ((1 << octave) - 1)) >> octave)).min(127) as u32
}

/// The least length with this code.
pub fn duration_of(code: u32) -> u64 {
    16 * ((1 << (code / 16)) - 1) + (u64::from(code % 16) << (code / 16))
}

/// A bar may be at most two whole notes, and its unit at least a sixty-fourth.
fn signature_code(original: u8, original_power: u8) -> std::result::Result<u32, String> {
    let mut numerator = u32::from(original);
    let mut power = original_power;
    while power > 6 && numerator.is_multiple_of(2) {
        numerator /= 2;
        power -= 1;
    }
    if power > 6 {
        return Err(format!(
            "the time signature {original}/{} is finer than sixty-fourths",
            2f64.powi(original_power.into())
        ));
    }
    while numerator > 2 << power {
        numerator /=
            (2..=numerator).find(|&factor| numerator.is_multiple_of(factor)).unwrap_or(numerator);
    }
    Ok((2 << power) + numerator - 3)
}

/// A walk through the bars. A bar's length is that of the signature at its first position.
struct Bars {
    /// The position at which each signature takes over, rising from 0.
    signatures: Vec<(u64, u32)>,
    bar: u64,
    start: u64,
}

impl Bars {
    /// A signature that is replaced at once, or comes at `end` or later, need not be valid.
    fn new(
        changes: &[SignatureChange],
        position: impl Fn(u64) -> u64,
        end: u64,
    ) -> std::result::Result<Self, String> {
        let mut signatures = vec![(0, COMMON_TIME)];
        let simultaneous = changes.chunk_by(|a, b| position(a.tick) == position(b.tick));
        for change in simultaneous.filter_map(<[_]>::last) {
            let start = position(change.tick);
            if start < end {
                signatures.push((start, signature_code(change.numerator, change.power)?));
            }
        }
        Ok(Self { signatures, bar: 0, start: 0 })
    }

    fn changes_up_to(&self, position: u64) -> usize {
        self.signatures.partition_point(|change| change.0 <= position)
    }

    fn signature_at(&self, position: u64) -> u32 {
        self.signatures[self.changes_up_to(position) - 1].1
    }

    /// The bar of `position`, which must not be behind the last, and its place in that bar.
    fn advance_to(&mut self, position: u64) -> (u32, u32) {
        loop {
            let length = bar_length(self.signature_at(self.start));
            if position < self.start + length {
                return (self.bar as u32, (position - self.start) as u32);
            }
            let next_change = self
                .signatures
                .get(self.changes_up_to(self.start))
                .map_or(position, |change| change.0);
            let bars = ((position.min(next_change) - self.start) / length).max(1);
            self.bar += bars;
            self.start += bars * length;
        }
    }
}

#[test]
fn durations_and_signatures_are_coded_as_in_the_original() {
    assert_eq!(
        [0, 15, 16, 17, 18, 47, 48, 1 << 40].map(duration_code),
        [0, 15, 16, 16, 17, 31, 32, 127]
    );
    assert!((0..128).all(|code| duration_code(duration_of(code)) == code));
    let reduced =
        |numerator, power| signature_code(numerator, power).map(super::octuple::signature_of);
    assert_eq!(
        [reduced(9, 2), reduced(11, 2), reduced(6, 7)],
        [Ok((3, 4)), Ok((1, 4)), Ok((3, 64))]
    );
    assert!(reduced(3, 7).unwrap_err().contains("3/128"));
}
