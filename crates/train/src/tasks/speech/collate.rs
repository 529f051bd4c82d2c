//! Making the model's batch, and its targets, from some rows of a plan.

use std::collections::{BTreeMap, BTreeSet};

use ferroseq_data::PAD;
use ferroseq_data::speech::{Crop, Video};
use ferroseq_model::{HubertConfig, Predictions, SpeechBatch};
use rayon::prelude::*;

use super::loader::{Loaded, Loader, Purpose, Visit};
use super::options::Options;
use super::plan::{Plan, Row};
use super::read_ahead::ReadAhead;
use crate::Result;

/// A whole batch or a micro-batch.
pub(super) struct Collator<'a> {
    pub(super) plan: &'a Plan,
    pub(super) rows: &'a [Row],
    pub(super) clips: &'a ReadAhead<Loader>,
    pub(super) options: &'a Options,
    pub(super) model: &'a HubertConfig,
}

impl Collator<'_> {
    fn visit(&self, example: u32) -> Visit {
        Visit { example, epoch: self.plan.epoch }
    }

    pub(super) fn batch(&self) -> Result<SpeechBatch> {
        let plan = self.plan;
        let clips = self.load()?;
        let of_rows = |part: fn(&Row) -> &Vec<u32>| {
            let is_empty = self.rows.iter().all(|row| part(row).is_empty());
            if is_empty {
                Vec::new()
            } else {
                self.rows.iter().map(|row| part(row).clone()).collect()
            }
        };
        Ok(SpeechBatch {
            ids: self.rows.iter().map(|row| row.example).collect(),
            steps: plan.steps,
            sound: plan.has_sound.then(|| self.sound(&clips)),
            pictures: plan.has_video.then(|| self.pictures(&clips)).transpose()?,
            frames: plan.frames,
            real_frames: self.rows.iter().map(|row| row.real_frames).collect(),
            masked: if plan.masks_with_zeros(self.model) {
                Vec::new()
            } else {
                of_rows(|row| &row.masked)
            },
            masked_channels: of_rows(|row| &row.masked_channels),
            layers: plan.layers.clone(),
        })
    }

    /// The rows' clips, and those whose frames they show.
    fn load(&self) -> Result<BTreeMap<u32, Loaded>> {
        let showing =
            self.rows.iter().filter(|row| self.plan.has_video && !row.shown_frames.is_empty());
        let shown = showing.map(|row| &self.plan.rows[row.shown_row]);
        let examples: BTreeSet<u32> =
            self.rows.iter().chain(shown).map(|row| row.example).collect();
        let take = |example: u32| Ok((example, self.clips.take(self.visit(example))?));
        // Collected first, so that the fault that is reported is always the same.
        examples.into_par_iter().map(take).collect::<Vec<_>>().into_iter().collect()
    }

    fn sound(&self, clips: &BTreeMap<u32, Loaded>) -> Vec<f32> {
        let width = self.model.input.sound_width();
        let mut values = vec![0.0; self.rows.len() * self.plan.steps * width];
        for (target, row) in values.chunks_mut(self.plan.steps * width).zip(self.rows) {
            let whole = clips[&row.example].sound.as_deref().unwrap_or_default();
            target[..row.steps.len() * width]
                .copy_from_slice(&whole[row.steps.start * width..row.steps.end * width]);
            if self.plan.masks_with_zeros(self.model) {
                row.masked
                    .iter()
                    .for_each(|&step| target[step as usize * width..][..width].fill(0.0));
            }
        }
        values
    }

    fn crop(&self, example: u32, video: &Video, side: usize) -> Result<Crop> {
        let loader = self.clips.source();
        let mut crop = video
            .header
            .centre(side, &loader.corpus.manifest.video(loader.corpus.clip(example)))?;
        if self.options.data.augments_video && self.plan.epoch > 0 {
            let mut draws = self.visit(example).draws(loader.seed, Purpose::Picture);
            crop.left = draws.below(video.header.width - side + 1);
            crop.top = draws.below(video.header.height - side + 1);
            crop.is_mirrored = draws.uniform() < 0.5;
        }
        Ok(crop)
    }

    fn pictures(&self, clips: &BTreeMap<u32, Loaded>) -> Result<Vec<f32>> {
        let plan = self.plan;
        let side = self.model.input.picture_side().unwrap_or(1);
        let levels = self.model.input.grey_levels();
        let mut videos = BTreeMap::new();
        for (&example, video) in
            clips.iter().filter_map(|(example, clip)| Some((example, clip.video.as_deref()?)))
        {
            videos.insert(example, (video, self.crop(example, video, side)?));
        }
        let mut values = vec![0.0; self.rows.len() * plan.steps * side * side];
        values.par_chunks_mut(side * side).enumerate().for_each(|(index, picture)| {
            let own = &self.rows[index / plan.steps];
            let step = index % plan.steps;
            let (row, step) = match own.masked_video.binary_search(&(step as u32)) {
                Err(_) => (own, step),
                Ok(_) if plan.masks_with_zeros(self.model) => return,
                Ok(place) => (&plan.rows[own.shown_row], own.shown_frames[place] as usize),
            };
            if step < row.steps.len() {
                let (video, crop) = videos[&row.example];
                video.crop_frame(row.steps.start + step, crop, &levels, picture);
            }
        });
        Ok(values)
    }

    /// Those of the masked frames, and of the others.
    pub(super) fn predictions(&self, sets: usize) -> [Predictions; 2] {
        let corpus = &self.clips.source().corpus;
        std::array::from_fn(|index| {
            let term = self.options.loss.terms[index];
            let mut wanted = Predictions {
                rows: Vec::new(),
                targets: vec![Vec::new(); sets],
                weight: term.weight,
            };
            if !term.is_measured {
                return wanted;
            }
            let mut first_row = 0;
            for row in self.rows {
                let frames = &row.predicted[index];
                wanted.rows.extend(frames.iter().map(|frame| first_row + frame));
                for ((targets, all), own) in
                    wanted.targets.iter_mut().zip(corpus.labels(row.example)).zip(&row.labels)
                {
                    let target = |&frame: &u32| {
                        all[own.clone()].get(self.plan.label_of(frame)).map_or(PAD, |&id| id.into())
                    };
                    targets.extend(frames.iter().map(target));
                }
                first_row += row.real_frames as u32;
            }
            wanted
        })
    }
}
