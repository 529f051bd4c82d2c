//! What the MusicBERT tasks share: songs read straight from MIDI files, and the making of batches.

use std::path::Path;

use ferroseq_data::music::{Collection, Duplicates, FIELDS, Reach, Song, Split};
use ferroseq_data::{Batches, Overlong, checksum, shuffle};
use ferroseq_model::{Description, ModelFile, MusicBertConfig, Resolver, Settings};

use crate::{Error, ErrorKind, Result, SplitPlan};

/// The setting that says which songs were split.
const SPLIT_SONGS: &str = "dealt_songs";

/// Each song is in memory once, at twelve bytes a note. Copies in another key are left out too, or
/// one might be trained on and the other held out.
pub(super) fn read_songs(path: &Path) -> Result<Vec<Song>> {
    let collection = Collection::read(&[path.to_owned()], Reach::Whole, Duplicates::SameIntervals)?;
    collection.log_account(5);
    Ok(collection.songs)
}

/// How songs are assigned to splits when no table says.
pub(super) struct SplitRule {
    percent: f64,
    seed: u32,
}

impl SplitRule {
    pub(super) fn read(reader: &mut Resolver, default_percent: f64) -> Result<Self> {
        let percent = reader.value("held_out", default_percent)?;
        if !(0.0..50.0).contains(&percent) {
            return Err(Resolver::invalid("held_out", percent, "give a percentage below 50"));
        }
        Ok(Self { percent, seed: reader.value("split_seed", 1)? })
    }

    /// Notes which songs there are, since other songs would be split differently.
    pub(super) fn record(songs: &[Song], reader: &mut Resolver) {
        // A file may be renamed or moved; the songs' order and lengths decide.
        let sum = checksum(songs.iter().map(|song| song.notes.len() as u32));
        reader.record(SPLIT_SONGS, format!("{} songs, checksum {sum:08x}", songs.len()));
    }

    pub(super) fn assign(&self, count: usize) -> Vec<Split> {
        Split::assign(count, self.percent, self.seed)
    }
}

/// Warns if the task of `now` is the one that `file` was trained on, but has other songs.
pub(super) fn warn_of_other_songs(file: &ModelFile, now: &Description) -> Result<()> {
    let trained = file.description();
    let has_same_task = trained.task() == now.task();
    if let Some(then) = trained.settings.get::<String>(SPLIT_SONGS)?
        && let Some(now) = now.settings.get::<String>(SPLIT_SONGS)?
        && has_same_task
        && then != now
    {
        log::warn!(
            "{} was trained on other songs ({then}; now {now}); any that it has seen may now be held out, and flatter its scores",
            file.path().display()
        );
    }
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
