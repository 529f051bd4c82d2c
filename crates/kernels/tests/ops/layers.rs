use candle_core::{DType, Device, Tensor};
use ferroseq_kernels::*;

use crate::harness::*;

on_every_target!(
    linear_layers,
    activations,
    norms,
    embeddings,
    a_common_id_has_its_whole_gradient,
    many_sums_wait_together
);
on_every_gpu_target!(stacked_layers);

const LENGTHS: [usize; 3] = [5, 1, 37];
const ROWS: usize = 43;

fn linear_layers(target: &Target) -> Outcome {
    for [rows, inputs, outputs] in
        [[1, 1, 1], [7, 5, 3], [43, 33, 130], [290, 48, 19], [100, 270, 64]]
    {
        let weight = target.parameter(&[outputs, inputs]);
        let bias = target.parameter(&[outputs]);
        let input = target.random(&[rows, inputs]);
        let incoming = target.random(&[rows, outputs]);
        let earlier = target.random(&[rows, inputs]);
        let expected = input.matmul(&weight.plain.t()?)?.broadcast_add(&bias.plain)?;
        let plain = backward(&expected, &incoming);

        let output = linear(&target.put(&input), &weight.fused, Some(&bias.fused))?;
        target.assert_close("output", &output, &expected);
        let accumulator = Some(target.put(&earlier));
        let gradient = linear_backward(
            &target.put(&input),
            &weight.fused,
            &target.put(&incoming),
            accumulator,
        )?;
        add_column_sums(&target.put(&incoming), bias.fused.gradient()?)?;
        target.assert_close(
            "input",
            &gradient,
            &(plain.get(&input).unwrap() + earlier.as_tensor())?,
        );
        target.assert_gradient("weight", &weight, &plain);
        target.assert_gradient("bias", &bias, &plain);
    }
    Ok(())
}

/// Only an epilogue gives 1: in f16 the product alone, 2049, would be rounded to 2048.
#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn on_the_gpu_cublaslt_adds_a_bias_before_it_rounds() -> Outcome {
    let target = Target::gpu(DType::F16);
    let constant =
        |value: Tensor| Parameter::for_inference(target.put_f32(&value), Some(target.put(&value)));
    let row = Tensor::new(&[[2048f32, 1.0]], &Device::Cpu)?.pad_with_zeros(1, 0, 62)?;
    let weight = constant(Tensor::ones((64, 64), DType::F32, &Device::Cpu)?);
    let bias = constant(Tensor::full(-2048f32, 64, &Device::Cpu)?);
    let output = linear(&target.put(&row.repeat((64, 1))?), &weight, Some(&bias))?;
    assert_equal("outputs", &values(&output), &[1.0; 64 * 64]);
    Ok(())
}

fn activations(target: &Target) -> Outcome {
    let rows = target.sequences(&LENGTHS);
    for activation in [Activation::Relu, Activation::Gelu, Activation::GeluTanh, Activation::Silu] {
        for (width, rate) in [(3, 0.25), (64, 0.0), (301, 0.25)] {
            let bias = target.parameter(&[width]);
            let unit = target.random(&[ROWS, width]);
            let incoming = target.random(&[ROWS, width]);
            let input = (unit.as_tensor() * 4.0)?;
            let sum = input.broadcast_add(&bias.plain)?;
            let activated = match activation {
                // candle's own relu has slope 1 at 0, where torch's has 0.
                Activation::Relu => (&sum * sum.gt(0.0)?.to_dtype(DType::F32)?)?,
                Activation::Gelu => sum.gelu_erf()?,
                Activation::Silu => sum.silu()?,
                _ => sum.gelu()?,
            };
            let expected = (activated * mask(rate, 2, &LENGTHS, width))?;
            let plain = backward(&expected, &incoming);

            let dropout = Dropout::new(rate, SEED, 2, &rows);
            let fused = activate(target.put(&input), &bias.fused, activation, dropout)?;
            target.assert_close("output", &fused.output, &expected);
            let gradient = PendingSums::scope(|sums| {
                activate_backward(fused, &bias.fused, dropout, target.put(&incoming), sums)
            })?;
            target.assert_close("input", &gradient, &(plain.get(&unit).unwrap() / 4.0)?);
            target.assert_gradient("bias", &bias, &plain);
        }
    }
    Ok(())
}

fn norms(target: &Target) -> Outcome {
    // On a GPU: teams within a warp and across warps, a row wider than a block, and several turns.
    let cases: [(&[usize], _, _, _); 5] = [
        (&LENGTHS, 13, 0.25, true),
        (&LENGTHS, 64, 0.0, false),
        (&LENGTHS, 301, 0.25, false),
        (&[3], 4107, 0.25, true),
        (&[531], 1032, 0.0, false),
    ];
    for (has_branch, has_norm) in [(true, true), (true, false), (false, true)] {
        for (lengths, width, rate, sum_is_used) in cases {
            let rows = target.sequences(lengths);
            let [bias, weight, shift] = [(); 3].map(|()| target.parameter(&[width]));
            let [input, residual, incoming, bypass] =
                [(); 4].map(|()| target.random(&[rows.tokens(), width]));
            let mut sum = input.as_tensor().clone();
            if has_branch {
                sum = ((sum.broadcast_add(&bias.plain)? * mask(rate, 9, lengths, width))?
                    + residual.as_tensor())?;
            }
            let mut expected = sum.clone();
            if has_norm {
                let centred = sum.broadcast_sub(&sum.mean_keepdim(1)?)?;
                let standard =
                    centred.broadcast_div(&(centred.sqr()?.mean_keepdim(1)? + 1e-5)?.sqrt()?)?;
                expected = standard.broadcast_mul(&weight.plain)?.broadcast_add(&shift.plain)?;
            }
            let bypass_used = (bypass.as_tensor() * f64::from(sum_is_used))?;
            let plain = backward(
                &Tensor::cat(&[&expected, &sum], 0)?,
                &Tensor::cat(&[incoming.as_tensor(), &bypass_used], 0)?,
            );

            let operation = AddNorm {
                branch: has_branch.then_some(Branch {
                    bias: &bias.fused,
                    dropout: Dropout::new(rate, SEED, 9, &rows),
                }),
                norm: has_norm.then_some(Norm { weight: &weight.fused, bias: &shift.fused }),
            };
            let normed = operation
                .forward(target.put(&input), has_branch.then(|| target.put(&residual)).as_ref())?;
            target.assert_close("sum", &normed.sum, &sum);
            target.assert_close("output", &normed.output, &expected);
            let bypass = sum_is_used.then(|| target.put(&bypass));
            let gradients = PendingSums::scope(|sums| {
                operation.backward(normed, target.put(&incoming), bypass.as_ref(), sums)
            })?;
            target.assert_close("input", &gradients.input, plain.get(&input).unwrap());
            if has_branch {
                target.assert_close("residual", &gradients.sum, plain.get(&residual).unwrap());
                target.assert_gradient("bias", &bias, &plain);
            }
            if has_norm {
                target.assert_gradient("weight", &weight, &plain);
                target.assert_gradient("shift", &shift, &plain);
            }
        }
    }
    Ok(())
}

fn embeddings(target: &Target) -> Outcome {
    let rows = target.sequences(&LENGTHS);
    let token_ids: Vec<u32> = (0..ROWS as u32).map(|row| row * row % 11).collect();
    let position_ids: Vec<u32> = rows.positions().collect();
    for width in [5, 40] {
        let tokens = target.parameter(&[11, width]);
        let positions = target.parameter(&[40, width]);
        let incoming = target.random(&[ROWS, width]);
        let select =
            |table: &Tensor, ids: &[u32]| table.index_select(&Tensor::new(ids, &Device::Cpu)?, 0);
        let sum = ((select(&tokens.plain, &token_ids)? * 3.0)?
            + select(&positions.plain, &position_ids)?)?;
        let expected = (sum * mask(0.25, 1, &LENGTHS, width))?;
        let plain = backward(&expected, &incoming);

        let [token_ids, position_ids] = [&token_ids, &position_ids]
            .map(|ids| Lookup::new(ids.clone(), &target.device).unwrap());
        let site = Dropout::new(0.25, SEED, 1, &rows);
        let output = embed(
            (tokens.fused.value(), &token_ids),
            3.0,
            Some((positions.fused.value(), &position_ids)),
            site,
            target.dtype,
        )?;
        target.assert_close("output", &output, &expected);
        let gradient = dropout(target.put(&incoming), site)?;
        embed_backward((&tokens.fused, &token_ids), 3.0, &gradient)?;
        embed_backward((&positions.fused, &position_ids), 1.0, &gradient)?;
        target.assert_gradient("tokens", &tokens, &plain);
        target.assert_gradient("positions", &positions, &plain);

        let beyond = embed((tokens.fused.value(), &position_ids), 1.0, None, None, target.dtype);
        assert!(beyond.unwrap_err().to_string().contains("id 11 is beyond a table of 11 rows"));
    }
    Ok(())
}

/// On a GPU the id 3 takes three levels of sums, the id 0 two, and the others one.
fn a_common_id_has_its_whole_gradient(target: &Target) -> Outcome {
    let id_of_row = |row: u32| match row % 18 {
        0 => 0,
        9 => row % 7,
        _ => 3,
    };
    let ids: Vec<u32> = (0..1300).map(id_of_row).collect();
    let incoming = (target.random(&[ids.len(), 21]).as_tensor() * 0.3)?.to_dtype(target.dtype)?;
    let lookup = Lookup::new(ids.clone(), &target.device)?.with_padding_index(5);
    let sums = Tensor::ones((8, 21), DType::F32, &Device::Cpu)?;
    let sums =
        sums.index_add(&Tensor::new(ids, &Device::Cpu)?, &incoming.to_dtype(DType::F32)?, 0)?;
    sums.slice_set(&Tensor::ones((1, 21), DType::F32, &Device::Cpu)?, 0, 5)?;

    let [first, second] = [(); 2].map(|()| target.parameter(&[8, 21]).fused);
    for table in [&first, &second] {
        embed_backward((table, &lookup), 1.0, &target.put(&incoming))?;
    }
    Target::cpu().assert_close("sums", first.gradient()?, &sums);
    assert_equal("a second run", &values(second.gradient()?), &values(first.gradient()?));
    Ok(())
}

/// They are more than one launch takes, some share a total, and one is very wide.
fn many_sums_wait_together(target: &Target) -> Outcome {
    let widths = (1..=130).chain([2100]);
    let cases: Vec<_> =
        widths.map(|width| (target.random(&[3, width]), target.parameter(&[width]))).collect();
    PendingSums::scope(|sums| {
        let mut twice = cases.iter().chain(&cases[127..]);
        twice.try_for_each(|(matrix, bias)| {
            sums.add_columns(&target.put(matrix), bias.fused.gradient()?)
        })
    })?;
    for (index, (matrix, bias)) in cases.iter().enumerate() {
        let times = if index < 127 { 1.0 } else { 2.0 };
        target.assert_column_sums("sums", bias, &(matrix.as_tensor() * times)?);
    }
    Ok(())
}

fn stacked_layers(target: &Target) -> Outcome {
    for [layers, rows, inputs, outputs] in [[3, 7, 5, 6], [2, 43, 24, 16]] {
        // Each layer's weight and bias lie among its other values.
        let size = outputs * inputs;
        let flat = target.parameter(&[layers, 8 + size + outputs]);
        let weights = |all: &Tensor| all.narrow(1, 8, size);
        let biases = |all: &Tensor| all.narrow(1, 8 + size, outputs);
        let input = target.random(&[rows, inputs]);
        let incoming = target.random(&[rows, layers * outputs]);
        let weight = weights(&flat.plain)?.reshape((layers * outputs, inputs))?;
        let expected = input
            .matmul(&weight.t()?)?
            .broadcast_add(&biases(&flat.plain)?.detach().flatten_all()?)?;
        let plain = backward(&expected, &incoming);

        let operands = target.put(&flat.plain);
        let stacked = StackedLinear::gather(&weights(&operands)?, &biases(&operands)?)?;
        target.assert_close("output", &stacked.forward(&target.put(&input))?, &expected);
        let totals = weights(flat.fused.gradient()?)?;
        let gradient = stacked.backward(&target.put(&input), &target.put(&incoming), &totals)?;
        target.assert_close("input", &gradient, plain.get(&input).unwrap());
        target.assert_gradient("weights", &flat, &plain);
    }
    Ok(())
}
