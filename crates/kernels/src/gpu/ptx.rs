//! The kernels as build.rs compiled them, and the compute capability that it compiled them for.

use std::sync::LazyLock;

use candle_core::DType;

/// Every kernel, for one storage type.
pub(super) struct Module {
    pub(super) dtype: DType,
    pub(super) name: &'static str,
    pub(super) ptx: &'static str,
}

pub(super) const MODULES: [Module; 3] = [
    Module {
        dtype: DType::F32,
        name: "ferroseq_f32",
        ptx: include_str!(concat!(env!("OUT_DIR"), "/f32.ptx")),
    },
    Module {
        dtype: DType::F16,
        name: "ferroseq_f16",
        ptx: include_str!(concat!(env!("OUT_DIR"), "/f16.ptx")),
    },
    Module {
        dtype: DType::BF16,
        name: "ferroseq_bf16",
        ptx: include_str!(concat!(env!("OUT_DIR"), "/bf16.ptx")),
    },
];

/// What follows `sm_` in the PTX's target.
pub(super) fn target() -> &'static str {
    static TARGET: LazyLock<&str> = LazyLock::new(|| {
        MODULES[0]
            .ptx
            .split(".target sm_")
            .nth(1)
            .and_then(|rest| rest.split(|c: char| !c.is_alphanumeric()).next())
            .expect("PTX names its target")
    });
    &TARGET
}

pub(super) fn built_capability() -> [u32; 2] {
    let number: u32 =
        target().trim_end_matches(char::is_alphabetic).parse().expect("a target is a number");
    [number / 10, number % 10]
}

/// Whether the build has attention on tensor cores for `dtype`.
pub(crate) fn has_tensor_cores(dtype: DType) -> bool {
    dtype != DType::F32 && built_capability() >= [8, 0]
}
