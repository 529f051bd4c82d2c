//! What the MusicBERT tasks share: songs read straight from MIDI files, and the making of batches.

use std::path::Path;

use ferroseq_data::music::{
    Collection, Duplicates, FIELDS, Moves, Reach, Song, Split, SplitBy, SplitRule, window_count,
};
use ferroseq_data::{Batches, Dictionary, Overlong, checksum, shuffle};
use ferroseq_model::{
    Description, Family, ModelFile, MusicBert, MusicBertConfig, MusicBertFamily, Resolver, Settings,
};
use rayon::prelude::*;

use super::classes::LABELS;
use crate::{Error, ErrorKind, Result, SplitPlan};

/// The setting that says which songs were split.
pub(super) const SPLIT_SONGS: &str = "dealt_songs";

/// The settings that decide which songs are trained on.
const SPLIT_SETTINGS: [&str; 9] = [
    "held_out",
    "split_seed",
    "split_by",
    "keep_duplicates",
    "label_column",
    "group_column",
    "fold_column",
    "valid_fold",
    "test_fold",
];

pub(super) fn read_split_by(reader: &mut Resolver) -> Result<SplitBy> {
    reader.choice(
        "split_by",
        "content",
        &[("content", SplitBy::Content), ("order", SplitBy::Order)],
    )
}

/// Copies in another key are left out too, or one might be trained on and the other held out.
pub(super) fn read_duplicates(reader: &mut Resolver) -> Result<Duplicates> {
    let keeps = reader.optional("keep_duplicates")? == Some(true);
    Ok(if keeps { Duplicates::Keep } else { Duplicates::SameIntervals })
}

/// Each song is in memory once, at twelve bytes a note.
pub(super) fn read_songs(path: &Path, reader: &mut Resolver) -> Result<Collection> {
    let duplicates = read_duplicates(reader)?;
    Ok(Collection::read_for(&[path.to_owned()], Reach::Whole, duplicates, read_split_by(reader)?)?)
}

/// Puts the notes in the order in which the model is shown them. Splits are assigned before this.
pub(super) fn arrange(songs: &mut [Song], model: &MusicBert) {
    let hidden = model.config().hidden_fields();
    if !hidden.is_empty() {
        songs.par_iter_mut().for_each(|song| song.notes = hidden.arrange(&song.notes).notes);
    }
}

/// For each training window of an epoch, its song and which of that song's it is.
pub(super) fn windows_of(songs: &[Song], members: Vec<usize>, size: usize) -> Vec<(u32, u32)> {
    let of_song = |song: usize| {
        (0..window_count(songs[song].notes.len(), size)).map(move |part| (song as u32, part as u32))
    };
    members.into_iter().flat_map(of_song).collect()
}

pub(super) fn read_moves(reader: &mut Resolver) -> Result<Moves> {
    Ok(Moves {
        transpose: reader.size("transpose", 0, 0..=127)? as u32,
        keeps_bars: reader.optional("keep_bars")? == Some(true),
        shifts_bar_lines: reader.optional("shift_bar_lines")? == Some(true),
    })
}

pub(super) fn read_tokens_per_sample(reader: &mut Resolver, model: &MusicBert) -> Result<usize> {
    reader.size("tokens_per_sample", model.config().max_tokens(), line_length(1)..=1 << 30)
}

/// What checkpoints say of a MusicBERT with these `settings`, and perhaps with `labels`.
pub(super) fn describe(settings: &Settings, labels: Option<&Dictionary>) -> Description {
    let mut description = Description::default();
    description.family = Some(MusicBertFamily.name().to_owned());
    description.settings = settings.clone();
    description.dictionaries.extend(labels.map(|labels| (LABELS.to_owned(), labels.clone())));
    description
}

/// Logs the account of a `collection`, and returns its songs.
pub(super) fn into_songs(collection: Collection) -> Vec<Song> {
    collection.log_account(5);
    collection.into_songs()
}

pub(super) fn read_split_rule(reader: &mut Resolver, default_percent: f64) -> Result<SplitRule> {
    let percent = reader.value("held_out", default_percent)?;
    if !(0.0..50.0).contains(&percent) {
        return Err(Resolver::invalid("held_out", percent, "give a percentage below 50"));
    }
    Ok(SplitRule { percent, seed: reader.value("split_seed", 1)?, by: read_split_by(reader)? })
}

/// Which songs there are. A file may be renamed or moved; the songs' order and lengths decide.
pub(super) fn describe_songs(songs: &[Song]) -> String {
    let sum = checksum(songs.iter().map(|song| song.notes.len() as u32));
    format!("{} songs, checksum {sum:08x}", songs.len())
}

pub(super) fn record_songs(songs: &[Song], reader: &mut Resolver) {
    reader.record(SPLIT_SONGS, describe_songs(songs));
}

/// The settings by which the songs of `file` were split.
pub(super) fn split_settings(file: &ModelFile) -> Settings {
    let mut settings = file.description().settings.filtered(|key| SPLIT_SETTINGS.contains(&key));
    // Release 0.1 had only this way, and did not name it.
    if file.is_native() && !settings.contains("split_by") {
        settings.set("split_by", "order");
    }
    settings
}

/// How the songs of the model in `file` were split, and which were left out as copies.
pub fn split_of(file: &ModelFile) -> Result<(SplitRule, Duplicates)> {
    let settings = split_settings(file);
    // A model of binarised data has no split of songs to keep.
    let mut reader = Resolver::new(&settings.filtered(|_| settings.contains("held_out")));
    Ok((read_split_rule(&mut reader, 1.0)?, read_duplicates(&mut reader)?))
}

/// Whether `file` was trained on the songs of `now`, if both say.
pub(super) fn has_same_songs(file: &ModelFile, now: &Description) -> Result<Option<bool>> {
    let then = file.description().settings.get::<String>(SPLIT_SONGS)?;
    Ok(then.zip(now.settings.get::<String>(SPLIT_SONGS)?).map(|(then, now)| then == now))
}

/// Warns if the task of `now` is the one that `file` was trained on, but has other songs.
pub(super) fn warn_of_other_songs(file: &ModelFile, now: &Description) -> Result<()> {
    if file.description().task() != now.task() || has_same_songs(file, now)? != Some(false) {
        return Ok(());
    }
    let stored = split_settings(file);
    let is_stable = stored.get::<String>("split_by")?.is_some_and(|by| by == "content")
        && stored.changes_to(&now.settings).is_empty();
    let songs =
        |of: &Description| of.settings.get::<String>(SPLIT_SONGS).map(Option::unwrap_or_default);
    log::warn!(
        "{} was trained on other songs ({}; now {}); {}",
        file.path().display(),
        songs(file.description())?,
        songs(now)?,
        if is_stable {
            "its scores do not compare with earlier ones"
        } else {
            "any that it has seen may now be held out, and flatter its scores"
        }
    );
    Ok(())
}

/// Shortens the windows, but not the model, until one fits a batch of `limit` tokens.
pub(super) fn fit_windows(settings: &mut Settings, limit: usize) -> Result<()> {
    let positions = MusicBertConfig::from_settings(&settings.filtered(|key| key != "num_classes"))?
        .max_tokens();
    if limit < settings.get("tokens_per_sample")?.unwrap_or(positions) {
        settings.set("max_positions", positions);
        settings.set("tokens_per_sample", limit.max(line_length(1)));
    }
    Ok(())
}

/// The indices of the songs in the split called `name`, or of `all`.
pub(super) fn members(splits: &[Split], name: &str) -> Result<Vec<usize>> {
    let members: Vec<_> =
        (0..splits.len()).filter(|&song| name == "all" || splits[song].name() == name).collect();
    if members.is_empty() {
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("none of the {} songs is in a split named {name}", splits.len()),
            "the splits are train, valid, test and all; with none held out, add --disable-validation",
        ));
    }
    log::info!("{name} has {} of the {} songs", members.len(), splits.len());
    Ok(members)
}

/// The tokens of a line with this many notes.
pub(super) fn line_length(notes: usize) -> usize {
    FIELDS * (notes + 2)
}

/// The examples in the order of a permutation's values, as fairseq's `SortDataset` has them.
pub(super) fn scrambled(count: usize, seed: u32) -> Vec<u32> {
    let mut ranks: Vec<u32> = (0..count as u32).collect();
    shuffle(&mut ranks, seed);
    let mut order = vec![0; count];
    for (example, rank) in (0..).zip(ranks) {
        order[rank as usize] = example;
    }
    order
}

/// Notes what is trained on, so that a resumed run can tell if it has changed.
pub(super) fn record_training_data(settings: &mut Settings, lengths: &[usize]) {
    let tokens: usize = lengths.iter().sum();
    settings.set("train_data", format!("{} samples, {tokens} tokens", lengths.len()));
}

/// Batches of the examples in `order`, less those longer than `longest` tokens or a training batch.
pub(super) fn batches(
    mut order: Vec<u32>,
    length: impl Fn(usize) -> usize,
    longest: usize,
    plan: &SplitPlan<'_>,
) -> Result<Batches> {
    let limit = longest.min(plan.longest_example());
    let count = order.len();
    let fits = |example: &u32| length(*example as usize) <= limit;
    if let Some(&first) = order.iter().filter(|example| !fits(example)).min() {
        let fault = format!(
            "sample {} of {} has {} tokens, and the limit is {limit}",
            first + 1,
            plan.name,
            length(first as usize)
        );
        order.retain(fits);
        if plan.overlong == Overlong::Refuse || order.is_empty() {
            return Err(Error::input(
                format!("{fault} ({} of {count} are too long)", count - order.len()),
                "raise --max-tokens or --max-positions; outside training, --skip-invalid-size-inputs-valid-test leaves such samples out",
            ));
        }
        log::warn!("skipping {} of {count} samples as too long: {fault}", count - order.len());
    }
    let lengths: Vec<_> = order.iter().map(|&example| length(example as usize)).collect();
    Ok(Batches::new(order, |position| lengths[position], plan.limits))
}
