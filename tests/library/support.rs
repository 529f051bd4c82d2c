use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ferroseq::candle::{self, DType, Device, Tensor};
use ferroseq::train::{Error, ErrorKind, Record, Result, RunSpec};
use tempfile::TempDir;

use crate::probe::{ProbeFlags, Variant, registry};

pub(crate) const DATA: &str = "tests/fixtures/joined";

pub(crate) type Tensors = BTreeMap<String, Vec<f32>>;

/// A run of a few updates on the CPU, with a save folder of its own.
pub(crate) struct Run {
    pub(crate) spec: RunSpec,
    pub(crate) folder: TempDir,
}

impl Run {
    pub(crate) fn of(architecture: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut spec = RunSpec::new(DATA);
        spec.model.arch = Some(architecture.to_owned());
        spec.compute.cpu = true;
        spec.training.schedule.lr = Some(0.01.into());
        spec.training.batching.batch_size = Some(8);
        spec.training.max_update = 4;
        spec.training.log_interval = 1;
        spec.training.checkpoints.save_dir = folder.path().join("run");
        Self { spec, folder }
    }

    pub(crate) fn transformer() -> Self {
        let mut run = Self::of("transformer_tiny");
        run.spec.model.encoder_embed_dim = Some(16);
        run
    }

    pub(crate) fn probe(variant: Variant) -> Self {
        let mut run = Self::of("probe");
        run.spec.set_flags(&ProbeFlags::of(variant));
        run
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn last(&self) -> PathBuf {
        self.path("run/checkpoint_last.safetensors")
    }

    pub(crate) fn train(&self) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        self.spec.train(&registry(), &mut records)?;
        Ok(records)
    }

    /// Trains or resumes up to this update, and returns the checkpoint's tensors.
    #[track_caller]
    pub(crate) fn until(&mut self, update: u64) -> Tensors {
        self.spec.training.max_update = update;
        self.train().unwrap();
        tensors(&self.last())
    }
}

pub(crate) fn tensors(path: &Path) -> Tensors {
    let tensors = candle::safetensors::load(path, &Device::Cpu).unwrap();
    assert!(!tensors.is_empty());
    let values = |tensor: Tensor| tensor.to_dtype(DType::F32)?.flatten_all()?.to_vec1();
    tensors.into_iter().map(|(name, tensor)| (name, values(tensor).unwrap())).collect()
}

/// The values of `key` in the records that have it. There must be one.
#[track_caller]
pub(crate) fn series(records: &[Record], key: &str) -> Vec<f64> {
    let values: Vec<_> = records.iter().filter_map(|record| record.get(key)).collect();
    assert!(!values.is_empty(), "no record has {key}");
    values
}

/// The largest difference between two series of one length, which are not empty.
#[track_caller]
pub(crate) fn distance(a: &[f32], b: &[f32]) -> f32 {
    assert!(!a.is_empty() && a.len() == b.len());
    let differences: Vec<_> = a.iter().zip(b).map(|(a, b)| (a - b).abs()).collect();
    assert!(differences.iter().all(|difference| difference.is_finite()));
    differences.into_iter().fold(0.0, f32::max)
}

#[track_caller]
pub(crate) fn assert_fails<T>(result: Result<T>, kind: ErrorKind, part: &str) -> Error {
    let Err(error) = result else { panic!("it should have failed with {part:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(part), "{part:?} is not in: {error}");
    error
}
