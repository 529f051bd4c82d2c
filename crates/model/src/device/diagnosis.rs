//! Trying a device: whether its kernels give the CPU's numbers.

use candle_core::{DType, Tensor};
use ferroseq_data::ErrorKind;
use ferroseq_kernels::{Dropout, DropoutSeed, Parameter, Sequences, copy_as, dropout, linear};

use crate::{Compute, Error, Result};

pub(super) const SEED: DropoutSeed = DropoutSeed { seed: 1, update: 0 };
const SENTENCE: usize = 32;

impl Compute {
    /// A matrix of small values that every type holds exactly, in f32.
    pub(super) fn pattern(&self, rows: usize, columns: usize) -> Result<Tensor> {
        let values = (0..rows * columns).map(|index| (index * 7 % 17) as f32 / 8.0 - 1.0);
        Ok(Tensor::from_vec(values.collect(), (rows, columns), &self.device)?)
    }

    /// The same as a weight with a gradient.
    pub(super) fn parameter(&self, shape: &[usize]) -> Result<Parameter> {
        let value = self.pattern(1, shape.iter().product())?;
        let half = (self.dtype != DType::F32).then(|| copy_as(&value, self.dtype)?.reshape(shape));
        let value = value.reshape(shape)?;
        Ok(Parameter::trainable(value.clone(), half.transpose()?, value.zeros_like()?))
    }

    pub(super) fn sentences(&self, count: usize, length: usize) -> Result<Sequences> {
        Ok(Sequences::new((0..).zip(vec![length; count]), &self.device)?)
    }

    /// Runs a dropout kernel and a GEMM, and fails unless both give the right numbers.
    #[doc(hidden)]
    pub fn check_kernels(&self) -> Result<()> {
        let dropped = |compute: &Self| {
            let values = copy_as(&compute.pattern(SENTENCE, 64)?, compute.dtype)?;
            Ok::<_, Error>(dropout(
                values,
                Dropout::new(0.5, SEED, 1, &compute.sentences(1, SENTENCE)?),
            )?)
        };
        let found = dropped(self)?;
        let expected = dropped(&Self::CPU)?;
        let products = (
            linear(&found, &self.parameter(&[24, 64])?, None)?,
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
}
