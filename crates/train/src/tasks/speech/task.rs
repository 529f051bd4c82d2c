//! The task: masked prediction of cluster labels.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use ferroseq_data::speech::{Manifest, Noise, read_label_dictionary};
use ferroseq_data::{Batches, Dictionary, Draws};
use ferroseq_model::{
    Description, Hubert, HubertConfig, HubertKind, Layout, Objective, Resolver, Settings,
    label_names, label_role,
};

use super::collate::Collator;
use super::corpus::Corpus;
use super::loader::{Loader, VideoCache, Visit};
use super::losses::Losses;
use super::options::{DataOptions, DrawOptions, LossOptions, Options, read_unimplemented};
use super::plan::{Plan, Planner};
use super::read_ahead::ReadAhead;
use crate::tasks::{Drawn, Visiting};
use crate::{Error, Job, Meters, Outcome, Result, Size, SplitPlan, Task, Totals};

pub(super) struct Pretraining {
    data: PathBuf,
    options: Options,
    /// Each set of labels' name and dictionary.
    sets: Vec<(String, Dictionary)>,
    /// Their rows among the classes of all.
    classes: Vec<Range<usize>>,
    model: Hubert,
    layout: Layout,
    description: Description,
    splits: HashMap<String, ReadAhead<Loader>>,
    has_cut_batch_norm: Cell<bool>,
}

/// Validation is epoch 0.
fn epoch_of(visiting: Visiting<'_>) -> u32 {
    if visiting.is_training { visiting.epoch } else { 0 }
}

impl Pretraining {
    /// `flags` are those of the `settings` that the user has given.
    pub(super) fn new(
        kind: HubertKind,
        data: &Path,
        mut settings: Settings,
        flags: &Settings,
    ) -> Result<Self> {
        let mut reader = Resolver::new(&settings);
        read_unimplemented(&mut reader, kind, flags)?;
        let unsized_model = HubertConfig::from_settings(kind, &settings)?;
        let draws = DrawOptions::read(&mut reader, kind, &unsized_model)?;
        let options = Options {
            loss: LossOptions::read(&mut reader, kind, draws.masks_any_frame())?,
            draws,
            data: DataOptions::read(&mut reader, kind, data)?,
            fixes_faults: reader.value("fix_faults", false)?,
        };
        let names = label_names(&settings)?.filter(|names| !names.is_empty()).ok_or_else(|| {
            Error::settings(
                "no labels are named",
                "add --labels km, for the files SPLIT.km and dict.km.txt",
            )
        })?;
        reader.record("labels", names.clone());

        let mut description = Description::default();
        let mut sets = Vec::new();
        let mut classes: Vec<Range<usize>> = Vec::new();
        for (set, name) in names.into_iter().enumerate() {
            let dictionary = read_label_dictionary(&options.data.label_folder, &name)?;
            let first = classes.last().map_or(0, |earlier| earlier.end);
            classes.push(first..first + dictionary.size());
            description.dictionaries.insert(label_role(set), dictionary.clone());
            sets.push((name, dictionary));
        }
        settings.set(HubertConfig::CLASSES, classes.last().map(|last| last.end));
        let mut layout = Layout::default();
        let model = Hubert::new(HubertConfig::from_settings(kind, &settings)?, &mut layout);
        description.family = Some(kind.arch().to_owned());
        description.settings = reader.finish();
        description.settings.extend(model.config().settings().clone());
        description.settings.set("task", kind.task());
        Ok(Self {
            data: data.to_owned(),
            options,
            sets,
            classes,
            model,
            layout,
            description,
            splits: HashMap::new(),
            has_cut_batch_norm: Cell::new(false),
        })
    }

    fn losses(&self) -> Losses<'_> {
        Losses { options: &self.options, sets: self.sets.len() }
    }

    fn plan(&self, visiting: Visiting<'_>, examples: &[u32], generator: &mut Draws) -> Plan {
        let loader = self.splits[visiting.split].source();
        let planner = Planner {
            corpus: &loader.corpus,
            options: &self.options,
            model: self.model.config(),
            seed: loader.seed,
        };
        planner.plan(examples, epoch_of(visiting), generator)
    }
}

impl Task for Pretraining {
    fn description(&self) -> Description {
        self.description.clone()
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn load(&mut self, plan: &SplitPlan<'_>) -> Result<Batches> {
        let data = &self.options.data;
        let config = self.model.config();
        let manifest = Manifest::read(&Manifest::path_of(&self.data, plan.name))?;
        let corpus = Corpus::load(manifest, plan.name, &self.sets, data, config)?;
        let batches = corpus.batches(plan, data)?;
        if plan.is_training {
            let settings = &mut self.description.settings;
            settings.set(
                "training_data",
                format!("{} clips, checksum {:08x}", corpus.count(), corpus.checksum()),
            );
        }
        let noise = data.noise.as_ref().map(|noise| {
            Noise::open(
                &Manifest::path_of(&noise.folder, plan.name),
                noise.probability,
                noise.count,
                noise.ratio.clone(),
            )
        });
        // Validation is a small part of a run's decoding.
        let room =
            if plan.is_training { data.video_cache_bytes } else { data.video_cache_bytes / 8 };
        let loader = Loader {
            corpus,
            input: config.input,
            has_sound: data.has_sound,
            cache: data.has_video.then(|| VideoCache::with_room(room)),
            noise: noise.transpose()?,
            seed: plan.seed,
        };
        self.splits.insert(plan.name.to_owned(), ReadAhead::new(loader));
        Ok(batches)
    }

    fn size(&self, split: &str, example: u32) -> Size {
        let tokens =
            self.splits[split].source().corpus.size(example).min(self.options.data.crop_limit);
        Size { tokens, activations: self.model.activations(tokens) }
    }

    fn draw(
        &self,
        visiting: Visiting<'_>,
        examples: &[u32],
        generator: &mut Draws,
    ) -> Option<Drawn> {
        let plan = self.plan(visiting, examples, generator);
        let skipped =
            (0..self.model.config().layers()).filter(|layer| !plan.layers.contains(layer));
        Some(Drawn {
            skipped_modules: skipped.map(Hubert::layer_name).collect(),
            plan: Box::new(plan),
        })
    }

    fn read_ahead(&self, visiting: Visiting<'_>, examples: &mut dyn Iterator<Item = u32>) {
        let epoch = epoch_of(visiting);
        self.splits[visiting.split]
            .expect(examples.map(|example| Visit { example, epoch }).collect());
    }

    fn accumulator_size(&self) -> usize {
        self.model.accumulator_size()
    }

    fn run(&self, job: &Job<'_>) -> Result<Outcome> {
        // A trial of the memory has drawn nothing, and must not skip anything either.
        let trial;
        let plan: &Plan = match job.drawn.and_then(|drawn| drawn.plan.downcast_ref()) {
            Some(plan) => plan,
            None => {
                let visiting = Visiting { split: job.split, epoch: job.epoch, is_training: false };
                trial = self.plan(visiting, job.examples, &mut Draws::new(0));
                &trial
            }
        };
        let first = plan.rows.iter().position(|row| row.example == job.examples[0]);
        let rows = &plan.rows[first.expect("a job is a part of its batch")..][..job.examples.len()];
        let outcome = self.losses().outcome(rows);
        if plan.frames == 0 {
            return Ok(outcome);
        }
        if rows.len() < plan.rows.len()
            && plan.has_video
            && job.is_training()
            && !self.has_cut_batch_norm.replace(true)
        {
            log::warn!(
                "batch norm sees one micro-batch at a time, so the updates differ from those of whole batches"
            );
        }

        let collator = Collator {
            plan,
            rows,
            clips: &self.splits[job.split],
            options: &self.options,
            model: self.model.config(),
        };
        // The penalty is a mean over the whole batch's frames, times that one's sample size.
        let sample_size = self.losses().outcome(&plan.rows).counts.sample_size;
        let objective = Objective {
            predictions: &collator.predictions(self.sets.len()),
            classes: &self.classes,
            penalty_per_frame: self.options.loss.penalty_weight * sample_size as f64
                / (plan.rows.len() * plan.frames) as f64,
        };
        self.model.add_losses(
            job.pass,
            &collator.batch()?,
            objective,
            job.loss_scale,
            job.accumulator(),
        )?;
        Ok(outcome)
    }

    fn measure(&self, totals: &Totals, meters: &mut Meters) {
        self.losses().measure(totals, meters);
    }

    fn report(&self, meters: &Meters) -> Vec<(String, f64)> {
        self.losses().report(meters)
    }
}
