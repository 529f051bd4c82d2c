//! The source of each module, ferroseq's and candle's, as build.rs has embedded it.

use candle_core::DType;
use candle_kernels as candle;

use crate::gpu::GpuUnavailable;
use crate::gpu::cuda::ptx::MODULES;

/// A file's name and its text.
pub(super) type File = (&'static str, &'static str);

static OWN_FILES: &[File] = include!(concat!(env!("OUT_DIR"), "/own_sources.rs"));
/// This is empty if the build could not find them.
static CANDLES_FILES: &[File] = include!(concat!(env!("OUT_DIR"), "/candle_sources.rs"));

const DIFFERENCES: File = ("amd.cuh", include_str!("../../../../cuda/amd.cuh"));
const INCLUDE_DIFFERENCES: &str = "#include \"amd.cuh\"\n";
/// hipRTC has none of these, and amd.cuh has what is used of them.
const REPLACED_HEADERS: [&str; 10] = [
    "cmath",
    "cstdint",
    "cstring",
    "math.h",
    "stdint.h",
    "cuda.h",
    "cuda/std/limits",
    "cuda_bf16.h",
    "cuda_fp16.h",
    "cuda_fp8.h",
];

/// All of candle's but the quantised kernels.
static CANDLES_MODULES: [(&str, candle::Module); 10] = [
    ("affine", candle::AFFINE),
    ("binary", candle::BINARY),
    ("cast", candle::CAST),
    ("conv", candle::CONV),
    ("fill", candle::FILL),
    ("indexing", candle::INDEXING),
    ("reduce", candle::REDUCE),
    ("sort", candle::SORT),
    ("ternary", candle::TERNARY),
    ("unary", candle::UNARY),
];

#[derive(Debug, Clone, Copy)]
pub(super) struct Module {
    /// The stem of its file.
    pub(super) name: &'static str,
    pub(super) is_candles: bool,
    /// What nvcc has made of it, by which the table is asked for it.
    pub(super) ptx: &'static str,
}

/// What hipRTC is given.
pub(super) struct Source {
    pub(super) text: String,
    pub(super) headers: Vec<File>,
}

impl Module {
    /// Attention on tensor cores is NVIDIA's alone.
    pub(super) fn all() -> impl Iterator<Item = Self> {
        let own = MODULES.iter().filter(|module| module.head_dim.is_none()).map(|module| Self {
            name: module.dtype.as_str(),
            is_candles: false,
            ptx: module.ptx,
        });
        let candles = CANDLES_MODULES.iter();
        own.chain(candles.map(|(name, module)| Self { name, is_candles: true, ptx: module.ptx() }))
    }

    pub(super) fn with_ptx(ptx: &[u8]) -> Option<Self> {
        Self::all().find(|module| module.ptx.as_bytes() == ptx)
    }

    pub(super) fn is_for(&self, dtype: DType) -> bool {
        self.name == dtype.as_str()
    }

    /// For a message.
    pub(super) fn describe(&self, target: &str) -> String {
        let owner = if self.is_candles { "candle's" } else { "the" };
        format!("{owner} {} kernels for {target}", self.name)
    }

    pub(super) fn source(&self) -> Result<Source, GpuUnavailable> {
        let files = if self.is_candles { CANDLES_FILES } else { OWN_FILES };
        let own_name = format!("{}.cu", self.name);
        let Some((_, text)) = files.iter().find(|(name, _)| *name == own_name) else {
            return Err(GpuUnavailable::unusable(
                "this build lacks the source of candle's kernels, which an AMD card needs",
                "build it again, and see the warning that says why",
            ));
        };
        let mut headers = vec![DIFFERENCES];
        headers.extend(REPLACED_HEADERS.map(|name| (name, INCLUDE_DIFFERENCES)));
        headers
            .extend(files.iter().filter(|file| file.0.ends_with(".cuh") && **file != DIFFERENCES));
        // hipRTC's headers lie in one folder.
        let text = [INCLUDE_DIFFERENCES, &text.replace("#include \"../", "#include \"")].concat();
        Ok(Source { text, headers })
    }
}

#[test]
fn each_gpu_module_has_its_source_and_is_told_by_its_ptx() {
    assert_eq!(Module::all().count(), 13);
    for module in Module::all() {
        assert!(module.source().is_ok(), "{}", module.name);
        assert_eq!(Module::with_ptx(module.ptx.as_bytes()).unwrap().name, module.name);
    }
    assert!(Module::with_ptx(candle::QUANTIZED.ptx().as_bytes()).is_none());
}
