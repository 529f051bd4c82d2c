use candle_core::{Device, Result, Tensor};
use ferroseq_kernels::*;

use crate::harness::*;

on_every_target!(in_one_dimension, in_groups, in_two_dimensions, in_three_dimensions, pooling);

/// The definition of a window's patches, as `[output rows, taps, channels]`, with `outside` as padding.
fn patches(input: &Tensor, [from, to]: [Grid; 2], window: &Window, outside: f32) -> Result<Tensor> {
    let places = |size: [usize; 3]| {
        (0..size.iter().product())
            .map(move |at: usize| [at / size[2] / size[1], at / size[2] % size[1], at % size[2]])
    };
    let mut rows = Vec::new();
    for item in 0..from.items {
        for place in places(to.size) {
            for tap in places(window.kernel) {
                let row = (0..3).try_fold(item, |row, axis| {
                    let at = (place[axis] * window.stride[axis] + tap[axis])
                        .checked_sub(window.padding[axis])?;
                    (at < from.size[axis]).then_some(row * from.size[axis] + at)
                });
                rows.push(row.unwrap_or(from.rows()) as u32);
            }
        }
    }
    let width = input.dim(1)?;
    let padded = Tensor::cat(&[input, &Tensor::full(outside, (1, width), &Device::Cpu)?], 0)?;
    padded.index_select(&Tensor::new(rows, &Device::Cpu)?, 0)?.reshape((
        to.rows(),
        window.taps(),
        width,
    ))
}

struct Case {
    window: Window,
    input: Grid,
    /// Those of one group, in and out.
    channels: [usize; 2],
    groups: usize,
}

impl Case {
    fn plain(&self, input: &Tensor, weight: &Tensor, output: Grid) -> Result<Tensor> {
        let [inputs, outputs] = self.channels;
        let all = patches(input, [self.input, output], &self.window, 0.0)?;
        let of_group = |group: usize| {
            let own = all.narrow(2, group * inputs, inputs)?.transpose(1, 2)?.flatten_from(1)?;
            own.matmul(&weight.narrow(0, group * outputs, outputs)?.flatten_from(1)?.t()?)
        };
        Tensor::cat(&(0..self.groups).map(of_group).collect::<Result<Vec<_>>>()?, 1)
    }

    /// Once bare, and once with a bias and an earlier gradient.
    fn check(&self, target: &Target, output: Grid) -> Outcome {
        let Self { window, input: grid, groups, channels: [inputs, outputs] } = *self;
        for is_bare in [true, false] {
            let [depth, height, width] = window.kernel;
            let weight = target.parameter(&[groups * outputs, inputs, depth, height, width]);
            let bias = (!is_bare).then(|| target.parameter(&[groups * outputs]));
            let input = target.random(&[grid.rows(), groups * inputs]);
            let earlier = (!is_bare).then(|| target.random(input.dims()));
            let mut expected = self.plain(&input, &weight.plain, output)?;
            if let Some(bias) = &bias {
                expected = expected.broadcast_add(&bias.plain)?;
            }
            let incoming = target.random(expected.dims());
            let plain = backward(&expected, &incoming);

            let convolution = Convolution {
                weight: &weight.fused,
                bias: bias.as_ref().map(|bias| &bias.fused),
                groups,
                window,
                input: grid,
                output,
            };
            let what = |part: &str| format!("{part} of {window:?} on {grid:?}");
            target.assert_close(
                &what("output"),
                &convolution.forward(&target.put(&input))?,
                &expected,
            );
            let gradient = PendingSums::scope(|sums| {
                let add_to = earlier.as_ref().map(|earlier| target.put(earlier));
                convolution.backward(target.put(&input), &target.put(&incoming), add_to, sums)
            })?;
            let mut wanted = plain.get(&input).unwrap().clone();
            if let Some(earlier) = &earlier {
                wanted = (wanted + earlier.as_tensor())?;
            }
            target.assert_close(&what("input"), &gradient, &wanted);
            target.assert_gradient(&what("weight"), &weight, &plain);
            if let Some(bias) = &bias {
                target.assert_gradient(&what("bias"), bias, &plain);
            }
        }
        Ok(())
    }
}

fn check(target: &Target, window: Window, input: Grid, channels: [usize; 2]) -> Outcome {
    Case { window, input, channels, groups: 1 }.check(target, window.output(input))
}

fn in_one_dimension(target: &Target) -> Outcome {
    for ([kernel, stride, padding], [items, length], channels) in [
        ([1, 1, 0], [1, 1], [1, 1]),
        ([10, 5, 0], [3, 1803], [1, 19]),
        ([3, 2, 0], [2, 22], [104, 70]),
        ([2, 2, 0], [2, 9], [5, 8]),
        ([2, 3, 1], [2, 11], [3, 4]),
        ([5, 4, 2], [3, 2], [8, 3]),
    ] {
        let window = Window::along_sequence(kernel, stride, padding);
        check(target, window, Grid::of_sequences(items, length), channels)?;
    }
    Ok(())
}

/// As the positions' convolution, which drops the last output of an even kernel.
fn in_groups(target: &Target) -> Outcome {
    for (kernel, length, channels, groups) in [(16, 21, 24, 2), (7, 3, 3, 5), (128, 50, 2, 4)] {
        let input = Grid::of_sequences(2, length);
        let window = Window::along_sequence(kernel, 1, kernel / 2);
        Case { window, input, channels: [channels; 2], groups }.check(target, input)?;
    }
    let window = Window::square(3, 2, 1);
    let input = Grid { items: 2, size: [1, 5, 4] };
    Case { window, input, channels: [2, 3], groups: 3 }.check(target, window.output(input))
}

fn in_two_dimensions(target: &Target) -> Outcome {
    let pictures = Grid { items: 2, size: [2, 7, 6] };
    check(target, Window::square(3, 1, 1), pictures, [32, 9])?;
    check(target, Window::square(3, 2, 1), pictures, [5, 16])?;
    check(target, Window::square(1, 2, 0), pictures, [8, 7])
}

fn in_three_dimensions(target: &Target) -> Outcome {
    let stem = Window { kernel: [5, 7, 7], stride: [1, 2, 2], padding: [2, 3, 3] };
    check(target, stem, Grid { items: 2, size: [3, 9, 14] }, [1, 10])?;
    let strided = Window { kernel: [3, 2, 3], stride: [2, 1, 3], padding: [1, 0, 2] };
    check(target, strided, Grid { items: 1, size: [6, 3, 5] }, [3, 2])
}

fn pooling(target: &Target) -> Outcome {
    let cube = Window { kernel: [2, 3, 2], stride: [1, 3, 3], padding: [1, 0, 0] };
    for (window, size, width) in [
        (Window::square(3, 2, 1), [2, 7, 6], 19),
        (Window::square(3, 3, 0), [4, 3, 3], 32),
        (cube, [3, 7, 6], 1),
    ] {
        let grid = Grid { items: 2, size };
        let grids = [grid, window.output(grid)];
        let input = target.random(&[grid.rows(), width]);
        let incoming = target.random(&[grids[1].rows(), width]);
        // Unlike `max`, this gives a tie's whole gradient to its first value, as PyTorch does.
        let candidates = patches(&input, grids, &window, -2.0)?.contiguous()?;
        let largest = candidates.gather(&candidates.argmax_keepdim(1)?, 1)?.squeeze(1)?;
        let mean = patches(&input, grids, &window, 0.0)?.mean(1)?;
        let fused = [max_pool, average_pool].map(|pool| pool(&target.put(&input), grid, &window));
        for (pooled, expected) in fused.into_iter().zip([largest, mean]) {
            let (output, tape) = pooled?;
            target.assert_close("output", &output, &expected);
            let gradient = pool_backward(tape, &target.put(&incoming))?;
            target.assert_close(
                "input",
                &gradient,
                backward(&expected, &incoming).get(&input).unwrap(),
            );
        }
    }
    Ok(())
}

#[test]
fn the_plain_convolution_is_candles() -> Outcome {
    let target = Target::cpu();
    let case = Case {
        window: Window::square(3, 2, 1),
        input: Grid { items: 2, size: [1, 5, 5] },
        channels: [3, 4],
        groups: 2,
    };
    let input = target.random(&[2, 5, 5, 6]);
    let weight = target.random(&[8, 3, 3, 3]);
    let candles = input.permute((0, 3, 1, 2))?.contiguous()?.conv2d(&weight, 1, 2, 1, 2)?;
    let plain = case.plain(&input.flatten_to(2)?, &weight, case.window.output(case.input))?;
    target.assert_close("output", &plain, &candles.permute((0, 2, 3, 1))?.flatten_to(2)?);
    Ok(())
}

#[test]
fn a_convolution_has_the_same_bits_on_any_number_of_threads() {
    let run = || -> Result<Vec<Vec<f32>>> {
        let target = Target::cpu();
        let weight = target.parameter(&[20, 90, 3]);
        let window = Window::along_sequence(3, 2, 0);
        let grid = Grid::of_sequences(2, 2500);
        let output = window.output(grid);
        let convolution = Convolution {
            weight: &weight.fused,
            bias: None,
            groups: 1,
            window,
            input: grid,
            output,
        };
        let input = target.put(&target.random(&[grid.rows(), 90]).sin()?);
        let result = convolution.forward(&input)?;
        let gradient = PendingSums::scope(|sums| convolution.backward(input, &result, None, sums))?;
        Ok([&result, &gradient, weight.fused.gradient()?].map(values).into())
    };
    let [few, many] = [1, 37].map(|threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(run).unwrap()
    });
    assert!(few == many);
}
