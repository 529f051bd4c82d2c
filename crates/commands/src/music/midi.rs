//! `midi tokens`, `midi encode` and `midi decode`.

use std::path::{Path, PathBuf};

use ferroseq_data::AtomicFile;
use ferroseq_data::music::{
    Duplicates, Note, Reach, SplitBy, SplitRule, encode_by, read_notes, read_song, to_midi,
};
use ferroseq_model::{ModelFile, Result, Writes};
use ferroseq_train::split_of;

use super::arrays::{refuse_split_by_labels, write_arrays};
use crate::Output;

/// Turning MIDI files into octuples, and back.
#[derive(Debug, clap::Subcommand)]
pub enum Midi {
    /// Print a song, a note a line: bar, position, instrument, pitch, duration, velocity, signature, tempo
    Tokens {
        /// A MIDI file
        file: PathBuf,
        /// Go on past beat 4,096, where the original encoder stops
        #[arg(long)]
        whole: bool,
    },
    /// Write the original's midi_{train,valid,test}.txt and dict.txt, and a report on every file
    Encode {
        /// MIDI files, folders and archives
        #[arg(required = true)]
        inputs: Vec<PathBuf>,
        /// The folder to write to
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// Write midi_{train,valid,test}.safetensors instead: the ids of the windows that this model reads,
        /// by default in its own splits
        #[arg(long, value_name = "MODEL")]
        arrays_for: Option<PathBuf>,
        /// The percentage of songs in valid, and again in test [default: 1]
        #[arg(long, value_name = "PERCENT", value_parser = percentage)]
        held_out: Option<f64>,
        /// Decides the splits, the windows and their bar offsets [default: 1]
        #[arg(long, value_name = "N")]
        seed: Option<u32>,
        /// What decides a song's split [default: content]
        #[arg(long, value_name = "WAY")]
        split_by: Option<SplitBy>,
        /// Also use songs that repeat another's pitches
        #[arg(long)]
        keep_duplicates: bool,
    },
    /// Turn octuples back into a MIDI file
    Decode {
        /// What `midi tokens` prints, or one line of what `midi encode` writes; - is standard input
        file: PathBuf,
        /// The MIDI file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
}

fn percentage(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|percent| (0.0..50.0).contains(percent))
        .ok_or("expected a percentage below 50")
}

impl Midi {
    /// Carries the command out.
    pub fn run(self, output: Output<'_>) -> Result<()> {
        match self {
            Self::Tokens { file, whole } => {
                let notes = read_song(&file, if whole { Reach::Whole } else { Reach::Original })?;
                if notes.is_empty() {
                    log::warn!("{} has no notes", file.display());
                }
                output(&notes.iter().map(|note| format!("{note}\n")).collect::<String>())
            }
            Self::Encode { inputs, out, arrays_for, held_out, seed, split_by, keep_duplicates } => {
                let rule = |defaults: SplitRule| SplitRule {
                    percent: held_out.unwrap_or(defaults.percent),
                    seed: seed.unwrap_or(defaults.seed),
                    by: split_by.unwrap_or(defaults.by),
                };
                let summary = if let Some(path) = arrays_for {
                    let file = ModelFile::open(&path)?;
                    let (own_rule, own_duplicates) = split_of(&file)?;
                    if held_out.is_none() {
                        refuse_split_by_labels(&file, own_rule)?;
                    }
                    let duplicates =
                        if keep_duplicates { Duplicates::Keep } else { own_duplicates };
                    write_arrays(&inputs, &out, &file, rule(own_rule), duplicates)?
                } else {
                    let rule = rule(SplitRule { percent: 1.0, seed: 1, by: SplitBy::Content });
                    let duplicates =
                        if keep_duplicates { Duplicates::Keep } else { Duplicates::SamePitches };
                    encode_by(&inputs, &out, rule, duplicates)?
                };
                output(&(summary + "\n"))
            }
            Self::Decode { file, out } => save_notes(&read_notes(&file)?, &out, Some(&file)),
        }
    }
}

/// Writes `notes` as a MIDI file, which may not be their `source`.
pub fn save_notes(notes: &[Note], out: &Path, source: Option<&Path>) -> Result<()> {
    Writes::Midi.check(out, source)?;
    Ok(AtomicFile::save(out, &to_midi(notes))?)
}
