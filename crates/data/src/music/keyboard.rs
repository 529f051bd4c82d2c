//! Finding room for a note among those of a MIDI file.

use std::collections::BTreeMap;

use midly::{MetaMessage, MidiMessage, TrackEventKind};

use super::midi_read::{DRUM_CHANNEL, Key};
use super::midi_write::Events;
use super::octuple::DRUMS;

/// The most tracks that are added for notes that have no room in their own.
const MOST_NEW_TRACKS: usize = 64;

/// A key that is held from one tick to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stroke {
    pub(super) key: Key,
    pub(super) start: u64,
    pub(super) end: u64,
}

/// Which keys are held when, with a count of each stroke. Two of one key must not overlap, since the
/// first note-off would end both.
#[derive(Debug, Clone, Default)]
pub(super) struct Keyboard(BTreeMap<Stroke, usize>);

impl Keyboard {
    pub(super) fn is_free(&self, stroke: Stroke) -> bool {
        // Strokes that overlap in a file end together, so the last to start is also the last to end.
        let before_end = self.0.range(..Stroke { start: stroke.end, end: 0, ..stroke }).next_back();
        before_end.is_none_or(|(other, _)| other.key != stroke.key || other.end <= stroke.start)
    }

    pub(super) fn press(&mut self, stroke: Stroke) {
        *self.0.entry(stroke).or_default() += 1;
    }

    pub(super) fn release(&mut self, stroke: Stroke) {
        if let Some(count) = self.0.remove(&stroke).filter(|&count| count > 1) {
            self.0.insert(stroke, count - 1);
        }
    }
}

/// Tracks for the notes that cannot stay in their own.
pub(super) struct NewTracks {
    first_number: usize,
    pub(super) tracks: Vec<Events<'static>>,
    /// Their numbers, by port, channel and instrument.
    numbers: BTreeMap<(u8, u8, u32), Vec<u16>>,
    /// The ports and channels that the file does not use, the first last.
    free_channels: Vec<(u8, u8)>,
    channels: BTreeMap<u32, (u8, u8)>,
}

impl NewTracks {
    pub(super) fn beside(tracks: &[Events<'_>]) -> Self {
        let mut is_used = [false; 16];
        let mut last_port = 0;
        for (_, event) in tracks.iter().flatten() {
            match event {
                TrackEventKind::Midi { channel, .. } => {
                    is_used[usize::from(channel.as_int())] = true
                }
                TrackEventKind::Meta(MetaMessage::MidiPort(port)) => {
                    last_port = last_port.max(port.as_int())
                }
                _ => {}
            }
        }
        // Nine more ports have a channel for every instrument.
        let all = (0..10).flat_map(|port| (0..16u8).map(move |channel| (port, channel)));
        let free_channels = all
            .filter(|&(port, channel)| {
                usize::from(channel) != DRUM_CHANNEL && (port > 0 || !is_used[usize::from(channel)])
            })
            .map(|(port, channel)| {
                (if port == 0 { 0 } else { (last_port + port).min(127) }, channel)
            })
            .rev()
            .collect();
        let (numbers, channels) = Default::default();
        Self { first_number: tracks.len(), tracks: Vec::new(), numbers, free_channels, channels }
    }

    /// The `stroke` in a track where its key is free. It keeps its channel if the instrument `is_own`.
    pub(super) fn house(
        &mut self,
        stroke: Stroke,
        instrument: u32,
        is_own: bool,
        keyboard: &Keyboard,
    ) -> Stroke {
        let (port, channel) = if is_own {
            (0, stroke.key.channel)
        } else {
            *self
                .channels
                .entry(instrument)
                .or_insert_with(|| self.free_channels.pop().unwrap_or_default())
        };
        let within = |track: u16| Stroke { key: Key { track, channel, ..stroke.key }, ..stroke };
        let numbers = self.numbers.entry((port, channel, instrument)).or_default();
        if let Some(free) =
            numbers.iter().map(|&number| within(number)).find(|&stroke| keyboard.is_free(stroke))
        {
            return free;
        }
        let Ok(number) = u16::try_from(self.first_number + self.tracks.len() + 1) else {
            return stroke;
        };
        if numbers.len() < MOST_NEW_TRACKS {
            let message =
                MidiMessage::ProgramChange { program: ((instrument % DRUMS) as u8).into() };
            let mut events = vec![(0, TrackEventKind::Midi { channel: channel.into(), message })];
            if port > 0 {
                events.insert(0, (0, TrackEventKind::Meta(MetaMessage::MidiPort(port.into()))));
            }
            self.tracks.push(events);
            numbers.push(number - 1);
        }
        within(numbers[numbers.len() - 1])
    }
}
