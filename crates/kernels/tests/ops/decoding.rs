use candle_core::{DType, Device, Tensor};
use ferroseq_kernels::{Draws, Sampling, log_probabilities, rank, rank_logits};

use crate::harness::*;

on_every_target!(
    an_ensemble_averages_probabilities,
    ranks_follow_score_then_column,
    logits_rank_as_their_log_probabilities_do
);

fn an_ensemble_averages_probabilities(target: &Target) -> Outcome {
    for (models, classes) in [(1, 2100), (3, 13)] {
        let logits: Vec<_> = (0..models).map(|_| target.random(&[5, classes])).collect();
        let softmax = |logits: &Tensor| log_softmax(&(logits / 0.5)?)?.exp();
        let probabilities =
            logits.iter().map(|logits| softmax(logits)).collect::<Result<Vec<_>, _>>()?;
        let expected = Tensor::stack(&probabilities, 0)?.mean(0)?.log()?;
        let padded =
            |logits: &Tensor| target.put(&logits.pad_with_same(1, 0, 3)?).narrow(1, 0, classes);
        let padded = logits.iter().map(|logits| padded(logits)).collect::<Result<_, _>>()?;
        let mixed = log_probabilities(padded, 0.5)?;
        Target::cpu().assert_close("log-probabilities", &mixed, &expected);
    }
    Ok(())
}

fn logits_rank_as_their_log_probabilities_do(target: &Target) -> Outcome {
    let logits = target.random(&[3, 2101]).as_tensor().copy()?;
    logits.slice_set(&Tensor::full(f32::NAN, (1, 2101), &Device::Cpu)?, 0, 2)?;
    let wanted = [[3, 2100], [0, 7], [1, 1]];
    let fused = rank_logits(vec![target.put(&logits)], 0.5, 13, &wanted)?;
    let plain = rank(&log_probabilities(vec![target.put(&logits)], 0.5)?, 13, &wanted)?;
    for row in 0..2 {
        assert_eq!((fused.best(row), fused.wanted(row)), (plain.best(row), plain.wanted(row)));
    }
    assert!(fused.best(2).iter().all(|&(score, _)| score == f32::NEG_INFINITY));
    Ok(())
}

fn sorted(scores: &[f32]) -> Vec<(f32, u32)> {
    let mut sorted: Vec<(f32, u32)> = scores.iter().copied().zip(0..).collect();
    sorted.sort_by(|a, b| b.0.total_cmp(&a.0));
    sorted
}

fn ranks_follow_score_then_column(target: &Target) -> Outcome {
    // In the last row the best all fall to a few threads of a GPU.
    const CLASSES: usize = 30_001;
    let random = target.random(&[CLASSES]).to_vec1::<f32>()?;
    let crowded =
        (0..CLASSES).map(|column| random[column] + if column % 2048 < 80 { 9.0 } else { 0.0 });
    let rows = [random.clone(), vec![-1.5; CLASSES], crowded.collect()];
    let scores = Tensor::from_vec(rows.concat(), (rows.len(), CLASSES), &target.device)?;
    let wanted = [[3, 30_000], [0, 7], [1, 1]];
    for count in [12, 150] {
        let ranking = rank(&scores, count, &wanted)?;
        for (row, scores) in rows.iter().enumerate() {
            assert_eq!(ranking.wanted(row), wanted[row].map(|column| scores[column as usize]));
            assert_eq!(ranking.best(row), &sorted(scores)[..count]);
        }
    }

    let broken = Tensor::new(&[[f32::NAN, -2.0, f32::NEG_INFINITY]], &Device::Cpu)?;
    let ranking = rank(&target.put_f32(&broken), 2, &[[1]])?;
    assert_eq!(ranking.best(0), [(-2.0, 1), (f32::NEG_INFINITY, 0)]);
    Ok(())
}

/// A walk down the sorted row.
fn plain_draw(sampling: Sampling, scores: &[f32], row: &Draws, uniform: u64) -> (f32, u32) {
    let mut scores = scores.to_vec();
    scores[sampling.penalized as usize] -= sampling.penalty;
    if let Some(forced) = row.forced {
        return (scores[forced as usize], forced);
    }
    let mut choices = sorted(&scores);
    choices.retain(|choice| !row.banned.contains(&choice.1));
    let mut sum = 0.0;
    let mut sums: Vec<f64> = Vec::new();
    for choice in &choices {
        sum += f64::from(choice.0).exp();
        sums.push(sum);
        if sampling.nucleus > 0.0 && sum >= f64::from(sampling.nucleus) {
            break;
        }
    }
    let goal = sum * uniform as f64 / 2f64.powi(64);
    sums.iter().position(|&sum| sum >= goal).map_or((f32::NEG_INFINITY, 0), |place| choices[place])
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn the_gpu_draws_what_a_walk_down_the_sorted_row_would() -> Outcome {
    let target = Target::gpu(DType::F32);
    for (classes, nucleus) in [(5, 0.0), (301, 0.0), (301, 0.6), (4099, 0.9), (16, 1.0)] {
        // The values are few, so many columns tie.
        let scores = log_softmax(&(target.random(&[4, classes]).as_tensor() * 4.0)?)?;
        let rows = scores.to_vec2::<f32>()?;
        let uniforms = vec![0, 0x1357 << 48, 0x8642 << 48, 0xFDB9 << 48];
        let row = |forced, banned| Draws { forced, banned, uniforms: uniforms.clone() };
        let draws = [
            row(None, Vec::new()),
            row(None, vec![sorted(&rows[1])[0].1, 1, 1]),
            row(Some(3), vec![3]),
            row(None, (0..classes as u32).collect()),
        ];
        let sampling = Sampling { penalized: 3, penalty: -0.5, nucleus };
        let mut expected = Vec::new();
        for (scores, row) in rows.iter().zip(&draws) {
            expected
                .extend(uniforms.iter().map(|&uniform| plain_draw(sampling, scores, row, uniform)));
        }
        let drawn = sampling.draw(target.put_f32(&scores), &draws)?;
        assert_equal(&format!("draws from {classes} classes"), &drawn, &expected);
    }
    Ok(())
}
