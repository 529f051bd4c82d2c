//! A module's code for a card: from this process's memory, the disk's cache or the compiler.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::Once;

use candle_core::cuda::cudarc::driver::sys::{CUmodule, CUresult};
use parking_lot::Mutex;

use super::cache::{self, Entry, hash_of};
use super::cards::{hip_build, target_of};
use super::compiler::{compile, options_for};
use super::driver::current_device;
use super::libraries::hiprtc;
use super::sources::{Module, Source};
use super::status::call;
use crate::gpu::GpuUnavailable;

/// `hiprtcVersion` has long said 9.0, so the compiler is told by HIP's build and by its own file.
fn cache_key(source: &Source, options: &[String]) -> Result<[u8; 32], GpuUnavailable> {
    let build = hip_build()?.to_le_bytes();
    let library = std::fs::read(&hiprtc()?.path).unwrap_or_default();
    let mut parts = vec![&build, &library[..], source.text.as_bytes()];
    parts.extend(options.iter().map(String::as_bytes));
    parts.extend(source.headers.iter().flat_map(|(name, text)| [name.as_bytes(), text.as_bytes()]));
    Ok(hash_of(parts))
}

fn read_or_compile(module: Module, target: &str) -> Result<Vec<u8>, GpuUnavailable> {
    static ANNOUNCED: Once = Once::new();
    static WARNED: Once = Once::new();
    let source = module.source()?;
    let options = options_for(target);
    let key = cache_key(&source, &options)?;
    let label = format!("{}-{target}", module.name);
    let entry = cache::folder().map(|folder| Entry::new(&folder, &label, key));
    if let Some(code) = entry.as_ref().and_then(Entry::read) {
        return Ok(code);
    }
    ANNOUNCED.call_once(|| log::info!("compiling kernels for {target}, which takes some seconds"));
    let code = compile(&module.describe(target), &source, &options)?.code;
    if let Some(entry) = entry
        && let Err(error) = entry.write(&code)
    {
        WARNED.call_once(|| {
            log::warn!(
                "cannot keep the kernels in {}, so each run compiles them: {error}; XDG_CACHE_HOME names another place",
                entry.path.with_file_name("").display()
            );
        });
    }
    Ok(code)
}

/// It is never freed, since HIP may read an image long after it has been loaded.
pub(super) fn code_of(module: Module, target: &str) -> Result<&'static [u8], GpuUnavailable> {
    static KNOWN: Mutex<BTreeMap<(&str, String), &[u8]>> = Mutex::new(BTreeMap::new());
    let mut known = KNOWN.lock();
    let key = (module.name, target.to_owned());
    if let Some(code) = known.get(&key) {
        return Ok(code);
    }
    let code = read_or_compile(module, target)?.leak();
    known.insert(key, code);
    Ok(code)
}

/// Loads what stands for this `ptx` on the current device.
///
/// # Safety
/// `handle` must be room for one.
pub(in crate::gpu::cuda) unsafe fn load_module(handle: *mut CUmodule, ptx: &CStr) -> CUresult {
    let Some(module) = Module::with_ptx(ptx.to_bytes()) else {
        log::error!("an AMD card runs the kernels of ferroseq and of candle, and no other PTX");
        return CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU;
    };
    let device = match current_device() {
        Ok(device) => device,
        Err(failure) => return failure,
    };
    match target_of(device).and_then(|target| code_of(module, &target)) {
        Ok(code) => {
            // SAFETY: the caller vouches for the handle, and the code is a whole object that lasts.
            call(|hip| unsafe { (hip.hipModuleLoadData)(handle.cast(), code.as_ptr().cast()) })
        }
        Err(unavailable) => {
            // A status cannot carry the cause.
            if let GpuUnavailable::Unusable { cause, remedy } = unavailable {
                log::error!("{cause}; {remedy}");
            }
            CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU
        }
    }
}
