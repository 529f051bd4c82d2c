//! The translation task: sentence pairs, the transformer, and cross-entropy.

use std::f64::consts::LN_2;
use std::rc::Rc;

use candle_core::Tensor;
use ferroseq_data::{Batches, Sides};
use ferroseq_kernels::{
    LOSS_COLUMNS, OutputLoss, RDropLosses, SampledSoftmax, add_column_sums, add_into,
};
use ferroseq_model::{
    Bridged, Description, Family, Layout, MULTILINGUAL_TASK, PairBatch, Resolver, Seq2Seq,
    Settings, Tagging, Transformer, TransformerFamily,
};

use super::SentencePairs;
use super::mixing::Mixing;
use super::options::{Options, PLAIN, SMOOTHED, SUMMED, new_model};
use super::sampled_softmax::SoftmaxSampler;
use super::sampling::SampledSplit;
use super::scores::{Sentence, ValidationScores};
use crate::logging::entry;
use crate::registry::Recorded;
use crate::{
    Counts, Criterion, Decoded, Job, Meters, Outcome, Prepared, Result, Size, SplitPlan, Task,
    TaskRequest, Totals,
};

pub(super) const NAME: &str = "translation";
/// The sums that follow the loss's own: of the added terms, and of R-Drop's divergence.
const ADDED: usize = LOSS_COLUMNS;
const DIVERGENCE: usize = LOSS_COLUMNS + 1;

/// fairseq's `translation`, and with several directions its `translation_multi_simple_epoch`.
struct Translation {
    options: Options,
    /// What the mean loss of R-Drop's passes is multiplied by.
    loss_factor: f32,
    description: Description,
    data: SentencePairs,
    /// The training split, if its subwords are sampled.
    sampled: Option<SampledSplit>,
    softmax_sampler: Option<SoftmaxSampler>,
    model: Transformer,
    layout: Layout,
    criteria: Vec<Box<dyn Criterion>>,
    scores: ValidationScores,
}

impl TaskRequest<'_> {
    /// The built-in translation task, with all of its flags, and with `terms` added to its loss.
    pub fn translation(self, terms: Vec<Box<dyn Criterion>>) -> Result<Box<dyn Task>> {
        self.translation_task(NAME, terms)
    }

    pub(super) fn translation_task(
        self,
        name: &str,
        mut terms: Vec<Box<dyn Criterion>>,
    ) -> Result<Box<dyn Task>> {
        let settings = self.settings_with_inherited()?;
        let mut reader = Resolver::new(&settings);
        let is_multilingual = name == MULTILINGUAL_TASK;
        let tagging = Tagging::read(&mut reader, is_multilingual)?;
        let mut data = if is_multilingual {
            self.multilingual_pairs(&tagging)?
        } else {
            self.pairs_of(&settings)?
        };
        self.check_tokenizer(&data.text, &settings)?;
        let mut layout = Layout::default();
        let model = match self.file {
            Some(file) => {
                let model = Transformer::of_file(file, &mut layout)?;
                model.check_dictionaries(file, data.folder().dictionaries())?;
                model
            }
            None => new_model(data.folder(), settings.clone(), self.settings, &mut layout)?,
        };
        let mut description = Description::default();
        description.family = Some(TransformerFamily.name().to_owned());

        let options = Options::read(&mut reader, model.config().settings())?;
        let scores =
            ValidationScores::read(&mut reader, &data, model.config().settings(), is_multilingual)?;
        if is_multilingual {
            let mixing = data.mixing.insert(Mixing::read(&mut reader)?);
            if self.training.is_some() {
                mixing.warn_of_idle(self.settings);
            }
        }
        description.settings.extend(model.config().settings().clone());
        description.settings.extend(reader.finish());
        description.settings.set("task", name);
        let mut record = Settings::default();
        let is_summed = options.criterion == SUMMED && !self.has_criterion(SUMMED);
        if ![PLAIN, SMOOTHED].contains(&&*options.criterion) && !is_summed {
            let (criterion, flags) = self.criterion(&options.criterion)?;
            terms.push(criterion);
            record = flags;
        }
        data.max_lengths = model.max_lengths().zip(self.max_lengths).map(|(a, b)| a.min(b));
        data.truncates_sources = options.truncate_source;
        data.upsample_primary = options.upsample_primary;
        let loss_factor = if is_summed { options.rdrop.passes() as f32 } else { 1.0 };
        let task = Translation {
            options,
            loss_factor,
            description,
            data,
            sampled: None,
            softmax_sampler: None,
            model,
            layout,
            criteria: terms,
            scores,
        };
        Ok(Box::new(Recorded { task: Box::new(task), record }))
    }
}

/// A batch's sources and targets, on the host and on the device.
struct Pairs {
    sources: Vec<Vec<u32>>,
    targets: Vec<Vec<u32>>,
    /// The index of each pair's.
    directions: Vec<usize>,
    batch: PairBatch,
    softmax: Option<SampledSoftmax>,
}

impl Translation {
    fn pairs(&self, job: &Job<'_>) -> Result<Pairs> {
        let Sides { source: sources, target: targets } = match &self.sampled {
            Some(sampled) if job.is_training() => sampled.sentences(&self.data, job),
            _ => self.data.sentences(job),
        };
        let directions = self.data.directions_of(job);
        let start = |&index: &usize| {
            self.data.directions[index].tags.start.unwrap_or(self.model.start_token())
        };
        let batch = PairBatch::with_starts(
            job.examples,
            &sources,
            &targets,
            directions.iter().map(start),
            job.device(),
        )?;
        let softmax = match &self.softmax_sampler {
            Some(sampler) if job.is_training() => Some(sampler.sample(job, &targets)?),
            _ => None,
        };
        Ok(Pairs { sources, targets, directions, batch, softmax })
    }

    /// Adds this `share` of each added term to its sum and, in training, to the `states`' gradient.
    fn add_terms(
        &self,
        job: &Job<'_>,
        targets: &[Vec<u32>],
        states: &Tensor,
        gradient: Option<&Tensor>,
        share: f32,
    ) -> Result<()> {
        let parameters = job.pass.parameters;
        for criterion in &self.criteria {
            let term = Bridged::forward(
                parameters,
                [self.model.output_weight()],
                states,
                |states, [output_weight]| {
                    criterion
                        .loss(Decoded { states, output_weight, targets })?
                        .sum_all()?
                        .reshape(1)
                },
            )?;
            job.add_to_sum(ADDED, &(&term.output * f64::from(share))?)?;
            if let Some((gradient, scale)) = gradient.zip(job.loss_scale) {
                let scale = Tensor::new(&[scale * share], job.device())?;
                // A term may be of the states alone.
                add_into(&term.allow_unused().backward(parameters, &scale)?, gradient)?;
            }
        }
        Ok(())
    }

    /// Lets `run` have the loss over the whole dictionary, or over the classes drawn for the `pairs`.
    fn with_loss<T>(
        &self,
        job: &Job<'_>,
        pairs: &Pairs,
        run: impl FnOnce(OutputLoss<'_>) -> candle_core::Result<T>,
    ) -> Result<T> {
        let smoothing = self.options.label_smoothing as f32;
        let whole = self.model.output_loss(job.pass.parameters, &pairs.batch, smoothing);
        Ok(match &pairs.softmax {
            Some(softmax) => softmax.with_loss(whole, run)?,
            None => run(whole)?,
        })
    }

    fn train_once(&self, job: &Job<'_>, pairs: &Pairs, scale: f32) -> Result<()> {
        let (states, tape) = self.model.forward(job.pass, &pairs.batch)?;
        let scale = scale * self.cross_entropy_weight();
        let (losses, gradient) =
            self.with_loss(job, pairs, |loss| loss.forward_backward(&states, scale))?;
        add_column_sums(&losses, &job.accumulator().narrow(0, 0, LOSS_COLUMNS)?)?;
        self.add_terms(job, &pairs.targets, &states, Some(&gradient), 1.0)?;
        self.model.backward(job.pass, &pairs.batch, tape, gradient)
    }

    fn train_twice(&self, job: &Job<'_>, pairs: &Pairs, alpha: f32, scale: f32) -> Result<()> {
        let passes = [job.pass.second(), job.pass];
        let [first, second] = passes.map(|pass| self.model.forward(pass, &pairs.batch));
        let forwards = [first?, second?];
        let scale = scale * self.cross_entropy_weight();
        let RDropLosses { losses, divergences, gradients } =
            self.with_loss(job, pairs, |loss| {
                loss.forward_backward_twice([&forwards[0].0, &forwards[1].0], None, alpha, scale)
            })?;
        add_column_sums(&losses, &job.accumulator().narrow(0, 0, LOSS_COLUMNS)?)?;
        add_column_sums(&divergences, &job.accumulator().narrow(0, DIVERGENCE, 1)?)?;
        // The terms reach the output weight, so all come before any pass reports a layer done.
        for ((states, _), gradient) in forwards.iter().zip(&gradients) {
            self.add_terms(job, &pairs.targets, states, Some(gradient), 0.5)?;
        }
        for ((pass, (_, tape)), gradient) in passes.into_iter().zip(forwards).zip(gradients) {
            self.model.backward(pass, &pairs.batch, tape, gradient)?;
        }
        Ok(())
    }

    /// Returns the counts behind the scores that are not sums over all directions.
    fn validate(&self, job: &Job<'_>, pairs: &Pairs) -> Result<Vec<Vec<f32>>> {
        let Pairs { sources, targets, directions, batch, .. } = pairs;
        let (states, _) = self.model.forward(job.pass, batch)?;
        let losses = self.with_loss(job, pairs, |loss| loss.forward(&states))?;
        add_column_sums(&losses, &job.accumulator().narrow(0, 0, LOSS_COLUMNS)?)?;
        self.add_terms(job, targets, &states, None, 1.0)?;
        if !self.scores.has_any() {
            return Ok(Vec::new());
        }
        let mut losses =
            losses.to_vec2::<f32>()?.into_iter().map(|row| row[0] * self.cross_entropy_weight());
        let sentence = |index: usize| Sentence {
            id: job.examples[index],
            direction: directions[index],
            source: &sources[index],
            target: &targets[index],
            loss: losses.by_ref().take(targets[index].len()).sum(),
            sample_size: if self.options.sentence_avg { 1 } else { targets[index].len() },
        };
        let sentences: Vec<_> = (0..targets.len()).map(sentence).collect();
        self.scores.count(&self.model, job, &self.data, &sentences)
    }

    fn cross_entropy_weight(&self) -> f32 {
        let weights = self.criteria.iter().map(|criterion| criterion.cross_entropy_weight());
        self.loss_factor * weights.product::<f32>()
    }
}

impl Task for Translation {
    fn description(&self) -> Description {
        self.data.describe(&self.description)
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn load(&mut self, plan: &SplitPlan<'_>) -> Result<Batches> {
        let mut batches = self.data.load(plan)?;
        if !plan.is_training {
            self.scores.load(&self.data, plan)?;
            return Ok(batches);
        }
        if let Some(flags) = &self.options.sampling {
            let sampled = self.sampled.insert(SampledSplit::new(flags, &self.data, plan.name)?);
            batches = sampled.batches(&self.data, plan, 1);
        }
        if self.options.softmax_draws > 0 {
            let draws = self.options.softmax_draws as usize;
            self.softmax_sampler =
                SoftmaxSampler::new(draws, &self.data, self.sampled.as_ref(), plan, &batches)?;
        }
        Ok(batches)
    }

    fn batches_of_epoch(&self, plan: &SplitPlan<'_>, epoch: u32) -> Result<Option<Batches>> {
        Ok(match &self.sampled {
            Some(sampled) => Some(sampled.batches(&self.data, plan, epoch)),
            None => self.data.batches_of_epoch(plan, epoch),
        })
    }

    fn size(&self, split: &str, example: u32) -> Size {
        let Sides { source, target } = match &self.sampled {
            Some(sampled) if sampled.name == split => sampled.lengths(example),
            _ => self.data.lengths(split, example),
        };
        let activations = self.options.rdrop.passes() * self.model.activations([source, target]);
        Size { tokens: source.max(target), activations }
    }

    fn can_join_batches(&self) -> bool {
        // An added term may compare a batch's sentences with each other, as a sampled softmax does.
        self.criteria.is_empty() && self.options.softmax_draws == 0
    }

    fn prepare(&self, job: &Job<'_>) -> Result<Option<Prepared>> {
        Ok(Some(Rc::new(self.pairs(job)?)))
    }

    fn accumulator_size(&self) -> usize {
        DIVERGENCE + 1
    }

    fn run(&self, job: &Job<'_>) -> Result<Outcome> {
        let pairs = job.prepared_or(|| self.pairs(job))?;
        let tokens = pairs.batch.target_tokens();
        let sentences = job.examples.len();
        let sample_size = if self.options.sentence_avg { sentences } else { tokens };
        let mut outcome = Outcome::from(Counts { tokens, sentences, sample_size });
        match (self.options.rdrop.weights_for(job), job.loss_scale) {
            (Some((alpha, scale)), _) => self.train_twice(job, &pairs, alpha, scale)?,
            (None, Some(scale)) => self.train_once(job, &pairs, scale)?,
            (None, None) => outcome.rows.extend(self.validate(job, &pairs)?),
        }
        Ok(outcome)
    }

    fn measure(&self, totals: &Totals, meters: &mut Meters) {
        let [cross_entropy, nll, correct, added, divergence] =
            [0, 1, 2, ADDED, DIVERGENCE].map(|column| f64::from(totals.sums[column]));
        let tokens = totals.counts.tokens as f64;
        let loss = f64::from(self.cross_entropy_weight()) * cross_entropy + added;
        meters.add("loss", loss / LN_2, totals.counts.sample_size as f64);
        meters.add("extra_loss", added / LN_2, totals.counts.sample_size as f64);
        meters.add("nll_loss", f64::from(self.loss_factor) * nll / LN_2, tokens);
        if self.options.rdrop.is_on() {
            meters.add("rdrop_kl_loss", divergence / LN_2, totals.counts.sample_size as f64);
        }
        meters.add("total", tokens, 1.0);
        meters.add("n_correct", correct, 1.0);
    }

    fn report(&self, meters: &Meters) -> Vec<(String, f64)> {
        let shows_nll = self.options.criterion != PLAIN
            || self.options.sentence_avg
            || self.options.rdrop.is_on()
            || !self.criteria.is_empty();
        let mut values = vec![meters.entry("loss", 3)];
        values.extend(shows_nll.then(|| meters.entry("nll_loss", 3)));
        values.extend((!self.criteria.is_empty()).then(|| meters.entry("extra_loss", 3)));
        if self.options.rdrop.is_on() && meters.rows().is_none() {
            values.push(meters.entry("rdrop_kl_loss", 3));
        }
        let accuracy = self.options.report_accuracy;
        if accuracy {
            values.extend(["total", "n_correct"].map(|name| (name.to_owned(), meters.mean(name))));
        }
        values.push(entry(
            "ppl",
            meters.mean(if shows_nll { "nll_loss" } else { "loss" }).exp2(),
            2,
        ));
        values.extend(accuracy.then(|| {
            entry("accuracy", 100.0 * meters.mean("n_correct") / meters.mean("total"), 3)
        }));
        if let Some(rows) = meters.rows() {
            values.extend(self.scores.report(&self.data, rows));
        }
        values
    }
}
