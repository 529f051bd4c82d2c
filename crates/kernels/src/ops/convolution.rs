//! Convolution in one, two or three dimensions, with groups, on channels-last tensors.
//!
//! The CPU runs an implicit GEMM. A GPU unfolds a chunk of patches at a time for cuBLAS.

use candle_core::{DType, Result, Tensor, bail};

use super::linear::bias_operand;
use super::sums::PendingSums;
use crate::access::{expect, with_views};
use crate::gpu::{Batches, Gemm, Launch, Operand};
use crate::memory::{uninit, uninit_like};
use crate::view::Region;
use crate::window::{ImplicitGemm, Patches};
use crate::{Grid, Parameter, Window, cpu};

/// A GPU unfolds at most so many values at once, unless one patch has more. The test has many chunks.
const MOST_UNFOLDED: usize = if cfg!(test) { 1 << 9 } else { 1 << 26 };
/// Tensor cores want rows of whole 16 bytes, so a group's patches are padded with zeros to this.
const K_MULTIPLE: usize = 8;

/// A convolution over some grids.
#[derive(Debug, Clone, Copy)]
pub struct Convolution<'a> {
    /// `[output channels, input channels / groups, taps...]`, as in PyTorch.
    pub weight: &'a Parameter,
    /// `[output channels]`.
    pub bias: Option<&'a Parameter>,
    /// Into how many independent parts the channels fall.
    pub groups: usize,
    /// The kernel and how it moves.
    pub window: Window,
    /// The input's rows.
    pub input: Grid,
    /// The output's: all of the window's places, or the first ones along each axis.
    pub output: Grid,
}

impl Convolution<'_> {
    /// Checks the weight and the input against the geometry.
    fn plan(&self, input: &Tensor) -> Result<ImplicitGemm> {
        let shape = self.weight.value().dims();
        let &[outputs, channels, ref taps @ ..] = shape else {
            bail!("a convolution's weight cannot be {shape:?}")
        };
        let patches = Patches::new(&self.window, [self.input, self.output], self.groups, channels)?;
        if taps.iter().product::<usize>() != self.window.taps()
            || !outputs.is_multiple_of(self.groups)
            || self.weight.value().elem_count() > i32::MAX as usize
        {
            bail!("a weight of {shape:?} does not fit {:?} in {} groups", self.window, self.groups)
        }
        expect("a convolution's weight", self.weight.value(), DType::F32, shape)?;
        let width = self.groups * channels;
        expect("a convolution's input", input, input.dtype(), &[self.input.rows(), width])?;
        Ok(ImplicitGemm::forward(patches, outputs / self.groups))
    }

    /// The `[output rows, output channels]` result.
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let gemm = self.plan(input)?;
        let width = self.weight.value().dim(0)?;
        let bias = self.bias.map(|bias| bias_operand(bias, width, input.dtype())).transpose()?;
        // SAFETY: there is a patch for each row, and without `add` its result overwrites that row.
        let output = unsafe { uninit(self.output.rows(), width, input.dtype(), input.device())? };
        convolve(&gemm, input, self.weight.value(), bias.as_ref(), &output, false)?;
        Ok(output)
    }

    /// Adds to the gradients of the weight and the bias, given the output's.
    pub fn backward_for_weights(
        &self,
        input: &Tensor,
        gradient: &Tensor,
        sums: &mut PendingSums,
    ) -> Result<()> {
        let gemm = self.plan(input)?;
        self.check_gradient(input, gradient)?;
        if let Some(bias) = self.bias {
            sums.add_columns(gradient, bias.gradient()?)?;
        }
        let Some(total) = self.weight.wanted_gradient()? else { return Ok(()) };
        let total = total.flatten_from(1)?;
        if !input.device().is_cpu() {
            return add_weight_gradient_on_gpu(&gemm, input, gradient, &total);
        }
        let reads = [&input.flatten_all()?, gradient];
        with_views(reads.map(Some), [Some(&total)], |_, [input, gradient], [total]| {
            let input = input.matrix().row(0);
            cpu::convolution::add_weight_gradient(
                &gemm,
                input,
                gradient.matrix(),
                total.into_matrix(),
            );
            Ok(())
        })
    }

    /// The same, and returns the input's gradient, added to `add_to` if that is given. The input is
    /// dropped before that takes its memory.
    pub fn backward(
        &self,
        input: Tensor,
        gradient: &Tensor,
        add_to: Option<Tensor>,
        sums: &mut PendingSums,
    ) -> Result<Tensor> {
        self.backward_for_weights(&input, gradient, sums)?;
        let phases = self.plan(&input)?.transposed_phases();
        let (rows, width) = input.dims2()?;
        drop(input);
        let dtype = gradient.dtype();
        expect("a gradient to add to", add_to.as_ref(), dtype, &[rows, width])?;
        let add = add_to.is_some();
        let reached: usize = phases.iter().map(|phase| phase.patches.rows()).sum();
        let result = match add_to {
            Some(earlier) => earlier,
            // SAFETY: the phases have different rows, which are all of them, and overwrite those.
            None if reached == rows => unsafe { uninit(rows, width, dtype, gradient.device())? },
            None => Tensor::zeros((rows, width), dtype, gradient.device())?,
        };
        for phase in &phases {
            convolve(phase, gradient, self.weight.value(), None, &result, add)?;
        }
        Ok(result)
    }

    fn check_gradient(&self, input: &Tensor, gradient: &Tensor) -> Result<()> {
        let shape = [self.output.rows(), self.weight.value().dim(0)?];
        expect("a convolution's gradient", gradient, input.dtype(), &shape)
    }
}

/// The callers have checked that `source`, `weight`, `bias` and `target` are what `gemm` takes them for.
fn convolve(
    gemm: &ImplicitGemm,
    source: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    target: &Tensor,
    add: bool,
) -> Result<()> {
    let weight = &weight.flatten_all()?;
    if !source.device().is_cpu() {
        return convolve_on_gpu(gemm, source, weight, bias, target, add);
    }
    let reads = [Some(&source.flatten_all()?), Some(weight), bias];
    with_views(reads, [Some(target)], |_, [source, weight, bias], [target]| {
        let [source, weight] = [source, weight].map(|values| values.matrix().row(0));
        cpu::convolution::convolve(gemm, source, weight, bias.vector(), target.into_matrix(), add);
        Ok(())
    })
}

/// The sizes of a GPU's GEMMs for one convolution.
#[derive(Clone, Copy)]
struct Unfolded<'a> {
    patches: &'a Patches,
    groups: usize,
    /// A group's columns in the patches, with their padding, and in the result.
    k: usize,
    columns: usize,
}

impl<'a> Unfolded<'a> {
    fn of(gemm: &'a ImplicitGemm) -> Self {
        Self {
            patches: &gemm.patches,
            groups: gemm.patches.groups as usize,
            k: gemm.patches.k().next_multiple_of(K_MULTIPLE),
            columns: gemm.filter.columns as usize,
        }
    }

    /// Calls `use_chunk` with each chunk's first row and its patches.
    fn for_each_chunk(
        self,
        source: &Tensor,
        mut use_chunk: impl FnMut(usize, &Tensor) -> Result<()>,
    ) -> Result<()> {
        let rows = self.patches.rows();
        let width = self.groups * self.k;
        let chunks = rows.div_ceil((MOST_UNFOLDED / width).max(1));
        let chunk_rows = rows.div_ceil(chunks).next_multiple_of(K_MULTIPLE).min(rows);
        // SAFETY: `unfold` writes all of the rows that are then read.
        let buffer = unsafe { uninit(chunk_rows, width, source.dtype(), source.device())? };
        for first in (0..rows).step_by(chunk_rows) {
            let chunk = buffer.narrow(0, 0, chunk_rows.min(rows - first))?;
            with_views([Some(source)], [Some(&chunk)], |gpu, [source], [chunk]| {
                let Some(gpu) = gpu else { bail!("only a GPU unfolds patches") };
                let launch = Launch::groups(chunk.dtype, chunk.rows, width);
                // SAFETY: the source is the patches' grid, and the chunk has rows that are among theirs.
                unsafe {
                    gpu.unfold(launch, self.patches, &source, &chunk, first, chunk.rows, self.k)
                }
            })?;
            use_chunk(first, &chunk)?;
        }
        Ok(())
    }

    /// For each group, `results = patches × filters`, or with `for_filters`, `filters += patchesᵀ × results`.
    fn multiply(
        self,
        patches: &Tensor,
        other: &Tensor,
        output: &Tensor,
        add: bool,
        for_filters: bool,
    ) -> Result<()> {
        let Self { groups, k, columns, .. } = self;
        with_views(
            [Some(patches), Some(other)],
            [Some(output)],
            |gpu, [patches, other], [output]| {
                let Some(gpu) = gpu else { bail!("only a GPU unfolds patches") };
                let of_filters = |all: &Region| (Region { rows: k, ..*all }, k * columns);
                let of_results = |all: &Region| (Region { columns, ..*all }, columns);
                let ((rhs, rhs_step), (output, output_step)) = if for_filters {
                    (of_results(&other), of_filters(&output))
                } else {
                    (of_filters(&other), of_results(&output))
                };
                let batches = Batches { count: groups, lhs_step: k, rhs_step, output_step };
                let gemm = Gemm {
                    lhs: Operand {
                        region: Region { columns: k, ..*patches },
                        transposed: for_filters,
                    },
                    rhs: Operand { region: rhs, transposed: false },
                    output,
                    add,
                    batches: (groups > 1).then_some(batches),
                };
                // SAFETY: the groups' columns of the patches and the results lie side by side, and their
                // `[k, columns]` filters one after the other.
                unsafe { gpu.gemm(&gemm) }
            },
        )
    }
}

fn convolve_on_gpu(
    gemm: &ImplicitGemm,
    source: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    target: &Tensor,
    add: bool,
) -> Result<()> {
    let unfolded = Unfolded::of(gemm);
    let Unfolded { patches, groups, k, columns } = unfolded;
    let dtype = source.dtype();
    // SAFETY: `arrange_filters` writes all of it.
    let filters = unsafe { uninit(groups * k, columns, dtype, source.device())? };
    with_views([Some(weight)], [Some(&filters)], |gpu, [weight], [filters]| {
        let Some(gpu) = gpu else { bail!("only a GPU unfolds patches") };
        let launch = Launch::groups(dtype, groups * k, columns);
        // SAFETY: the filter's offsets lie in the weight, and there are `k` rows for each group.
        unsafe { gpu.arrange_filters(launch, patches, &gemm.filter, &weight, &filters, k) }
    })?;
    unfolded.for_each_chunk(source, |first, chunk| {
        let rows = chunk.dim(0)?;
        if patches.fills_target() && bias.is_none() {
            return unfolded.multiply(chunk, &filters, &target.narrow(0, first, rows)?, add, false);
        }
        // SAFETY: the GEMM overwrites all of it.
        let results = unsafe { uninit_like(&target.narrow(0, 0, rows)?)? };
        unfolded.multiply(chunk, &filters, &results, false, false)?;
        with_views([Some(&results), bias], [Some(target)], |gpu, [results, bias], [target]| {
            let Some(gpu) = gpu else { bail!("only a GPU unfolds patches") };
            let launch = Launch::groups(dtype, rows, groups * columns);
            // SAFETY: each of these patches has its own row in the target, which is as wide as the bias.
            unsafe {
                gpu.place_results(
                    launch,
                    patches,
                    &results,
                    &bias,
                    &target,
                    first,
                    rows,
                    groups * columns,
                    add,
                )
            }
        })
    })
}

fn add_weight_gradient_on_gpu(
    gemm: &ImplicitGemm,
    input: &Tensor,
    gradient: &Tensor,
    total: &Tensor,
) -> Result<()> {
    let unfolded = Unfolded::of(gemm);
    let Unfolded { patches, groups, k, columns } = unfolded;
    // SAFETY: the first chunk's GEMM overwrites all of it.
    let sums = unsafe { uninit(groups * k, columns, DType::F32, input.device())? };
    unfolded.for_each_chunk(input, |first, chunk| {
        unfolded.multiply(chunk, &gradient.narrow(0, first, chunk.dim(0)?)?, &sums, first > 0, true)
    })?;
    with_views([Some(&sums)], [Some(total)], |gpu, [sums], [total]| {
        let Some(gpu) = gpu else { bail!("only a GPU unfolds patches") };
        let launch = Launch::groups(input.dtype(), groups * k, columns);
        // SAFETY: as for `arrange_filters`; no two sums have the same place in the weight.
        unsafe { gpu.add_filter_sums(launch, patches, &gemm.filter, &sums, &total, k) }
    })
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn chunks_of_patches_on_the_gpu_add_up_to_the_cpus_results() -> Result<()> {
    use candle_core::Device;

    let results = |device: &Device, has_bias: bool| -> Result<Tensor> {
        // Small integers, whose sums are exact.
        let values = |shape: &[usize]| {
            let all = (0..shape.iter().product()).map(|index: usize| (index * 7 % 5) as f32 - 2.0);
            Tensor::from_vec(all.collect(), shape, device)
        };
        let parameter = |shape: &[usize]| {
            Result::Ok(Parameter::trainable(values(shape)?, None, values(shape)?))
        };
        let (weight, bias) = (parameter(&[6, 4, 3])?, parameter(&[6])?);
        let (window, input) = (Window::along_sequence(3, 2, 1), Grid::of_sequences(3, 41));
        let convolution = Convolution {
            weight: &weight,
            bias: has_bias.then_some(&bias),
            groups: 2,
            window,
            input,
            output: window.output(input),
        };
        let input = values(&[input.rows(), 8])?;
        let output = convolution.forward(&input)?;
        let passed = PendingSums::scope(|sums| convolution.backward(input, &output, None, sums))?;
        let all = [&output, &passed, weight.gradient()?]
            .map(|part| part.to_device(&Device::Cpu)?.flatten_all());
        Tensor::cat(&all.into_iter().collect::<Result<Vec<_>>>()?, 0)
    };
    let gpu = crate::open_gpu(0, crate::Precision::Of(DType::F32)).expect("there is a GPU");
    for has_bias in [false, true] {
        assert_eq!(
            results(&gpu, has_bias)?.to_vec1::<f32>()?,
            results(&Device::Cpu, has_bias)?.to_vec1::<f32>()?
        );
    }
    Ok(())
}
