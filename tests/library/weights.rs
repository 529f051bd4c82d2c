//! Roles, freezing, buffers, and weights that get no gradient.

use ferroseq::candle_nn as nn;
use ferroseq::model::{Layout, Role, Settings, Transformer, TransformerConfig};
use ferroseq::train::ErrorKind;

use crate::probe::Variant;
use crate::support::{Run, assert_fails, distance, series};

fn role(layout: &Layout, name: &str) -> Role {
    layout.weights().iter().find(|weight| weight.name() == name).expect(name).role()
}

#[test]
fn candle_nn_modules_declare_their_roles() {
    let mut layout = Layout::default();
    let weights = layout.var_builder();
    nn::embedding(5, 4, weights.pp("table")).unwrap();
    nn::conv1d(4, 4, 3, Default::default(), weights.pp("conv")).unwrap();
    nn::batch_norm(4, 1e-5, weights.pp("norm")).unwrap();
    weights.get((), "temperature").unwrap();
    drop(weights);
    assert_eq!(role(&layout, "table.weight"), Role::Embedding);
    assert_eq!(role(&layout, "conv.weight"), Role::Matrix);
    assert_eq!(role(&layout, "conv.bias"), Role::Vector);
    assert_eq!(role(&layout, "temperature"), Role::Vector);
    assert_eq!(role(&layout, "norm.running_var"), Role::Buffer);
    assert_eq!(layout.count(), 20 + 52 + 8 + 1);
}

#[test]
fn the_transformers_tables_are_embeddings() {
    let mut settings = Settings::default();
    settings.set("arch", "transformer_tiny");
    settings.set("encoder_learned_pos", true);
    let mut layout = Layout::default();
    Transformer::new(TransformerConfig::from_settings(&settings).unwrap(), [9, 9], &mut layout)
        .unwrap();
    for table in ["encoder.embed_tokens", "encoder.embed_positions", "decoder.output_projection"] {
        assert_eq!(role(&layout, &format!("{table}.weight")), Role::Embedding);
    }
    assert_eq!(role(&layout, "encoder.layers.0.self_attn.k_proj.weight"), Role::Matrix);
    assert_eq!(role(&layout, "encoder.layers.0.final_layer_norm.weight"), Role::Vector);
}

/// `--weight-decay` would move a frozen weight even without a gradient.
fn assert_freezes(mut run: Run, modules: [&str; 2]) {
    run.spec.training.freeze = modules.map(str::to_owned).into();
    run.spec.training.optimizer.adam.weight_decay = Some(0.1);
    let early = run.until(1);
    let late = run.until(3);
    let mut frozen = 0;
    for (name, values) in late.iter().filter(|(name, _)| !name.starts_with("optimizer.")) {
        let is_frozen = modules.iter().any(|module| name.starts_with(module));
        assert_eq!(*values == early[name], is_frozen, "{name}");
        assert_eq!(late.contains_key(&format!("optimizer.exp_avg.{name}")), !is_frozen, "{name}");
        frozen += usize::from(is_frozen);
    }
    assert!(frozen >= 2);
}

/// The second is one third of a fused GEMM's weight.
const TRANSFORMER_MODULES: [&str; 2] =
    ["encoder.embed_tokens", "decoder.layers.0.self_attn.k_proj"];

#[test]
fn frozen_weights_stay_and_the_rest_train() {
    assert_freezes(Run::transformer(), TRANSFORMER_MODULES);
    assert_freezes(Run::probe(Variant::BatchNorm), ["table", "norm"]);
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn on_the_gpu_frozen_weights_stay_and_the_rest_train() {
    let mut run = Run::transformer();
    run.spec.model.encoder_embed_dim = Some(14);
    run.spec.compute.cpu = false;
    run.spec.compute.bf16 = true;
    assert_freezes(run, TRANSFORMER_MODULES);
}

#[test]
fn frozen_weights_are_not_in_the_gradients_norm() {
    let norm = |modules: &[&str]| {
        let mut run = Run::transformer();
        run.spec.training.freeze = modules.iter().map(|&module| module.to_owned()).collect();
        series(&run.train().unwrap(), "gnorm")[0]
    };
    let [whole, decoder, encoder] = [&[][..], &["encoder"], &["decoder"]].map(norm);
    assert!(encoder > 0.05 && (encoder.hypot(decoder) - whole).abs() < 0.002);
}

#[test]
fn freezing_nothing_or_everything_is_refused() {
    let mut run = Run::transformer();
    run.spec.training.freeze = vec!["encoder.layer".to_owned()];
    assert_fails(run.train(), ErrorKind::BadSettings, "\"encoder.layer\"");
    run.spec.training.freeze = vec!["encoder".to_owned(), "decoder".to_owned()];
    assert_fails(run.train(), ErrorKind::BadSettings, "no weight that can be trained");
}

#[test]
fn a_weight_without_a_gradient_is_named_even_behind_a_residual_connection() {
    let mut run = Run::probe(Variant::FusedNorm);
    let error = assert_fails(run.train(), ErrorKind::BadSettings, "hidden.weight");
    assert!(error.help().contains("layer_norm_slow"));
    run.spec.training.freeze = vec!["hidden".to_owned(), "norm".to_owned()];
    run.train().unwrap();

    assert_fails(Run::probe(Variant::Spare).train(), ErrorKind::BadSettings, "spare");
}

#[test]
fn batch_norm_has_the_statistics_of_each_micro_batch() {
    let first_update = |batch_size, update_freq: usize| {
        let mut run = Run::probe(Variant::BatchNorm);
        run.spec.training.curriculum = 1;
        run.spec.training.batching.batch_size = Some(batch_size);
        run.spec.training.update_freq = update_freq.into();
        run.until(1)
    };
    let whole = first_update(16, 1);
    let halves = first_update(8, 2);
    // The mean of two means is the whole's, but the mean of two variances is not.
    assert!(distance(&whole["norm.running_mean"], &[0.0; 8]) > 1e-3);
    assert!(distance(&whole["norm.running_mean"], &halves["norm.running_mean"]) < 1e-6);
    assert!(distance(&whole["norm.running_var"], &halves["norm.running_var"]) > 1e-4);
    assert!(!whole.contains_key("optimizer.exp_avg.norm.running_mean"));
}

#[test]
fn running_statistics_resume_to_the_same_bits() {
    let mut run = Run::probe(Variant::BatchNorm);
    run.until(2);
    assert!(run.until(4) == Run::probe(Variant::BatchNorm).until(4));
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn on_the_gpu_candle_nn_modules_follow_the_cpu() {
    let [cpu, gpu] = [true, false].map(|is_cpu| {
        let mut run = Run::probe(Variant::BatchNorm);
        run.spec.compute.cpu = is_cpu;
        run.spec.training.optimizer.name = "sgd".to_owned();
        run.until(4)
    });
    for (name, values) in &cpu {
        assert!(distance(values, &gpu[name]) < 1e-4, "{name}");
    }
}
