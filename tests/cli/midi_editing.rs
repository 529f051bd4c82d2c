//! What `fill` and `midi decode` keep of a song.

use midly::{MidiMessage, Smf, TrackEventKind};

use crate::midi::{midi, with_songs};
use crate::musicbert::TINY_BERT;
use crate::support::{LAST, Sandbox};

/// The bar that is filled, in ticks.
const BAR: std::ops::Range<u32> = 3 * 288..4 * 288;

/// In 3/4 at 66 beats a minute, from its third bar on: a loosely played tune, and chords with a pedal.
fn performance() -> Vec<u8> {
    let conductor: &[(u32, &[u8])] =
        &[(0, &[0xFF, 0x58, 4, 3, 2, 24, 8]), (0, &[0xFF, 0x51, 3, 0x0D, 0xDF, 0x23])];
    let mut tune =
        vec![(0, vec![0xFF, 0x03, 1, b'A']), (0, vec![0xC0, 40]), (577, vec![0xB0, 7, 90])];
    let mut chords = vec![(0, vec![0xC1, 0]), (576, vec![0xE1, 0, 64])];
    for beat in 0..12 {
        tune.extend([(2, vec![0x90, 60 + beat, 77]), (94, vec![0x80, 60 + beat, 33])]);
        chords.extend([48, 52, 55].map(|key| (0, vec![0x91, key, 61])));
        chords.extend([(5, vec![0xB1, 64, 127]), (85, vec![0xB1, 64, 0])]);
        chords.extend([(6, vec![0x91, 48, 0]), (0, vec![0x91, 52, 0]), (0, vec![0x91, 55, 0])]);
    }
    let [tune, chords] = [&tune, &chords]
        .map(|events| events.iter().map(|(delta, bytes)| (*delta, &bytes[..])).collect::<Vec<_>>());
    midi(&[conductor, &tune, &chords])
}

/// Each event with its track and tick, but for the ends of tracks and the notes around the filled bar.
fn other_events(bytes: &[u8]) -> Vec<String> {
    let mut events = Vec::new();
    for (number, track) in Smf::parse(bytes).unwrap().tracks.iter().enumerate().take(3) {
        let mut tick = 0;
        for event in &track[..track.len() - 1] {
            tick += event.delta.as_int();
            let is_filled = match event.kind {
                TrackEventKind::Midi { message: MidiMessage::NoteOn { vel, .. }, .. }
                    if vel > 0 =>
                {
                    BAR.contains(&tick)
                }
                TrackEventKind::Midi {
                    message: MidiMessage::NoteOn { .. } | MidiMessage::NoteOff { .. },
                    ..
                } => (BAR.start + 1..=BAR.end + 1).contains(&tick) && tick != BAR.start + 1,
                _ => false,
            };
            events.extend((!is_filled).then(|| format!("{number} {tick} {:?}", event.kind)));
        }
    }
    events
}

fn notes(sandbox: &Sandbox, file: &str) -> Vec<Vec<u32>> {
    let text = sandbox.run(&format!("midi tokens {file}")).stdout;
    text.lines().map(|line| line.split(' ').map(|value| value.parse().unwrap()).collect()).collect()
}

#[test]
fn filling_keeps_every_event_but_those_of_the_chosen_notes() {
    let sandbox = with_songs();
    sandbox.run(&format!("train songs {TINY_BERT} --max-update 1"));
    sandbox.write("song.mid", performance());
    let old = notes(&sandbox, "song.mid");
    let fill = |fields: &str| {
        sandbox
            .run(&format!("fill --path {LAST} song.mid --bars 3 --fields {fields} --out new.mid"));
        let new = notes(&sandbox, "new.mid");
        let outside =
            |notes: &[Vec<u32>]| Vec::from_iter(notes.iter().filter(|note| note[0] != 3).cloned());
        assert!(new != old && new.len() == old.len(), "{fields}");
        assert_eq!(outside(&new), outside(&old), "{fields}");
        sandbox.read("new.mid")
    };
    for fields in ["pitch", "pitch,velocity"] {
        let new = fill(fields);
        assert_eq!(Smf::parse(&new).unwrap().tracks.len(), 3);
        assert_eq!(other_events(&new), other_events(&performance()));
    }
    for fields in
        ["duration", "position", "instrument", "tempo", "position,instrument,pitch,duration"]
    {
        fill(fields);
    }
}

#[test]
fn empty_bars_at_the_start_keep_the_metre() {
    let sandbox = Sandbox::empty();
    sandbox.write("song.mid", performance());
    sandbox.write("notes", sandbox.run("midi tokens song.mid").stdout);
    sandbox.run("midi decode notes --out new.mid");
    let bytes = sandbox.read("new.mid");
    let tracks = Smf::parse(&bytes).unwrap().tracks;
    assert!(tracks[0].iter().all(|event| event.delta == 0), "{:?}", tracks[0]);
    assert_eq!(
        tracks[1].iter().map(|event| event.delta.as_int()).find(|&delta| delta > 0),
        Some(6 * 480)
    );
}
