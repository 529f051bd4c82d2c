//! A note as eight numbers, and their ids in MusicBERT's vocabulary.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use crate::{BOS, Dictionary, EOS, InputError, Result, UNK};

/// The numbers in an octuple.
pub const FIELDS: usize = 8;
/// The id of `<mask>`, which the dictionary's file lacks.
pub const MASK: u32 = 1236;
/// The number of ids.
pub const VOCABULARY: usize = MASK as usize + 1;

pub(super) const OPENING: [u32; FIELDS] = [BOS; FIELDS];
pub(super) const CLOSING: [u32; FIELDS] = [EOS; FIELDS];
/// The instrument that stands for drums, and what is added to their pitch.
pub(super) const DRUMS: u32 = 128;
pub(super) const POSITIONS_PER_BEAT: u64 = 16;

/// One of an octuple's numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Field {
    /// The bar, from 0
    #[value(skip)]
    Bar,
    /// Sixty-fourth notes since the bar began
    Position,
    /// The General MIDI program, or 128 for drums
    Instrument,
    /// The key, plus 128 for drums
    Pitch,
    /// The length, on a scale that grows coarser
    Duration,
    /// A quarter of the velocity
    Velocity,
    /// The time signature
    Signature,
    /// The tempo, in semitones above 16 beats a minute
    Tempo,
}

impl Field {
    /// In an octuple's order.
    pub const ALL: [Self; FIELDS] = [
        Self::Bar,
        Self::Position,
        Self::Instrument,
        Self::Pitch,
        Self::Duration,
        Self::Velocity,
        Self::Signature,
        Self::Tempo,
    ];

    /// Its name in logs and messages.
    pub fn name(self) -> &'static str {
        ["bar", "position", "instrument", "pitch", "duration", "velocity", "signature", "tempo"]
            [self as usize]
    }

    /// The ids of its values, from 0 up.
    pub fn ids(self) -> Range<u32> {
        const STARTS: [u32; FIELDS + 1] = [UNK + 1, 260, 388, 517, 773, 901, 933, 1187, MASK];
        STARTS[self as usize]..STARTS[self as usize + 1]
    }
}

/// A note of a song. Its bar is unbounded until the song is cut into windows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Note {
    bar: u32,
    rest: [u8; FIELDS - 1],
}

impl Note {
    /// The `notes` of each bar that has some.
    #[doc(hidden)]
    pub fn bars(notes: &[Self]) -> impl Iterator<Item = &[Self]> {
        notes.chunk_by(|a, b| a.get(Field::Bar) == b.get(Field::Bar))
    }

    /// Fails, with the cause, if a value is beyond its field or a drum has a melodic pitch.
    pub fn new(values: [u32; FIELDS]) -> std::result::Result<Self, String> {
        if let Some(field) = Field::ALL[1..]
            .iter()
            .find(|&&field| values[field as usize] as usize >= field.ids().len())
        {
            return Err(format!(
                "the {} is {}, and the largest is {}",
                field.name(),
                values[*field as usize],
                field.ids().len() - 1
            ));
        }
        let instrument = values[Field::Instrument as usize];
        let pitch = values[Field::Pitch as usize];
        if (instrument == DRUMS) != (pitch >= DRUMS) {
            return Err(format!(
                "instrument {instrument} cannot have pitch {pitch}: drums, and only they, are {DRUMS} and above"
            ));
        }
        Ok(Self { bar: values[0], rest: std::array::from_fn(|index| values[index + 1] as u8) })
    }

    /// Its eight numbers.
    pub fn values(self) -> [u32; FIELDS] {
        Field::ALL.map(|field| self.get(field))
    }

    /// One of its numbers.
    pub fn get(self, field: Field) -> u32 {
        (field as usize).checked_sub(1).map_or(self.bar, |index| self.rest[index].into())
    }

    /// The values that `field` could take instead, such that a drum stays a drum and the note stays
    /// in its bar.
    pub fn alternatives(self, field: Field) -> Range<u32> {
        match (field, self.is_drum()) {
            (Field::Instrument, true) => DRUMS..DRUMS + 1,
            (Field::Pitch, true) => DRUMS..2 * DRUMS,
            (Field::Instrument | Field::Pitch, false) => 0..DRUMS,
            (Field::Position, _) => 0..bar_length(self.get(Field::Signature)) as u32,
            _ => 0..field.ids().len() as u32,
        }
    }

    /// Whether it is played on the drum channel.
    #[doc(hidden)]
    pub fn is_drum(self) -> bool {
        self.get(Field::Instrument) == DRUMS
    }
}

impl std::fmt::Display for Note {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.values().map(|value| value.to_string()).join(" "))
    }
}

/// 4/4.
pub(super) const COMMON_TIME: u32 = 9;

/// The numerator and the denominator of a signature's code.
pub(super) fn signature_of(code: u32) -> (u32, u32) {
    let denominator = 1 << ((code + 2).ilog2() - 1);
    (code + 3 - 2 * denominator, denominator)
}

/// The positions in a bar of this signature.
pub(super) fn bar_length(signature: u32) -> u64 {
    let (numerator, denominator) = signature_of(signature);
    4 * POSITIONS_PER_BEAT * u64::from(numerator) / u64::from(denominator)
}

fn words() -> Dictionary {
    let mut dictionary = Dictionary::with_specials();
    for field in Field::ALL {
        for value in 0..field.ids().len() {
            dictionary.push(&format!("<{}-{value}>", field as usize), 0);
        }
    }
    dictionary
}

/// The text of dict.txt.
pub(super) fn dictionary_text() -> String {
    words().to_text()
}

/// MusicBERT's dictionary, with `<mask>`.
pub fn dictionary() -> &'static Dictionary {
    static DICTIONARY: LazyLock<Dictionary> = LazyLock::new(|| {
        let mut dictionary = words();
        dictionary.push("<mask>", 1);
        dictionary
    });
    &DICTIONARY
}

/// Fails unless the file at `path` is MusicBERT's dict.txt.
pub fn check_dictionary(path: &Path) -> Result<()> {
    let Some(difference) = Dictionary::load(path)?.difference(&words()) else { return Ok(()) };
    Err(InputError::new(
        format!("{} is not the octuple dictionary: {difference}", path.display()),
        "run `preprocess --only-source` with --srcdict and the dict.txt that `midi encode` writes",
    ))
}

#[test]
fn ids_and_signatures_are_the_originals() {
    assert_eq!(
        ["<0-0>", "<3-60>", "<7-48>", "<mask>"].map(|word| dictionary().id(word)),
        [4, 577, 1235, MASK]
    );
    assert_eq!(
        [0, 1, 2, COMMON_TIME, 253].map(signature_of),
        [(1, 1), (2, 1), (1, 2), (4, 4), (128, 64)]
    );
}
