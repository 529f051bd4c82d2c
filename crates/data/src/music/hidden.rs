//! Fields that a model is never shown, because they would give a label away.

use clap::ValueEnum;

use super::octuple::{FIELDS, Field, MASK, Note};
use crate::random::Draws;

/// Some fields other than the bar.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct HiddenFields([bool; FIELDS]);

/// A song's notes in the order in which a model is shown them.
#[derive(Debug, Clone)]
pub struct Arranged {
    /// With all of their fields.
    pub notes: Vec<Note>,
    /// The index of each in the song.
    pub indices: Vec<usize>,
}

impl HiddenFields {
    /// Reads names that are separated by commas, or `none`. A `track` is allowed, and is never shown anyway.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut hidden = Self::default();
        for name in text.split(',').map(str::trim) {
            match Field::from_str(name, true) {
                Ok(field) => hidden.0[field as usize] = true,
                Err(_) if ["none", "track"].iter().any(|word| name.eq_ignore_ascii_case(word)) => {}
                Err(_) => {
                    let names: Vec<_> = Field::ALL[1..].iter().map(|field| field.name()).collect();
                    return Err(format!("{name:?} is not one of {}, or none", names.join(", ")));
                }
            }
        }
        Ok(hidden)
    }

    /// In an octuple's order.
    pub fn iter(self) -> impl Iterator<Item = Field> {
        Field::ALL.into_iter().filter(move |&field| self.contains(field))
    }

    /// Whether `field` is hidden.
    pub fn contains(self, field: Field) -> bool {
        self.0[field as usize]
    }

    /// Whether all fields are shown.
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// Puts `<mask>` for each hidden field of a line's notes.
    pub fn conceal(self, line: &mut [u32]) {
        for field in self.iter() {
            let ids = line.iter_mut().skip(field as usize).step_by(FIELDS);
            ids.filter(|id| field.ids().contains(*id)).for_each(|id| *id = MASK);
        }
    }

    /// What a model sees of a note.
    pub fn shown(self, note: Note) -> [u32; FIELDS] {
        Field::ALL.map(|field| if self.contains(field) { 0 } else { note.get(field) })
    }

    /// Sorts a song's `notes` by what is shown of them. Those that then look alike are shuffled, or
    /// their order would still tell of what is hidden.
    pub fn arrange(self, notes: &[Note]) -> Arranged {
        let mut indices: Vec<usize> = (0..notes.len()).collect();
        if !self.is_empty() {
            indices.sort_by_cached_key(|&index| self.shown(notes[index]));
            let mut draws = Draws::new(notes.len() as u32);
            for alike in indices.chunk_by_mut(|&a, &b| self.shown(notes[a]) == self.shown(notes[b]))
            {
                draws.shuffle(alike);
            }
        }
        Arranged { notes: indices.iter().map(|&index| notes[index]).collect(), indices }
    }
}

impl std::fmt::Display for HiddenFields {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names: Vec<_> = self.iter().map(Field::name).collect();
        formatter.write_str(&if names.is_empty() { "none".to_owned() } else { names.join(",") })
    }
}

impl Arranged {
    /// Puts `values`, one for each note of the song, into the order of these notes.
    pub fn reorder<T: Copy>(&self, values: &[T]) -> Vec<T> {
        self.indices.iter().map(|&index| values[index]).collect()
    }

    /// Brings `values`, one for each of these notes, back into the song's order.
    pub fn restore<T>(&self, values: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut indexed: Vec<_> = self.indices.iter().zip(values).collect();
        indexed.sort_unstable_by_key(|&(index, _)| index);
        indexed.into_iter().map(|(_, value)| value).collect()
    }
}

#[test]
fn neither_a_line_nor_its_order_tells_what_is_hidden() {
    // On each beat, a flute doubles the piano and then plays a lower note.
    let beat = |bar| {
        [[0, 60, 5], [73, 55, 20], [73, 60, 20]].map(|[instrument, pitch, velocity]| {
            Note::new([bar, 0, instrument, pitch, 16, velocity, 9, 35]).unwrap()
        })
    };
    let notes: Vec<_> = (0..200).flat_map(beat).collect();
    let hidden = HiddenFields::parse("Velocity, track,instrument").unwrap();
    assert_eq!(hidden.to_string(), "instrument,velocity");

    let arranged = hidden.arrange(&notes);
    assert_eq!(arranged.restore(arranged.notes.clone()), notes);
    let chords = || arranged.notes.chunks(3);
    assert!(chords().all(|chord| chord[0].get(Field::Pitch) == 55));
    let piano_first = chords().filter(|chord| chord[1].get(Field::Instrument) == 0).count();
    assert!((80..120).contains(&piano_first), "{piano_first}");

    let mut line = super::window_ids(&notes[..1]);
    hidden.conceal(&mut line);
    assert_eq!(line[8..16], [4, 260, MASK, 577, 789, MASK, 942, 1222]);
    assert_eq!(line.iter().filter(|&&id| id == MASK).count(), 2);
}
