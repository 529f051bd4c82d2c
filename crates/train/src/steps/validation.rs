//! Measuring a model on a split that it is not trained on.

use ferroseq_data::{
    Batches, advance_progress, check_cancelled, check_mapped_files, start_progress,
};
use ferroseq_model::{Budget, Compute, ModelFile, Parameters, Pass};

use super::accumulator::Accumulator;
use super::generator::Generator;
use super::micro_batches::MicroBatcher;
use crate::distributed::ProcessGroup;
use crate::logging::Window;
use crate::tasks::Visiting;
use crate::{
    BatchOptions, BestOptions, Error, ErrorKind, Job, Meters, Observer, Record, Result, SplitPlan,
    Stage, Task, Totals, TrainOptions,
};

/// A split that is ready to be validated on.
pub(crate) struct ValidationSplit {
    pub(crate) name: String,
    pub(crate) batches: Batches,
}

/// Who validates, and with what.
#[derive(Clone, Copy)]
pub(crate) struct Validator<'a> {
    pub(crate) task: &'a dyn Task,
    pub(crate) parameters: &'a Parameters,
    pub(crate) group: &'a ProcessGroup,
    pub(crate) batcher: MicroBatcher,
}

/// What came of validating on a split.
pub(crate) enum Validated {
    Done(Window),
    /// Some rank was asked to stop, for this reason.
    Interrupted(String),
}

/// One rank's part of a validation.
#[derive(serde::Serialize, serde::Deserialize)]
struct Shard {
    /// For each of its batches.
    totals: Vec<Totals>,
    interruption: Option<String>,
}

impl ValidationSplit {
    /// Loads the splits that a run validates on.
    pub(crate) fn load_for_training(
        task: &mut dyn Task,
        options: &TrainOptions,
    ) -> Result<Vec<Self>> {
        let validation = &options.validation;
        if validation.disable_validation {
            return Ok(Vec::new());
        }
        let mut batching = options.batching.clone();
        batching.max_tokens = validation.max_tokens_valid.or(batching.max_tokens);
        batching.batch_size = validation.batch_size_valid.or(batching.batch_size);
        Self::load_all(
            task,
            &validation.valid_subset,
            &batching,
            validation.combine_valid_subsets,
            options.seed,
        )
    }

    /// Loads each split that `names` lists, separated by commas.
    fn load_all(
        task: &mut dyn Task,
        names: &str,
        batching: &BatchOptions,
        combine: bool,
        seed: u32,
    ) -> Result<Vec<Self>> {
        let load = |name: &str| {
            let plan = SplitPlan {
                name,
                is_training: false,
                combine,
                limits: batching.limits(),
                overlong: batching.overlong(),
                seed,
            };
            let batches = task.load(&plan)?;
            if batches.count() == 0 {
                return Err(Error::input(
                    format!("the split {name} is empty"),
                    "name another with --valid-subset",
                ));
            }
            Ok(Self { name: name.to_owned(), batches })
        };
        names.split(',').map(load).collect()
    }

    /// Each rank runs its shard of the first `most_batches`, and all get the whole.
    pub(crate) fn run(
        &self,
        validator: Validator<'_>,
        generator: &mut Generator,
        epoch: u32,
        most_batches: usize,
        interruption: impl Fn() -> Option<String>,
    ) -> Result<Validated> {
        let Validator { task, parameters, group, mut batcher } = validator;
        let mut window = Window::new(Meters::for_validation());
        let mut totals = Vec::new();
        let visiting = Visiting { split: &self.name, epoch, is_training: false };
        let batches = || self.batches.iter().take(most_batches);
        let drawn = generator.draw(task, visiting, batches());
        task.read_ahead(visiting, &mut group.shard(batches()).flatten().copied());
        for (examples, drawn) in group.shard(batches().zip(&drawn)) {
            if interruption().is_some() {
                break;
            }
            check_cancelled()?;
            advance_progress(1);
            group.check_alive()?;
            check_mapped_files()?;
            totals.push(loop {
                let accumulator = Accumulator::new(task, parameters.compute())?;
                let mut job = Job::new(
                    &self.name,
                    examples,
                    epoch,
                    Pass::inference(parameters),
                    &accumulator.of_task,
                );
                job.drawn = drawn.as_ref();
                if let Some(outcome) = batcher.run(task, &job)? {
                    break accumulator.read(outcome)?.0;
                }
            });
        }
        let shards = group.all_gather(Shard { totals, interruption: interruption() })?;
        if let Some(reason) = shards.iter().find_map(|shard| shard.interruption.clone()) {
            return Ok(Validated::Interrupted(reason));
        }
        // Summing in the order of the batches gives the same bits with any number of ranks.
        for totals in
            (0..).map_while(|batch| shards[batch % group.size].totals.get(batch / group.size))
        {
            window.add(task, totals);
        }
        Ok(Validated::Done(window))
    }

    pub(crate) fn record(&self, task: &dyn Task, window: &Window) -> Record {
        Record {
            epoch: None,
            stage: Stage::Summary(self.name.clone()),
            values: window.report(task, false),
            confusion: task.confusion(&window.meters),
        }
    }
}

/// Fails unless validation reports the metric that decides what is best.
pub(crate) fn check_metric(task: &dyn Task, best: &BestOptions) -> Result<()> {
    let metric = &best.best_checkpoint_metric;
    let known: Vec<_> =
        task.report(&Meters::for_validation()).into_iter().map(|(key, _)| key).collect();
    let is_a_score = ["bleu", "accuracy", "f1", "roc_auc", "map", "hits@", "r2", "pearson"]
        .iter()
        .any(|score| metric.starts_with(score));
    if is_a_score && !best.maximize_best_checkpoint_metric {
        log::warn!("the lowest {metric} will count as best; add --maximize-best-checkpoint-metric");
    }
    if known.contains(metric) {
        return Ok(());
    }
    Err(Error::settings(
        format!("validation reports no {metric} for --best-checkpoint-metric"),
        format!("choose one of {}; for bleu, add --eval-bleu", known.join(", ")),
    ))
}

/// Loads the weights of `file` and gives `observer` a record for each of the comma-separated `splits`.
pub fn validate(
    task: &mut dyn Task,
    file: &ModelFile,
    splits: &str,
    batching: &BatchOptions,
    compute: &Compute,
    observer: &mut dyn Observer,
) -> Result<()> {
    validate_with_seed(task, file, splits, batching, None, compute, observer)
}

/// The same, with a `seed` in place of the file's.
pub fn validate_with_seed(
    task: &mut dyn Task,
    file: &ModelFile,
    splits: &str,
    batching: &BatchOptions,
    seed: Option<u32>,
    compute: &Compute,
    observer: &mut dyn Observer,
) -> Result<()> {
    batching.check()?;
    let seed = seed.or(file.description().settings.get("seed")?).unwrap_or(1);
    let splits = ValidationSplit::load_all(task, splits, batching, false, seed)?;
    let batcher = MicroBatcher::within(
        Budget::for_inference(task.layout(), compute)?,
        task.layout(),
        compute,
    );
    let parameters = file.load_for_inference(task.layout().clone(), compute)?;
    let validator =
        Validator { task, parameters: &parameters, group: &ProcessGroup::alone(), batcher };
    start_progress(splits.iter().map(|split| split.batches.count()).sum(), "batch");
    let generator = &mut Generator::new(seed);
    for split in &splits {
        if let Validated::Done(mut window) =
            split.run(validator, generator, 1, usize::MAX, || None)?
        {
            window.count_as_one_batch();
            check_mapped_files()?;
            let record = split.record(task, &window);
            if record.get("loss").is_some_and(|loss| !loss.is_finite()) {
                return Err(Error::new(
                    ErrorKind::Diverged,
                    format!(
                        "the loss of {} on {} is not finite",
                        file.path().display(),
                        split.name
                    ),
                    "its values overflow; leave out --fp16, or use an earlier checkpoint",
                ));
            }
            observer.record(&record)?;
        }
    }
    Ok(())
}
