//! The kernels as build.rs compiled them, and what it compiled them for.

use candle_core::DType;
use candle_core::cuda::cudarc::driver::sys::CUDA_VERSION;

use crate::gpu::CudaBuild;

/// The kernels of one file in cuda/modules.
pub(in crate::gpu) struct Module {
    pub(in crate::gpu) name: &'static str,
    pub(in crate::gpu) dtype: DType,
    /// Only attention on tensor cores has one.
    pub(in crate::gpu) head_dim: Option<usize>,
    pub(in crate::gpu) ptx: &'static str,
}

macro_rules! module {
    ($file:literal, $dtype:ident, $head_dim:expr) => {
        Module {
            name: concat!("ferroseq_", $file),
            dtype: DType::$dtype,
            head_dim: $head_dim,
            ptx: include_str!(concat!(env!("OUT_DIR"), "/", $file, ".ptx")),
        }
    };
}

/// The first two run on the build's oldest card, and the rest from 8.0 on. The driver compiles each
/// when it is first used.
pub(in crate::gpu) static MODULES: [Module; 7] = [
    module!("f32", F32, None),
    module!("f16", F16, None),
    module!("bf16", BF16, None),
    module!("f16_heads_32", F16, Some(32)),
    module!("f16_heads_64", F16, Some(64)),
    module!("bf16_heads_32", BF16, Some(32)),
    module!("bf16_heads_64", BF16, Some(64)),
];

/// A version as the driver counts it, such as 12080, as a major and a minor number.
pub(super) fn major_and_minor(version: u32) -> [u32; 2] {
    [version / 1000, version % 1000 / 10]
}

pub(super) fn build() -> CudaBuild {
    let capability: u32 = env!("FERROSEQ_COMPUTE_CAP").parse().expect("build.rs wrote a number");
    CudaBuild {
        toolkit: major_and_minor(CUDA_VERSION),
        capability: [capability / 10, capability % 10],
    }
}

/// What the CUDA build was made for, if this is one.
pub fn cuda_build() -> Option<CudaBuild> {
    Some(build())
}

#[test]
fn no_gpu_module_needs_a_card_later_than_ampere() {
    let [major, minor] = build().capability.min([8, 0]);
    for (index, module) in MODULES.iter().enumerate() {
        let target = if index < 2 { 10 * major + minor } else { 80 };
        assert!(module.ptx.contains(&format!(".target sm_{target}\n")), "{}", module.name);
    }
}
