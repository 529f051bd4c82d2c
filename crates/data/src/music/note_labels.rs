//! A label for each note of some songs.

use std::path::Path;

use super::collection::Collection;
use super::label_set::LabelSet;
use super::labelling::{Labelling, NoteLabel};
use super::note_table::NoteTable;
use super::octuple::{Field, Note};
use super::origins::{Origin, Origins};
use super::song::Song;
use crate::{Dictionary, Result};

/// What of a note in its MIDI file is its label.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoteProperty {
    /// Its track's name.
    TrackName,
    /// Its track's number, from 0.
    Track,
    /// Its General MIDI program, or `drums`.
    Program,
    /// `pp` to `ff`, with the bounds of MidiBERT-Piano.
    Velocity,
}

impl NoteProperty {
    /// The field that would give it away.
    pub fn field(self) -> Option<Field> {
        match self {
            Self::TrackName | Self::Track => None,
            Self::Program => Some(Field::Instrument),
            Self::Velocity => Some(Field::Velocity),
        }
    }

    fn of(self, note: Note, origin: Origin, origins: &Origins) -> String {
        match self {
            Self::TrackName => origins.track_name(origin).to_owned(),
            Self::Track => origin.track.to_string(),
            Self::Program if note.is_drum() => "drums".to_owned(),
            Self::Program => note.get(Field::Instrument).to_string(),
            Self::Velocity => {
                let dynamics = ["pp", "pp", "p", "mp", "mf", "f", "ff", "ff"];
                dynamics[usize::from(origin.velocity / 16)].to_owned()
            }
        }
    }
}

/// Where the labels of notes come from.
#[derive(Debug, Clone, Copy)]
pub enum NoteLabelSource<'a> {
    /// The MIDI files themselves.
    Property(NoteProperty),
    /// A table, and the name of its column if one was given.
    Table(&'a Path, Option<&'a str>),
}

fn label_song(
    song: &Song,
    property: NoteProperty,
    labelling: &mut Labelling,
) -> Result<Vec<NoteLabel>> {
    let label = |(&note, &origin): (&Note, &Origin)| {
        let place = || format!("{}, track {}", song.path, origin.track);
        labelling.number(&property.of(note, origin, &song.origins), place)
    };
    song.notes.iter().zip(&song.origins.notes).map(label).collect()
}

/// Reads the labels of notes. A table is checked before any song is read.
#[derive(Debug)]
pub struct NoteLabeller {
    labelling: Labelling,
    source: Opened,
}

#[derive(Debug)]
enum Opened {
    Property(NoteProperty),
    Table(NoteTable),
}

/// For each song, the label of each note.
#[derive(Debug)]
pub struct NoteLabels {
    set: LabelSet,
    of_songs: Vec<Vec<NoteLabel>>,
}

impl NoteLabeller {
    /// `renames` are pairs of an old and a new name.
    pub fn new(source: NoteLabelSource<'_>, renames: Vec<(String, String)>) -> Result<Self> {
        let mut labelling = Labelling::new(renames);
        let source = match source {
            NoteLabelSource::Property(property) => Opened::Property(property),
            NoteLabelSource::Table(path, column) => {
                Opened::Table(NoteTable::read(path, column, &mut labelling)?)
            }
        };
        Ok(Self { labelling, source })
    }

    /// The heading of the table's column of labels.
    pub fn column(&self) -> Option<&str> {
        match &self.source {
            Opened::Table(table) => Some(table.label_heading()),
            Opened::Property(_) => None,
        }
    }

    /// Among copies of a song, keeps one that the table names.
    pub fn prefer_labelled(&self, collection: &mut Collection) {
        if let Opened::Table(table) = &self.source {
            collection.separate_by(|file| table.name_of(&file.path).map(drop), false);
        }
    }

    /// The `songs` must have their origins.
    pub fn label(self, songs: &[Song]) -> Result<NoteLabels> {
        let Self { mut labelling, source } = self;
        let of_songs = match &source {
            Opened::Table(table) => table.label(songs, &labelling)?,
            Opened::Property(property) => {
                let of_song = |song| label_song(song, *property, &mut labelling);
                songs.iter().map(of_song).collect::<Result<_>>()?
            }
        };
        let mut set = labelling.finish();
        for &number in of_songs.iter().flatten().flatten() {
            set.count_use(number.into());
        }
        let all = || of_songs.iter().flatten();
        if let Some(song) = of_songs.iter().position(|labels| labels.contains(&None)) {
            log::warn!(
                "{} of the {} notes have no label, such as some of {}; they are only context",
                all().filter(|label| label.is_none()).count(),
                all().count(),
                songs[song].path
            );
        }
        Ok(NoteLabels { set, of_songs })
    }
}

impl NoteLabels {
    /// The labels that the notes have, as classes.
    pub fn dictionary(&self) -> Result<Dictionary> {
        self.set
            .dictionary("notes", "spell them alike, or make them one with --rename-labels OLD=NEW")
    }

    /// For each song, each note's class among the first `count` of `dictionary`.
    pub fn into_classes(
        self,
        dictionary: &Dictionary,
        count: usize,
    ) -> Result<Vec<Vec<NoteLabel>>> {
        let classes = self.set.classes(dictionary, count)?;
        let mut of_songs = self.of_songs;
        for label in of_songs.iter_mut().flatten().flatten() {
            *label = classes[usize::from(*label)] as u16;
        }
        Ok(of_songs)
    }
}
