//! The whole model's loss and gradients beside autograd's, and its starting weights.

mod musicbert;
mod plain;

use candle_core::{DType, Device, Tensor, Var};
use ferroseq_kernels::{DropoutSeed, Precision, open_gpu};
use ferroseq_model::{
    Compute, Layout, PairBatch, Parameters, Pass, Purpose, Result, Settings, Transformer,
    TransformerConfig,
};
use plain::Plain;

const GPU_TOLERANCES: [(DType, f32); 3] =
    [(DType::F32, 2e-5), (DType::F16, 2e-2), (DType::BF16, 1.6e-1)];
const VOCABULARY: usize = 23;
const SHAPE: &str = "{'encoder_layers': 2, 'decoder_layers': 2, 'encoder_embed_dim': 15, 'encoder_ffn_embed_dim': 21,
    'encoder_attention_heads': 3, 'decoder_attention_heads': 5, 'dropout': 0.0}";
const VARIANTS: [&str; 5] = [
    "{'share_all_embeddings': True}",
    "{'encoder_normalize_before': True, 'decoder_normalize_before': True, 'activation_fn': 'gelu', 'decoder_embed_dim': 20,
      'encoder_learned_pos': True, 'layernorm_embedding': True, 'no_scale_embedding': True}",
    "{'decoder_normalize_before': True, 'no_decoder_final_norm': True, 'activation_fn': 'gelu_accurate', 'decoder_layers': 1,
      'decoder_learned_pos': True, 'share_decoder_input_output_embed': True}",
    "{'encoder_layers': 0, 'encoder_normalize_before': True, 'activation_fn': 'gelu', 'decoder_attention_heads': 1}",
    // Heads for the tensor cores.
    "{'encoder_embed_dim': 64, 'encoder_attention_heads': 2, 'decoder_attention_heads': 1, 'decoder_layers': 3, 'activation_fn': 'gelu'}",
];

struct Fixture {
    model: Transformer,
    parameters: Parameters,
    sources: Vec<Vec<u32>>,
    targets: Vec<Vec<u32>>,
}

impl Fixture {
    fn new(settings: &[&str], compute: &Compute) -> Result<Self> {
        let mut all = Settings::default();
        for text in settings {
            all.extend(Settings::from_python(text).unwrap());
        }
        let mut layout = Layout::default();
        let model = Transformer::new(
            TransformerConfig::from_settings(&all)?,
            [VOCABULARY; 2],
            &mut layout,
        )?;
        let parameters = Parameters::new(layout, compute, Purpose::Training)?;
        parameters.initialize(5)?;
        let sentence =
            |length: u32| (1..length).map(|at| 3 + (at * at + length) % 20).chain([2]).collect();
        Ok(Self {
            model,
            parameters,
            sources: [7, 1, 19].map(sentence).into(),
            targets: [18, 4, 1].map(sentence).into(),
        })
    }

    /// The summed loss. Its gradient is added to the parameters'.
    fn run(&self) -> Result<f32> {
        let batch = PairBatch::new(
            &[8, 2, 5],
            &self.sources,
            &self.targets,
            &self.parameters.compute().device,
        )?;
        let pass = Pass::training(&self.parameters, DropoutSeed { seed: 1, update: 2 });
        let (states, tape) = self.model.forward(pass, &batch)?;
        let (losses, gradient) =
            self.model.output_loss(&self.parameters, &batch, 0.1).forward_backward(&states, 1.0)?;
        self.model.backward(pass, &batch, tape, gradient)?;
        Ok(losses.to_vec2::<f32>()?.iter().map(|row| row[0]).sum())
    }
}

fn on_gpu(dtype: DType) -> Compute {
    Compute::new(open_gpu(0, Precision::Of(dtype)).unwrap(), dtype)
}

fn parts<'a>(parameters: &'a Parameters, buffer: &Tensor) -> Result<Vec<(&'a str, Tensor)>> {
    let parts = parameters.named_parts(&buffer.to_device(&Device::Cpu)?.force_contiguous()?)?;
    assert!(!parts.is_empty());
    Ok(parts)
}

fn length(tensor: &Tensor) -> f32 {
    tensor.sqr().unwrap().sum_all().unwrap().to_scalar::<f32>().unwrap().sqrt()
}

fn plain_twin(parameters: &Parameters, settings: &Settings) -> Result<Plain> {
    let weights = parts(parameters, parameters.weights())?.into_iter();
    let weights = weights.map(|(name, weight)| Ok((name.to_owned(), Var::from_tensor(&weight)?)));
    Ok(Plain { weights: weights.collect::<Result<_>>()?, settings: settings.clone() })
}

/// Takes the fused model's summed loss, and the twin's loss for each sentence.
fn assert_same_gradients(
    parameters: &Parameters,
    loss: f32,
    plain: &Plain,
    losses: Vec<Tensor>,
    tolerance: f32,
) -> Result<()> {
    let wanted = Tensor::stack(&losses, 0)?.sum_all()?;
    let model = &plain.settings;
    assert!((loss / wanted.to_scalar::<f32>()? - 1.0).abs() < tolerance, "{model:?}");
    let gradients = wanted.backward()?;
    let of = |name: &str| gradients.get(&plain.weights[name]).unwrap();
    let found = parts(parameters, parameters.gradients()?)?;
    assert_eq!(found.len(), plain.weights.len());
    for (name, gradient) in found {
        // A key's bias shifts all of a query's scores alike, so its gradient is only rounding.
        let size = length(of(&name.replace("k_proj.bias", "v_proj.bias")));
        assert!(size > 1e-3, "{name} has no gradient in {model:?}");
        let error = length(&(gradient - of(name))?) / size;
        assert!(error < tolerance, "{name} is off by {error} in {model:?}");
    }
    Ok(())
}

fn assert_matches_autograd(compute: &Compute, tolerance: f32) -> Result<()> {
    // In a half type, rounding may put a unit on the other side of relu's kink, where its gradient is another.
    let smooth = if compute.dtype == DType::F32 { "{}" } else { "{'activation_fn': 'gelu'}" };
    for variant in VARIANTS {
        let fixture = Fixture::new(&[SHAPE, smooth, variant], compute)?;
        let plain = plain_twin(&fixture.parameters, fixture.model.config().settings())?;
        let losses = fixture
            .sources
            .iter()
            .zip(&fixture.targets)
            .map(|(source, target)| plain.loss(source, target, 0.1));
        let losses = losses.collect::<candle_core::Result<_>>()?;
        assert_same_gradients(&fixture.parameters, fixture.run()?, &plain, losses, tolerance)?;
    }
    Ok(())
}

#[test]
fn every_gradient_matches_autograd_on_the_cpu() -> Result<()> {
    assert_matches_autograd(&Compute::CPU, 2e-5)
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn every_gradient_matches_autograd_on_the_gpu() -> Result<()> {
    for (dtype, tolerance) in GPU_TOLERANCES {
        assert_matches_autograd(&on_gpu(dtype), tolerance)?;
    }
    Ok(())
}

/// The backward pass regenerates each dropout mask. If one differed from the forward pass's, the
/// gradient would not match the finite difference.
#[test]
fn with_dropout_the_gradient_is_the_slope_of_the_loss() -> Result<()> {
    const DROPOUT: &str = "{'dropout': 0.2, 'attention_dropout': 0.2, 'activation_dropout': 0.2, 'activation_fn': 'gelu'}";
    for variant in VARIANTS {
        let fixture = Fixture::new(&[SHAPE, variant, DROPOUT], &Compute::CPU)?;
        assert_ne!(
            fixture.run()?,
            Fixture::new(&[SHAPE, variant, "{'activation_fn': 'gelu'}"], &Compute::CPU)?.run()?
        );
        let start = fixture.parameters.weights().copy()?;
        let gradient = fixture.parameters.gradients()?.copy()?;
        let slope = length(&gradient);
        let loss_at = |distance: f32| {
            let moved = (&start + (&gradient * f64::from(distance / slope))?)?;
            fixture.parameters.weights().slice_set(&moved, 0, 0)?;
            fixture.run()
        };
        let measured = (loss_at(0.003)? - loss_at(-0.003)?) / 0.006;
        assert!((measured / slope - 1.0).abs() < 1e-3, "{measured}, not {slope}, in {variant}");
    }
    Ok(())
}

#[test]
fn weights_start_with_fairseqs_spread() -> Result<()> {
    let shape = "{'encoder_layers': 1, 'decoder_layers': 1, 'encoder_ffn_embed_dim': 1024, 'decoder_learned_pos': True}";
    let fixture = Fixture::new(&[shape], &Compute::CPU)?;
    let uniform = |bound: f32| bound / 3f32.sqrt();
    for (name, weight) in parts(&fixture.parameters, fixture.parameters.weights())? {
        let ends = |ending: &str| name.ends_with(ending);
        let deviation = match () {
            () if ends("norm.weight") => 1.0,
            () if ends("norm.bias") || ends("out_proj.bias") => 0.0,
            () if ends("out_proj.weight") => uniform((6.0f32 / 1024.0).sqrt()),
            () if ends("_proj.weight") => uniform((3.0f32 / 1024.0).sqrt()),
            () if name.contains("fc2") => uniform(1024f32.powf(-0.5)),
            () if name.contains("layers") => uniform(512f32.powf(-0.5)),
            () => 512f32.powf(-0.5),
        };
        let measured = length(&weight) / (weight.elem_count() as f32).sqrt();
        assert!(
            (measured - deviation).abs() <= 0.06 * deviation,
            "{name}: {measured}, not {deviation}"
        );
        if name.contains("embed") {
            assert_eq!(length(&weight.get(1)?), 0.0, "the padding row of {name}");
        }
    }
    Ok(())
}
