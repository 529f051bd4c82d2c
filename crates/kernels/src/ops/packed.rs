//! A matrix that the CPU keeps only in the form in which its GEMM reads it, in f32 or in int8.

use candle_core::{DType, Device, Result, Tensor, bail};

use crate::access::{expect, matrix_shape, with_views};
use crate::cpu::gemm::{Beta, gemm};
use crate::cpu::int8::{PackedInt8, QuantizedRows};
use crate::cpu::{MatrixMut, PackedB};

/// The `[outputs, inputs]` weight of a linear layer, or an embedding table.
#[derive(Debug)]
pub struct PackedMatrix {
    pub(crate) shape: [usize; 2],
    panels: Panels,
}

#[derive(Debug)]
enum Panels {
    F32(PackedB),
    Int8(PackedInt8),
}

impl PackedMatrix {
    /// Of the `values` of so many `rows`.
    pub fn of_f32(mut values: Vec<f32>, rows: usize) -> Result<Self> {
        if values.is_empty() || !values.len().is_multiple_of(rows) {
            bail!("{} values are not {rows} rows", values.len())
        }
        let columns = values.len() / rows;
        let matrix = MatrixMut::from_slice(&mut values, rows, columns);
        let panels = Panels::F32(PackedB::new(matrix.shared().transposed()));
        Ok(Self { shape: [rows, columns], panels })
    }

    /// Its inputs will be rounded to 8 bits too.
    pub fn of_int8(rows: &QuantizedRows) -> Self {
        let count = rows.scales().len();
        Self {
            shape: [count, rows.values().len() / count],
            panels: Panels::Int8(PackedInt8::new(rows)),
        }
    }

    /// A matrix of the rows with these `ids`.
    pub fn rows(&self, ids: &[u32]) -> Result<Tensor> {
        let [rows, columns] = self.shape;
        let mut values = vec![0.0; ids.len() * columns];
        for (values, &id) in values.chunks_mut(columns).zip(ids) {
            match &self.panels {
                _ if id as usize >= rows => bail!("id {id} is beyond a table of {rows} rows"),
                Panels::F32(panels) => panels.read_column(id as usize, values),
                Panels::Int8(panels) => panels.read_row(id as usize, values),
            }
        }
        Tensor::from_vec(values, (ids.len(), columns), &Device::Cpu)
    }

    pub(super) fn linear_into(
        &self,
        input: &Tensor,
        bias: Option<&Tensor>,
        output: &Tensor,
    ) -> Result<()> {
        let [outputs, inputs] = self.shape;
        let rows = matrix_shape("a linear layer's input", input)?.rows;
        expect("a linear layer's input", input, DType::F32, &[rows, inputs])?;
        expect("a linear layer's output", output, DType::F32, &[rows, outputs])?;
        expect("a bias", bias, DType::F32, &[outputs])?;
        with_views([Some(input), bias], [Some(output)], |gpu, [input, bias], [output]| {
            match &self.panels {
                _ if gpu.is_some() => bail!("a packed matrix is for the CPU"),
                Panels::F32(panels) => {
                    let beta = bias.vector().map_or(Beta::Zero, Beta::Bias);
                    gemm(input.matrix(), panels, beta, output.into_matrix());
                }
                Panels::Int8(panels) => {
                    panels.linear(input.matrix(), bias.vector(), output.into_matrix())
                }
            }
            Ok(())
        })
    }
}
