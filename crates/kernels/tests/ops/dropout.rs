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
        assert_eq!(
            drop_ones(target, 0.3, SEED, 5, &target.sequences(&lengths), width),
            values(&expected)
        );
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

        let others = [
            ("site", drop_ones(target, rate, SEED, 1, &rows, WIDTH)),
            ("update", drop_ones(target, rate, DropoutSeed { update: 4, ..SEED }, 0, &rows, WIDTH)),
            ("seed", drop_ones(target, rate, DropoutSeed { seed: 8, ..SEED }, 0, &rows, WIDTH)),
            ("column", first[1..].to_vec()),
            ("position", first[WIDTH..].to_vec()),
            ("sentence", first[100 * WIDTH..].to_vec()),
        ];
        for (what, other) in others {
            let both_dropped = first.iter().zip(&other).filter(|&(&a, &b)| a == 0.0 && b == 0.0);
            assert_share(what, both_dropped.count(), other.len(), rate * rate);
        }
    }
    Ok(())
}

fn a_sentence_has_one_mask_in_any_batch(target: &Target) -> Outcome {
    let together = Sequences::new([(4, 3), (9, 5)], &target.device)?;
    let alone = Sequences::new([(9, 5)], &target.device)?;
    let [together, alone] =
        [together, alone].map(|rows| drop_ones(target, 0.5, SEED, 2, &rows, 20));
    assert_eq!(together[3 * 20..], alone);
    Ok(())
}
