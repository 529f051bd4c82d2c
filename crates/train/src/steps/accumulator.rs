//! The sums of one update, which stay on the device until it ends.

use candle_core::{DType, Tensor};
use ferroseq_model::Compute;

use crate::{Outcome, Result, Task, Totals};

/// A task's sums and the gradient's sum of squares, side by side, so that one copy fetches both.
pub(super) struct Accumulator {
    whole: Tensor,
    pub(super) of_task: Tensor,
    pub(super) squares: Tensor,
}

impl Accumulator {
    pub(super) fn new(task: &dyn Task, compute: &Compute) -> Result<Self> {
        let size = task.accumulator_size();
        let whole = Tensor::zeros(size + 1, DType::F32, &compute.device)?;
        Ok(Self { of_task: whole.narrow(0, 0, size)?, squares: whole.narrow(0, size, 1)?, whole })
    }

    /// Waits for the device. Returns the totals and the sum of squares.
    pub(super) fn read(self, Outcome { counts, rows }: Outcome) -> Result<(Totals, f32)> {
        let mut sums = self.whole.to_vec1::<f32>()?;
        let squares = sums.pop().expect("the last sum is that of the squares");
        Ok((Totals { counts, sums, rows }, squares))
    }
}
