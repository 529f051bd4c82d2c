//! Songs as arrays of ids, for a MusicBERT that runs in Transformers or in the original code.

use std::collections::BTreeMap;
use std::iter::repeat;
use std::path::{Path, PathBuf};

use ferroseq_data::music::{
    Collection, Cover, Duplicates, FIELDS, HiddenFields, Origin, Song, Split, SplitBy, SplitRule,
    cover, cover_closely, window_ids,
};
use ferroseq_data::{AtomicFile, PAD};
use ferroseq_model::{Error, HeadType, Layout, ModelFile, MusicBert, Result, VectorFile, Writes};

/// In an array that has an entry for each octuple, this stands for one that is no note.
const NO_NOTE: i64 = -1;

/// One row of each array.
struct Window<'a> {
    /// Its song's number in the split.
    number: usize,
    song: &'a Song,
    cover: Cover,
}

/// The values of a window in one array, and what pads them.
type Row = (Vec<i64>, i64);
/// An array's name, its width, and how a row of it is made.
type Array<'a> = (&'a str, usize, &'a dyn Fn(&Window<'_>) -> Row);

impl Window<'_> {
    fn ids(&self, hidden: HiddenFields) -> Vec<i64> {
        let mut line = window_ids(&self.song.notes[self.cover.window.clone()]);
        hidden.conceal(&mut line);
        line.into_iter().map(i64::from).collect()
    }

    /// A `value` for each note, after the `blank` of the opening octuple.
    fn of_notes(&self, blank: i64, value: impl Fn(usize) -> i64) -> Row {
        ([blank].into_iter().chain(self.cover.window.clone().map(value)).collect(), blank)
    }

    fn of_origins(&self, value: fn(Origin) -> i64) -> Row {
        self.of_notes(NO_NOTE, |note| value(self.song.origins.notes[note]))
    }
}

/// Fails if the songs of the model in `file` were split by a table or within each label. The `rule`
/// alone would then hold out songs that it was trained on.
pub(super) fn refuse_split_by_labels(file: &ModelFile, rule: SplitRule) -> Result<()> {
    let description = file.description();
    let by_table = ["valid_fold", "test_fold", "group_column"];
    let labels_songs = description.task().is_some_and(|task| task.starts_with("sentence_"));
    if by_table.iter().any(|key| description.settings.contains(key))
        || labels_songs && rule.by == SplitBy::Order
    {
        return Err(Error::settings(
            format!("the splits of {} cannot be told without its labels", file.path().display()),
            "add --held-out 0 for one file of all songs, and choose among them by their paths",
        ));
    }
    Ok(())
}

/// Writes `midi_{train,valid,test}.safetensors` into `folder`, all or none, with the windows that `embed`
/// and `classify` would give the model in `file`. Returns a line that counts them.
pub(super) fn write_arrays(
    inputs: &[PathBuf],
    folder: &Path,
    file: &ModelFile,
    rule: SplitRule,
    duplicates: Duplicates,
) -> Result<String> {
    let model = MusicBert::of_file(file, &mut Layout::default())?;
    let size = model.window_size(file.description().settings.get("tokens_per_sample")?);
    let hidden = model.config().hidden_fields();
    let cover =
        if model.config().head_type() == Some(HeadType::Notes) { cover_closely } else { cover };
    let paths = Split::ALL.map(|split| folder.join(format!("midi_{}.safetensors", split.name())));
    for path in &paths {
        Writes::Arrays.check(path, inputs.iter().map(PathBuf::as_path).chain([file.path()]))?;
    }

    let collection = Collection::read_traced(inputs, duplicates, rule.by)?;
    collection.log_account(usize::MAX);
    let mut songs = collection.into_songs();
    let splits = rule.assign(&songs, |_| ());
    for song in &mut songs {
        let arranged = hidden.arrange(&song.notes);
        song.origins.notes = arranged.reorder(&song.origins.notes);
        song.notes = arranged.notes;
    }

    let mut files = Vec::new();
    let mut counts = Vec::new();
    for (split, path) in Split::ALL.into_iter().zip(&paths) {
        let members = songs.iter().zip(&splits).filter(|&(_, &own)| own == split);
        let mut windows = Vec::new();
        let mut metadata = BTreeMap::new();
        for (number, (song, _)) in members.enumerate() {
            windows.extend(cover(&song.notes, size).into_iter().map(|cover| Window {
                number,
                song,
                cover,
            }));
            metadata.insert(format!("file.{number}"), song.path.clone());
        }
        files.push(write_split(path, &windows, hidden, &metadata)?);
        counts.push(format!("{} {} in {} windows", metadata.len(), split.name(), windows.len()));
    }
    AtomicFile::commit_all(files)?;
    Ok(format!("{} songs ({}); see {}", songs.len(), counts.join(", "), folder.display()))
}

fn write_split(
    path: &Path,
    windows: &[Window<'_>],
    hidden: HiddenFields,
    metadata: &BTreeMap<String, String>,
) -> Result<AtomicFile> {
    let octuples = 2 + windows.iter().map(|window| window.cover.window.len()).max().unwrap_or(0);
    let tokens = FIELDS * octuples;
    let arrays: [Array<'_>; 7] = [
        ("input_ids", tokens, &|window| (window.ids(hidden), PAD.into())),
        ("attention_mask", tokens, &|window| {
            (vec![1; FIELDS * (window.cover.window.len() + 2)], 0)
        }),
        ("owned", octuples, &|window| {
            window.of_notes(0, |note| window.cover.owned.contains(&note).into())
        }),
        ("song", octuples, &|window| window.of_notes(NO_NOTE, |_| window.number as i64)),
        ("track", octuples, &|window| window.of_origins(|note| note.track.into())),
        ("onset", octuples, &|window| window.of_origins(|note| note.onset as i64)),
        ("pitch", octuples, &|window| window.of_origins(|note| note.pitch.into())),
    ];
    let shapes = arrays.map(|(name, width, _)| (name.to_owned(), vec![windows.len(), width]));
    let mut file = VectorFile::for_integers(path, &shapes, metadata)?;
    for (_, width, row) in arrays {
        for window in windows {
            let (values, padding) = row(window);
            file.write_integers(values.into_iter().chain(repeat(padding)).take(width))?;
        }
    }
    Ok(file.finish())
}
