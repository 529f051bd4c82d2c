//! From octuples back to a MIDI file.

use std::collections::BTreeMap;

use midly::num::u28;
use midly::{Format, Header, MetaMessage, MidiMessage, Smf, Timing, TrackEvent, TrackEventKind};

use super::midi_read::DRUM_CHANNEL;
use super::octuple::{
    COMMON_TIME, DRUMS, Field, Note, POSITIONS_PER_BEAT, bar_length, signature_of,
};
use super::quantize::{duration_of, tempo_code};

const TICKS_PER_BEAT: u16 = 480;
const TICKS_PER_POSITION: u64 = TICKS_PER_BEAT as u64 / POSITIONS_PER_BEAT;

/// Events with their ticks.
pub(super) type Events<'a> = Vec<(u64, TrackEventKind<'a>)>;

/// A standard MIDI file with a track for the tempo and the metre, and one or more for each instrument.
pub fn to_midi(notes: &[Note]) -> Vec<u8> {
    let mut notes = notes.to_vec();
    notes.sort_unstable();
    let (mut conductor, onsets) = place_bars(&notes);
    conductor.extend(tempo_changes(&notes, &onsets));

    let mut parts: BTreeMap<u32, Vec<(u64, Note)>> = BTreeMap::new();
    for (&onset, &note) in onsets.iter().zip(&notes) {
        parts.entry(note.get(Field::Instrument)).or_default().push((onset, note));
    }
    let mut file = Smf::new(Header::new(Format::Parallel, Timing::Metrical(TICKS_PER_BEAT.into())));
    file.tracks.push(track(conductor));
    for (index, (&instrument, notes)) in parts.iter().enumerate() {
        file.tracks.extend(voices(notes).iter().map(|notes| track(part(index, instrument, notes))));
    }
    let mut bytes = Vec::new();
    file.write(&mut bytes).expect("there are few tracks, and a Vec takes any write");
    bytes
}

/// The changes of metre, and each note's tick. A bar takes its notes' commonest signature, and an
/// empty one that of the bar before, or at the start that of the first with notes.
fn place_bars(notes: &[Note]) -> (Events<'static>, Vec<u64>) {
    let change = |tick, code| {
        let (numerator, denominator) = signature_of(code);
        (
            tick,
            TrackEventKind::Meta(MetaMessage::TimeSignature(
                numerator as u8,
                denominator.ilog2() as u8,
                24,
                8,
            )),
        )
    };
    let bars = || notes.chunk_by(|a, b| a.get(Field::Bar) == b.get(Field::Bar));
    let mut signature = bars().next().map_or(COMMON_TIME, commonest_signature);
    let mut changes = vec![change(0, signature)];
    let mut onsets = Vec::new();
    let mut bar = 0;
    let mut start = 0;
    for notes in bars() {
        start +=
            u64::from(notes[0].get(Field::Bar) - bar) * bar_length(signature) * TICKS_PER_POSITION;
        bar = notes[0].get(Field::Bar);
        let commonest = commonest_signature(notes);
        if commonest != signature {
            signature = commonest;
            changes.push(change(start, signature));
        }
        onsets.extend(
            notes
                .iter()
                .map(|note| start + u64::from(note.get(Field::Position)) * TICKS_PER_POSITION),
        );
    }
    (changes, onsets)
}

fn commonest_signature(notes: &[Note]) -> u32 {
    let mut votes: BTreeMap<u32, usize> = BTreeMap::new();
    for note in notes {
        *votes.entry(note.get(Field::Signature)).or_default() += 1;
    }
    votes.into_iter().rev().max_by_key(|&(_, votes)| votes).map_or(COMMON_TIME, |(code, _)| code)
}

pub(super) fn tempo_event(code: f64) -> TrackEventKind<'static> {
    let microseconds = (6e7 / (16.0 * (code / 12.0).exp2())).round() as u32;
    TrackEventKind::Meta(MetaMessage::Tempo(microseconds.into()))
}

/// A position takes the mean tempo of its notes.
fn tempo_changes(notes: &[Note], onsets: &[u64]) -> Events<'static> {
    let mut sums: BTreeMap<u64, (f64, f64)> = BTreeMap::new();
    for (note, &onset) in notes.iter().zip(onsets) {
        let (sum, count) = sums.entry(onset).or_default();
        *sum += f64::from(note.get(Field::Tempo));
        *count += 1.0;
    }
    let first = sums.values().next().copied().unwrap_or((tempo_code(120.0).into(), 1.0));
    sums.insert(0, first);
    let mut codes: Vec<_> = sums
        .into_iter()
        .map(|(tick, (sum, count))| (tick, (sum / count).round_ties_even()))
        .collect();
    codes.dedup_by_key(|&mut (_, code)| code);
    codes.into_iter().map(|(tick, code)| (tick, tempo_event(code))).collect()
}

/// The middle of the velocities that have the note's code.
pub(super) fn velocity_of(note: Note) -> u8 {
    4 * note.get(Field::Velocity) as u8 + 2
}

fn ticks_of(note: Note) -> u64 {
    (duration_of(note.get(Field::Duration)) * TICKS_PER_POSITION).max(1)
}

/// An instrument's notes, split into voices in which no two of one key overlap, since one release
/// would end both.
fn voices(notes: &[(u64, Note)]) -> Vec<Vec<(u64, Note)>> {
    const MOST: usize = 64;
    let mut voices = Vec::new();
    let mut ends = BTreeMap::new();
    for &(onset, note) in notes {
        let key = note.get(Field::Pitch);
        let is_free = |&voice: &usize| ends.get(&(voice, key)).is_none_or(|&end| end <= onset);
        let voice = (0..MOST).find(is_free).unwrap_or(MOST);
        ends.insert((voice, key), onset + ticks_of(note));
        voices.resize_with(voices.len().max(voice + 1), Vec::new);
        voices[voice].push((onset, note));
    }
    voices
}

/// The events of the `index`th instrument. Past fifteen, channels are used again on further ports.
fn part(index: usize, instrument: u32, notes: &[(u64, Note)]) -> Events<'static> {
    let (port, channel) = match (index / 15, index % 15) {
        _ if instrument == DRUMS => (0, DRUM_CHANNEL),
        (port, channel) => (port, channel + usize::from(channel >= DRUM_CHANNEL)),
    };
    let send = |message| TrackEventKind::Midi { channel: (channel as u8).into(), message };
    let key = |note: Note| ((note.get(Field::Pitch) % DRUMS) as u8).into();
    let mut events = vec![
        (0, TrackEventKind::Meta(MetaMessage::MidiPort((port as u8).into()))),
        (0, send(MidiMessage::ProgramChange { program: ((instrument % DRUMS) as u8).into() })),
    ];
    // Ends come first, so that at one tick they precede the starts.
    events.extend(notes.iter().map(|&(onset, note)| {
        (onset + ticks_of(note), send(MidiMessage::NoteOff { key: key(note), vel: 0.into() }))
    }));
    events.extend(notes.iter().map(|&(onset, note)| {
        (onset, send(MidiMessage::NoteOn { key: key(note), vel: velocity_of(note).into() }))
    }));
    events
}

/// Events at one tick keep their order. The track lasts until the last of them, which may be its end.
pub(super) fn track<'a>(mut events: Events<'a>) -> Vec<TrackEvent<'a>> {
    const END: TrackEventKind<'_> = TrackEventKind::Meta(MetaMessage::EndOfTrack);
    events.sort_by_key(|event| event.0);
    let end = events.last().map_or(0, |last| last.0);
    events.retain(|event| event.1 != END);
    events.push((end, END));
    let mut track = Vec::new();
    let mut now = 0;
    let longest = u64::from(u28::max_value().as_int());
    for (tick, kind) in events {
        while tick - now > longest {
            track.push(TrackEvent {
                delta: u28::max_value(),
                kind: TrackEventKind::Meta(MetaMessage::Marker(b"")),
            });
            now += longest;
        }
        track.push(TrackEvent { delta: ((tick - now) as u32).into(), kind });
        now = tick;
    }
    track
}
