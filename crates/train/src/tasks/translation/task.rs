//! The translation task: sentence pairs, the transformer, and cross-entropy.

use std::f64::consts::LN_2;
use std::rc::Rc;

use candle_core::Tensor;
use ferroseq_data::{Batches, DataFolder, Sides};
use ferroseq_kernels::{LOSS_COLUMNS, add_column_sums, add_into};
use ferroseq_model::{
    Bridged, Description, Family, Layout, PairBatch, Resolver, Seq2Seq, Settings, Transformer,
    TransformerConfig, TransformerFamily,
};

use super::SentencePairs;
use super::bleu::ValidationBleu;
use crate::logging::entry;
use crate::registry::Recorded;
use crate::{
    Counts, Criterion, Decoded, Error, Job, Meters, Outcome, Prepared, Result, Size, SplitPlan,
    Task, TaskRequest, Totals,
};

pub(super) const NAME: &str = "translation";
const PLAIN: &str = "cross_entropy";
const SMOOTHED: &str = "label_smoothed_cross_entropy";

struct Options {
    criterion: String,
    label_smoothing: f64,
    sentence_avg: bool,
    report_accuracy: bool,
    truncate_source: bool,
}

impl Options {
    fn read(reader: &mut Resolver) -> Result<Self> {
        reader.refuse(&["ignore_prefix_size"])?;
        let options = Self {
            criterion: reader.value("criterion", PLAIN.to_owned())?,
            label_smoothing: reader.rate("label_smoothing", 0.0)?,
            sentence_avg: reader.value("sentence_avg", false)?,
            report_accuracy: reader.value("report_accuracy", false)?,
            truncate_source: reader.value("truncate_source", false)?,
        };
        if options.label_smoothing > 0.0 && options.criterion == PLAIN {
            return Err(Error::settings(
                format!("--label-smoothing has no effect on {PLAIN}"),
                format!("add --criterion {SMOOTHED}"),
            ));
        }
        Ok(options)
    }
}

/// fairseq's `--task translation`.
struct Translation {
    options: Options,
    description: Description,
    data: SentencePairs,
    model: Transformer,
    layout: Layout,
    criteria: Vec<Box<dyn Criterion>>,
    bleu: Option<ValidationBleu>,
}

impl TaskRequest<'_> {
    /// The built-in translation task, with all of its flags, and with `terms` added to its loss.
    pub fn translation(self, mut terms: Vec<Box<dyn Criterion>>) -> Result<Box<dyn Task>> {
        let mut data = self.sentence_pairs()?;
        let mut layout = Layout::default();
        let model = match self.file {
            Some(file) => {
                let model = Transformer::of_file(file, &mut layout)?;
                model.check_dictionaries(file, data.folder.dictionaries())?;
                model
            }
            None => new_model(&data.folder, self, &mut layout)?,
        };
        let mut description = Description::default();
        description.family = Some(TransformerFamily.name().to_owned());

        let mut reader = Resolver::new(self.settings);
        let options = Options::read(&mut reader)?;
        let bleu = ValidationBleu::read(&mut reader, data.text.tokenizers.get("target"))?;
        description.settings.extend(model.config().settings().clone());
        description.settings.extend(reader.finish());
        description.settings.set("task", NAME);
        let mut record = Settings::default();
        if ![PLAIN, SMOOTHED].contains(&&*options.criterion) {
            let (criterion, flags) = self.criterion(&options.criterion)?;
            terms.push(criterion);
            record = flags;
        }
        data.max_lengths = model.max_lengths().zip(self.max_lengths).map(|(a, b)| a.min(b));
        data.truncates_sources = options.truncate_source;
        let task = Translation { options, description, data, model, layout, criteria: terms, bleu };
        Ok(Box::new(Recorded { task: Box::new(task), record }))
    }
}

/// The model takes the shape that the flags leave open from the one that they name to start from.
fn new_model(
    data: &DataFolder,
    request: TaskRequest<'_>,
    layout: &mut Layout,
) -> Result<Transformer> {
    let [source, target] = data.dictionaries();
    let mut settings = match request.inherited_model() {
        Some(file) => {
            let architecture = request.settings.get::<String>("arch")?;
            Transformer::inherited_settings(file, architecture.as_deref())?
        }
        None => Settings::default(),
    };
    if settings.flag("share_all_embeddings")? && source.difference(target).is_some() {
        settings.set("share_all_embeddings", false);
        settings.set("share_decoder_input_output_embed", true);
    }
    settings.extend(request.settings.clone());
    let config = TransformerConfig::from_settings(&settings)?;
    if config.shares_all_embeddings()
        && let Some(difference) = source.difference(target)
    {
        return Err(Error::settings(
            format!(
                "--share-all-embeddings needs one dictionary, but those in {} differ: {difference}",
                data.path().display()
            ),
            "run `preprocess` with --joined-dictionary, or use --share-decoder-input-output-embed",
        ));
    }
    Transformer::new(config, [source.size(), target.size()], layout)
}

/// A batch's sources and targets, on the host and on the device.
struct Pairs {
    sources: Vec<Vec<u32>>,
    targets: Vec<Vec<u32>>,
    batch: PairBatch,
}

impl Translation {
    fn pairs(&self, job: &Job<'_>) -> Result<Pairs> {
        let Sides { source: sources, target: targets } = self.data.sentences(job);
        let batch = PairBatch::new(job.examples, &sources, &targets, job.device())?;
        Ok(Pairs { sources, targets, batch })
    }

    /// Adds a criterion's term to the last sum. In training, returns the gradient of the `states`.
    fn add_term(
        &self,
        criterion: &dyn Criterion,
        job: &Job<'_>,
        states: &Tensor,
        targets: &[Vec<u32>],
    ) -> Result<Option<Tensor>> {
        let parameters = job.pass.parameters;
        let term = Bridged::forward(
            parameters,
            [self.model.output_weight()],
            states,
            |states, [output_weight]| {
                criterion.loss(Decoded { states, output_weight, targets })?.sum_all()?.reshape(1)
            },
        )?;
        job.add_to_sum(LOSS_COLUMNS, &term.output)?;
        let Some(scale) = job.loss_scale else { return Ok(None) };
        // A term may be of the states alone.
        term.allow_unused().backward(parameters, &Tensor::new(&[scale], job.device())?).map(Some)
    }

    fn cross_entropy_weight(&self) -> f32 {
        self.criteria.iter().map(|criterion| criterion.cross_entropy_weight()).product()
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
        let batches = self.data.load(plan)?;
        if let Some(bleu) = &mut self.bleu
            && !plan.is_training
        {
            bleu.load(&self.data, plan.name)?;
        }
        Ok(batches)
    }

    fn size(&self, split: &str, example: u32) -> Size {
        let Sides { source, target } = self.data.lengths(split, example);
        Size { tokens: source.max(target), activations: self.model.activations([source, target]) }
    }

    fn can_join_batches(&self) -> bool {
        // An added term may compare a batch's sentences with each other.
        self.criteria.is_empty()
    }

    fn prepare(&self, job: &Job<'_>) -> Result<Option<Prepared>> {
        Ok(Some(Rc::new(self.pairs(job)?)))
    }

    fn accumulator_size(&self) -> usize {
        // The last sum is that of the added terms.
        LOSS_COLUMNS + 1
    }

    fn run(&self, job: &Job<'_>) -> Result<Outcome> {
        let pass = job.pass;
        let pairs = job.prepared_or(|| self.pairs(job))?;
        let Pairs { sources, targets, batch } = &*pairs;
        let (states, tape) = self.model.forward(pass, batch)?;
        let loss =
            self.model.output_loss(pass.parameters, batch, self.options.label_smoothing as f32);
        let (losses, gradient) = match job.loss_scale {
            Some(scale) => loss
                .forward_backward(&states, scale * self.cross_entropy_weight())
                .map(|(losses, gradient)| (losses, Some(gradient)))?,
            None => (loss.forward(&states)?, None),
        };
        add_column_sums(&losses, &job.accumulator().narrow(0, 0, LOSS_COLUMNS)?)?;
        for term in &self.criteria {
            let more = self.add_term(&**term, job, &states, targets)?;
            if let Some((gradient, more)) = gradient.as_ref().zip(more) {
                add_into(&more, gradient)?;
            }
        }

        let tokens = batch.target_tokens();
        let sentences = job.examples.len();
        let sample_size = if self.options.sentence_avg { sentences } else { tokens };
        let mut outcome = Outcome::from(Counts { tokens, sentences, sample_size });
        match (gradient, &self.bleu) {
            (Some(gradient), _) => self.model.backward(pass, batch, tape, gradient)?,
            (None, Some(bleu)) => outcome.rows.push(bleu.count(
                &self.model,
                job,
                sources,
                targets,
                self.data.text.dictionary("target")?,
            )?),
            (None, None) => {}
        }
        Ok(outcome)
    }

    fn measure(&self, totals: &Totals, meters: &mut Meters) {
        let [cross_entropy, nll, correct, added] =
            [0, 1, 2, 3].map(|column| f64::from(totals.sums[column]));
        let tokens = totals.counts.tokens as f64;
        let loss = f64::from(self.cross_entropy_weight()) * cross_entropy + added;
        meters.add("loss", loss / LN_2, totals.counts.sample_size as f64);
        meters.add("extra_loss", added / LN_2, totals.counts.sample_size as f64);
        meters.add("nll_loss", nll / LN_2, tokens);
        meters.add("total", tokens, 1.0);
        meters.add("n_correct", correct, 1.0);
    }

    fn report(&self, meters: &Meters) -> Vec<(String, f64)> {
        let shows_nll = self.options.criterion != PLAIN
            || self.options.sentence_avg
            || !self.criteria.is_empty();
        let mut values = vec![meters.entry("loss", 3)];
        values.extend(shows_nll.then(|| meters.entry("nll_loss", 3)));
        values.extend((!self.criteria.is_empty()).then(|| meters.entry("extra_loss", 3)));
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
        values.extend(
            self.bleu.as_ref().zip(meters.rows()).map(|(bleu, counts)| bleu.report(counts)),
        );
        values
    }
}
