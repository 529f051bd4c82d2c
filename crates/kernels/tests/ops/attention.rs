use candle_core::{DType, Device, Result, Tensor};
use ferroseq_kernels::{
    Attended, Attention, AttentionGradients, Dropout, KeyLists, Parameter, PendingSums,
    Projections, attend_to_cache,
};

use crate::harness::*;

on_every_target!(
    self_attention,
    cross_attention,
    cached_attention,
    long_sentences,
    short_sentences,
    keys_beyond_a_cut_are_not_seen
);
on_every_gpu_target!(sentences_around_the_sizes_of_tiles);

/// Head counts and dimensions: odd, the two for tensor cores, and wider than one tile of the GPU's.
const HEADS: [(usize, usize); 4] = [(3, 5), (2, 32), (2, 64), (1, 70)];

fn plain_attention(
    attention: &Attention<'_>,
    rate: f32,
    [queries, keys, values]: [Tensor; 3],
) -> Result<Tensor> {
    let head_dim = queries.dim(1)? / attention.heads;
    let mut sentences = Vec::new();
    for sentence in 0..attention.queries.count() {
        let query_rows = attention.queries.rows(sentence);
        let key_rows = attention.keys.rows(sentence);
        let mut heads = Vec::new();
        for head in 0..attention.heads {
            let part = |all: &Tensor, rows: &std::ops::Range<usize>| {
                all.narrow(0, rows.start, rows.len())?
                    .narrow(1, head * head_dim, head_dim)?
                    .contiguous()
            };
            let mut scores = (part(&queries, &query_rows)?
                .matmul(&part(&keys, &key_rows)?.t()?)?
                / (head_dim as f64).sqrt())?;
            if attention.causal {
                scores = (scores
                    + Tensor::tril2(key_rows.len(), DType::F32, &Device::Cpu)?
                        .affine(1e4, -1e4)?)?;
            }
            let factors = sentence_mask(
                rate,
                4 | (head as u32) << 16,
                id_of(sentence),
                query_rows.len(),
                key_rows.len(),
            );
            heads.push(
                (log_softmax(&scores)?.exp()? * factors)?.matmul(&part(&values, &key_rows)?)?,
            );
        }
        sentences.push(Tensor::cat(&heads, 1)?);
    }
    Tensor::cat(&sentences, 0)
}

fn fused_backward(
    attention: &Attention<'_>,
    attended: Attended,
    gradient: &Tensor,
    biases: Projections<&Parameter>,
    keys_and_values: Option<Tensor>,
) -> Result<Projections> {
    PendingSums::scope(|sums| {
        attention.backward(attended, gradient, AttentionGradients { biases, keys_and_values, sums })
    })
}

/// On a GPU, every sentence is one that a warp takes alone, and the warps do not fill their last block.
fn short_sentences(target: &Target) -> Outcome {
    let lengths = [25, 64, 1, 33, 16, 49, 15];
    check_self_attention(target, &lengths, &[(3, 32), (1, 64)])?;
    check_cross_attention(target, [&lengths, &[64, 1, 40, 17, 16, 2, 63]], &[(3, 32), (1, 64)])
}

fn sentences_around_the_sizes_of_tiles(target: &Target) -> Outcome {
    let lengths = [9, 128, 96, 129, 192, 30];
    check_self_attention(target, &lengths, &[(2, 32), (2, 64)])?;
    check_cross_attention(target, [&lengths, &[64, 31, 257, 128, 127, 3]], &[(2, 32), (2, 64)])
}

fn keys_beyond_a_cut_are_not_seen(target: &Target) -> Outcome {
    let rows = target.sequences(&[20, 140, 70]);
    let keys = rows.shortened([3, 66, 64])?;
    let dropout = Dropout::new(0.25, SEED, 4, &rows);
    let attention = Attention { queries: &rows, keys: &keys, heads: 2, causal: false, dropout };
    [10, 64, 128].into_iter().try_for_each(|width| check_joined(target, &attention, 0.25, width))
}

/// On the CPU, 48 queries take the kernel for short sentences, and 49 the tiled one. With a causal mask
/// and no gradient for the last, that one changes nothing for the others.
#[test]
fn the_cpus_two_kernels_give_the_same_bits() -> Outcome {
    let target = Target::cpu();
    let inputs = target.random(&[49, 3 * 96]);
    let gradient = target.random(&[48, 96]).pad_with_zeros(0, 0, 1)?;
    let results = |length: usize| -> Result<_> {
        let rows = target.sequences(&[length]);
        let dropout = Dropout::new(0.25, SEED, 4, &rows);
        let attention = Attention { queries: &rows, keys: &rows, heads: 2, causal: true, dropout };
        let own = |all: &Tensor| target.put(&all.narrow(0, 0, length).unwrap());
        let attended = attention.forward(Projections::Joined(own(&inputs)))?;
        let output = values(&attended.output.narrow(0, 0, 48)?);
        let bias = target.parameter(&[3 * 96]);
        let Projections::Joined(passed) = fused_backward(
            &attention,
            attended,
            &own(&gradient),
            Projections::Joined(&bias.fused),
            None,
        )?
        else {
            panic!("joined inputs have one gradient")
        };
        Ok([output, values(&passed.narrow(0, 0, 48)?)].concat())
    };
    assert_equal("the output and the gradients", &results(48)?, &results(49)?);
    Ok(())
}

fn self_attention(target: &Target) -> Outcome {
    check_self_attention(target, &[17, 1, 65, 16], &HEADS)
}

fn long_sentences(target: &Target) -> Outcome {
    let lengths = [17, 1002, 1, 64, 200, 65];
    check_self_attention(target, &lengths, &[(1, 32), (1, 64)])?;
    check_cross_attention(target, [&lengths, &[65, 200, 1002, 17, 1, 64]], &[(1, 32), (1, 64)])
}

fn check_self_attention(target: &Target, lengths: &[usize], shapes: &[(usize, usize)]) -> Outcome {
    let rows = target.sequences(lengths);
    for &(heads, head_dim) in shapes {
        for (causal, rate) in [(false, 0.0), (true, 0.25)] {
            let dropout = Dropout::new(rate, SEED, 4, &rows);
            let attention = Attention { queries: &rows, keys: &rows, heads, causal, dropout };
            check_joined(target, &attention, rate, heads * head_dim)?;
        }
    }
    Ok(())
}

fn check_joined(target: &Target, attention: &Attention<'_>, rate: f32, width: usize) -> Outcome {
    let joined = target.random(&[attention.queries.tokens(), 3 * width]);
    let incoming = target.random(&[attention.queries.tokens(), width]);
    let bias = target.parameter(&[3 * width]);
    let parts = [0, 1, 2].map(|part| joined.narrow(1, part * width, width).unwrap());
    let expected = plain_attention(attention, rate, parts)?;
    let plain = backward(&expected, &incoming);

    let attended = attention.forward(Projections::Joined(target.put(&joined)))?;
    target.assert_close("output", &attended.output, &expected);
    let biases = Projections::Joined(&bias.fused);
    let Projections::Joined(gradient) =
        fused_backward(attention, attended, &target.put(&incoming), biases, None)?
    else {
        panic!("joined inputs have a joined gradient")
    };
    target.assert_close("gradient", &gradient, plain.get(&joined).unwrap());
    target.assert_column_sums("bias", &bias, plain.get(&joined).unwrap());
    Ok(())
}

fn cross_attention(target: &Target) -> Outcome {
    check_cross_attention(target, [&[50, 1, 7], &[3, 70, 33]], &HEADS)
}

fn check_cross_attention(
    target: &Target,
    lengths: [&[usize]; 2],
    shapes: &[(usize, usize)],
) -> Outcome {
    let [query_rows, key_rows] = lengths.map(|lengths| target.sequences(lengths));
    for &(heads, head_dim) in shapes {
        let width = heads * head_dim;
        let dropout = Dropout::new(0.25, SEED, 4, &query_rows);
        let attention =
            Attention { queries: &query_rows, keys: &key_rows, heads, causal: false, dropout };
        let queries = target.random(&[query_rows.tokens(), width]);
        let rest = target.random(&[key_rows.tokens(), 2 * width]);
        let incoming = target.random(&[query_rows.tokens(), width]);
        let parts =
            [queries.as_tensor().clone(), rest.narrow(1, 0, width)?, rest.narrow(1, width, width)?];
        let expected = plain_attention(&attention, 0.25, parts)?;
        let plain = backward(&expected, &incoming);

        // The keys and values are one layer's among several, and so is their gradient.
        let all_layers = target.put(&Tensor::cat(&[&rest.zeros_like()?, rest.as_tensor()], 1)?);
        let all_gradients = all_layers.zeros_like()?;
        let own = |all: &Tensor| all.narrow(1, 2 * width, 2 * width);
        let attended = attention.forward(Projections::Apart {
            queries: target.put(&queries),
            keys_and_values: own(&all_layers)?,
        })?;
        target.assert_close("output", &attended.output, &expected);
        let query_bias = target.parameter(&[width]);
        let rest_bias = target.parameter(&[2 * width]);
        let biases =
            Projections::Apart { queries: &query_bias.fused, keys_and_values: &rest_bias.fused };
        let Projections::Apart { queries: first, .. } = fused_backward(
            &attention,
            attended,
            &target.put(&incoming),
            biases,
            Some(own(&all_gradients)?),
        )?
        else {
            panic!("separate inputs have separate gradients")
        };
        target.assert_close("queries", &first, plain.get(&queries).unwrap());
        let wanted = Tensor::cat(&[&rest.zeros_like()?, plain.get(&rest).unwrap()], 1)?;
        target.assert_close("keys and values", &all_gradients, &wanted);
        target.assert_column_sums("the queries' bias", &query_bias, plain.get(&queries).unwrap());
        target.assert_column_sums("the other bias", &rest_bias, plain.get(&rest).unwrap());
    }
    Ok(())
}

fn cached_attention(target: &Target) -> Outcome {
    let lists: [Vec<u32>; 3] = [vec![4], vec![9, 0, 4], (0..40).rev().collect()];
    let queries = target.sequences(&[1; 3]);
    let keys = target.sequences(&[1, 3, 40]);
    // The last is wider than a warp takes at once.
    for (heads, head_dim) in HEADS.into_iter().chain([(1, 300)]) {
        let width = heads * head_dim;
        let asked = target.random(&[3, width]);
        let cache = target.random(&[41, 2 * width]);
        let listed = cache.index_select(&Tensor::new(lists.concat(), &Device::Cpu)?, 0)?;
        let attention =
            Attention { queries: &queries, keys: &keys, heads, causal: false, dropout: None };
        let parts = [
            asked.as_tensor().clone(),
            listed.narrow(1, 0, width)?,
            listed.narrow(1, width, width)?,
        ];
        let lists = KeyLists::new(lists.clone(), &target.device)?;
        let output = attend_to_cache(&target.put(&asked), &target.put(&cache), &lists, heads)?;
        target.assert_close("output", &output, &plain_attention(&attention, 0.0, parts)?);
    }
    Ok(())
}

#[test]
fn heads_that_are_cut_up_for_many_threads_give_the_same_bits() {
    let target = Target::cpu();
    let rows = target.sequences(&[700, 3, 257]);
    let [joined, incoming] =
        [48, 16].map(|width| target.put(&target.random(&[rows.tokens(), width])));
    for causal in [false, true] {
        let dropout = Dropout::new(0.25, SEED, 4, &rows);
        let attention = Attention { queries: &rows, keys: &rows, heads: 2, causal, dropout };
        let both_passes = || {
            let attended = attention.forward(Projections::Joined(joined.clone())).unwrap();
            let output = values(&attended.output);
            let bias = Target::cpu().parameter(&[48]);
            let biases = Projections::Joined(&bias.fused);
            let Ok(Projections::Joined(gradient)) =
                fused_backward(&attention, attended, &incoming, biases, None)
            else {
                panic!("joined inputs have a joined gradient")
            };
            [output, values(&gradient)].concat()
        };
        let [whole, cut] = [1, 64].map(|threads| {
            rayon::ThreadPoolBuilder::new()
                .num_threads(threads)
                .build()
                .unwrap()
                .install(both_passes)
        });
        assert_equal(&format!("output and gradient, causal: {causal}"), &cut, &whole);
    }
}
