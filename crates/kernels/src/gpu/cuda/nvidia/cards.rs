//! NVIDIA's cards. An old driver or card would show only as an obscure code, so both are checked.

use candle_core::DType;
use candle_core::cuda::cudarc::driver::result::device;
use candle_core::cuda::cudarc::driver::{CudaContext, DriverError, sys};

use super::libraries::Library;
use crate::gpu::cuda::ptx::{build, major_and_minor};
use crate::gpu::{Architecture, Card, GpuUnavailable, Precision, Vendor};

/// candle's kernels do not compile for an older one.
const OLDEST_CARD: [u32; 2] = [7, 0];

fn failed(error: DriverError) -> GpuUnavailable {
    GpuUnavailable::not_opened(Vendor::Nvidia, error)
}

fn dotted([major, minor]: [u32; 2]) -> String {
    format!("{major}.{minor}")
}

/// The newest CUDA that the driver supports.
pub(in crate::gpu::cuda) fn driver_version() -> Result<[u32; 2], GpuUnavailable> {
    Library::Driver.load()?;
    let mut supported = 0;
    // SAFETY: the call writes one integer, and needs no initialised driver.
    unsafe { sys::cuDriverGetVersion(&raw mut supported) }.result().map_err(failed)?;
    Ok(major_and_minor(supported as u32))
}

/// The visible GPUs, of which there is at least one.
pub(in crate::gpu::cuda) fn cards() -> Result<Vec<Card>, GpuUnavailable> {
    let driver = driver_version()?;
    let toolkit = build().toolkit;
    if driver < toolkit {
        return Err(GpuUnavailable::unusable(
            format!(
                "the driver supports CUDA {}, but this build needs {}",
                dotted(driver),
                dotted(toolkit)
            ),
            format!("update the driver, or rebuild with the CUDA {} toolkit", dotted(driver)),
        ));
    }
    match CudaContext::device_count() {
        Ok(count @ 1..) => (0..count).map(|index| card(index).map_err(failed)).collect(),
        Err(error) if error.0 != sys::CUresult::CUDA_ERROR_NO_DEVICE => Err(failed(error)),
        _ => Err(no_device()),
    }
}

fn card(index: i32) -> Result<Card, DriverError> {
    use sys::CUdevice_attribute::{
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
    };
    let handle = device::get(index)?;
    // SAFETY: the handle has just come from the driver, and these calls only query it.
    let capability = unsafe {
        [device::get_attribute(handle, MAJOR)? as u32, device::get_attribute(handle, MINOR)? as u32]
    };
    // SAFETY: the handle is still valid.
    let memory = unsafe { device::total_mem(handle)? };
    Ok(Card {
        name: device::get_name(handle)?,
        architecture: Architecture::Nvidia(capability),
        memory,
    })
}

/// Checks that a card can compute in `precision`, and loads what it needs.
pub(in crate::gpu::cuda) fn prepare(
    name: &str,
    capability: [u32; 2],
    precision: Precision,
) -> Result<(), GpuUnavailable> {
    let card = format!("{name} has compute capability {}", dotted(capability));
    if precision == Precision::Of(DType::BF16) && !Architecture::Nvidia(capability).has_bf16() {
        return Err(GpuUnavailable::unusable(
            format!("bf16 needs an Ampere GPU (8.0) or later, and {card}"),
            "use --fp16",
        ));
    }
    if capability < build().capability {
        let remedy = if capability < OLDEST_CARD {
            format!("no build runs on a card older than {}; use another", dotted(OLDEST_CARD))
        } else {
            let toolkit = if capability < [7, 5] { " and CUDA 12" } else { "" };
            format!("rebuild with CUDA_COMPUTE_CAP={}{}{toolkit}", capability[0], capability[1])
        };
        let oldest = dotted(build().capability);
        return Err(GpuUnavailable::unusable(
            format!("this build is for compute capability {oldest} and later, but {card}"),
            remedy,
        ));
    }
    Library::Blas.load().map(drop)
}

fn no_device() -> GpuUnavailable {
    match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(visible) => GpuUnavailable::unusable(
            format!("no GPU is visible with CUDA_VISIBLE_DEVICES={visible}"),
            "set it to a number that `nvidia-smi` lists (they start at 0)",
        ),
        Err(_) => GpuUnavailable::unusable(
            "the driver finds no GPU",
            "see whether `nvidia-smi` lists one",
        ),
    }
}
