//! Each CPU kernel beside its floor, on the shapes of the models that `cpu.py` trains.
//!
//! In the group `arithmetic` an element is a FLOP, and the floor is one large GEMM. In the
//! group `memory` the bytes are the least that a kernel must read and write, and the floor is a copy.

use candle_core::{DType, Device, Tensor};
use criterion::measurement::WallTime;
use criterion::{BatchSize, BenchmarkGroup, Criterion, Throughput};
use ferroseq_kernels::*;
use rayon::prelude::*;

const TOKENS: usize = 3584;
const VOCABULARY: usize = 9712;
const SEED: DropoutSeed = DropoutSeed { seed: 1, update: 1 };

struct Group<'a> {
    group: BenchmarkGroup<'a, WallTime>,
    unit: fn(u64) -> Throughput,
}

impl Group<'_> {
    /// Times `run` on what `prepare` makes. The `work` of one run is in the group's unit.
    fn time<Input, Output>(
        &mut self,
        name: &str,
        work: usize,
        mut prepare: impl FnMut() -> Input,
        mut run: impl FnMut(Input) -> candle_core::Result<Output>,
    ) {
        self.group.throughput((self.unit)(work as u64)).bench_function(name, |bencher| {
            bencher.iter_batched(&mut prepare, |input| run(input).unwrap(), BatchSize::PerIteration)
        });
    }
}

fn values(shape: &[usize]) -> Tensor {
    let scattered = |index: usize| (index * 7919 % 2003) as f32 / 4006.0 - 0.25;
    Tensor::from_vec((0..shape.iter().product()).map(scattered).collect(), shape, &Device::Cpu)
        .unwrap()
}

fn parameter(shape: &[usize]) -> Parameter {
    Parameter::trainable(values(shape), None, values(shape))
}

fn sentences(count: usize, length: usize) -> Sequences {
    Sequences::new((0..count as u32).map(|id| (id, length)), &Device::Cpu).unwrap()
}

fn tokens() -> Lookup {
    let ids = (0..TOKENS).map(|index| (index * 31 % VOCABULARY) as u32);
    Lookup::new(ids.collect(), &Device::Cpu).unwrap()
}

/// For kernels that overwrite their input.
fn copy(tensor: &Tensor) -> Tensor {
    tensor.copy().unwrap()
}

fn gemms(group: &mut Group<'_>) {
    let square = values(&[2048, 2048]);
    let weight = Parameter::for_inference(values(&[2048, 2048]), None);
    group.time("floor", 2 << 33, || (), |()| linear(&square, &weight, None));

    for [inputs, outputs] in [[128, 128], [128, 384], [256, 128], [512, 2048], [2048, 512]] {
        let input = values(&[TOKENS, inputs]);
        let gradient = values(&[TOKENS, outputs]);
        let weight = parameter(&[outputs, inputs]);
        let flops = 2 * TOKENS * inputs * outputs;
        let name = format!("linear {inputs} to {outputs}");
        group.time(&name, flops, || (), |()| linear(&input, &weight, None));
        let backward = |()| linear_backward(&input, &weight, &gradient, None);
        group.time(&format!("{name}, backward"), 2 * flops, || (), backward);
    }
    for width in [128, 512] {
        let hidden = values(&[TOKENS, width]);
        let weight = parameter(&[VOCABULARY, width]);
        let targets = &tokens();
        let loss = OutputLoss { weight: &weight, bias: None, targets, label_smoothing: 0.1 };
        let name = format!("output loss {width}");
        let flops = 6 * TOKENS * width * VOCABULARY;
        group.time(&name, flops, || (), |()| loss.forward_backward(&hidden, 1.0));
    }
}

fn attention(group: &mut Group<'_>) {
    for [count, length, width, heads] in [[256, 14, 128, 4], [2, 1002, 512, 8]] {
        let rows = &sentences(count, length);
        let dropout = if length > 1000 { Dropout::new(0.1, SEED, 0, rows) } else { None };
        let attention = Attention { queries: rows, keys: rows, heads, causal: false, dropout };
        let inputs = Projections::Joined(values(&[count * length, 3 * width]));
        let gradient = values(&[count * length, width]);
        let flops = 4 * count * length.pow(2) * width;
        let name = format!("attention {length} by {width}");
        group.time(&name, flops, || inputs.clone(), |inputs| attention.forward(inputs));
        let attend = || attention.forward(inputs.clone()).unwrap();
        let bias = parameter(&[3 * width]);
        let backward = |attended| {
            PendingSums::scope(|sums| {
                let biases = Projections::Joined(&bias);
                attention.backward(
                    attended,
                    &gradient,
                    AttentionGradients { biases, keys_and_values: None, sums },
                )
            })
        };
        group.time(&format!("{name}, backward"), 2 * flops, attend, backward);
    }
}

fn layers(group: &mut Group<'_>) {
    const WIDTH: usize = 512;
    let matrix = values(&[TOKENS, WIDTH]);
    let bytes = 4 * TOKENS * WIDTH;
    let source = vec![1u8; bytes];
    let mut target = vec![2u8; bytes];
    let plain_copy = |()| {
        let parts = target.par_chunks_mut(1 << 16).zip(source.par_chunks(1 << 16));
        parts.for_each(|(target, source)| target.copy_from_slice(source));
        Ok(())
    };
    group.time("floor", 2 * bytes, || (), plain_copy);

    let rows = sentences(256, 14);
    let bias = parameter(&[WIDTH]);
    let fresh = || copy(&matrix);
    let mask = Dropout::new(0.3, SEED, 0, &rows);
    group.time("dropout", 2 * bytes, fresh, |values| dropout(values, mask));
    let sums = values(&[WIDTH]);
    group.time("column sums", bytes, || (), |()| add_column_sums(&matrix, &sums));

    for (name, activation) in [("relu", Activation::Relu), ("gelu", Activation::Gelu)] {
        let forward = |input| activate(input, &bias, activation, None);
        group.time(name, 2 * bytes, fresh, forward);
        let backward = |(saved, gradient)| {
            PendingSums::scope(|sums| activate_backward(saved, &bias, None, gradient, sums))
        };
        let prepare = || (forward(fresh()).unwrap(), fresh());
        group.time(&format!("{name}, backward"), 3 * bytes, prepare, backward);
    }

    let scale = parameter(&[WIDTH]);
    let shift = parameter(&[WIDTH]);
    let branch = Some(Branch { bias: &bias, dropout: mask });
    let add_norm = AddNorm { branch, norm: Some(Norm { weight: &scale, bias: &shift }) };
    let forward = |input| add_norm.forward(input, Some(&matrix));
    group.time("add and norm", 4 * bytes, fresh, forward);
    let backward = |(normed, gradient)| {
        PendingSums::scope(|sums| add_norm.backward(normed, gradient, None, sums))
    };
    group.time(
        "add and norm, backward",
        4 * bytes,
        || (forward(fresh()).unwrap(), fresh()),
        backward,
    );

    let table = parameter(&[VOCABULARY, WIDTH]);
    let ids = tokens();
    let forward = |()| embed((table.value(), &ids), 1.0, None, mask, DType::F32);
    group.time("embed", 2 * bytes, || (), forward);
    let backward = |()| embed_backward((&table, &ids), 1.0, &matrix);
    group.time("embed, backward", 3 * bytes, || (), backward);
}

fn optimizer(group: &mut Group<'_>) {
    const COUNT: usize = TOKENS * 512;
    let [weights, gradients, first_moment] = &[(); 3].map(|()| values(&[COUNT]));
    let second_moment = &values(&[COUNT]).abs().unwrap();
    let total = values(&[1]);
    group.time("sum of squares", 4 * COUNT, || (), |()| add_sum_of_squares(gradients, &total));
    let step = AdamStep {
        step: 100,
        learning_rate: 1e-4,
        betas: [0.9, 0.98],
        epsilon: 1e-8,
        weight_decay: 0.0,
        gradient_scale: 1.0,
    };
    let buffers =
        || AdamBuffers { weights, half_weights: None, gradients, first_moment, second_moment };
    group.time("adam", 32 * COUNT, buffers, |buffers| step.apply(buffers));
}

/// HuBERT's second layer and its positions, and the ResNet's stem and its first stage.
fn convolutions(group: &mut Group<'_>) {
    let cube = |kernel, stride, padding| Window { kernel, stride, padding };
    for (name, window, input, [outputs, channels], groups) in [
        ("1-d", Window::along_sequence(3, 2, 0), Grid::of_sequences(2, 6400), [512, 512], 1),
        ("grouped", Window::along_sequence(128, 1, 64), Grid::of_sequences(2, 600), [768, 48], 16),
        (
            "3-d",
            cube([5, 7, 7], [1, 2, 2], [2, 3, 3]),
            Grid { items: 2, size: [25, 88, 88] },
            [64, 1],
            1,
        ),
        (
            "2-d",
            cube([1, 3, 3], [1; 3], [0, 1, 1]),
            Grid { items: 100, size: [1, 22, 22] },
            [64, 64],
            1,
        ),
    ] {
        let weight = &parameter(&[outputs, channels, window.taps()]);
        let output = window.output(input);
        let convolution = Convolution { weight, bias: None, groups, window, input, output };
        let flops = 2 * output.rows() * outputs * channels * window.taps();
        let [input, gradient] = [[input.rows(), groups * channels], [output.rows(), outputs]]
            .map(|shape| values(&shape));
        let name = format!("convolution, {name}");
        group.time(&name, flops, || (), |()| convolution.forward(&input));
        let backward = |()| {
            PendingSums::scope(|sums| convolution.backward_for_weights(&input, &gradient, sums))
        };
        group.time(&format!("{name}, the weight's gradient"), flops, || (), backward);
    }
}

fn decoding(group: &mut Group<'_>) {
    const BEAMS: usize = 320;
    let logits = values(&[BEAMS, VOCABULARY]);
    let bytes = 4 * BEAMS * VOCABULARY;
    let softmax = |logits| log_probabilities(vec![logits], 1.0);
    group.time("log-probabilities", 2 * bytes, || copy(&logits), softmax);
    group.time("rank", bytes, || (), |()| rank(&logits, 13, &[[2, 3]; BEAMS]));

    let queries = values(&[BEAMS, 128]);
    let cache = values(&[14 * BEAMS, 256]);
    let slots = |beam: usize| (0..14).map(move |step| (step * BEAMS + beam) as u32);
    let lists = KeyLists::new((0..BEAMS).map(slots), &Device::Cpu).unwrap();
    let attend = |()| attend_to_cache(&queries, &cache, &lists, 4);
    group.time("attention to a cache", 4 * cache.elem_count(), || (), attend);
}

fn main() {
    keep_freed_memory();
    rayon::ThreadPoolBuilder::new().use_current_thread().build_global().unwrap();
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(std::time::Duration::from_millis(300))
        .measurement_time(std::time::Duration::from_secs(1))
        .configure_from_args();
    let mut run = |name: &str, unit, parts: &[fn(&mut Group<'_>)]| {
        let mut group = Group { group: criterion.benchmark_group(name), unit };
        group.group.sampling_mode(criterion::SamplingMode::Flat);
        for part in parts {
            part(&mut group);
        }
        group.group.finish();
    };
    run("arithmetic", Throughput::Elements, &[gemms, attention, convolutions]);
    run("memory", Throughput::Bytes, &[layers, optimizer, decoding]);
}
