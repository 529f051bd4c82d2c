//! MusicBERT beside autograd, with octuples that a random `<pad>` has turned into padding.

use candle_core::{DType, Device, Tensor};
use ferroseq_data::music::{Field, MASK};
use ferroseq_data::{BOS, EOS, PAD};
use ferroseq_kernels::DropoutSeed;
use ferroseq_model::{
    Compute, Layout, MusicBert, MusicBertConfig, OctupleBatch, Parameters, Pass, Purpose, Result,
    Settings, Targets,
};

use crate::plain::{Plain, log_softmax};
use crate::{assert_same_gradients, plain_twin};

const SHAPE: &str = "{'encoder_layers': 2, 'encoder_embed_dim': 15, 'encoder_ffn_embed_dim': 21, 'encoder_attention_heads': 3,
    'dropout': 0.0, 'attention_dropout': 0.0, 'max_positions': 200, 'num_classes': 3, 'classification_head_name': 'h'}";
const ENCODER: &str = "encoder.sentence_encoder";
const LOGIT_GRADIENT: [f32; 3] = [3.0, -5.0, 1.0];

fn true_id(index: usize) -> u32 {
    let ids = Field::ALL[index % 8].ids();
    ids.start + (index * index % ids.len()) as u32
}

impl Plain {
    /// Each octuple's state, after the last layer.
    fn octuple_states(&self, line: &[u32]) -> candle_core::Result<Tensor> {
        let name = |part: &str| format!("{ENCODER}.{part}");
        let rows = |table: &str, ids: Vec<u32>| {
            self.weight(&[&name(table)]).index_select(&Tensor::new(ids, &Device::Cpu)?, 0)
        };
        let column = |values: Vec<f32>| Tensor::new(values, &Device::Cpu)?.unsqueeze(1);
        let is_token = column(line.iter().map(|&id| f32::from(id != PAD)).collect())?;
        let is_shown = column(line.iter().step_by(8).map(|&id| f32::from(id != PAD)).collect())?;
        let tokens = rows("embed_tokens.weight", line.to_vec())?;
        let tokens = (tokens.detach() + (&tokens - tokens.detach())?.broadcast_mul(&is_token)?)?;
        let positions =
            (is_shown.cumsum(0)? + 1.0)?.to_dtype(DType::U32)?.flatten_all()?.to_vec1()?;
        let sum = (self
            .linear(&name("downsampling.0"), &tokens.reshape((line.len() / 8, ()))?)?
            + rows("embed_positions.weight", positions)?)?;
        let input = self.norm(&name("emb_layer_norm"), &sum)?.broadcast_mul(&is_shown)?;
        self.stack(ENCODER, "encoder", input, None, Some(&is_shown.t()?))
    }

    /// The masked tokens' loss, plus a loss on the classification head's logits.
    fn musicbert_loss(&self, line: &[u32], targets: &[(u32, u32)]) -> candle_core::Result<Tensor> {
        let tokens = self
            .linear(&format!("{ENCODER}.upsampling.0"), &self.octuple_states(line)?)?
            .reshape((line.len(), ()))?;
        let hidden = self.norm(
            "encoder.lm_head.layer_norm",
            &self.linear("encoder.lm_head.dense", &tokens)?.gelu_erf()?,
        )?;
        let logits = self.linear("encoder.lm_head", &hidden)?;
        let pooled =
            self.linear("classification_heads.h.dense", &tokens.narrow(0, 0, 1)?)?.tanh()?;
        let mut loss = self
            .linear("classification_heads.h.out_proj", &pooled)?
            .broadcast_mul(&Tensor::new(&LOGIT_GRADIENT, &Device::Cpu)?)?
            .sum_all()?;
        for &(index, id) in targets {
            let ids = if self.is_on("field_softmax") {
                Field::ALL[index as usize % 8].ids()
            } else {
                0..MASK + 1
            };
            let scores = log_softmax(&logits.get(index as usize)?.narrow(
                0,
                ids.start as usize,
                ids.len(),
            )?)?;
            loss = (loss - scores.get((id - ids.start) as usize)?)?;
        }
        Ok(loss)
    }
}

fn enlarged_parameters(layout: Layout, compute: &Compute) -> Result<Parameters> {
    let parameters = Parameters::new(layout, compute, Purpose::Training)?;
    parameters.initialize(5)?;
    // At their starting size, the weights would leave attention with almost no gradient.
    for (name, weight) in parameters.named_parts(parameters.weights())? {
        if weight.rank() == 2 && name.starts_with("encoder") {
            weight.slice_set(&(&weight * 8.0)?, 0, 0)?;
        }
    }
    parameters.refresh_half_weights()?;
    Ok(parameters)
}

fn assert_matches_autograd(compute: &Compute, tolerance: f32) -> Result<()> {
    let lines = [19, 1, 6].map(|octuples| {
        let shown = |index| {
            if [16, 24, 27, 88].contains(&index) {
                PAD
            } else if index % 5 == 0 {
                MASK
            } else {
                true_id(index)
            }
        };
        (0..8 * octuples).map(shown).collect::<Vec<_>>()
    });
    let targets = lines.each_ref().map(|line| {
        (0..line.len())
            .filter(|&at| line[at] != true_id(at))
            .map(|at| (at as u32, true_id(at)))
            .collect::<Vec<_>>()
    });
    for field_softmax in [false, true] {
        let mut settings = Settings::from_python(SHAPE).unwrap();
        settings.set("field_softmax", field_softmax);
        let mut layout = Layout::default();
        let model = MusicBert::new(MusicBertConfig::from_settings(&settings)?, &mut layout);
        let parameters = enlarged_parameters(layout, compute)?;
        let pass = Pass::training(&parameters, DropoutSeed { seed: 1, update: 2 });
        let batch = OctupleBatch::new(&[4, 5, 6], &lines, &compute.device)?;
        let asked = Targets::new(&batch, &targets, &compute.device)?.unwrap();
        let accumulator = Tensor::zeros(MusicBert::ACCUMULATOR_SIZE, DType::F32, &compute.device)?;
        let (states, tape) = model.forward(pass, &batch)?;
        model.backward(
            pass,
            &batch,
            tape,
            model.token_losses(pass, &states, &asked, &accumulator, Some(1.0))?.unwrap(),
        )?;
        let logits = model.classify(pass, &batch, |_| Some(LOGIT_GRADIENT.repeat(3)))?;
        let head_loss: f32 = logits
            .iter()
            .flatten()
            .zip(LOGIT_GRADIENT.iter().cycle())
            .map(|(logit, weight)| logit * weight)
            .sum();
        let loss = head_loss + accumulator.to_vec1::<f32>()?.into_iter().step_by(3).sum::<f32>();

        let plain = plain_twin(&parameters, model.config().settings())?;
        let losses =
            lines.iter().zip(&targets).map(|(line, targets)| plain.musicbert_loss(line, targets));
        assert_same_gradients(
            &parameters,
            loss,
            &plain,
            losses.collect::<candle_core::Result<_>>()?,
            tolerance,
        )?;
    }
    Ok(())
}

/// A head on each note, and one on their mean. Neither reads a line's opening or closing octuple.
fn assert_linear_heads_match_autograd(compute: &Compute, tolerance: f32) -> Result<()> {
    let lines = [19, 1, 6]
        .map(|notes| [vec![BOS; 8], (0..8 * notes).map(true_id).collect(), vec![EOS; 8]].concat());
    // Each row of logits gets a gradient of its own.
    let slopes = |first: usize, rows: usize| -> Vec<f32> {
        (first..first + rows).flat_map(|row| LOGIT_GRADIENT.map(|x| x + (row % 4) as f32)).collect()
    };
    let unused = ["encoder.lm_head", "encoder.sentence_encoder.upsampling"];
    for head in ["notes", "mean"] {
        let mut settings = Settings::from_python(SHAPE).unwrap();
        settings.set("classification_head_type", head);
        let mut layout = Layout::default();
        let model = MusicBert::new(MusicBertConfig::from_settings(&settings)?, &mut layout);
        unused.into_iter().try_for_each(|module| layout.freeze(module))?;
        let parameters = enlarged_parameters(layout, compute)?;
        let pass = Pass::training(&parameters, DropoutSeed { seed: 1, update: 2 });
        let batch = OctupleBatch::new(&[4, 5, 6], &lines, &compute.device)?;
        let differentiate = |logits: &[Vec<f32>]| Some(slopes(0, logits.len()));
        let logits = match head {
            "notes" => model.classify_notes(pass, &batch, differentiate)?,
            _ => model.classify(pass, &batch, differentiate)?,
        };
        let terms = logits.iter().flatten().zip(slopes(0, logits.len()));
        let loss = terms.map(|(logit, slope)| logit * slope).sum();

        let mut plain = plain_twin(&parameters, model.config().settings())?;
        plain.weights.retain(|name, _| !unused.iter().any(|module| name.starts_with(module)));
        let mut first = 0;
        let of_line = |line: &Vec<u32>| {
            let notes = plain.octuple_states(line)?.narrow(0, 1, line.len() / 8 - 2)?;
            let states = if head == "mean" { notes.mean_keepdim(0)? } else { notes };
            let logits = plain.linear("classification_heads.h.out_proj", &states)?;
            let rows = logits.dim(0)?;
            let slopes = Tensor::from_vec(slopes(first, rows), (rows, 3), &Device::Cpu)?;
            first += rows;
            (logits * slopes)?.sum_all()
        };
        let losses = lines.iter().map(of_line).collect::<candle_core::Result<_>>()?;
        assert_same_gradients(&parameters, loss, &plain, losses, tolerance)?;
    }
    Ok(())
}

#[test]
fn every_gradient_matches_autograd_on_the_cpu() -> Result<()> {
    assert_matches_autograd(&Compute::CPU, 2e-5)?;
    assert_linear_heads_match_autograd(&Compute::CPU, 2e-5)
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn every_gradient_matches_autograd_on_the_gpu() -> Result<()> {
    crate::GPU_TOLERANCES.into_iter().try_for_each(|(dtype, tolerance)| {
        assert_matches_autograd(&crate::on_gpu(dtype), tolerance)?;
        assert_linear_heads_match_autograd(&crate::on_gpu(dtype), tolerance)
    })
}

#[test]
fn the_architectures_have_the_originals_sizes() -> Result<()> {
    for (name, count) in [("musicbert_tiny", 2_043_605), ("musicbert_small", 22_536_405)] {
        let mut settings = Settings::default();
        let mut layout = Layout::default();
        settings.set("arch", name);
        MusicBert::new(MusicBertConfig::from_settings(&settings)?, &mut layout);
        assert_eq!(layout.count(), count);
    }
    Ok(())
}
