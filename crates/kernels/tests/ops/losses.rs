use candle_core::{DType, Device, Tensor};
use ferroseq_kernels::{ClassRanges, Lookup, OutputLoss, Parameter, SampledSoftmax, logits};

use crate::harness::{self, *};

on_every_target!(output_losses, rdrop_losses, sampled_losses, logits_of_an_odd_vocabulary);
on_every_gpu_target!(each_row_may_have_its_own_classes);

fn output_losses(target: &Target) -> Outcome {
    // The last is more than a block of a GPU keeps in its registers.
    let mut cases =
        vec![(9, 5, 0.0), (43, 2100, 0.1), (43, 37, 0.2), (3, 64, 0.1), (2, 66_001, 0.1)];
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
        // Plain sums of so many f32s would be less exact than the kernels'.
        let log_probabilities = harness::log_softmax(&logits.to_dtype(DType::F64)?)?;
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

fn rdrop_losses(target: &Target) -> Outcome {
    let mut cases = vec![(9, 0..5, 5, 0.0), (11, 0..2100, 2100, 0.1)];
    // Several chunks of rows on the CPU; on a GPU, a softmax over only some of the classes.
    cases.push(if target.device.is_cpu() {
        (200, 0..9001, 9001, 0.1)
    } else {
        (5, 4..260, 301, 0.0)
    });
    for (rows, own, classes, smoothing) in cases {
        let weight = target.parameter(&[classes, 6]);
        let bias = target.parameter(&[classes]);
        let hidden = [(); 2].map(|()| target.random(&[rows, 6]));
        let ids: Vec<u32> = (0..rows).map(|row| (row * 97 % own.len()) as u32).collect();
        let [p, q] = hidden.each_ref().map(|hidden| {
            let logits = hidden.matmul(&weight.plain.t()?)?.broadcast_add(&bias.plain)?;
            harness::log_softmax(&logits.narrow(1, own.start, own.len())?.to_dtype(DType::F64)?)
        });
        let [p, q] = [p?, q?];
        let mean = ((&p + &q)? / 2.0)?;
        let nll = mean.gather(&Tensor::new(&ids[..], &Device::Cpu)?.unsqueeze(1)?, 1)?.neg()?;
        let each = smoothing / (classes - 1) as f64;
        let entropy = ((&nll * (1.0 - smoothing - each))? - (mean.sum_keepdim(1)? * each)?)?;
        let kl = |from: &Tensor, to: &Tensor| (from.exp()? * (from - to)?)?.sum_keepdim(1);
        let divergence = ((kl(&p, &q)? + kl(&q, &p)?)? / 2.0)?;
        let loss = (entropy + (&divergence * (3.0 / 2.0))?)?;
        let plain = (loss.sum_all()? * 8.0)?.backward()?;

        let targets = ids.iter().map(|id| id + own.start as u32).collect();
        let operation = OutputLoss {
            weight: &weight.fused,
            bias: Some(&bias.fused),
            targets: &Lookup::new(targets, &target.device)?,
            label_smoothing: smoothing as f32,
        };
        let ranges = vec![own.start as u32..own.end as u32; rows];
        let ranges =
            (own.len() < classes).then(|| ClassRanges::new(ranges, &target.device)).transpose()?;
        let fused = hidden.each_ref().map(|hidden| target.put(hidden));
        let found =
            operation.forward_backward_twice(fused.each_ref(), ranges.as_ref(), 3.0, 8.0)?;
        target.assert_close("loss", &found.losses.narrow(1, 0, 2)?, &Tensor::cat(&[loss, nll], 1)?);
        target.assert_close("divergence", &found.divergences, &divergence);
        let [first, second] = [&p, &q].map(|all| all.argmax(1).unwrap().to_vec1::<u32>().unwrap());
        let share = |row: usize| {
            (f32::from(first[row] == ids[row]) + f32::from(second[row] == ids[row])) / 2.0
        };
        assert_equal(
            "correct",
            &values(&found.losses.narrow(1, 2, 1)?),
            &(0..rows).map(share).collect::<Vec<_>>(),
        );
        for (gradient, hidden) in found.gradients.iter().zip(&hidden) {
            target.assert_close("hidden", gradient, plain.get(hidden).unwrap());
        }
        target.assert_gradient("weight", &weight, &plain);
        target.assert_gradient("bias", &bias, &plain);
    }
    Ok(())
}

fn sampled_losses(target: &Target) -> Outcome {
    let weight = target.parameter(&[301, 8]);
    let hidden = target.random(&[9, 8]);
    let classes: Vec<u32> = (0..301).step_by(7).collect();
    let ids: Vec<u32> = (0..9).map(|row| row * 11 % 43).collect();
    let offsets: Vec<f32> = (0..43u8).map(|index| f32::from(index % 5) / 2.0).collect();
    let on_cpu = |values: &[u32]| Tensor::new(values, &Device::Cpu);
    let logits = (hidden.matmul(&weight.plain.t()?)?.index_select(&on_cpu(&classes)?, 1)?)
        .broadcast_add(&Tensor::new(&offsets[..], &Device::Cpu)?)?;
    let log_probabilities = harness::log_softmax(&logits)?;
    let nll = log_probabilities.gather(&on_cpu(&ids)?.unsqueeze(1)?, 1)?.neg()?;
    let each = 0.1 / 42.0;
    let loss = ((&nll * (0.9 - each))? - (log_probabilities.sum_keepdim(1)? * each)?)?;
    let plain = (loss.sum_all()? * 8.0)?.backward()?;

    let targets: Vec<u32> = ids.iter().map(|&index| classes[index as usize]).collect();
    let targets = Lookup::new(targets, &target.device)?;
    let whole =
        OutputLoss { weight: &weight.fused, bias: None, targets: &targets, label_smoothing: 0.1 };
    let softmax = SampledSoftmax::new(classes, ids, &offsets, &target.device)?;
    let (losses, gradient) =
        softmax.with_loss(whole, |loss| loss.forward_backward(&target.put(&hidden), 8.0))?;
    target.assert_close("loss", &losses.narrow(1, 0, 2)?, &Tensor::cat(&[loss, nll], 1)?);
    target.assert_close("hidden", &gradient, plain.get(&hidden).unwrap());
    target.assert_gradient("weight", &weight, &plain);
    Ok(())
}

fn logits_of_an_odd_vocabulary(target: &Target) -> Outcome {
    let weight = target.random(&[37, 16]);
    let bias = target.parameter(&[37]);
    let fixed = Parameter::for_inference(target.put_f32(&weight), Some(target.put(&weight)));
    // The second call finds the padded weight of the first.
    for rows in [5, 2] {
        let hidden = target.random(&[rows, 16]);
        let expected = hidden.matmul(&weight.t()?)?.broadcast_add(&bias.plain)?;
        target.assert_close(
            "logits",
            &logits(&target.put(&hidden), &fixed, Some(&bias.fused))?,
            &expected,
        );
    }
    Ok(())
}

fn each_row_may_have_its_own_classes(target: &Target) -> Outcome {
    let ranges = vec![0..301, 4..260, 260..263, 300..301, 8..16];
    let ids = vec![7, 4, 262, 300, 11];
    let weight = target.parameter(&[301, 8]);
    let bias = target.parameter(&[301]);
    let hidden = target.random(&[ids.len(), 8]);
    let all = hidden.matmul(&weight.plain.t()?)?.broadcast_add(&bias.plain)?;
    let mut each = Vec::new();
    for (row, (range, id)) in ranges.iter().zip(&ids).enumerate() {
        let own = all.narrow(0, row, 1)?.narrow(1, range.start as usize, range.len())?;
        each.push(harness::log_softmax(&own)?.narrow(1, (id - range.start) as usize, 1)?.neg()?);
    }
    let expected = Tensor::cat(&each, 0)?;
    let plain = expected.sum_all()?.backward()?;

    let targets = Lookup::new(ids, &target.device)?;
    let operation = OutputLoss {
        weight: &weight.fused,
        bias: Some(&bias.fused),
        targets: &targets,
        label_smoothing: 0.0,
    };
    let within = |ranges| {
        let ranges = ClassRanges::new(ranges, &target.device)?;
        operation.forward_backward_within(&target.put(&hidden), Some(&ranges), 1.0)
    };
    let (losses, gradient) = within(ranges)?;
    target.assert_close("loss", &losses.narrow(1, 0, 1)?, &expected);
    target.assert_close("hidden", &gradient, plain.get(&hidden).unwrap());
    target.assert_gradient("weight", &weight, &plain);
    target.assert_gradient("bias", &bias, &plain);
    assert!(within(vec![0..9; 5]).unwrap_err().to_string().contains("id 262 is not among"));
    Ok(())
}
