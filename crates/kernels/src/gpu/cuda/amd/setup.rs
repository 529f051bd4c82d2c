//! Filling the table from ROCm, and making a card ready.

use std::sync::Once;
use std::sync::atomic::Ordering;

use candle_core::DType;
use candle_core::cuda::cudarc::driver::sys::CUresult;

use super::libraries::{hip, rocblas};
use super::modules::code_of;
use super::sources::Module;
use super::stand_in::StandIn;
use super::status::call;
use super::{blas, driver, memory, tensile};
use crate::gpu::cuda::table::imports;
use crate::gpu::{Architecture, GpuUnavailable, Precision};

fn stand_ins() -> Vec<StandIn> {
    [driver::TWINS, driver::FIXED, driver::OTHERS, memory::POOLED, blas::BLAS].concat()
}

/// What `cuInit` does, which comes before all else.
pub(in crate::gpu::cuda) fn init() -> CUresult {
    static FILLED: Once = Once::new();
    if hip().is_err() {
        return CUresult::CUDA_ERROR_NO_DEVICE;
    }
    FILLED.call_once(|| {
        let stand_ins = stand_ins();
        for (name, slot) in imports::DRIVER.iter().chain(imports::BLAS) {
            if let Some((_, address)) = stand_ins.iter().find(|stand_in| stand_in.0 == *name) {
                slot.store(*address, Ordering::Release);
            }
        }
        log::warn!(
            "AMD support is experimental: its authors have not run it on a card, so please report what `ferroseq doctor` says of yours"
        );
    });
    // SAFETY: the call takes no flags.
    call(|hip| unsafe { (hip.hipInit)(0) })
}

/// Checks that a card can compute in `precision`, and loads and compiles what it needs.
pub(in crate::gpu::cuda) fn prepare(
    name: &str,
    target: &str,
    precision: Precision,
) -> Result<(), GpuUnavailable> {
    let dtype = match precision {
        Precision::Of(dtype) => dtype,
        Precision::Tf32 => DType::F32,
    };
    if dtype == DType::BF16 && !Architecture::Amd(target.to_owned()).has_bf16() {
        return Err(GpuUnavailable::unusable(
            format!("bf16 needs an MI100, an RX 7000 or a later GPU, and {name} is a {target}"),
            "use --fp16",
        ));
    }
    tensile::check(&rocblas()?.path, name, target)?;
    for module in Module::all().filter(|module| module.is_for(DType::F32) || module.is_for(dtype)) {
        code_of(module, target)?;
    }
    if dtype == DType::F16 && target == "gfx90a" {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            log::warn!("an MI200's f16 GEMMs flush tiny values, such as gradients, to zero; train with --bf16");
        });
    }
    Ok(())
}

#[test]
fn each_function_for_a_gpu_has_one_stand_in() {
    let mut filled: Vec<_> = stand_ins().iter().map(|stand_in| stand_in.0).collect();
    let mut imported: Vec<_> =
        imports::DRIVER.iter().chain(imports::BLAS).map(|import| import.0).collect();
    filled.sort_unstable();
    imported.sort_unstable();
    assert_eq!(filled, imported);
}
