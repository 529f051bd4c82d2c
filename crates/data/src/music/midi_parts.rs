//! Moving the notes of a MIDI file into a track for each class.

use std::collections::{BTreeMap, BTreeSet};

use midly::{MetaMessage, MidiMessage, TrackEventKind};

use super::midi_read::PlayedNote;
use super::midi_write::Events;

/// A class gets no more tracks than this. Beyond them, its notes may cut each other short.
const MOST_TRACKS_OF_A_CLASS: usize = 32;

/// What a channel of a track sounds like: readers look for a note's port and program in its own track.
#[derive(Debug, Clone, Default, PartialEq)]
struct Sound {
    port: Option<u8>,
    /// The tick of each change, and the program.
    programs: Vec<(u64, u8)>,
}

/// The sounds of a track's sixteen channels.
fn sounds_of(events: &Events<'_>) -> [Sound; 16] {
    let mut sounds: [Sound; 16] = Default::default();
    for &(tick, event) in events {
        match event {
            TrackEventKind::Meta(MetaMessage::MidiPort(port)) => {
                sounds.iter_mut().for_each(|sound| sound.port = Some(port.as_int()));
            }
            TrackEventKind::Midi { channel, message: MidiMessage::ProgramChange { program } } => {
                sounds[usize::from(channel.as_int())].programs.push((tick, program.as_int()));
            }
            _ => {}
        }
    }
    sounds
}

/// A new track.
#[derive(Default)]
struct Part<'a, 'b> {
    /// By channel.
    sounds: BTreeMap<u8, &'b Sound>,
    /// When each key of each channel is released.
    releases: BTreeMap<(u8, u8), u64>,
    starts: Events<'a>,
    ends: Events<'a>,
}

impl<'a, 'b> Part<'a, 'b> {
    /// Whether the note would keep its sound and its length. Notes come in the order of their starts.
    fn can_take(&self, note: &PlayedNote, sound: &Sound) -> bool {
        let release = self.releases.get(&(note.key.channel, note.key.number));
        release.is_none_or(|&release| release <= note.start || release == note.end)
            && self.sounds.values().all(|other| other.port == sound.port)
            && self.sounds.get(&note.key.channel).is_none_or(|&own| own == sound)
    }

    fn take(&mut self, note: &PlayedNote, sound: &'b Sound, source: &Events<'a>) {
        self.sounds.entry(note.key.channel).or_insert(sound);
        self.releases.insert((note.key.channel, note.key.number), note.end);
        let [on, off] = note.events;
        self.starts.push(source[on as usize]);
        self.ends.push(source[off as usize]);
    }

    /// At one tick, ends come before changes of program, and those before starts.
    fn into_events(self, name: &'a str) -> Events<'a> {
        let mut events = vec![(0, TrackEventKind::Meta(MetaMessage::TrackName(name.as_bytes())))];
        if let Some(port) = self.sounds.values().next().and_then(|sound| sound.port) {
            events.push((0, TrackEventKind::Meta(MetaMessage::MidiPort(port.into()))));
        }
        events.extend(self.ends);
        for (channel, sound) in self.sounds {
            events.extend(sound.programs.iter().map(|&(tick, program)| {
                let message = MidiMessage::ProgramChange { program: program.into() };
                (tick, TrackEventKind::Midi { channel: channel.into(), message })
            }));
        }
        events.extend(self.starts);
        events
    }
}

/// Takes the `notes`, which are sorted by their starts and each have a class, out of the `tracks`, and
/// adds tracks with the classes' `names`.
pub(super) fn move_into_parts<'a, 'b>(
    tracks: &mut Vec<Events<'a>>,
    notes: impl Iterator<Item = (&'b PlayedNote, usize)>,
    names: &'a [String],
) {
    let sounds: Vec<_> = tracks.iter().map(sounds_of).collect();
    let mut classes: Vec<Vec<Part<'_, '_>>> = names.iter().map(|_| Vec::new()).collect();
    let mut moved = vec![BTreeSet::new(); tracks.len()];
    for (note, class) in notes {
        let track = usize::from(note.key.track);
        let sound = &sounds[track][usize::from(note.key.channel)];
        let parts = &mut classes[class];
        let free = parts.iter().position(|part| part.can_take(note, sound));
        if free.is_none() && parts.len() < MOST_TRACKS_OF_A_CLASS {
            parts.push(Part::default());
        }
        let index = free.unwrap_or(parts.len() - 1);
        parts[index].take(note, sound, &tracks[track]);
        moved[track].extend(note.events);
    }
    for (events, moved) in tracks.iter_mut().zip(moved) {
        let kept = (0..).zip(events.drain(..)).filter(|(index, _)| !moved.contains(index));
        *events = kept.map(|(_, event)| event).collect();
    }
    for (name, parts) in names.iter().zip(classes) {
        if parts.len() > 1 {
            log::info!(
                "{name} has {} tracks, since some of its notes share a channel and overlap, or differ in program",
                parts.len()
            );
        }
        tracks.extend(parts.into_iter().map(|part| part.into_events(name)));
    }
}
