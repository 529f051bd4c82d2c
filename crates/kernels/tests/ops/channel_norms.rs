use candle_core::{Result, Tensor};
use ferroseq_kernels::*;

use crate::harness::*;

on_every_target!(
    batch_and_group_norms,
    running_moments,
    weight_norm,
    pointwise,
    rows_of_one_length
);

/// Each segment's columns at mean 0 and variance 1.
fn standardized(values: &Tensor, segments: usize) -> Result<Tensor> {
    let apart = values.reshape((segments, (), values.dim(1)?))?;
    let centred = apart.broadcast_sub(&apart.mean_keepdim(1)?)?;
    let deviation = (centred.sqr()?.mean_keepdim(1)? + 1e-5)?.sqrt()?;
    centred.broadcast_div(&deviation)?.reshape(values.shape())
}

fn batch_and_group_norms(target: &Target) -> Outcome {
    for (segments, rows, width, activation, has_residual) in [
        (1, 301, 19, "prelu", true),
        (1, 700, 8, "prelu", false),
        (3, 150, 130, "gelu", false),
        (1, 5, 2051, "none", false),
        (4, 9, 1, "gelu", true),
    ] {
        let [weight, bias, slopes] = [(); 3].map(|()| target.parameter(&[width]));
        let [input, residual, incoming] =
            [(); 3].map(|()| target.random(&[segments * rows, width]));
        let mut x = standardized(&input, segments)?
            .broadcast_mul(&weight.plain)?
            .broadcast_add(&bias.plain)?;
        if has_residual {
            x = (x + residual.as_tensor())?;
        }
        let (nonlinearity, expected) = match activation {
            "gelu" => (Nonlinearity::Gelu, x.gelu_erf()?),
            "prelu" => {
                let below = x.broadcast_mul(&slopes.plain)?;
                (Nonlinearity::Prelu(&slopes.fused), x.gt(0.0)?.where_cond(&x, &below)?)
            }
            _ => (Nonlinearity::Identity, x),
        };
        let plain = backward(&expected, &incoming);

        let values = target.put(&input);
        let added = has_residual.then(|| target.put(&residual));
        let norm = ChannelNorm {
            weight: &weight.fused,
            bias: Some(&bias.fused),
            moments: &Moments::of(&values, segments)?,
            residual: added.as_ref(),
            nonlinearity,
        };
        target.assert_close("output", &norm.forward(&values)?, &expected);
        let found = PendingSums::scope(|sums| norm.backward(&values, target.put(&incoming), sums))?;
        target.assert_close("input", &found.values, plain.get(&input).unwrap());
        assert_eq!(found.residual.is_some(), has_residual);
        if let Some(gradient) = &found.residual {
            target.assert_close("residual", gradient, plain.get(&residual).unwrap());
        }
        target.assert_gradient("weight", &weight, &plain);
        target.assert_gradient("bias", &bias, &plain);
        if activation == "prelu" {
            target.assert_gradient("slopes", &slopes, &plain);
        }
    }
    Ok(())
}

#[test]
fn a_large_mean_costs_the_variance_no_precision() -> Outcome {
    let target = Target::cpu();
    let values = target.random(&[5000, 3]);
    let [near, far] = [0.0, 4096.0].map(|mean| Moments::of(&(values.as_tensor() + mean)?, 1));
    target.assert_close("variances", &far?.variances, &near?.variances);
    Ok(())
}

fn running_moments(target: &Target) -> Outcome {
    let weight = target.parameter(&[11]);
    let [input, incoming] = [(); 2].map(|()| target.random(&[23, 11]));
    let means = target.random(&[11]).detach();
    let variances = (target.random(&[11]).abs()? + 0.25)?.detach();
    let standard = input.broadcast_sub(&means)?.broadcast_div(&(&variances + 1e-5)?.sqrt()?)?;
    let expected = standard.broadcast_mul(&weight.plain)?;
    let moments = Moments::given(&target.put_f32(&means), &target.put_f32(&variances))?;
    check_bare_norm(target, &weight, &moments, [&input, &incoming], &expected)
}

fn weight_norm(target: &Target) -> Outcome {
    let gains = target.parameter(&[1, 1, 13]);
    let [input, incoming] = [(); 2].map(|()| target.random(&[200, 13]));
    let directions = input.broadcast_div(&input.sqr()?.sum_keepdim(0)?.sqrt()?)?;
    let expected = directions.broadcast_mul(&gains.plain.flatten_all()?)?;
    let moments = Moments::of_lengths(&target.put(&input))?;
    check_bare_norm(target, &gains, &moments, [&input, &incoming], &expected)
}

fn check_bare_norm(
    target: &Target,
    weight: &Twin,
    moments: &Moments,
    [input, incoming]: [&Tensor; 2],
    expected: &Tensor,
) -> Outcome {
    let plain = backward(expected, incoming);
    let nonlinearity = Nonlinearity::Identity;
    let norm =
        ChannelNorm { weight: &weight.fused, bias: None, moments, residual: None, nonlinearity };
    let values = target.put(input);
    target.assert_close("output", &norm.forward(&values)?, expected);
    let found = PendingSums::scope(|sums| norm.backward(&values, target.put(incoming), sums))?;
    target.assert_close("input", &found.values, plain.get(input).unwrap());
    target.assert_gradient("weight", weight, &plain);
    Ok(())
}

fn pointwise(target: &Target) -> Outcome {
    let [source, other] = [(); 2].map(|()| target.random(&[7, 45]));
    let blended = target.put(&other);
    blend_into(&target.put(&source), &blended, 0.5, -3.0)?;
    target.assert_close("blend", &blended, &(other.affine(0.5, 0.0)? - source.affine(3.0, 0.0)?)?);
    let product = target.put(&other);
    multiply_into(&target.put(&source), &product)?;
    target.assert_close("product", &product, &source.mul(&other)?);

    let expected = source.gelu_erf()?;
    target.assert_close("gelu", &gelu(&target.put(&source))?, &expected);
    let gradient = gelu_backward(&target.put(&source), target.put(&other))?;
    target.assert_close("its input", &gradient, backward(&expected, &other).get(&source).unwrap());
    Ok(())
}

fn rows_of_one_length(target: &Target) -> Outcome {
    for shape in [[1, 2], [11, 300]] {
        let [input, incoming] = [(); 2].map(|()| target.random(&shape));
        let expected = (input.broadcast_div(&input.sqr()?.sum_keepdim(1)?.sqrt()?)? * 10.0)?;
        target.assert_close("output", &unit_rows(&target.put(&input), 10.0)?, &expected);
        let gradient = unit_rows_backward(&target.put(&input), 10.0, target.put(&incoming))?;
        target.assert_close(
            "input",
            &gradient,
            backward(&expected, &incoming).get(&input).unwrap(),
        );
    }
    let zeros = target.put(&target.random(&[2, 5]).zeros_like()?);
    assert_equal("a row of zeros", &values(&unit_rows(&zeros, 1.0)?), &[0.0; 10]);
    Ok(())
}
