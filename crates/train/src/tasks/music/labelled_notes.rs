//! Songs whose notes have labels.

use std::path::Path;

use ferroseq_data::Dictionary;
use ferroseq_data::music::{
    Collection, Field, HiddenFields, NoteLabel, NoteLabelSource, NoteLabeller, NoteProperty,
    Origins, Song, Split,
};
use ferroseq_model::{ModelFile, Resolver};

use super::classes::{count_labels, read_pairs};
use super::masked_lm::MASKED_LM;
use super::midi_corpus::{
    SPLIT_SONGS, describe_songs, into_songs, read_duplicates, read_split_by, read_split_rule,
    record_songs, split_of,
};
use crate::{Error, Result};

/// With `None`, the labels are in a table.
pub(super) fn read_property(
    reader: &mut Resolver,
    has_table: bool,
) -> Result<Option<NoteProperty>> {
    if !has_table && reader.optional::<String>("note_labels")?.is_none() {
        return Err(Error::settings(
            "nothing says where the notes' labels come from",
            "add --note-labels track-name, track, program or velocity, or a table with --labels",
        ));
    }
    let sources = [
        ("track-name", Some(NoteProperty::TrackName)),
        ("track", Some(NoteProperty::Track)),
        ("program", Some(NoteProperty::Program)),
        ("velocity", Some(NoteProperty::Velocity)),
        ("table", None),
    ];
    reader.choice("note_labels", "table", &sources)
}

pub(super) struct LabelledNotes {
    pub(super) songs: Vec<Song>,
    /// For each song, the class of each note.
    pub(super) classes: Vec<Vec<NoteLabel>>,
    pub(super) splits: Vec<Split>,
    pub(super) labels: Dictionary,
}

impl LabelledNotes {
    /// The classes are those of `stored` labels, if there are any.
    pub(super) fn read(
        data: &Path,
        property: Option<NoteProperty>,
        table: Option<&Path>,
        stored: Option<&Dictionary>,
        reader: &mut Resolver,
    ) -> Result<Self> {
        let labeller = open_labeller(property, table, reader)?;
        let duplicates = read_duplicates(reader)?;
        let mut collection =
            Collection::read_traced(&[data.to_owned()], duplicates, read_split_by(reader)?)?;
        labeller.prefer_labelled(&mut collection);
        let mut songs = into_songs(collection);
        // Songs without labels count too, so that the splits are those of pre-training.
        record_songs(&songs, reader);
        let splits = read_split_rule(reader, 10.0)?.assign(&songs, |_| ());

        let found = labeller.label(&songs)?;
        songs.iter_mut().for_each(|song| song.origins = Origins::default());
        let labels = stored.cloned().map_or_else(|| found.dictionary(), Ok)?;
        if count_labels(&labels) < 2 {
            return Err(Error::input(
                format!("the notes in {} do not have two or more labels", data.display()),
                "choose another source with --note-labels; `embed` lists each note's track and its name",
            ));
        }
        let classes = found.into_classes(&labels, count_labels(&labels))?;
        Ok(Self { songs, classes, splits, labels })
    }

    /// Puts the notes, with their classes, in the order in which the model is shown them.
    pub(super) fn arrange(&mut self, hidden: HiddenFields) {
        let notes = self.songs.iter().flat_map(|song| &song.notes);
        let mut labelled = notes.zip(self.classes.iter().flatten()).filter(|pair| pair.1.is_some());
        if hidden.contains(Field::Instrument) && labelled.any(|(note, _)| note.is_drum()) {
            log::warn!(
                "drums have pitches of their own, so hiding the instrument does not hide them"
            );
        }
        for (song, classes) in self.songs.iter_mut().zip(&mut self.classes) {
            let arranged = hidden.arrange(&song.notes);
            *classes = arranged.reorder(classes);
            song.notes = arranged.notes;
        }
    }

    /// Warns if the model in `start` was pre-trained on these very songs, and on some that are now held out.
    pub(super) fn warn_of_seen_songs(&self, start: &ModelFile) -> Result<()> {
        let description = start.description();
        let trained_on = description.settings.get::<String>(SPLIT_SONGS)?;
        if description.task() != Some(MASKED_LM) || trained_on != Some(describe_songs(&self.songs))
        {
            return Ok(());
        }
        let (rule, _) = split_of(start)?;
        let pairs = rule.assign(&self.songs, |_| ()).into_iter().zip(&self.splits);
        let seen =
            pairs.filter(|&(then, &now)| then == Split::Train && now != Split::Train).count();
        if seen > 0 {
            log::warn!(
                "{} was pre-trained on {seen} of the songs that are held out here; give both runs the same --held-out and --split-seed (it had {} and {})",
                start.path().display(),
                rule.percent,
                rule.seed
            );
        }
        Ok(())
    }
}

fn open_labeller(
    property: Option<NoteProperty>,
    table: Option<&Path>,
    reader: &mut Resolver,
) -> Result<NoteLabeller> {
    let mut renames = Vec::new();
    if let Some(text) = reader.optional::<String>("rename_labels")? {
        let pairs =
            read_pairs("rename_labels", &text, "give pairs, as in BRIDGE=other,PIANO=other")?;
        renames.extend(pairs.into_iter().map(|(old, new)| (old.to_owned(), new.to_owned())));
    }
    let column;
    let source = match (property, table) {
        (Some(property), _) => NoteLabelSource::Property(property),
        (None, Some(table)) => {
            column = reader.optional::<String>("label_column")?;
            NoteLabelSource::Table(table, column.as_deref())
        }
        (None, None) => {
            return Err(Error::settings(
                "the notes' labels are in a table",
                "name it with --labels",
            ));
        }
    };
    let labeller = NoteLabeller::new(source, renames)?;
    if let Some(heading) = labeller.column() {
        reader.value("label_column", heading.to_owned())?;
    }
    Ok(labeller)
}
