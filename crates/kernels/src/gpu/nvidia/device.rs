//! Opening a GPU. An old driver or card would show only as an obscure code, so both are checked.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use candle_core::cuda::cudarc::driver::result::device;
use candle_core::cuda::cudarc::driver::{CudaContext, DriverError, sys};
use candle_core::{DType, Device};
use parking_lot::Mutex;

use super::context::Context;
use super::libraries::Library;
use super::memory::keep_freed_memory;
use super::ptx::{build, major_and_minor};
use crate::gpu::{Card, GpuUnavailable, Precision};

/// candle's kernels do not compile for an older one.
const OLDEST_CARD: [u32; 2] = [7, 0];

fn failed(error: impl std::fmt::Display) -> GpuUnavailable {
    GpuUnavailable::unusable(
        format!("the GPU could not be opened: {error}"),
        "see whether `nvidia-smi` shows it free",
    )
}

fn dotted([major, minor]: [u32; 2]) -> String {
    format!("{major}.{minor}")
}

/// The newest CUDA that the driver supports.
pub fn driver_version() -> Result<[u32; 2], GpuUnavailable> {
    Library::Driver.load()?;
    let mut supported = 0;
    // SAFETY: the call writes one integer, and needs no initialised driver.
    unsafe { sys::cuDriverGetVersion(&raw mut supported) }.result().map_err(failed)?;
    Ok(major_and_minor(supported as u32))
}

/// The visible GPUs, of which there is at least one. None is opened, so none loses memory.
pub fn cards() -> Result<Vec<Card>, GpuUnavailable> {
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
    Ok(Card { name: device::get_name(handle)?, capability, memory })
}

/// Opens the visible GPU with this `index`, having checked that it can compute in `precision`.
/// Opened again, it is the same device.
pub fn open_gpu(index: usize, precision: Precision) -> Result<Device, GpuUnavailable> {
    let cards = cards()?;
    let Some(Card { name, capability, .. }) = cards.get(index) else {
        return Err(GpuUnavailable::unusable(
            format!(
                "GPU {index} is asked for, but only {} are visible, numbered from 0",
                cards.len()
            ),
            "check CUDA_VISIBLE_DEVICES, --device-id and the number of ranks",
        ));
    };
    let card = format!("{name} has compute capability {}", dotted(*capability));
    if precision == Precision::Of(DType::BF16) && *capability < [8, 0] {
        return Err(GpuUnavailable::unusable(
            format!("bf16 needs an Ampere GPU (8.0) or later, and {card}"),
            "use --fp16",
        ));
    }
    if *capability < build().capability {
        let remedy = if *capability < OLDEST_CARD {
            format!("no build runs on a card older than {}; use another", dotted(OLDEST_CARD))
        } else {
            let toolkit = if *capability < [7, 5] { " and CUDA 12" } else { "" };
            format!("rebuild with CUDA_COMPUTE_CAP={}{}{toolkit}", capability[0], capability[1])
        };
        let oldest = dotted(build().capability);
        return Err(GpuUnavailable::unusable(
            format!("this build is for compute capability {oldest} and later, but {card}"),
            remedy,
        ));
    }
    Library::Blas.load()?;

    // TF32 is a mode of cuBLAS's handle, of which candle has one for each device.
    static OPEN: Mutex<BTreeMap<(usize, bool), Device>> = Mutex::new(BTreeMap::new());
    let uses_tf32 = precision == Precision::Tf32;
    match OPEN.lock().entry((index, uses_tf32)) {
        Entry::Occupied(open) => Ok(open.get().clone()),
        Entry::Vacant(place) => Ok(place.insert(open(index, uses_tf32).map_err(failed)?).clone()),
    }
}

fn open(index: usize, uses_tf32: bool) -> candle_core::Result<Device> {
    let device = Device::new_cuda_with_stream(index)?;
    let gpu = device.as_cuda_device()?;
    // SAFETY: buffers are made, used and freed on the device's one stream. The only other stream
    // is a `Communicator`'s, which orders itself against that one with events of its own.
    unsafe { gpu.disable_event_tracking() };
    keep_freed_memory(gpu)?;
    Context::find_or_make(gpu, uses_tf32)?;
    Ok(device)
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
