//! A split's clips and labels, checked against each other and against the files before any is trained on.

use std::cmp::Reverse;

use ferroseq_data::speech::{Labels, Manifest, duration};
use ferroseq_data::{Batches, Dictionary, InputError, check_cancelled, checksum, shuffle};
use ferroseq_model::HubertConfig;
use rayon::prelude::*;

use super::options::DataOptions;
use crate::{Error, Result, SplitPlan};

/// Sound and labels may differ by less than this many seconds.
const TOLERANCE: f64 = 0.1;
/// AV-HuBERT leaves out clips whose labels are out of step, and its usual data has a few.
const USUAL_SHARE_OUT_OF_STEP: f64 = 0.01;
/// So many clips that are left out are named.
const MOST_NAMED: usize = 10;

/// An example is an index among the clips that are kept.
pub(super) struct Corpus {
    pub(super) manifest: Manifest,
    labels: Vec<Labels>,
    /// Each example's clip in the manifest.
    clips: Vec<u32>,
    /// Whether sizes are frames, and not samples.
    counts_frames: bool,
}

impl Corpus {
    /// `sets` has each set of labels' name and dictionary.
    pub(super) fn load(
        manifest: Manifest,
        split: &str,
        sets: &[(String, Dictionary)],
        options: &DataOptions,
        model: &HubertConfig,
    ) -> Result<Self> {
        let counts_frames = model.input.picture_side().is_some();
        if counts_frames {
            manifest.require_video()?;
        }
        let read = |(name, dictionary): &(String, Dictionary)| {
            Labels::read(
                &options.label_folder.join(format!("{split}.{name}")),
                dictionary,
                &manifest,
            )
        };
        let labels = sets.iter().map(read).collect::<ferroseq_data::Result<_>>()?;
        let clips = (0..manifest.clips.len() as u32).collect();
        let mut corpus = Self { manifest, labels, clips, counts_frames };
        // A wrong sample rate would otherwise show as clips that are short, or labels that are long.
        if let Err(error) = corpus.check_files(0, options, model)
            && !options.skips_faults
            && options.kept_sizes.contains(&corpus.size(0))
        {
            return Err(error.into());
        }
        corpus.keep_sizes(options, model)?;
        corpus.keep_labels_in_step(options, model)?;
        corpus.keep_whole_files(options, model)?;
        let steps: usize = (0..corpus.count() as u32).map(|example| corpus.size(example)).sum();
        let length = duration(steps as f64 / f64::from(model.input.sample_rate));
        log::info!(
            "{}: {} of {} clips, {length}",
            corpus.manifest.path().display(),
            corpus.count(),
            corpus.manifest.clips.len()
        );
        Ok(corpus)
    }

    pub(super) fn count(&self) -> usize {
        self.clips.len()
    }

    /// An example's clip in the manifest.
    pub(super) fn clip(&self, example: u32) -> usize {
        self.clips[example as usize] as usize
    }

    /// Its length, in the model's steps.
    pub(super) fn size(&self, example: u32) -> usize {
        let clip = &self.manifest.clips[self.clip(example)];
        if self.counts_frames { clip.frames } else { clip.samples }
    }

    /// Its labels in each set.
    pub(super) fn labels(&self, example: u32) -> impl Iterator<Item = &[u16]> {
        self.labels.iter().map(move |labels| labels.of(self.clip(example)))
    }

    /// It changes with the clips' lengths and with their labels.
    pub(super) fn checksum(&self) -> u32 {
        let of_example = |example: u32| {
            checksum(
                self.labels(example)
                    .flatten()
                    .map(|&id| id.into())
                    .chain([self.size(example) as u32]),
            )
        };
        checksum((0..self.count() as u32).into_par_iter().map(of_example).collect::<Vec<_>>())
    }

    fn keep(&mut self, mut is_kept: impl FnMut(&Self, u32) -> bool) {
        let kept = (0..self.count() as u32).filter(|&example| is_kept(self, example));
        self.clips = kept.map(|example| self.clips[example as usize]).collect();
    }

    fn keep_sizes(&mut self, options: &DataOptions, model: &HubertConfig) -> Result<()> {
        let sizes = || (0..self.count() as u32).map(|example| self.size(example));
        let [shortest, longest] = [sizes().min(), sizes().max()].map(Option::unwrap_or_default);
        self.keep(|corpus, example| options.kept_sizes.contains(&corpus.size(example)));
        let (unit, upper) = if self.counts_frames {
            ("frames", "--max-sample-size")
        } else {
            ("samples", "--max-keep-size")
        };
        if self.clips.is_empty() {
            return Err(Error::settings(
                format!(
                    "no clip of {} is kept: they have from {shortest} to {longest} {unit}",
                    self.manifest.path().display()
                ),
                format!("check --min-sample-size and {upper}"),
            ));
        }
        if model.frames_of(options.crop_limit) == 0 {
            return Err(Error::settings(
                format!(
                    "clips are cropped to {} {unit}, too few for one frame",
                    options.crop_limit
                ),
                "raise --max-sample-size, or for AV-HuBERT --max-trim-sample-size",
            ));
        }
        let too_short = |example: u32| {
            let size = self.size(example);
            let message = || {
                format!(
                    "{}: its {size} {unit} are too few for one frame",
                    self.manifest.place(self.clip(example))
                )
            };
            (model.frames_of(size) == 0)
                .then(|| (example, InputError::new(message(), "raise --min-sample-size")))
        };
        let faults = (0..self.count() as u32).filter_map(too_short).collect();
        self.leave_out(faults, options.skips_faults)
    }

    fn keep_labels_in_step(&mut self, options: &DataOptions, model: &HubertConfig) -> Result<()> {
        let seconds = |example: u32| self.size(example) as f64 / f64::from(model.input.sample_rate);
        let is_in_step = |example: u32, count: usize, rate: f64| {
            let gap = (seconds(example) - count as f64 / rate).abs();
            gap < TOLERANCE || gap == TOLERANCE && !self.counts_frames
        };
        let examples = || 0..self.count() as u32;
        let mut faults = Vec::new();
        for labels in &self.labels {
            let count = |example: u32| labels.of(self.clip(example)).len();
            let total: usize = examples().map(count).sum();
            let found = total as f64 / examples().map(seconds).sum::<f64>();
            // A clip's last window is cut off, so a little fewer labels are found than the rate would make.
            let fits_most = |rate: &f64| {
                2 * examples().filter(|&example| is_in_step(example, count(example), *rate)).count()
                    > self.count()
            };
            let help = match [options.label_rate, 100.0, 50.0, 25.0, found.round()]
                .into_iter()
                .find(fits_most)
            {
                Some(rate) if rate != options.label_rate => {
                    format!("most clips fit --label-rate {rate} (model.label_rate={rate})")
                }
                _ => "make the labels again from this manifest".to_owned(),
            };
            for example in examples()
                .filter(|&example| !is_in_step(example, count(example), options.label_rate))
            {
                let clip = self.clip(example);
                let message = format!(
                    "{}: {} labels last {:.2} s at a label rate of {}, but their clip, {}, lasts {:.2} s",
                    labels.place(clip),
                    count(example),
                    count(example) as f64 / options.label_rate,
                    options.label_rate,
                    self.manifest.place(clip),
                    seconds(example)
                );
                faults.push((example, InputError::new(message, &help)));
            }
        }
        faults.sort_by_key(|fault| fault.0);
        faults.dedup_by_key(|fault| fault.0);
        let is_usual = self.counts_frames
            && faults.len() as f64 <= USUAL_SHARE_OUT_OF_STEP * self.count() as f64;
        self.leave_out(faults, options.skips_faults || is_usual)
    }

    fn check_files(
        &self,
        example: u32,
        options: &DataOptions,
        model: &HubertConfig,
    ) -> ferroseq_data::Result<()> {
        let rate = options.has_sound.then(|| model.input.sound_rate());
        let side = model.input.picture_side().filter(|_| options.has_video);
        self.manifest.check_clip(self.clip(example), rate, side)
    }

    fn keep_whole_files(&mut self, options: &DataOptions, model: &HubertConfig) -> Result<()> {
        const MANY: usize = 10_000;
        if self.count() > MANY {
            log::info!(
                "checking the files of the {} clips in {}",
                self.count(),
                self.manifest.path().display()
            );
        }
        let mut faults = Vec::new();
        for first in (0..self.count()).step_by(MANY) {
            check_cancelled()?;
            let examples = (first as u32..self.count().min(first + MANY) as u32).into_par_iter();
            faults.par_extend(examples.filter_map(|example| {
                Some((example, self.check_files(example, options, model).err()?))
            }));
        }
        self.leave_out(faults, options.skips_faults)
    }

    /// Leaves the examples with `faults` out, if that `is_allowed` and most remain, and else fails.
    fn leave_out(&mut self, faults: Vec<(u32, InputError)>, is_allowed: bool) -> Result<()> {
        let Some((_, first)) = faults.first() else { return Ok(()) };
        let are_few = 2 * faults.len() <= self.count();
        if !(is_allowed && are_few) {
            let others = match faults.len() {
                1 => String::new(),
                count => format!("; {count} of the {} clips have such a fault", self.count()),
            };
            let skipping =
                if are_few { "; --skip-invalid-lines leaves such clips out" } else { "" };
            return Err(Error::new(
                first.kind(),
                format!("{first}{others}"),
                format!("{}{skipping}", first.help()),
            ));
        }
        for (_, fault) in faults.iter().take(MOST_NAMED) {
            log::warn!("{fault}; it is left out");
        }
        if faults.len() > MOST_NAMED {
            log::warn!("so are {} more clips", faults.len() - MOST_NAMED);
        }
        self.keep(|_, example| faults.binary_search_by_key(&example, |fault| fault.0).is_err());
        Ok(())
    }

    /// fairseq's batches: the longest clips first. Among those of one size, a permutation gives each
    /// clip its rank, where other tasks take it for their order.
    pub(super) fn batches(&self, plan: &SplitPlan<'_>, options: &DataOptions) -> Result<Batches> {
        let mut order: Vec<u32> = (0..self.count() as u32).collect();
        let mut ranks = order.clone();
        shuffle(&mut ranks, plan.seed);
        order.sort_by_key(|&example| Reverse((self.size(example), ranks[example as usize])));
        let limit = if options.pads { usize::MAX } else { options.crop_limit };
        let tokens: Vec<usize> =
            order.iter().map(|&example| self.size(example).min(limit)).collect();
        if tokens[0].min(options.crop_limit) > plan.longest_example() {
            return Err(Error::settings(
                format!(
                    "{}: its size is {}, and --max-tokens is {}",
                    self.manifest.place(self.clip(order[0])),
                    tokens[0],
                    plan.longest_example()
                ),
                "raise --max-tokens, or crop the clips with --max-sample-size (for AV-HuBERT, --max-trim-sample-size)",
            ));
        }
        Ok(Batches::new(order, |position| tokens[position], plan.limits))
    }
}
