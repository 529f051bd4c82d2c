//! A MIDI file's notes, tempos and time signatures, in ticks, by the rules of miditoolkit 0.1.

use std::ops::Range;

use midly::{EventIter, MetaMessage, MidiMessage, Timing, TrackEventKind};

use super::octuple::{DRUMS, POSITIONS_PER_BEAT};

pub(super) const DRUM_CHANNEL: usize = 9;

#[derive(Clone)]
pub(super) struct PlayedNote {
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) instrument: u32,
    pub(super) pitch: u32,
    pub(super) velocity: u8,
    pub(super) key: Key,
    /// The indices of its note-on and its note-off among its track's events.
    pub(super) events: [u32; 2],
}

/// A key of one channel of one track. One note-off ends all of its notes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) track: u16,
    pub(super) channel: u8,
    pub(super) number: u8,
}

#[derive(Clone)]
pub(super) struct TempoChange {
    pub(super) tick: u64,
    pub(super) beats_per_minute: f64,
}

#[derive(Clone)]
pub(super) struct SignatureChange {
    pub(super) tick: u64,
    pub(super) numerator: u8,
    /// The denominator is two to this power.
    pub(super) power: u8,
}

/// A note that has begun and not yet ended.
struct OpenNote {
    start: u64,
    velocity: u8,
    event: u32,
}

#[derive(Clone)]
pub(super) struct Performance {
    pub(super) ticks_per_beat: u64,
    pub(super) notes: Vec<PlayedNote>,
    /// The first of each track, or nothing.
    pub(super) track_names: Vec<Vec<u8>>,
    /// Track after track. They are not sorted, since the original's are not.
    pub(super) tempos: Vec<TempoChange>,
    /// Sorted.
    pub(super) signatures: Vec<SignatureChange>,
    /// The ticks of each note-off that ends nothing, and from each note-on that is never ended.
    pub(super) strays: Vec<(Key, Range<u64>)>,
}

type Parsed<T> = Result<T, String>;

fn cause(error: midly::Error) -> &'static str {
    error.kind().message()
}

/// A track's events, each with its tick.
pub(super) fn timed_events(
    mut events: EventIter<'_>,
) -> impl Iterator<Item = Parsed<(u64, TrackEventKind<'_>)>> {
    let mut tick = 0;
    std::iter::from_fn(move || {
        let status = events.running_status();
        let Ok(event) = events.next()? else {
            return Some(Err(format!("a malformed event follows tick {tick}")));
        };
        // The standard ends a running status at a meta event or a sysex, but real files do not.
        let kept = events.running_status().or(status);
        *events.running_status_mut() = kept;
        tick += u64::from(event.delta.as_int());
        Some(Ok((tick, event.kind)))
    })
}

impl Performance {
    /// The sixty-fourth note that is nearest to `tick`.
    pub(super) fn position(&self, tick: u64) -> u64 {
        (tick as f64 * POSITIONS_PER_BEAT as f64 / self.ticks_per_beat as f64).round_ties_even()
            as u64
    }

    pub(super) fn read(bytes: &[u8]) -> Parsed<Self> {
        // midly negates a header's frame rate, which overflows for this one.
        if memchr::memmem::find_iter(bytes, b"MThd").any(|at| bytes.get(at + 12) == Some(&0x80)) {
            return Err("its header has an impossible SMPTE frame rate".to_owned());
        }
        let (header, mut tracks) = midly::parse(bytes)
            .map_err(|error| format!("it is not a MIDI file ({})", cause(error)))?;
        let ticks_per_beat = match header.timing {
            Timing::Metrical(ticks) if ticks > 0 => ticks.as_int().into(),
            _ => {
                return Err(
                    "its time is not counted in beats (SMPTE timing, or 0 ticks a beat)".to_owned()
                );
            }
        };
        let mut performance = Self {
            ticks_per_beat,
            notes: Vec::new(),
            track_names: Vec::new(),
            tempos: vec![TempoChange { tick: 0, beats_per_minute: 120.0 }],
            signatures: Vec::new(),
            strays: Vec::new(),
        };
        // Whatever follows the announced tracks is not read.
        for number in 1..=tracks.size_hint().0 {
            let added = match tracks.next() {
                Some(Ok(events)) => performance.add_track((number - 1) as u16, events),
                Some(Err(_)) => Err("it is cut short".to_owned()),
                None => Err("it is missing".to_owned()),
            };
            added.map_err(|cause| format!("track {number}: {cause}"))?;
        }
        performance.signatures.sort_by_key(|signature| signature.tick);
        Ok(performance)
    }

    fn add_track(&mut self, track: u16, events: EventIter<'_>) -> Parsed<()> {
        let mut name = None;
        let mut programs = [0; 16];
        // By channel and key.
        let mut sounding: foldhash::HashMap<(u8, u8), Vec<OpenNote>> = Default::default();
        for (event, timed) in (0..).zip(timed_events(events)) {
            let (tick, kind) = timed?;
            match kind {
                TrackEventKind::Midi { channel, message } => {
                    let channel = channel.as_int();
                    match message {
                        MidiMessage::ProgramChange { program } => {
                            programs[usize::from(channel)] = program.as_int().into()
                        }
                        MidiMessage::NoteOn { key, vel } if vel > 0 => {
                            let note = OpenNote { start: tick, velocity: vel.as_int(), event };
                            sounding.entry((channel, key.as_int())).or_default().push(note);
                        }
                        MidiMessage::NoteOn { key, .. } | MidiMessage::NoteOff { key, .. } => {
                            let open = sounding.entry((channel, key.as_int())).or_default();
                            let key = Key { track, channel, number: key.as_int() };
                            self.end_notes(open, key, programs[usize::from(channel)], tick, event);
                        }
                        _ => {}
                    }
                }
                TrackEventKind::Meta(MetaMessage::TrackName(text)) => name = name.or(Some(text)),
                TrackEventKind::Meta(MetaMessage::Tempo(microseconds)) => {
                    self.add_tempo(tick, microseconds.as_int())?
                }
                TrackEventKind::Meta(MetaMessage::TimeSignature(0, ..)) => {
                    return Err(format!("the time signature at tick {tick} has 0 beats"));
                }
                TrackEventKind::Meta(MetaMessage::TimeSignature(numerator, power, ..)) => {
                    self.signatures.push(SignatureChange { tick, numerator, power })
                }
                _ => {}
            }
        }
        self.track_names.push(name.unwrap_or_default().to_vec());
        for ((channel, number), open) in sounding {
            let key = Key { track, channel, number };
            self.strays.extend(open.first().map(|note| (key, note.start..u64::MAX)));
        }
        Ok(())
    }

    /// Ends the `open` notes that began before `end`. Those that began at `end` stay open if any
    /// note ended, and are dropped otherwise.
    fn end_notes(&mut self, open: &mut Vec<OpenNote>, key: Key, program: u32, end: u64, off: u32) {
        let is_drum = usize::from(key.channel) == DRUM_CHANNEL;
        let earlier = open.partition_point(|note| note.start < end);
        self.notes.extend(open.drain(..earlier).map(|OpenNote { start, velocity, event }| {
            PlayedNote {
                start,
                end,
                instrument: if is_drum { DRUMS } else { program },
                pitch: u32::from(key.number) + if is_drum { DRUMS } else { 0 },
                velocity,
                key,
                events: [event, off],
            }
        }));
        if earlier == 0 {
            open.clear();
            self.strays.push((key, end..end));
        }
    }

    fn add_tempo(&mut self, tick: u64, microseconds: u32) -> Parsed<()> {
        if microseconds == 0 {
            return Err(format!("the tempo at tick {tick} has 0 microseconds a beat"));
        }
        let tempo = 6e7 / f64::from(microseconds);
        if tick == 0 {
            self.tempos.clear();
        }
        if self.tempos.last().is_none_or(|last| last.beats_per_minute != tempo) {
            self.tempos.push(TempoChange { tick, beats_per_minute: tempo });
        }
        Ok(())
    }
}

#[test]
fn the_lowest_frame_rate_is_refused() {
    assert!(
        Performance::read(b"MThd\0\0\0\x06\0\0\0\x01\x80\x60")
            .is_err_and(|cause| cause.contains("SMPTE"))
    );
}
