//! Linear layers, and the GEMM beneath them.

use std::sync::Arc;

use candle_core::{DType, Result, Tensor, bail};

use super::copy::copy_as;
use crate::Parameter;
use crate::access::{expect, matrix_shape, with_views};
use crate::cpu::gemm::Beta;
use crate::cpu::{self, PackedB};
use crate::gpu::{Gemm, Launch, Operand};
use crate::memory::{uninit, uninit_like};

/// The CPU packs a weight of more values than this a slice at a time, unless it keeps the packed copy.
/// A table of 256,000 symbols would otherwise take a gigabyte more for each GEMM.
pub const MOST_PACKED: usize = 1 << 26;
/// The same limit for an output layer that has at most [`FEW_ROWS`]. Its two packed copies would be a
/// large part of all that such a batch needs, and it has few chunks to pack them again for.
const MOST_PACKED_FOR_FEW_ROWS: usize = 1 << 24;
const FEW_ROWS: usize = 2048;
/// The rows of such a slice: whole blocks of K, so that no sum changes.
const SLICE_ROWS: usize = 3072;

/// `input × weightᵀ + bias`, for `input` of `[tokens, in]` and `weight` of `[out, in]`.
pub fn linear(input: &Tensor, weight: &Parameter, bias: Option<&Parameter>) -> Result<Tensor> {
    // SAFETY: `linear_into` fails, or runs a GEMM with beta 0 and K > 0, which overwrites it all.
    let output =
        unsafe { uninit(input.dim(0)?, weight.value().dim(0)?, input.dtype(), input.device())? };
    linear_into(input, weight, bias, &output)?;
    Ok(output)
}

/// [`linear`], written into `output`.
pub fn linear_into(
    input: &Tensor,
    weight: &Parameter,
    bias: Option<&Parameter>,
    output: &Tensor,
) -> Result<()> {
    let width = weight.value().dim(0)?;
    let bias = bias.map(|bias| bias_operand(bias, width, output.dtype())).transpose()?;
    if let Some(matrix) = weight.packed_matrix() {
        return matrix.linear_into(input, bias.as_ref(), output);
    }
    Rhs::forward(weight)?.gemm(input, false, Addend::bias(bias.as_ref()), output)
}

/// A bias in the type of the output that it is added to, which is all that cuBLASLt takes.
pub(super) fn bias_operand(bias: &Parameter, width: usize, dtype: DType) -> Result<Tensor> {
    let value = bias.vector(width)?;
    match [value, bias.gemm_operand()].into_iter().find(|kept| kept.dtype() == dtype) {
        Some(kept) => Ok(kept.clone()),
        None => copy_as(&value.unsqueeze(0)?, dtype)?.flatten_all(),
    }
}

/// Adds to the gradient of `weight`, and returns that of `input`, added to `accumulator` if one is
/// given. A bias's gradient is the sum of the columns of `gradient`, and is left to the caller.
pub fn linear_backward(
    input: &Tensor,
    weight: &Parameter,
    gradient: &Tensor,
    accumulator: Option<Tensor>,
) -> Result<Tensor> {
    if let Some(total) = weight.wanted_gradient()? {
        add_weight_gradient(input, gradient, total)?;
    }
    let addend = if accumulator.is_some() { Addend::Output } else { Addend::Nothing };
    let result = match accumulator {
        Some(accumulator) => accumulator,
        // SAFETY: the GEMM below fails, or has beta 0 and K > 0 and so overwrites it all.
        None => unsafe { uninit_like(input)? },
    };
    Rhs::new(weight.gemm_operand(), false)?.gemm(gradient, false, addend, &result)?;
    Ok(result)
}

pub(super) fn add_weight_gradient(input: &Tensor, gradient: &Tensor, total: &Tensor) -> Result<()> {
    matrix_shape("a linear layer's input", input)?;
    let unpacked = Rhs::unpacked(input, false);
    unpacked.gemm(gradient, true, Addend::Output, total)
}

/// What a GEMM adds its result to.
#[derive(Clone, Copy)]
pub(crate) enum Addend<'a> {
    Nothing,
    Output,
    /// In the output's type.
    Bias(&'a Tensor),
}

impl<'a> Addend<'a> {
    pub(crate) fn bias(bias: Option<&'a Tensor>) -> Self {
        bias.map_or(Self::Nothing, Self::Bias)
    }
}

/// The right-hand operand of one or more GEMMs.
pub(crate) struct Rhs {
    tensor: Tensor,
    transposed: bool,
    /// Only on the CPU, and not for a weight's gradient, whose GEMM packs the rhs itself, in parts.
    packed: Option<Arc<PackedB>>,
    /// If it is to be packed in slices, their number of rows.
    slice_rows: Option<usize>,
}

impl Rhs {
    fn unpacked(tensor: &Tensor, transposed: bool) -> Self {
        Self { tensor: tensor.clone(), transposed, packed: None, slice_rows: None }
    }

    pub(crate) fn new(tensor: &Tensor, transposed: bool) -> Result<Self> {
        Self::within(MOST_PACKED, tensor, transposed)
    }

    /// For GEMMs with so many `rows` in all.
    pub(crate) fn for_rows(rows: usize, tensor: &Tensor, transposed: bool) -> Result<Self> {
        let limit = if rows <= FEW_ROWS { MOST_PACKED_FOR_FEW_ROWS } else { MOST_PACKED };
        Self::within(limit, tensor, transposed)
    }

    fn within(most_packed: usize, tensor: &Tensor, transposed: bool) -> Result<Self> {
        if tensor.device().is_cpu() && tensor.elem_count() > most_packed {
            return Ok(Self { slice_rows: Some(SLICE_ROWS), ..Self::unpacked(tensor, transposed) });
        }
        Self::whole(tensor, transposed)
    }

    fn whole(tensor: &Tensor, transposed: bool) -> Result<Self> {
        matrix_shape("a GEMM's rhs", tensor)?;
        let packed = with_views([Some(tensor)], [], |gpu, [view], []| {
            if gpu.is_some() {
                return Ok(None);
            }
            let matrix = if transposed { view.matrix().transposed() } else { view.matrix() };
            Ok(Some(Arc::new(PackedB::new(matrix))))
        })?;
        Ok(Self { packed, ..Self::unpacked(tensor, transposed) })
    }

    /// The transposed weight, which takes inputs to outputs.
    pub(crate) fn forward(weight: &Parameter) -> Result<Self> {
        let operand = weight.gemm_operand();
        if let Some(packed) = weight.packed.get() {
            return Ok(Self { packed: Some(packed.clone()), ..Self::unpacked(operand, true) });
        }
        if !weight.is_for_inference() {
            return Self::new(operand, true);
        }
        let rhs = Self::whole(operand, true)?;
        if let Some(packed) = &rhs.packed {
            weight.packed.get_or_init(|| packed.clone());
        }
        Ok(rhs)
    }

    /// Its rows are the output's columns if it is transposed, and else a part of K.
    fn gemm_in_slices(
        &self,
        rows: usize,
        lhs: &Tensor,
        addend: Addend<'_>,
        output: &Tensor,
    ) -> Result<()> {
        let all = self.tensor.dim(0)?;
        for start in (0..all).step_by(rows) {
            let part =
                |whole: &Tensor, dimension| whole.narrow(dimension, start, rows.min(all - start));
            let slice = Self::whole(&part(&self.tensor, 0)?, self.transposed)?;
            match addend {
                _ if !self.transposed => {
                    let addend = if start == 0 { addend } else { Addend::Output };
                    slice.gemm(&part(lhs, 1)?, false, addend, output)?;
                }
                Addend::Bias(bias) => {
                    slice.gemm(lhs, false, Addend::Bias(&part(bias, 0)?), &part(output, 1)?)?
                }
                _ => slice.gemm(lhs, false, addend, &part(output, 1)?)?,
            }
        }
        Ok(())
    }

    /// `output = lhs × self + addend`. The output has the operands' type, or f32.
    pub(crate) fn gemm(
        &self,
        lhs: &Tensor,
        transposed: bool,
        addend: Addend<'_>,
        output: &Tensor,
    ) -> Result<()> {
        let oriented = |(rows, columns), transposed| {
            if transposed { (columns, rows) } else { (rows, columns) }
        };
        let dtype = lhs.dtype();
        let (rows, k) = oriented(lhs.dims2()?, transposed);
        let (rhs_k, columns) = oriented(self.tensor.dims2()?, self.transposed);
        if k != rhs_k || dtype != self.tensor.dtype() || !dtype.is_float() {
            bail!(
                "cannot multiply {dtype:?} [{rows}, {k}] by {:?} [{rhs_k}, {columns}]",
                self.tensor.dtype()
            )
        }
        let output_type = if output.dtype() == DType::F32 { DType::F32 } else { dtype };
        if output.dtype() != output_type || output.dims() != [rows, columns] {
            bail!(
                "a GEMM's output should be {output_type:?} [{rows}, {columns}], not {:?} {:?}",
                output.dtype(),
                output.dims()
            )
        }
        let bias = match addend {
            Addend::Bias(bias) => Some(bias),
            _ => None,
        };
        expect("a bias", bias, output_type, &[columns])?;
        if let Some(rows) = self.slice_rows {
            assert!(!transposed, "only a weight's gradient transposes its lhs");
            return self.gemm_in_slices(rows, lhs, addend, output);
        }
        let add = matches!(addend, Addend::Output);

        with_views(
            [Some(lhs), Some(&self.tensor), bias],
            [Some(output)],
            |gpu, [lhs, rhs, bias], [output]| {
                let Some(gpu) = gpu else {
                    let Some(packed) = &self.packed else {
                        assert!(transposed && add && !self.transposed);
                        cpu::gemm::gemm_tn(lhs.matrix(), rhs.matrix(), output.into_matrix());
                        return Ok(());
                    };
                    let lhs = if transposed { lhs.matrix().transposed() } else { lhs.matrix() };
                    let beta = match bias.vector() {
                        Some(bias) => Beta::Bias(bias),
                        None if add => Beta::One,
                        None => Beta::Zero,
                    };
                    cpu::gemm::gemm(lhs, packed, beta, output.into_matrix());
                    return Ok(());
                };
                let gemm = Gemm {
                    lhs: Operand { region: *lhs, transposed },
                    rhs: Operand { region: *rhs, transposed: self.transposed },
                    output: *output,
                    add,
                    batches: None,
                };
                // SAFETY: the types and shapes of the operands, the output and the bias were
                // checked above.
                unsafe {
                    if !bias.is_present() {
                        return gpu.gemm(&gemm);
                    }
                    if gpu.gemm_with_bias(&gemm, &bias)? {
                        return Ok(());
                    }
                    gpu.gemm(&gemm)?;
                    gpu.add_bias(
                        Launch::groups(output_type, rows, columns),
                        &output,
                        &bias,
                        rows,
                        columns,
                        output.stride,
                    )
                }
            },
        )
    }
}

#[test]
fn a_weight_in_slices_gives_the_bits_of_the_whole() -> Result<()> {
    let device = &candle_core::Device::Cpu;
    let values = |rows: usize, columns: usize| {
        Tensor::arange(0f32, (rows * columns) as f32, device)?.sin()?.reshape((rows, columns))
    };
    let weight = values(600, 37)?;
    for (transposed, inputs, outputs) in [(true, 37, 600), (false, 600, 37)] {
        let bias = values(1, outputs)?.flatten_all()?;
        let sliced = Rhs { slice_rows: Some(256), ..Rhs::unpacked(&weight, transposed) };
        for addend in [Addend::Nothing, Addend::Output, Addend::Bias(&bias)] {
            let product = |rhs: &Rhs| {
                let output = values(19, outputs)?;
                rhs.gemm(&values(19, inputs)?, false, addend, &output)?;
                output.to_vec2::<f32>()
            };
            assert_eq!(product(&sliced)?, product(&Rhs::whole(&weight, transposed)?)?);
        }
    }
    Ok(())
}
