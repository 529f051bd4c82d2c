use candle_core::{DType, Device, Tensor};
use ferroseq_kernels::{Dropout, DropoutSeed, Sequences, dropout};

use crate::harness::*;

on_every_target!(
    the_mask_is_the_defined_function,
    masks_are_fair_and_independent,
    a_sentence_has_one_mask_in_any_batch
);

fn drop_ones(
    target: &Target,
    rate: f32,
    seed: DropoutSeed,
    site: u16,
    rows: &Sequences,
    width: usize,
) -> Vec<f32> {
    let ones = target.put(&Tensor::ones((rows.tokens(), width), DType::F32, &Device::Cpu).unwrap());
    values(&dropout(ones, Dropout::new(rate, seed, site, rows)).unwrap())
}

fn the_mask_is_the_defined_function(target: &Target) -> Outcome {
    let lengths = [3, 1, 40];
    for width in [1, 7, 8, 36, 128, 301] {
        let expected = mask(0.3, 5, &lengths, width).to_dtype(target.dtype)?;
        let actual = drop_ones(target, 0.3, SEED, 5, &target.sequences(&lengths), width);
        assert_equal("mask", &actual, &values(&expected));
    }
    Ok(())
}

fn masks_are_fair_and_independent(target: &Target) -> Outcome {
    const WIDTH: usize = 256;
    let rows = target.sequences(&[100, 100]);
    let assert_share = |what: &str, hits: usize, count: usize, chance: f32| {
        let deviation = (chance * (1.0 - chance) / count as f32).sqrt();
        let share = hits as f32 / count as f32;
        assert!((share - chance).abs() < 4.0 * deviation, "{what}: {share}, not {chance}");
    };
    for rate in [0.1, 0.5] {
        let first = drop_ones(target, rate, SEED, 0, &rows, WIDTH);
        let kept: Vec<f32> = first.iter().copied().filter(|&value| value != 0.0).collect();
        assert_share("kept", kept.len(), first.len(), 1.0 - rate);
        let scale =
            values(&Tensor::new(&[1.0 / (1.0 - rate)], &Device::Cpu)?.to_dtype(target.dtype)?)[0];
        assert!(kept.iter().all(|&value| value == scale));

        let assert_independent = |what: &str, one: &[f32], other: &[f32]| {
            assert_comparable(what, one, other);
            let both_dropped = one.iter().zip(other).filter(|&(&a, &b)| a == 0.0 && b == 0.0);
            assert_share(what, both_dropped.count(), other.len(), rate * rate);
        };
        let redraw = |seed, site| drop_ones(target, rate, seed, site, &rows, WIDTH);
        assert_independent("site", &first, &redraw(SEED, 1));
        assert_independent("update", &first, &redraw(DropoutSeed { update: 4, ..SEED }, 0));
        assert_independent("seed", &first, &redraw(DropoutSeed { seed: 8, ..SEED }, 0));
        for (what, shift) in [("column", 1), ("position", WIDTH), ("sentence", 100 * WIDTH)] {
            assert_independent(what, &first[..first.len() - shift], &first[shift..]);
        }
    }
    Ok(())
}

fn a_sentence_has_one_mask_in_any_batch(target: &Target) -> Outcome {
    let together = Sequences::new([(4, 3), (9, 5)], &target.device)?;
    let alone = Sequences::new([(9, 5)], &target.device)?;
    let [together, alone] =
        [together, alone].map(|rows| drop_ones(target, 0.5, SEED, 2, &rows, 20));
    assert_equal("mask", &together[3 * 20..], &alone);
    Ok(())
}
