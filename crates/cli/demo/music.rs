//! Little songs for the demo: a chord progression in some key, under a melody of its chord tones.

use ferroseq_data::music::Note;
use rand_mt::Mt;

const MAJOR_SCALE: [u32; 7] = [0, 2, 4, 5, 7, 9, 11];
const PROGRESSIONS: [[u32; 4]; 4] = [[0, 3, 4, 0], [0, 5, 3, 4], [0, 4, 5, 3], [1, 4, 0, 0]];
const PIANO: u32 = 0;
const FLUTE: u32 = 73;

/// The same song for the same number.
pub(super) fn song(number: u32) -> Vec<Note> {
    let mut generator = Mt::new(number);
    let mut draw = |limit: u32| generator.next_u32() % limit;
    // The codes of 3/4 and 4/4 are their beats plus five.
    let beats = 3 + draw(2);
    let tonic = 48 + [0, 5, 7][draw(3) as usize];
    let tempo = 32 + draw(6);
    let pitch = |degree: u32| tonic + 12 * (degree / 7) + MAJOR_SCALE[degree as usize % 7];
    let mut notes = Vec::new();
    for (bar, root) in (0..16).zip(PROGRESSIONS[draw(4) as usize].into_iter().cycle()) {
        let mut play = |beat: u32, instrument, degree, duration, velocity| {
            let note = Note::new([
                bar,
                16 * beat,
                instrument,
                pitch(degree),
                duration,
                velocity,
                beats + 5,
                tempo,
            ]);
            notes.push(note.expect("the values are within their fields"));
        };
        for third in 0..3 {
            play(0, PIANO, root + 2 * third, 20 + 4 * beats, 15);
        }
        for beat in 0..beats {
            play(beat, FLUTE, 7 + root + 2 * draw(3), 16, 22);
        }
    }
    notes
}
