//! Checks of the layers that take sound and pictures.

use ferroseq_kernels::{
    self as kernels, ChannelNorm, Convolution, Grid, Moments, Nonlinearity, PendingSums, Window,
};

use super::inputs::{Inputs, Results, with_gradients};

const PICTURES: Grid = Grid { items: 2, size: [1, 7, 6] };

pub(super) fn convolution(inputs: &Inputs<'_>) -> Results {
    let window = Window::square(3, 2, 1);
    let output = window.output(PICTURES);
    let weight = inputs.parameter(&[10, 3, 1, 3, 3])?;
    let bias = inputs.parameter(&[10])?;
    let layer = Convolution {
        weight: &weight,
        bias: Some(&bias),
        groups: 2,
        window,
        input: PICTURES,
        output,
    };
    let input = inputs.activations(PICTURES.rows(), 6)?;
    let incoming = inputs.activations(output.rows(), 10)?;
    let result = layer.forward(&input)?;
    let outgoing = PendingSums::scope(|sums| layer.backward(input, &incoming, None, sums))?;
    with_gradients(vec![result, outgoing], &[&weight, &bias])
}

pub(super) fn pooling(inputs: &Inputs<'_>) -> Results {
    let window = Window::square(3, 2, 1);
    let mut results = Vec::new();
    for pool in [kernels::max_pool, kernels::average_pool] {
        let (output, tape) = pool(&inputs.activations(PICTURES.rows(), 19)?, PICTURES, &window)?;
        let incoming = inputs.activations(window.output(PICTURES).rows(), 19)?;
        results.extend([output, kernels::pool_backward(tape, &incoming)?]);
    }
    Ok(results)
}

pub(super) fn channel_norm(inputs: &Inputs<'_>) -> Results {
    const WIDTH: usize = 19;
    const ROWS: usize = 2 * 301;
    let weight = inputs.parameter(&[WIDTH])?;
    let bias = inputs.parameter(&[WIDTH])?;
    let values = inputs.activations(ROWS, WIDTH)?;
    let norm = ChannelNorm {
        weight: &weight,
        bias: Some(&bias),
        moments: &Moments::of(&values, 2)?,
        residual: None,
        nonlinearity: Nonlinearity::Gelu,
    };
    let output = norm.forward(&values)?;
    let incoming = inputs.activations(ROWS, WIDTH)?;
    let outgoing = PendingSums::scope(|sums| norm.backward(&values, incoming, sums))?;
    with_gradients(vec![output, outgoing.values], &[&weight, &bias])
}

pub(super) fn pointwise(inputs: &Inputs<'_>) -> Results {
    let matrix = || inputs.activations(11, 300);
    let source = matrix()?;
    let product = matrix()?;
    kernels::multiply_into(&source, &product)?;
    Ok(vec![
        product,
        kernels::gelu(&source)?,
        kernels::gelu_backward(&source, matrix()?)?,
        kernels::unit_rows(&source, 10.0)?,
        kernels::unit_rows_backward(&source, 10.0, matrix()?)?,
    ])
}
