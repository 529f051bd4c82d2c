//! The safetensors files of `embed`, `midi encode` and `speech kmeans`.

use std::collections::BTreeMap;
use std::path::Path;

use candle_core::Tensor;
use ferroseq_data::{AtomicFile, InputError};
use safetensors::Dtype;
use serde_json::json;

use crate::Result;

/// The tensor that `embed` writes for speech.
pub const FEATURES: &str = "features";
/// That of `speech kmeans`.
pub(crate) const CENTRES: &str = "centres";

/// Readers of the format refuse a longer header.
const MAX_HEADER_BYTES: usize = 100_000_000;

fn unwritable(path: &Path, cause: impl std::fmt::Display) -> InputError {
    InputError::new(
        format!("cannot write {}: {cause}", path.display()),
        "name fewer files at a time",
    )
}

/// A file of tensors whose shapes are known beforehand, so that none need wait in memory.
#[derive(Debug)]
pub struct VectorFile {
    file: AtomicFile,
    bytes_left: usize,
}

impl VectorFile {
    /// The f32 tensors must then be written in the order of their `shapes`.
    pub fn create(
        path: &Path,
        shapes: &[(String, Vec<usize>)],
        metadata: &BTreeMap<String, String>,
    ) -> Result<Self> {
        Self::of_type(Dtype::F32, path, shapes, metadata)
    }

    /// The same for tensors of integers.
    pub fn for_integers(
        path: &Path,
        shapes: &[(String, Vec<usize>)],
        metadata: &BTreeMap<String, String>,
    ) -> Result<Self> {
        Self::of_type(Dtype::I64, path, shapes, metadata)
    }

    fn of_type(
        dtype: Dtype,
        path: &Path,
        shapes: &[(String, Vec<usize>)],
        metadata: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let mut entries = Vec::new();
        if !metadata.is_empty() {
            entries.push(format!("\"__metadata__\":{}", json!(metadata)));
        }
        let mut end = 0;
        for (name, shape) in shapes {
            let start = end;
            end += dtype.bitsize() / 8 * shape.iter().product::<usize>();
            let entry = json!({"dtype": dtype, "shape": shape, "data_offsets": [start, end]});
            entries.push(format!("{}:{entry}", json!(name)));
        }
        let mut header = format!("{{{}}}", entries.join(",")).into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');
        if header.len() > MAX_HEADER_BYTES {
            return Err(unwritable(path, "it would have too many tensors").into());
        }
        let mut file = AtomicFile::create(path)?;
        file.write(&(header.len() as u64).to_le_bytes())?;
        file.write(&header)?;
        Ok(Self { file, bytes_left: end })
    }

    /// Adds the next tensor.
    pub fn write(&mut self, tensor: &Tensor) -> Result<()> {
        let values = tensor.flatten_all()?.to_vec1::<f32>()?;
        self.write_bytes(&values.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>())
    }

    /// Adds the next integers, which may be part of a tensor.
    pub fn write_integers(&mut self, values: impl Iterator<Item = i64>) -> Result<()> {
        self.write_bytes(&values.flat_map(i64::to_le_bytes).collect::<Vec<_>>())
    }

    fn write_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes_left -= bytes.len();
        Ok(self.file.write(bytes)?)
    }

    /// The whole file, for the caller to commit.
    pub fn finish(self) -> AtomicFile {
        assert_eq!(self.bytes_left, 0, "the tensors have the shapes that were announced");
        self.file
    }
}

/// Writes `vectors` as a plain safetensors file.
pub fn save_vectors(
    path: &Path,
    vectors: &BTreeMap<String, Tensor>,
    metadata: BTreeMap<String, String>,
) -> Result<()> {
    let metadata = (!metadata.is_empty()).then(|| metadata.into_iter().collect());
    let bytes =
        safetensors::serialize(vectors, metadata).map_err(|cause| unwritable(path, cause))?;
    Ok(AtomicFile::save(path, &bytes)?)
}
