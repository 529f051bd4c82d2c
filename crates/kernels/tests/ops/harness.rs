use std::cell::Cell;
use std::fmt::Debug;

use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Tensor, Var};
use ferroseq_kernels::{DropoutSeed, Parameter, Precision, Sequences};

#[path = "../../src/philox.rs"]
mod philox;

pub(crate) type Outcome = candle_core::Result<()>;
pub(crate) const SEED: DropoutSeed = DropoutSeed { seed: 7, update: 3 };

/// A device and a type to compute in.
pub(crate) struct Target {
    pub(crate) device: Device,
    pub(crate) dtype: DType,
    draws: Cell<u32>,
}

/// Makes a test for each type on the GPU from a function of the target.
macro_rules! gpu_tests {
    ($test:ident) => {
        use candle_core::DType;

        use crate::harness::{Outcome, Target};

        #[test]
        #[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
        fn gpu_f32() -> Outcome {
            super::$test(&Target::gpu(DType::F32))
        }

        #[test]
        #[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
        fn gpu_f16() -> Outcome {
            super::$test(&Target::gpu(DType::F16))
        }

        #[test]
        #[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
        fn gpu_bf16() -> Outcome {
            super::$test(&Target::gpu(DType::BF16))
        }
    };
}

macro_rules! on_every_gpu_target {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            crate::harness::gpu_tests!($test);
        }
    )*};
}

macro_rules! on_every_target {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            crate::harness::gpu_tests!($test);

            #[test]
            fn cpu() -> Outcome { super::$test(&Target::cpu()) }
        }
    )*};
}
pub(crate) use {gpu_tests, on_every_gpu_target, on_every_target};

/// The same weight as a parameter of the kernels, and as a variable of autograd on the CPU.
pub(crate) struct Twin {
    pub(crate) fused: Parameter,
    pub(crate) plain: Var,
}

impl Target {
    pub(crate) fn cpu() -> Self {
        Self { device: Device::Cpu, dtype: DType::F32, draws: Cell::new(0) }
    }

    pub(crate) fn gpu(dtype: DType) -> Self {
        Self {
            device: ferroseq_kernels::open_gpu(0, Precision::Of(dtype)).unwrap(),
            dtype,
            ..Self::cpu()
        }
    }

    /// Values within -1 to 1 that every type holds exactly, on the CPU.
    pub(crate) fn random(&self, shape: &[usize]) -> Var {
        let stream = self.draws.replace(self.draws.get() + 1);
        let draw = |index| (philox::philox([index, stream, 0, 0], [1, 2])[0] % 255) as f32 - 127.0;
        let values = (0..shape.iter().product::<usize>() as u32).map(|index| draw(index) / 128.0);
        Var::from_vec(values.collect(), shape, &Device::Cpu).unwrap()
    }

    /// A copy of `plain` for the kernels.
    pub(crate) fn put(&self, plain: &Tensor) -> Tensor {
        let copy = plain.detach().force_contiguous().unwrap();
        copy.to_dtype(self.dtype).unwrap().to_device(&self.device).unwrap()
    }

    pub(crate) fn put_f32(&self, plain: &Tensor) -> Tensor {
        plain.detach().force_contiguous().unwrap().to_device(&self.device).unwrap()
    }

    /// Its gradient starts at 1, which shows whether it is added to.
    pub(crate) fn parameter(&self, shape: &[usize]) -> Twin {
        let plain = self.random(shape);
        let half = (self.dtype != DType::F32).then(|| self.put(&plain));
        let gradient = self.put_f32(&plain.ones_like().unwrap());
        Twin { fused: Parameter::trainable(self.put_f32(&plain), half, gradient), plain }
    }

    pub(crate) fn sequences(&self, lengths: &[usize]) -> Sequences {
        let sentences = lengths.iter().enumerate().map(|(index, &length)| (id_of(index), length));
        Sequences::new(sentences, &self.device).unwrap()
    }

    /// The error is measured against the largest expected value: a few roundings of the type.
    #[track_caller]
    pub(crate) fn assert_close(&self, what: &str, actual: &Tensor, expected: &Tensor) {
        let tolerance = match self.dtype {
            DType::F16 => 2e-3,
            DType::BF16 => 1.6e-2,
            _ => 1e-5,
        };
        assert_eq!(actual.dims(), expected.dims(), "{what}");
        let actual = values(actual);
        let expected = values(expected);
        assert_comparable(what, &actual, &expected);
        let size = expected.iter().fold(0.1f32, |size, value| size.max(value.abs()));
        for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
            let error = (actual - expected).abs() / size;
            assert!(error <= tolerance, "{what}[{index}] is {actual}, not {expected}");
        }
    }

    /// For a bias that was added to the matrix of which this is the `gradient`.
    #[track_caller]
    pub(crate) fn assert_column_sums(&self, what: &str, bias: &Twin, gradient: &Tensor) {
        let expected = (gradient.sum(0).unwrap() + 1.0).unwrap();
        self.assert_close(what, bias.fused.gradient().unwrap(), &expected);
    }

    #[track_caller]
    pub(crate) fn assert_gradient(&self, what: &str, twin: &Twin, plain: &GradStore) {
        let expected = (plain.get(&twin.plain).unwrap() + 1.0).unwrap();
        self.assert_close(what, twin.fused.gradient().unwrap(), &expected);
    }
}

/// A comparison of nothing, or of only the shorter series, would pass whatever a kernel did.
#[track_caller]
pub(crate) fn assert_comparable<T>(what: &str, actual: &[T], expected: &[T]) {
    assert!(!expected.is_empty(), "{what}: there is nothing to compare");
    assert_eq!(actual.len(), expected.len(), "{what}: the lengths differ");
}

#[track_caller]
pub(crate) fn assert_equal<T: PartialEq + Debug>(what: &str, actual: &[T], expected: &[T]) {
    assert_comparable(what, actual, expected);
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert_eq!(actual, expected, "{what}[{index}]");
    }
}

pub(crate) fn values(tensor: &Tensor) -> Vec<f32> {
    let on_cpu = tensor.to_device(&Device::Cpu).unwrap();
    on_cpu.to_dtype(DType::F32).unwrap().flatten_all().unwrap().to_vec1().unwrap()
}

/// Autograd's gradients, given that of `output`.
pub(crate) fn backward(output: &Tensor, gradient: &Tensor) -> GradStore {
    (output * gradient.detach()).unwrap().sum_all().unwrap().backward().unwrap()
}

pub(crate) fn id_of(sentence: usize) -> u32 {
    1000 - 7 * sentence as u32
}

/// The definition of one sentence's dropout factors.
pub(crate) fn sentence_mask(rate: f32, site: u32, id: u32, rows: usize, width: usize) -> Tensor {
    let factor = |index: usize| {
        let row = (index / width) as u32;
        let column = index % width;
        let words = philox::philox([column as u32 / 8, row, id, site], [SEED.seed, SEED.update]);
        let draw = words[column % 8 / 2] >> (16 * (column % 2)) & 0xFFFF;
        if (draw as f32) < (rate * 65536.0).round() { 0.0 } else { 1.0 / (1.0 - rate) }
    };
    Tensor::from_vec((0..rows * width).map(factor).collect(), (rows, width), &Device::Cpu).unwrap()
}

pub(crate) fn mask(rate: f32, site: u32, lengths: &[usize], width: usize) -> Tensor {
    let of_sentence = |(index, &rows)| sentence_mask(rate, site, id_of(index), rows, width);
    Tensor::cat(&lengths.iter().enumerate().map(of_sentence).collect::<Vec<_>>(), 0).unwrap()
}

pub(crate) fn log_softmax(logits: &Tensor) -> candle_core::Result<Tensor> {
    let shifted = logits.broadcast_sub(&logits.max_keepdim(1)?.detach())?;
    shifted.broadcast_sub(&shifted.exp()?.sum_keepdim(1)?.log()?)
}

#[test]
#[should_panic(expected = "nothing to compare")]
fn empty_tensors_are_not_close() {
    let empty = Tensor::zeros(0, DType::F32, &Device::Cpu).unwrap();
    Target::cpu().assert_close("empty", &empty, &empty);
}

#[test]
#[should_panic(expected = "nothing to compare")]
fn empty_series_are_not_equal() {
    assert_equal::<f32>("empty", &[], &[]);
}

#[test]
#[should_panic(expected = "the lengths differ")]
fn a_series_is_not_equal_to_its_prefix() {
    assert_equal("prefix", &[1.0], &[1.0, 2.0]);
}
