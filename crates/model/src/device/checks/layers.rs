//! Checks of a transformer's layers.

use candle_core::DType;
use ferroseq_kernels::{
    self as kernels, Activation, AddNorm, Attention, AttentionGradients, Branch, KeyLists, Norm,
    PendingSums, Projections,
};

use super::inputs::{Inputs, Results, mask, with_gradients};

const LENGTHS: [usize; 3] = [37, 1, 9];
const ROWS: usize = 47;
/// Over a wave's worth of groups, with the last one cut short.
const WIDTH: usize = 533;

pub(super) fn copies(inputs: &Inputs<'_>) -> Results {
    let narrow = kernels::copy_as(&inputs.floats((5, WIDTH))?.narrow(1, 3, 70)?, inputs.dtype)?;
    let sum = inputs.floats((5, 70))?;
    kernels::add_into(&narrow, &sum)?;
    Ok(vec![kernels::copy_as(&narrow, DType::F32)?, sum])
}

pub(super) fn dropout(inputs: &Inputs<'_>) -> Results {
    let sentences = inputs.sentences(&LENGTHS)?;
    Ok(vec![kernels::dropout(inputs.activations(ROWS, WIDTH)?, mask(&sentences))?])
}

pub(super) fn embedding(inputs: &Inputs<'_>) -> Results {
    let table = inputs.parameter(&[3, 75])?;
    let mut ids = inputs.ids(150, 3)?;
    ids.prepare_backward()?;
    let output = kernels::embed((table.value(), &ids), 2.0, None, None, inputs.dtype)?;
    kernels::embed_backward((&table, &ids), 2.0, &inputs.activations(150, 75)?)?;
    with_gradients(vec![output], &[&table])
}

pub(super) fn linear(inputs: &Inputs<'_>) -> Results {
    let weight = inputs.parameter(&[24, 35])?;
    let bias = inputs.parameter(&[24])?;
    let input = inputs.activations(ROWS, 35)?;
    let incoming = inputs.activations(ROWS, 24)?;
    let output = kernels::linear(&input, &weight, Some(&bias))?;
    let outgoing = kernels::linear_backward(&input, &weight, &incoming, None)?;
    kernels::add_column_sums(&incoming, bias.gradient()?)?;
    with_gradients(vec![output, outgoing], &[&weight, &bias])
}

pub(super) fn activations(inputs: &Inputs<'_>) -> Results {
    let sentences = inputs.sentences(&LENGTHS)?;
    let bias = inputs.parameter(&[WIDTH])?;
    let mut results = Vec::new();
    for activation in [Activation::Relu, Activation::Gelu] {
        let input = inputs.activations(ROWS, WIDTH)?;
        let activated = kernels::activate(input, &bias, activation, mask(&sentences))?;
        results.push(activated.output.copy()?);
        let incoming = inputs.activations(ROWS, WIDTH)?;
        results.push(PendingSums::scope(|sums| {
            kernels::activate_backward(activated, &bias, mask(&sentences), incoming, sums)
        })?);
    }
    with_gradients(results, &[&bias])
}

pub(super) fn add_norm(inputs: &Inputs<'_>) -> Results {
    let sentences = inputs.sentences(&LENGTHS)?;
    let branch_bias = inputs.parameter(&[WIDTH])?;
    let weight = inputs.parameter(&[WIDTH])?;
    let bias = inputs.parameter(&[WIDTH])?;
    let layer = AddNorm {
        branch: Some(Branch { bias: &branch_bias, dropout: mask(&sentences) }),
        norm: Some(Norm { weight: &weight, bias: &bias }),
    };
    let residual = inputs.activations(ROWS, WIDTH)?;
    let normed = layer.forward(inputs.activations(ROWS, WIDTH)?, Some(&residual))?;
    let output = normed.output.copy()?;
    let incoming = inputs.activations(ROWS, WIDTH)?;
    let outgoing = PendingSums::scope(|sums| layer.backward(normed, incoming, None, sums))?;
    with_gradients(vec![output, outgoing.sum, outgoing.input], &[&branch_bias, &weight, &bias])
}

pub(super) fn attention(inputs: &Inputs<'_>) -> Results {
    const HEADS: usize = 2;
    let width = HEADS * 40;
    let sentences = inputs.sentences(&LENGTHS)?;
    let bias = inputs.parameter(&[3 * width])?;
    let attention = Attention {
        queries: &sentences,
        keys: &sentences,
        heads: HEADS,
        causal: true,
        dropout: mask(&sentences),
    };
    let attended = attention.forward(Projections::Joined(inputs.activations(ROWS, 3 * width)?))?;
    let mut results = vec![attended.output.copy()?];
    let incoming = inputs.activations(ROWS, width)?;
    let outgoing = PendingSums::scope(|sums| {
        let biases = Projections::Joined(&bias);
        let targets = AttentionGradients { biases, keys_and_values: None, sums };
        attention.backward(attended, &incoming, targets)
    })?;
    match outgoing {
        Projections::Joined(all) => results.push(all),
        Projections::Apart { queries, keys_and_values } => {
            results.extend([queries, keys_and_values])
        }
    }
    with_gradients(results, &[&bias])
}

pub(super) fn cached_attention(inputs: &Inputs<'_>) -> Results {
    // The two warps of a wave then have lists of different lengths.
    const HEADS: usize = 3;
    let width = HEADS * 24;
    let lists = KeyLists::new(LENGTHS.map(|length| 0..length as u32), inputs.device)?;
    let queries = inputs.activations(LENGTHS.len(), width)?;
    let cache = inputs.activations(ROWS, 2 * width)?;
    Ok(vec![kernels::attend_to_cache(&queries, &cache, &lists, HEADS)?])
}
