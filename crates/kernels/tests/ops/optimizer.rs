use candle_core::{DType, Tensor};
use ferroseq_kernels::{AdamBuffers, AdamStep, Spans, add_sum_of_squares, move_towards};

use crate::harness::*;

on_every_target!(
    adam_is_fairseqs,
    adam_may_take_only_some_spans,
    an_average_moves_a_share_of_the_way,
    squares_are_summed
);

fn adam_is_fairseqs(target: &Target) -> Outcome {
    let [weights, gradients, first, root] = [(); 4].map(|()| target.random(&[20_003]));
    let second = root.sqr()?;
    let scaled = (gradients.as_tensor() * 0.5)?;
    let new_first = ((first.as_tensor() * 0.9)? + (&scaled * 0.1)?)?;
    let new_second = ((&second * 0.98)? + (scaled.sqr()? * 0.02)?)?;
    let step_size = 0.1 * (1.0 - 0.98f64.powi(3)).sqrt() / (1.0 - 0.9f64.powi(3));
    let change = ((&new_first / (new_second.sqrt()? + 0.01)?)? * step_size)?;
    let new_weights = ((weights.as_tensor() * (1.0 - 0.1 * 0.2))? - change)?;

    let half = (target.dtype != DType::F32).then(|| target.put(&weights));
    let [weights, gradients, first, second] =
        [&weights, &gradients, &first, &second].map(|plain: &Tensor| target.put_f32(plain));
    let step = AdamStep {
        step: 3,
        learning_rate: 0.1,
        betas: [0.9, 0.98],
        epsilon: 0.01,
        weight_decay: 0.2,
        gradient_scale: 0.5,
    };
    step.apply(AdamBuffers {
        weights: &weights,
        half_weights: half.as_ref(),
        gradients: &gradients,
        first_moment: &first,
        second_moment: &second,
    })?;
    let exact = Target::cpu();
    exact.assert_close("weights", &weights, &new_weights);
    exact.assert_close("first moment", &first, &new_first);
    exact.assert_close("second moment", &second, &new_second);
    assert_equal("gradients", &values(&gradients), &vec![0.0; weights.elem_count()]);
    if let Some(half) = half {
        assert_equal("half weights", &values(&half), &values(&weights.to_dtype(target.dtype)?));
    }
    Ok(())
}

fn adam_may_take_only_some_spans(target: &Target) -> Outcome {
    let ranges = [3..20, 21..17_000, 19_000..20_003];
    let before = [(); 4].map(|()| target.random(&[20_003]).abs().unwrap());
    let step = AdamStep {
        step: 3,
        learning_rate: 0.1,
        betas: [0.9, 0.98],
        epsilon: 0.01,
        weight_decay: 0.2,
        gradient_scale: 0.5,
    };
    let after = |spans: Option<&Spans>| {
        let buffers = before.each_ref().map(|plain| target.put_f32(plain));
        let [weights, gradients, first_moment, second_moment] = &buffers;
        let all =
            AdamBuffers { weights, half_weights: None, gradients, first_moment, second_moment };
        step.apply_to(spans, all).unwrap();
        buffers.each_ref().map(values)
    };
    let some = after(Some(&Spans::of_elements(&ranges, &target.device)?));
    for ((found, all), before) in some.iter().zip(after(None)).zip(&before) {
        let mut expected = values(before);
        for range in ranges.clone() {
            expected[range.clone()].copy_from_slice(&all[range]);
        }
        assert_equal("a buffer", found, &expected);
    }
    Ok(())
}

fn an_average_moves_a_share_of_the_way(target: &Target) -> Outcome {
    let [old, new] = [(); 2].map(|()| target.random(&[20_003]));
    let average = target.put_f32(&old);
    move_towards(&average, &target.put_f32(&new), 0.1)?;
    let expected = ((old.as_tensor() * 0.9)? + (new.as_tensor() * 0.1)?)?;
    Target::cpu().assert_close("average", &average, &expected);
    Ok(())
}

fn squares_are_summed(target: &Target) -> Outcome {
    for length in [1, 70_001] {
        let numbers = target.random(&[length]);
        let earlier = target.random(&[1]);
        let total = target.put_f32(&earlier);
        add_sum_of_squares(&target.put_f32(&numbers), &total)?;
        let squares = numbers.to_dtype(DType::F64)?.sqr()?.sum_keepdim(0)?.to_dtype(DType::F32)?;
        Target::cpu().assert_close("total", &total, &(squares + earlier.as_tensor())?);
    }
    Ok(())
}
