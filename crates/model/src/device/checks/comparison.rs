//! The list of checks, and how far a GPU's results may be from the CPU's.

use candle_core::{DType, Device, Tensor};

use super::inputs::{Inputs, Results};
use super::{layers, output, speech, updates};
use crate::{Compute, Result};

/// Some kernels that run together, forward and backward.
#[derive(Debug, Clone, Copy)]
pub struct KernelCheck {
    /// What they compute.
    pub name: &'static str,
    run: fn(&Inputs<'_>) -> Results,
}

/// How far a GPU is from the CPU, as a share of a result's largest value.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Deviation {
    /// The most of any element, which is infinite for one that is not a number.
    pub found: f32,
    /// A few roundings of the type.
    pub allowed: f32,
}

impl Deviation {
    /// Whether rounding explains it.
    pub fn is_allowed(&self) -> bool {
        self.found <= self.allowed
    }
}

fn values(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(tensor.to_device(&Device::Cpu)?.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?)
}

fn largest_error(found: &[f32], expected: &[f32]) -> f32 {
    if found.len() != expected.len() || found.iter().any(|value| value.is_nan()) {
        return f32::INFINITY;
    }
    let size = expected.iter().fold(f32::MIN_POSITIVE, |size, value| size.max(value.abs()));
    let errors = found.iter().zip(expected).map(|(found, expected)| (found - expected).abs());
    errors.fold(0.0, f32::max) / size
}

impl KernelCheck {
    /// Together they launch every kernel but those for NVIDIA's tensor cores.
    pub const ALL: [Self; 20] = [
        Self { name: "copies", run: layers::copies },
        Self { name: "dropout", run: layers::dropout },
        Self { name: "embedding", run: layers::embedding },
        Self { name: "linear layer", run: layers::linear },
        Self { name: "activations", run: layers::activations },
        Self { name: "residual and layer norm", run: layers::add_norm },
        Self { name: "attention", run: layers::attention },
        Self { name: "attention to a cache", run: layers::cached_attention },
        Self { name: "cross-entropy", run: output::cross_entropy },
        Self { name: "R-Drop", run: output::rdrop },
        Self { name: "log-softmax", run: output::log_softmax },
        Self { name: "ranking", run: output::ranking },
        Self { name: "sampling", run: output::sampling },
        Self { name: "candle's operations", run: output::autograd_head },
        Self { name: "convolution", run: speech::convolution },
        Self { name: "pooling", run: speech::pooling },
        Self { name: "batch and group norm", run: speech::channel_norm },
        Self { name: "pointwise and unit rows", run: speech::pointwise },
        Self { name: "Adam, norms and averages", run: updates::adam },
        Self { name: "Muon", run: updates::muon },
    ];

    /// Runs it on the CPU and on the device.
    pub fn deviation_on(&self, compute: &Compute) -> Result<Deviation> {
        let expected = (self.run)(&Inputs::on(&Compute::CPU))?;
        let results = (self.run)(&Inputs::on(compute))?;
        let mut found = 0f32;
        for (result, expected) in results.iter().zip(&expected) {
            found = found.max(largest_error(&values(result)?, &values(expected)?));
        }
        let allowed = match compute.dtype {
            DType::F16 => 4e-3,
            DType::BF16 => 3e-2,
            _ => 5e-5,
        };
        Ok(Deviation { found, allowed })
    }
}

#[test]
fn each_check_has_results_and_a_wrong_one_shows() -> Result<()> {
    for check in KernelCheck::ALL {
        let results = (check.run)(&Inputs::on(&Compute::CPU))?;
        assert!(!results.is_empty(), "{}", check.name);
        for result in &results {
            let right = values(result)?;
            assert!(right.iter().all(|value| value.is_finite()), "{}", check.name);
            assert_eq!(largest_error(&right, &right), 0.0);
            assert_eq!(largest_error(&vec![0.0; right.len()], &right), 1.0, "{}", check.name);
            assert_eq!(largest_error(&vec![f32::NAN; right.len()], &right), f32::INFINITY);
        }
    }
    Ok(())
}
