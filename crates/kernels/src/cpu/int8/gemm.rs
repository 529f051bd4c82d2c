//! Packing 8-bit weights for the processor's kernel, and sharing a product among the threads.

use std::sync::LazyLock;

use rayon::prelude::*;

use super::quantize::{OCTET, QuantizedRows, Range8, quantize_input};
use super::tile::{Kernel, Plain, Product, QUAD, WIDEST_PANEL};
use crate::cpu::matrix::{Block, Scratch};
use crate::cpu::{Matrix, MatrixMut};

/// A task's inputs stay in the second-level cache while its panels pass.
const BLOCK_ROWS: usize = 120;
const BLOCK_COLUMNS: usize = 256;

impl Kernel {
    const PLAIN: Self = Self {
        name: "plain",
        panel_width: 16,
        // SAFETY: plain Rust runs anywhere.
        run: |product| unsafe { product.run::<Plain<4>, 1, 4>(2) },
    };

    /// Those that this processor has, the fastest first.
    fn all() -> Vec<Self> {
        let mut kernels = Vec::new();
        #[cfg(target_arch = "x86_64")]
        kernels.extend(super::x86::kernels());
        kernels.push(Self::PLAIN);
        kernels
    }

    /// The fastest, unless `FERROSEQ_SIMD` asks for `avx2` or `baseline`.
    fn chosen() -> Self {
        static CHOSEN: LazyLock<Kernel> = LazyLock::new(|| {
            let all = Kernel::all();
            match std::env::var("FERROSEQ_SIMD").as_deref() {
                Ok("baseline") => Kernel::PLAIN,
                asked => *all.iter().find(|kernel| Ok(kernel.name) == asked).unwrap_or(&all[0]),
            }
        });
        *CHOSEN
    }
}

/// A weight's rows as panels. For each four of its columns, a panel has those of each of its rows.
#[derive(Debug)]
pub(crate) struct PackedInt8 {
    kernel: Kernel,
    panels: Scratch,
    rows: usize,
    /// The columns, rounded up with zeros.
    k: usize,
    scales: Vec<f32>,
    weight_sums: Vec<f32>,
}

impl PackedInt8 {
    pub(crate) fn new(weights: &QuantizedRows) -> Self {
        Self::for_kernel(weights, Kernel::chosen())
    }

    fn for_kernel(weights: &QuantizedRows, kernel: Kernel) -> Self {
        let columns = weights.columns();
        let k = columns.next_multiple_of(OCTET);
        let width = kernel.panel_width;
        let quads = weights.scales.len().next_multiple_of(width) * k / QUAD;
        let mut panels = Scratch::zeroed(quads);
        let targets: &mut [[i8; QUAD]] = bytemuck::cast_slice_mut(panels.take(quads));
        let sources = weights.values.par_chunks(width * columns);
        targets.par_chunks_mut(width * k / QUAD).zip(sources).for_each(|(panel, rows)| {
            for (lane, row) in rows.chunks(columns).enumerate() {
                let (whole, rest) = row.as_chunks();
                for (quad, values) in whole.iter().enumerate() {
                    panel[quad * width + lane] = *values;
                }
                if !rest.is_empty() {
                    panel[whole.len() * width + lane][..rest.len()].copy_from_slice(rest);
                }
            }
        });
        let sum = |(row, scale): (&[i8], &f32)| {
            vectorized!(_ => row.iter().map(|&value| i32::from(value)).sum::<i32>()) as f32 * scale
        };
        let mut weight_sums: Vec<_> =
            weights.values.chunks(columns).zip(&weights.scales).map(sum).collect();
        let mut scales = weights.scales.clone();
        let rows = scales.len();
        for padded in [&mut scales, &mut weight_sums] {
            padded.resize(rows.next_multiple_of(WIDEST_PANEL), 0.0);
        }
        Self { kernel, panels, rows, k, scales, weight_sums }
    }

    fn bytes(&self) -> &[i8] {
        bytemuck::cast_slice(self.panels.as_slice())
    }

    /// The weights of one `row`, as f32.
    pub(crate) fn read_row(&self, row: usize, values: &mut [f32]) {
        let width = self.kernel.panel_width;
        let panel = &self.bytes()[(row - row % width) * self.k + row % width * QUAD..];
        for (values, bytes) in values.chunks_mut(QUAD).zip(panel.chunks(width * QUAD)) {
            for (value, &byte) in values.iter_mut().zip(bytes) {
                *value = f32::from(byte) * self.scales[row];
            }
        }
    }

    /// `output = input × weightsᵀ + bias`, on all threads.
    pub(crate) fn linear(&self, input: Matrix<'_>, bias: Option<&[f32]>, output: MatrixMut<'_>) {
        let k = self.k;
        assert!(input.rows == output.rows && input.columns <= k);
        assert!(output.columns == self.rows);
        let mut inputs = vec![0; input.rows * k];
        let mut ranges = vec![Range8::default(); input.rows];
        let blocks = inputs.par_chunks_mut(BLOCK_ROWS * k).zip(ranges.par_chunks_mut(BLOCK_ROWS));
        blocks.enumerate().for_each(|(block, (bytes, ranges))| {
            vectorized!(simd => for (local, (bytes, range)) in bytes.chunks_mut(k).zip(ranges).enumerate() {
                *range = quantize_input(simd, input.row(block * BLOCK_ROWS + local), bytes);
            });
        });

        let blocks = output.into_blocks(BLOCK_ROWS, BLOCK_COLUMNS).into_par_iter();
        blocks.with_max_len(4).for_each(|Block { row, column, matrix }| {
            let product = Product {
                inputs: &inputs[row * k..],
                ranges: &ranges[row..],
                k,
                panels: &self.bytes()[column * k..],
                scales: &self.scales[column..],
                weight_sums: &self.weight_sums[column..],
                bias: bias.map_or(&[0.0; BLOCK_COLUMNS], |bias| &bias[column..]),
                output: matrix,
            };
            // SAFETY: the kernel was made for this processor.
            unsafe { (self.kernel.run)(product) };
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This processor's kernels, and the tiles of all of x86's in plain Rust.
    fn kernels() -> Vec<Kernel> {
        let mut all = Kernel::all();
        // SAFETY: plain Rust runs anywhere.
        let wide: [unsafe fn(Product<'_>); 2] = unsafe {
            [
                |product| product.run::<Plain<16>, 1, 4>(6),
                |product| product.run::<Plain<16>, 2, 4>(4),
            ]
        };
        all.extend(wide.map(|run| Kernel { name: "wide", panel_width: 64, run }));
        println!("kernels: {:?}", all.iter().map(|kernel| kernel.name).collect::<Vec<_>>());
        all
    }

    fn linear(weights: &QuantizedRows, kernel: Kernel, input: &[f32], bias: &[f32]) -> Vec<f32> {
        let rows = input.len() / weights.columns();
        let mut input = input.to_vec();
        let input = MatrixMut::from_slice(&mut input, rows, weights.columns());
        let mut output = vec![f32::NAN; rows * bias.len()];
        let target = MatrixMut::from_slice(&mut output, rows, bias.len());
        PackedInt8::for_kernel(weights, kernel).linear(input.shared(), Some(bias), target);
        output
    }

    fn scattered(count: usize) -> Vec<f32> {
        (0..count).map(|index| ((index * index % 1009) as f32).sin() + 0.1).collect()
    }

    #[test]
    fn every_kernel_gives_the_same_bits_and_is_close_to_f32() {
        for [rows, k, columns] in [[1, 1, 1], [5, 13, 70], [11, 64, 17], [127, 42, 300]] {
            let [input, weights, bias] = [rows * k, columns * k, columns].map(scattered);
            let quantized = QuantizedRows::new(&weights, columns).unwrap();
            let plain = linear(&quantized, Kernel::PLAIN, &input, &bias);
            for (at, found) in plain.iter().enumerate() {
                let pairs = input[at / columns * k..][..k].iter().zip(&weights[at % columns * k..]);
                let exact = bias[at % columns] + pairs.map(|(a, b)| a * b).sum::<f32>();
                // Five standard deviations of rounding each weight to a thirtieth.
                assert!((found - exact).abs() < 0.04 * (k as f32).sqrt(), "{found} is not {exact}");
            }
            for kernel in kernels() {
                assert!(linear(&quantized, kernel, &input, &bias) == plain, "{}", kernel.name);
                let mut row = vec![0.0; k];
                PackedInt8::for_kernel(&quantized, kernel).read_row(columns - 1, &mut row);
                let last = quantized.values[(columns - 1) * k..].iter();
                assert!(
                    last.map(|&value| f32::from(value) * quantized.scales[columns - 1]).eq(row)
                );
            }
        }
    }

    #[test]
    fn the_largest_inputs_and_weights_of_one_sign_do_not_saturate() {
        // All but the last of these inputs become 255.
        let input = [[1.0; 16].as_slice(), &[0.0]].concat();
        let patterns = (1..256).flat_map(|used: u32| [1.0, -1.0].map(|sign| (used, sign)));
        let weights: Vec<f32> = patterns
            .flat_map(|(used, sign)| (0..17).map(move |at| sign * (used >> (at % 8) & 1) as f32))
            .collect();
        let quantized = QuantizedRows::new(&weights, 510).unwrap();
        for kernel in kernels() {
            let found = linear(&quantized, kernel, &input, &[0.0; 510]);
            for (found, row) in found.iter().zip(weights.chunks(17)) {
                let exact: f32 = row[..16].iter().sum();
                assert!(
                    (found / exact - 1.0).abs() < 0.02,
                    "{}: {found} is not {exact}",
                    kernel.name
                );
            }
        }
        let QuantizedRows { values, scales } = quantized;
        assert!(QuantizedRows::from_parts(values, scales).is_ok());
        assert!(QuantizedRows::from_parts(vec![40, 40, 0, 0, 40, 9], vec![1.0]).is_err());
    }

    #[test]
    fn zeros_stay_zero_and_what_is_not_finite_shows() {
        let quantized = QuantizedRows::new(&[0.0, 0.0, 1.0, -2.0], 2).unwrap();
        let of = |input: [f32; 2]| linear(&quantized, Kernel::chosen(), &input, &[0.0, 0.0]);
        assert_eq!([of([0.0, 0.0]), of([3.0, 3.0])], [[0.0, 0.0], [0.0, -3.0]]);
        for odd in [f32::NAN, f32::INFINITY] {
            assert!(of([1.0, odd])[1].is_nan() && of([odd, 1.0])[1].is_nan());
        }
    }
}
