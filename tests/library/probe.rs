//! A candle-nn family whose flags switch on the things that are tested, and an optimiser.

use ferroseq::candle::{D, Module, ModuleT, Tensor};
use ferroseq::candle_nn::{self as nn, BatchNormConfig, VarBuilder};
use ferroseq::data::Batches;
use ferroseq::model::{Description, Family, Layout, Settings};
use ferroseq::train::{
    Counts, DeclaredModel, Job, Optimizer, Outcome, Registry, Result, SentencePairs, SplitPlan,
    Step, Task, TaskRequest,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Variant {
    #[default]
    Plain,
    /// With a layer norm that passes no gradient back, inside a residual connection.
    FusedNorm,
    BatchNorm,
    /// Declares a weight that it never asks for again.
    Spare,
}

#[derive(Clone, Copy, clap::Args, Serialize, Deserialize)]
pub(crate) struct ProbeFlags {
    #[arg(long, default_value = "plain")]
    pub(crate) probe_variant: Variant,
    #[arg(long, default_value_t = 8)]
    pub(crate) probe_width: usize,
}

impl ProbeFlags {
    pub(crate) fn of(probe_variant: Variant) -> Self {
        Self { probe_variant, probe_width: 8 }
    }
}

/// The logits of each target's middle word, from the source's middle word.
fn logits(
    description: &Description,
    weights: VarBuilder<'_>,
    words: &[u32],
    is_training: bool,
) -> Result<Tensor> {
    let ProbeFlags { probe_variant, probe_width: width } = description.model_flags()?;
    let table =
        nn::embedding(description.dictionary("source")?.size(), width, weights.pp("table"))?;
    let hidden = nn::linear(width, width, weights.pp("hidden"))?;
    let output = nn::linear(width, description.dictionary("target")?.size(), weights.pp("output"))?;
    let embedded = table.forward(&Tensor::new(words, weights.device())?)?;
    let states = hidden.forward(&embedded)?;
    let states = match probe_variant {
        Variant::Plain | Variant::Spare => states,
        Variant::FusedNorm => nn::layer_norm(width, 1e-5, weights.pp("norm"))?.forward(&states)?,
        Variant::BatchNorm => {
            nn::batch_norm(width, BatchNormConfig::default(), weights.pp("norm"))?
                .forward_t(&states, is_training)?
        }
    };
    Ok(output.forward(&(embedded + states.tanh()?)?)?)
}

struct ProbeFamily;

impl Family for ProbeFamily {
    fn name(&self) -> &str {
        "probe"
    }

    fn declare(&self, description: &Description, layout: &mut Layout) -> Result<()> {
        let ProbeFlags { probe_variant, probe_width: width } = description.model_flags()?;
        let weights = layout.var_builder();
        nn::embedding(description.dictionary("source")?.size(), width, weights.pp("table"))?;
        nn::linear(width, width, weights.pp("hidden"))?;
        nn::linear(width, description.dictionary("target")?.size(), weights.pp("output"))?;
        match probe_variant {
            Variant::Plain => {}
            Variant::FusedNorm => drop(nn::layer_norm(width, 1e-5, weights.pp("norm"))?),
            Variant::BatchNorm => {
                drop(nn::batch_norm(width, BatchNormConfig::default(), weights.pp("norm"))?)
            }
            Variant::Spare => drop(weights.get(3, "spare")?),
        }
        Ok(())
    }
}

#[derive(clap::Args, Serialize, Deserialize)]
pub(crate) struct NoFlags {}

struct MiddleWord {
    data: SentencePairs,
    model: DeclaredModel,
}

impl MiddleWord {
    fn build(request: TaskRequest<'_>, _: NoFlags) -> Result<Box<dyn Task>> {
        let data = request.sentence_pairs()?;
        let model = request.model("probe", &data.dictionaries())?;
        Ok(Box::new(Self { data, model }))
    }
}

impl Task for MiddleWord {
    fn description(&self) -> Description {
        self.data.describe(&self.model.description)
    }

    fn layout(&self) -> &Layout {
        &self.model.layout
    }

    fn load(&mut self, plan: &SplitPlan<'_>) -> Result<Batches> {
        self.data.load(plan)
    }

    fn run(&self, job: &Job<'_>) -> Result<Outcome> {
        let middle_words = self
            .data
            .sentences(job)
            .map(|side| Vec::from_iter(side.iter().map(|ids| ids[ids.len() / 2])));
        job.add_loss(|weights| {
            let description = &self.model.description;
            let logits = logits(description, weights, &middle_words.source, job.is_training())?;
            let targets = Tensor::new(middle_words.target, job.device())?.unsqueeze(1)?;
            Ok(nn::ops::log_softmax(&logits, D::Minus1)?.gather(&targets, 1)?.sum_all()?.neg()?)
        })?;
        let count = job.examples.len();
        Ok(Counts::new(count, count, count).into())
    }
}

/// SGD whose momentum rises at each step, so that it has state besides its slot.
#[derive(clap::Args, Serialize, Deserialize)]
pub(crate) struct Sgd {
    #[arg(long, default_value_t = 0.5)]
    pub(crate) momentum: f64,
}

impl Optimizer for Sgd {
    fn slots(&self) -> &[&str] {
        &["velocity"]
    }

    fn step(&mut self, step: &Step<'_>) -> Result<()> {
        for weight in step.weights() {
            let velocity = ((weight.slot("velocity")? * self.momentum)? + weight.gradient()?)?;
            weight.set_value(&(weight.value()? - (&velocity * step.learning_rate)?)?)?;
            weight.set_slot("velocity", &velocity)?;
        }
        self.momentum += (0.9 - self.momentum) / 10.0;
        Ok(())
    }

    fn state(&self) -> Settings {
        Settings::of(self)
    }

    fn restore(&mut self, state: &Settings) -> Result<()> {
        *self = state.parse()?;
        Ok(())
    }
}

pub(crate) fn registry() -> Registry {
    Registry::default()
        .family::<ProbeFlags>(ProbeFamily, "middle_word")
        .task("middle_word", MiddleWord::build)
        .optimizer("sgd", |sgd: Sgd| Ok(Box::new(sgd)))
}
