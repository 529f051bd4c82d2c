//! Opening a GPU. An old driver or card would show only as an obscure code, so both are checked.

use candle_core::cuda::cudarc::driver::result::{device, mem_pool};
use candle_core::cuda::cudarc::driver::{CudaContext, DriverError, sys};
use candle_core::{DType, Device};

use super::ptx::{built_capability, target};
use super::{Card, CudaVersions, GpuUnavailable};

fn unusable(cause: impl Into<String>, remedy: impl Into<String>) -> GpuUnavailable {
    GpuUnavailable::Unusable { cause: cause.into(), remedy: remedy.into() }
}

fn failed(error: impl std::fmt::Display) -> GpuUnavailable {
    unusable(
        format!("the GPU could not be opened: {error}"),
        "see whether `nvidia-smi` shows it free",
    )
}

fn dotted([major, minor]: [u32; 2]) -> String {
    format!("{major}.{minor}")
}

/// By default the pool hands freed memory back at each wait, and maps it anew for the next step.
fn keep_pool_memory(index: i32) -> Result<(), DriverError> {
    let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    let mut bytes = u64::MAX;
    // SAFETY: the handles come from the driver, and this attribute is a 64-bit number.
    unsafe {
        mem_pool::set_attribute(
            device::get_default_mem_pool(device::get(index)?)?,
            threshold,
            (&raw mut bytes).cast(),
        )
    }
}

/// The versions of the build and of the driver.
pub fn cuda_versions() -> Result<CudaVersions, GpuUnavailable> {
    let mut supported = 0;
    // SAFETY: the call writes one integer, and needs no initialised driver.
    unsafe { sys::cuDriverGetVersion(&raw mut supported) }.result().map_err(failed)?;
    let [toolkit, driver] =
        [sys::CUDA_VERSION, supported as u32].map(|version| [version / 1000, version % 1000 / 10]);
    Ok(CudaVersions { toolkit, driver, capability: built_capability() })
}

/// The visible GPUs, of which there is at least one. None is opened, so none loses memory.
pub fn cards() -> Result<Vec<Card>, GpuUnavailable> {
    let CudaVersions { toolkit, driver, .. } = cuda_versions()?;
    if driver < toolkit {
        return Err(unusable(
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
    Ok(Card { name: device::get_name(handle)?, capability, memory })
}

/// Opens the visible GPU with this `index`, having checked that it can compute in `dtype`.
pub fn open_gpu(index: usize, dtype: DType) -> Result<Device, GpuUnavailable> {
    let cards = cards()?;
    let Some(Card { name, capability, .. }) = cards.get(index) else {
        return Err(unusable(
            format!(
                "GPU {index} is asked for, but only {} are visible, numbered from 0",
                cards.len()
            ),
            "check CUDA_VISIBLE_DEVICES, --device-id and the number of ranks",
        ));
    };
    let card = format!("{name} has compute capability {}", dotted(*capability));
    if dtype == DType::BF16 && *capability < [8, 0] {
        return Err(unusable(
            format!("bf16 needs an Ampere GPU (8.0) or later, and {card}"),
            "use --fp16",
        ));
    }
    // PTX for a target such as sm_90a runs on no later card.
    let is_exact = target().ends_with(char::is_alphabetic);
    if *capability < built_capability() || is_exact && *capability != built_capability() {
        return Err(unusable(
            format!(
                "this build is for compute capability {}, but {card}",
                dotted(built_capability())
            ),
            format!("rebuild with CUDA_COMPUTE_CAP={}{}", capability[0], capability[1]),
        ));
    }
    let device = Device::new_cuda_with_stream(index).map_err(failed)?;
    // SAFETY: buffers are made, used and freed on the device's one stream. The only other stream
    // is a `Communicator`'s, which orders itself against that one with events of its own.
    unsafe { device.as_cuda_device().map_err(failed)?.disable_event_tracking() };
    // A device without pools has nothing to set.
    let _ = keep_pool_memory(index as i32);
    Ok(device)
}

/// The bytes that a GPU has free.
pub fn free_gpu_memory(device: &Device) -> Option<usize> {
    let stream = device.as_cuda_device().ok()?.cuda_stream();
    let (free, _total) = stream.context().mem_get_info().ok()?;
    Some(free)
}

fn no_device() -> GpuUnavailable {
    match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(visible) => unusable(
            format!("no GPU is visible with CUDA_VISIBLE_DEVICES={visible}"),
            "set it to a number that `nvidia-smi` lists (they start at 0)",
        ),
        Err(_) => unusable("the driver finds no GPU", "see whether `nvidia-smi` lists one"),
    }
}
