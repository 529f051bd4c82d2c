use candle_core::{DType, Device, Tensor};
use ferroseq_kernels::*;

use crate::harness::{self, *};

on_every_target!(linear_layers, activations, norms, embeddings, output_losses);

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
            Some(&bias.fused),
            &target.put(&incoming),
            accumulator,
        )?;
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

fn activations(target: &Target) -> Outcome {
    let rows = target.sequences(&LENGTHS);
    for activation in [Activation::Relu, Activation::Gelu, Activation::GeluTanh] {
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
                _ => sum.gelu()?,
            };
            let expected = (activated * mask(rate, 2, &LENGTHS, width))?;
            let plain = backward(&expected, &incoming);

            let dropout = Dropout::new(rate, SEED, 2, &rows);
            let fused = activate(target.put(&input), &bias.fused, activation, dropout)?;
            target.assert_close("output", &fused.output, &expected);
            let gradient = activate_backward(fused, &bias.fused, dropout, target.put(&incoming))?;
            target.assert_close("input", &gradient, &(plain.get(&unit).unwrap() / 4.0)?);
            target.assert_gradient("bias", &bias, &plain);
        }
    }
    Ok(())
}

fn norms(target: &Target) -> Outcome {
    let rows = target.sequences(&LENGTHS);
    for (has_branch, has_norm) in [(true, true), (true, false), (false, true)] {
        for (width, rate, sum_is_used) in [(13, 0.25, true), (64, 0.0, false), (301, 0.25, false)] {
            let [bias, weight, shift] = [(); 3].map(|()| target.parameter(&[width]));
            let [input, residual, incoming, bypass] =
                [(); 4].map(|()| target.random(&[ROWS, width]));
            let mut sum = input.as_tensor().clone();
            if has_branch {
                sum = ((sum.broadcast_add(&bias.plain)? * mask(rate, 9, &LENGTHS, width))?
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
                &Tensor::cat(&[&incoming, &bypass_used], 0)?,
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
            let gradients = operation.backward(
                normed,
                target.put(&incoming),
                sum_is_used.then(|| target.put(&bypass)).as_ref(),
            )?;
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

fn output_losses(target: &Target) -> Outcome {
    let mut cases = vec![(9, 5, 0.0), (ROWS, 2100, 0.1), (ROWS, 37, 0.2)];
    if target.device.is_cpu() {
        // Several chunks of rows, which on a GPU would take a hundred million logits.
        cases.push((400, 9001, 0.1));
    }
    for (rows, classes, smoothing) in cases {
        let weight = target.parameter(&[classes, 6]);
        let bias = target.parameter(&[classes]);
        let hidden = target.random(&[rows, 6]);
        let ids: Vec<u32> = (0..rows).map(|row| (row * 97 % classes) as u32).collect();
        let logits = hidden.matmul(&weight.plain.t()?)?.broadcast_add(&bias.plain)?;
        let log_probabilities = harness::log_softmax(&logits)?;
        let nll = log_probabilities
            .gather(&Tensor::new(&ids[..], &Device::Cpu)?.unsqueeze(1)?, 1)?
            .neg()?;
        let each = smoothing / (classes - 1) as f64;
        let loss =
            ((&nll * (1.0 - smoothing - each))? - (log_probabilities.sum_keepdim(1)? * each)?)?;
        let plain = (loss.sum_all()? * 8.0)?.backward()?;

        let targets = Lookup::new(ids.clone(), &target.device)?;
        let operation = OutputLoss {
            weight: &weight.fused,
            bias: Some(&bias.fused),
            targets: &targets,
            label_smoothing: smoothing as f32,
        };
        let (losses, gradient) = operation.forward_backward(&target.put(&hidden), 8.0)?;
        let forward_only = operation.forward(&target.put(&hidden))?;
        assert_equal("losses", &values(&losses), &values(&forward_only));
        target.assert_close("loss", &losses.narrow(1, 0, 2)?, &Tensor::cat(&[loss, nll], 1)?);
        let likeliest = logits.argmax(1)?.to_vec1::<u32>()?;
        let correct: Vec<f32> =
            likeliest.iter().zip(&ids).map(|(a, b)| f32::from(a == b)).collect();
        assert_equal("correct", &values(&losses.narrow(1, 2, 1)?), &correct);
        target.assert_close("hidden", &gradient, plain.get(&hidden).unwrap());
        target.assert_gradient("weight", &weight, &plain);
        target.assert_gradient("bias", &bias, &plain);
    }
    Ok(())
}
