//! Listing and opening the GPUs, whoever made them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use candle_core::Device;
use parking_lot::Mutex;

use super::context::Context;
use super::memory::keep_freed_memory;
use super::vendor::{chosen, gpu_vendor, with_amd_as_a_remedy};
use super::{amd, nvidia};
use crate::gpu::{Architecture, Card, FoundLibrary, GpuUnavailable, Precision, Vendor};

/// The vendor's libraries, each of which this loads if it can.
pub fn gpu_libraries() -> Vec<FoundLibrary> {
    match gpu_vendor() {
        Vendor::Nvidia => nvidia::libraries(),
        Vendor::Amd => amd::libraries(),
    }
}

/// The newest CUDA that NVIDIA's driver supports, or the version of AMD's HIP.
pub fn driver_version() -> Result<[u32; 2], GpuUnavailable> {
    match chosen()? {
        Vendor::Nvidia => nvidia::driver_version().map_err(with_amd_as_a_remedy),
        Vendor::Amd => amd::hip_version(),
    }
}

/// The visible GPUs, of which there is at least one. None is opened, so none loses memory.
pub fn cards() -> Result<Vec<Card>, GpuUnavailable> {
    match chosen()? {
        Vendor::Nvidia => nvidia::cards().map_err(with_amd_as_a_remedy),
        Vendor::Amd => amd::cards(),
    }
}

/// Opens the visible GPU with this `index`, having checked that it can compute in `precision`.
/// Opened again, it is the same device.
pub fn open_gpu(index: usize, precision: Precision) -> Result<Device, GpuUnavailable> {
    let cards = cards()?;
    let vendor = gpu_vendor();
    let Some(Card { name, architecture, .. }) = cards.get(index) else {
        return Err(GpuUnavailable::unusable(
            format!(
                "GPU {index} is asked for, but only {} are visible, numbered from 0",
                cards.len()
            ),
            format!("check {}, --device-id and the number of ranks", vendor.visible_devices()),
        ));
    };
    match architecture {
        Architecture::Nvidia(capability) => {
            nvidia::prepare(name, *capability, precision).map_err(with_amd_as_a_remedy)?;
        }
        Architecture::Amd(target) => amd::prepare(name, target, precision)?,
    }

    // TF32 is a mode of cuBLAS's handle, of which candle has one for each device.
    static OPEN: Mutex<BTreeMap<(usize, bool), Device>> = Mutex::new(BTreeMap::new());
    let uses_tf32 = precision == Precision::Tf32;
    match OPEN.lock().entry((index, uses_tf32)) {
        Entry::Occupied(open) => Ok(open.get().clone()),
        Entry::Vacant(place) => match open(index, uses_tf32) {
            Ok(device) => Ok(place.insert(device).clone()),
            Err(error) => Err(GpuUnavailable::not_opened(vendor, error)),
        },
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
