//! Teacher forcing: the model sees the right prefix, and pays for the next token.

use ferroseq::candle::{D, Module, Tensor};
use ferroseq::candle_nn::ops::log_softmax;
use ferroseq::data::{Batches, EOS, Sides};
use ferroseq::model::{Description, Layout};
use ferroseq::train::{
    Counts, DeclaredModel, Job, Outcome, Result, SentencePairs, SplitPlan, Task, TaskRequest,
};
use serde::{Deserialize, Serialize};

use super::model::{Gru, GruConfig};

#[derive(clap::Args, Serialize, Deserialize)]
pub(crate) struct TaskFlags {
    // This is ferroseq's own `--dropout`.
    /// The dropout of the states
    #[arg(long, default_value_t = 0.0)]
    dropout: f64,
}

pub(crate) struct GruTask {
    flags: TaskFlags,
    data: SentencePairs,
    model: DeclaredModel,
    config: GruConfig,
}

impl GruTask {
    pub(crate) fn build(request: TaskRequest<'_>, flags: TaskFlags) -> Result<Box<dyn Task>> {
        let data = request.sentence_pairs()?;
        let model = request.model("gru", &data.dictionaries())?;
        let config = GruConfig::of(&model.description)?;
        Ok(Box::new(Self { flags, data, model, config }))
    }
}

impl Task for GruTask {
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
        let Sides { source, target } = self.data.sentences(job);
        job.add_loss(|weights| {
            let model = Gru::new(self.config, weights)?;
            let (ids, mask) = model.pad(&target)?;
            let mut state = model.encode(&source)?;
            let mut previous = Tensor::new(vec![EOS; target.len()], job.device())?;
            let mut states = Vec::new();
            for position in 0..ids.dim(1)? {
                state = model.advance(state, &previous)?;
                states.push(state.clone());
                previous = ids.get_on_dim(1, position)?.contiguous()?;
            }
            // [sentences, longest, width]
            let states = job.dropout(&Tensor::stack(&states, 1)?, self.flags.dropout, 0)?;
            let scores = log_softmax(&model.output.forward(&states)?, D::Minus1)?;
            let scores = scores.gather(&ids.unsqueeze(2)?, 2)?.squeeze(2)?;
            Ok((scores * mask)?.sum_all()?.neg()?)
        })?;
        let tokens = target.iter().map(Vec::len).sum();
        Ok(Counts::new(tokens, target.len(), tokens).into())
    }
}
