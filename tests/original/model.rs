//! The gradients, logits and distributions, which no command prints. These run on the GPU in a CUDA build.

use std::collections::HashMap;

use candle_core::{DType, Device, Tensor};
use ferroseq_data::PAD;
use ferroseq_data::music::read_token_lines;
use ferroseq_kernels::DropoutSeed;
use ferroseq_model::{
    Compute, ComputeOptions, Layout, ModelFile, MusicBert, MusicBertConfig, MusicBertInference,
    OctupleBatch, Parameters, Pass, Purpose, Result, Settings, Targets,
};

use crate::reference;

fn tensors(name: &str) -> HashMap<String, Tensor> {
    candle_core::safetensors::load(reference(name), &Device::Cpu).unwrap()
}

fn largest(tensor: &Tensor) -> f32 {
    tensor.abs().unwrap().max_all().unwrap().to_scalar().unwrap()
}

/// tiny.pt without dropout, and the batch's lines and targets without their padding.
struct Fixture {
    model: MusicBert,
    parameters: Parameters,
    batch: OctupleBatch,
    targets: Targets,
}

impl Fixture {
    fn new(settings: &str) -> Result<Self> {
        let file = ModelFile::open(&reference("tiny.pt"))?;
        let compute: Compute = ComputeOptions::default().open()?;
        let mut all = MusicBert::settings_of(&file)?;
        all.extend(Settings::from_python(settings).unwrap());
        let mut layout = Layout::default();
        let model = MusicBert::new(MusicBertConfig::from_settings(&all)?, &mut layout);
        let parameters = Parameters::new(layout, &compute, Purpose::Training)?;
        file.load_weights_to_train(&parameters, 1)?;

        let stored = tensors("batch.safetensors");
        let [mut lines, targets] = ["source", "target"]
            .map(|name| stored[name].to_dtype(DType::U32).unwrap().to_vec2::<u32>().unwrap());
        for line in &mut lines {
            line.truncate(
                (line.iter().rposition(|&id| id != PAD).unwrap() + 1).next_multiple_of(8),
            );
        }
        let targets: Vec<Vec<_>> = targets
            .into_iter()
            .map(|ids| (0..).zip(ids).filter(|&(_, id)| id != PAD).collect())
            .collect();
        let batch = OctupleBatch::new(&[0, 1, 2], &lines, &compute.device)?;
        Ok(Self {
            targets: Targets::new(&batch, &targets, &compute.device)?.unwrap(),
            model,
            parameters,
            batch,
        })
    }
}

#[test]
#[ignore = "needs the original's outputs"]
fn the_models_loss_and_gradients_are_the_originals() -> Result<()> {
    let Fixture { model, parameters, batch, targets } =
        Fixture::new("{'dropout': 0, 'attention_dropout': 0}")?;
    let pass = Pass::training(&parameters, DropoutSeed { seed: 1, update: 0 });
    let accumulator =
        Tensor::zeros(MusicBert::ACCUMULATOR_SIZE, DType::F32, &parameters.compute().device)?;
    let (states, tape) = model.forward(pass, &batch)?;
    let gradient = model.token_losses(pass, &states, &targets, &accumulator, Some(1.0))?.unwrap();
    model.backward(pass, &batch, tape, gradient)?;

    let loss: f32 = accumulator.to_vec1::<f32>()?.into_iter().step_by(3).sum();
    assert!((loss / tensors("batch.safetensors")["loss"].to_vec1::<f32>()?[0] - 1.0).abs() < 1e-5);
    let wanted = tensors("gradients.safetensors");
    let ours = parameters.named_parts(&parameters.gradients()?.to_device(&Device::Cpu)?)?;
    assert!(!wanted.is_empty());
    assert_eq!(ours.len(), wanted.len());
    for (name, gradient) in ours {
        // A key's bias has no true gradient, so its error is measured against the value's bias.
        let size = largest(&wanted[&name.replace("k_proj.bias", "v_proj.bias")]);
        assert!(largest(&(gradient - &wanted[name])?) < 1e-4 * size, "{name}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the original's outputs"]
fn the_models_classification_head_is_the_originals() -> Result<()> {
    let Fixture { model, parameters, batch, .. } =
        Fixture::new("{'num_classes': 5, 'classification_head_name': 'style'}")?;
    let head = tensors("head.safetensors");
    for (name, weight) in parameters
        .named_parts(parameters.weights())?
        .into_iter()
        .filter(|(name, _)| head.contains_key(*name))
    {
        weight.slice_set(&head[name].to_device(weight.device())?, 0, 0)?;
    }
    let logits = model.classify(Pass::inference(&parameters), &batch, |_| None)?;
    assert!(largest(&(Tensor::new(logits, &Device::Cpu)? - &head["logits"])?) < 1e-4);
    Ok(())
}

#[test]
#[ignore = "needs the original's outputs"]
fn the_models_distributions_are_the_originals() -> Result<()> {
    let inference = MusicBertInference::load(
        &ModelFile::open(&reference("tiny.pt"))?,
        &ComputeOptions::default().open()?,
    )?;
    let lines = read_token_lines(&reference("lines.txt"), usize::MAX)?;
    let mut distributions = tensors("logprobs.safetensors");
    distributions.retain(|_, wanted| wanted.elem_count() > 0);
    assert!(!distributions.is_empty());
    for (name, wanted) in distributions {
        let line: usize = name.strip_prefix("logprobs.").unwrap().parse().unwrap();
        let scores: Vec<_> =
            inference.score_masks(&lines[line].1)?.into_iter().map(|(_, scores)| scores).collect();
        assert!(largest(&(Tensor::new(scores, &Device::Cpu)? - wanted)?) < 1e-4, "{name}");
    }
    Ok(())
}
