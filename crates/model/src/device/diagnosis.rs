//! Trying a device: whether its kernels give the CPU's numbers, and how fast they run.

use std::time::Instant;

use candle_core::{DType, Tensor};
use ferroseq_data::ErrorKind;
use ferroseq_kernels::{
    Activation, AdamBuffers, AdamStep, AddNorm, Branch, Dropout, DropoutSeed, Lookup, Norm,
    Parameter, Sequences, activate, activate_backward, dropout, embed, linear,
};

use crate::{Compute, Error, Result};

const SEED: DropoutSeed = DropoutSeed { seed: 1, update: 0 };
const SENTENCE: usize = 32;

/// How fast a kernel that is bound by memory ran.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Timing {
    /// What ran.
    pub name: &'static str,
    /// The bytes that it has to read and write, for each second.
    pub bytes_per_second: f64,
}

impl Compute {
    /// A matrix of small values that every type holds exactly, in f32.
    fn pattern(&self, rows: usize, columns: usize) -> Result<Tensor> {
        let values = (0..rows * columns).map(|index| (index * 7 % 17) as f32 / 8.0 - 1.0);
        Ok(Tensor::from_vec(values.collect(), (rows, columns), &self.device)?)
    }

    fn sentences(&self, rows: usize) -> Result<Sequences> {
        Ok(Sequences::new((0..).zip(vec![SENTENCE; rows / SENTENCE]), &self.device)?)
    }

    /// Runs a dropout kernel and a GEMM, and fails unless both give the right numbers.
    #[doc(hidden)]
    pub fn check_kernels(&self) -> Result<()> {
        let dropped = |compute: &Self| {
            let values = compute.pattern(SENTENCE, 64)?.to_dtype(compute.dtype)?;
            Ok::<_, Error>(dropout(
                values,
                Dropout::new(0.5, SEED, 1, &compute.sentences(SENTENCE)?),
            )?)
        };
        let found = dropped(self)?;
        let expected = dropped(&Self::CPU)?;
        let weight = self.pattern(24, 64)?;
        let factor = Parameter::for_inference(
            weight.clone(),
            (self.dtype != DType::F32).then(|| weight.to_dtype(self.dtype)).transpose()?,
        );
        let products = (
            linear(&found, &factor, None)?,
            expected.matmul(&Self::CPU.pattern(24, 64)?.t()?)?.to_dtype(self.dtype)?,
        );
        let values = |matrix: &Tensor| {
            matrix.to_device(&Self::CPU.device)?.to_dtype(DType::F32)?.to_vec2::<f32>()
        };
        for (name, (found, expected)) in [("dropout", (found, expected)), ("a GEMM", products)] {
            if values(&found)? != values(&expected)? {
                return Err(Error::new(
                    ErrorKind::Device,
                    format!("{name} gives wrong numbers on {self}"),
                    "the card or its driver may be faulty; please report it",
                ));
            }
        }
        Ok(())
    }

    /// The best of a few runs of `kernel` on what `prepare` gives it, several calls to a run.
    fn time<T>(
        &self,
        name: &'static str,
        bytes: usize,
        prepare: impl Fn() -> candle_core::Result<T>,
        kernel: impl Fn(T) -> candle_core::Result<()>,
    ) -> Result<Timing> {
        const CALLS: usize = 8;
        let mut seconds = f64::MAX;
        for _ in 0..3 {
            let inputs = (0..CALLS).map(|_| prepare()).collect::<candle_core::Result<Vec<_>>>()?;
            self.device.synchronize()?;
            let started = Instant::now();
            inputs.into_iter().try_for_each(&kernel)?;
            self.device.synchronize()?;
            seconds = seconds.min(started.elapsed().as_secs_f64());
        }
        Ok(Timing { name, bytes_per_second: (CALLS * bytes) as f64 / seconds })
    }

    /// Times a plain copy, and then each fused kernel, on matrices of about `rows` rows of 1,024.
    #[doc(hidden)]
    pub fn time_kernels(&self, rows: usize) -> Result<Vec<Timing>> {
        const WIDTH: usize = 1024;
        let rows = rows.next_multiple_of(SENTENCE);
        let table = self.pattern(rows, WIDTH)?;
        let sentences = self.sentences(rows)?;
        let values = table.to_dtype(self.dtype)?;
        let mask = Dropout::new(0.1, SEED, 1, &sentences);
        let count = rows * WIDTH;
        let vector = self.pattern(1, WIDTH)?.flatten_all()?;
        let [bias, weight, shift] = [(); 3].map(|()| {
            vector.zeros_like().map(|gradient| Parameter::trainable(vector.clone(), None, gradient))
        });
        let bias = bias?;
        let weight = weight?;
        let shift = shift?;
        let size = count * self.dtype.size_in_bytes();
        let norm = AddNorm {
            branch: Some(Branch { bias: &bias, dropout: mask }),
            norm: Some(Norm { weight: &weight, bias: &shift }),
        };
        let ids = Lookup::new((0..rows as u32).rev().collect(), &self.device)?;
        let fresh = || values.copy();
        let state = [(); 4]
            .map(|()| Tensor::zeros(count, DType::F32, &self.device))
            .into_iter()
            .collect::<candle_core::Result<Vec<_>>>()?;
        let adam = AdamStep {
            step: 1,
            learning_rate: 0.0,
            betas: [0.9; 2],
            epsilon: 1.0,
            weight_decay: 0.0,
            gradient_scale: 1.0,
        };
        let buffers = || {
            Ok(AdamBuffers {
                weights: &state[0],
                half_weights: None,
                gradients: &state[1],
                first_moment: &state[2],
                second_moment: &state[3],
            })
        };
        Ok(vec![
            self.time("copy", 2 * size, fresh, |target| target.slice_set(&values, 0, 0))?,
            self.time("dropout", 2 * size, fresh, |input| dropout(input, mask).map(drop))?,
            self.time(
                "embedding, dropout",
                4 * count + size,
                || Ok(()),
                |()| embed((&table, &ids), 1.0, None, mask, self.dtype).map(drop),
            )?,
            self.time("bias, relu, dropout", 2 * size, fresh, |input| {
                activate(input, &bias, Activation::Relu, mask).map(drop)
            })?,
            self.time("bias, gelu, dropout", 2 * size, fresh, |input| {
                activate(input, &bias, Activation::Gelu, mask).map(drop)
            })?,
            self.time(
                "bias, gelu, dropout, backward",
                3 * size,
                || Ok((activate(fresh()?, &bias, Activation::Gelu, mask)?, fresh()?)),
                |(saved, gradient)| activate_backward(saved, &bias, mask, gradient).map(drop),
            )?,
            self.time("bias, dropout, residual, norm", 4 * size, fresh, |input| {
                norm.forward(input, Some(&values)).map(drop)
            })?,
            self.time(
                "bias, dropout, residual, norm, backward",
                4 * size,
                || Ok((norm.forward(fresh()?, Some(&values))?, fresh()?)),
                |(saved, gradient)| norm.backward(saved, gradient, None).map(drop),
            )?,
            self.time("Adam", 32 * count, buffers, |buffers| adam.apply(buffers))?,
        ])
    }
}
