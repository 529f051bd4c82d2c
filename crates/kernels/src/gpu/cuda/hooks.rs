//! The few of NVIDIA's functions that do more than jump: those that load their library, since a
//! caller may open a device through candle alone, and the one that loads PTX.

use std::ffi::{CStr, CString, c_int, c_uint, c_void};

use super::amd;
use super::nvidia::Library;
use super::table::stub::stub;
use super::vendor::gpu_vendor;
use crate::gpu::Vendor;

const CUDA_ERROR_NO_DEVICE: c_int = 100;
const CUDA_ERROR_NOT_INITIALIZED: c_int = 3;
const CUBLAS_STATUS_NOT_INITIALIZED: c_int = 1;

/// # Safety
/// `F` must be the type of the library's function `name`.
unsafe fn real<F: Copy>(library: Library, name: &str) -> Option<F> {
    // SAFETY: the caller vouches for the type, and a library is never unloaded.
    unsafe { library.load().ok()?.handle.get::<F>(name).ok().map(|function| *function) }
}

stub!(cuInit, init);
stub!(cuModuleLoadData, load_module);
stub!(cublasCreate_v2, create_blas);
stub!(curandCreateGenerator, create_generator);

unsafe extern "C" fn init(flags: c_uint) -> c_int {
    if gpu_vendor() == Vendor::Amd {
        return amd::init() as c_int;
    }
    // SAFETY: the real function has this one's signature and contract.
    unsafe {
        real::<unsafe extern "C" fn(c_uint) -> c_int>(Library::Driver, "cuInit")
            .map_or(CUDA_ERROR_NO_DEVICE, |init| init(flags))
    }
}

unsafe extern "C" fn create_blas(handle: *mut c_void) -> c_int {
    if gpu_vendor() == Vendor::Amd {
        // SAFETY: the caller passes room for a handle.
        return unsafe { amd::create_blas(handle.cast()) } as c_int;
    }
    // SAFETY: the real function has this one's signature and contract.
    unsafe {
        real::<unsafe extern "C" fn(*mut c_void) -> c_int>(Library::Blas, "cublasCreate_v2")
            .map_or(CUBLAS_STATUS_NOT_INITIALIZED, |create| create(handle))
    }
}

unsafe extern "C" fn create_generator(generator: *mut *mut c_void, kind: c_int) -> c_int {
    type Create = unsafe extern "C" fn(*mut *mut c_void, c_int) -> c_int;
    // SAFETY: the real function has this one's signature, and the caller passes room for a handle.
    unsafe {
        if gpu_vendor() == Vendor::Nvidia
            && let Some(create) = real::<Create>(Library::Rand, "curandCreateGenerator")
        {
            return create(generator, kind);
        }
        generator.write(std::ptr::null_mut());
    }
    0
}

/// From 9.0 on, candle's kernels are compiled for a target such as `sm_90a`, which no later card
/// runs. They use nothing of it, so this returns their PTX with the plain target, if it has such a one.
fn with_plain_target(ptx: &str) -> Option<String> {
    const TARGET: &str = "\n.target sm_";
    let number = ptx.find(TARGET)? + TARGET.len();
    let (before, rest) = ptx.split_at(number + ptx[number..].find(|c: char| !c.is_ascii_digit())?);
    Some([before, rest.strip_prefix(['a', 'f'])?].concat())
}

unsafe extern "C" fn load_module(module: *mut c_void, image: *const c_void) -> c_int {
    type Load = unsafe extern "C" fn(*mut c_void, *const c_void) -> c_int;
    // SAFETY: the real function has this one's signature and contract. An image is PTX that ends in
    // a zero, or a binary that has one in its header.
    unsafe {
        if gpu_vendor() == Vendor::Amd {
            return amd::load_module(module.cast(), CStr::from_ptr(image.cast())) as c_int;
        }
        let Some(load) = real::<Load>(Library::Driver, "cuModuleLoadData") else {
            return CUDA_ERROR_NOT_INITIALIZED;
        };
        let text = CStr::from_ptr(image.cast()).to_str().ok();
        let plain = text.and_then(with_plain_target).and_then(|ptx| CString::new(ptx).ok());
        // A caller's own PTX may really need its target.
        if plain.is_some_and(|plain| load(module, plain.as_ptr().cast()) == 0) {
            return 0;
        }
        load(module, image)
    }
}

#[test]
fn a_target_for_one_gpu_alone_is_made_plain() {
    let ptx = |target: &str| format!(".version 9.0\n.target sm_{target}\n.address_size 64\n");
    assert_eq!(with_plain_target(&ptx("90a")), Some(ptx("90")));
    assert_eq!(with_plain_target(&ptx("121f")), Some(ptx("121")));
    assert_eq!(with_plain_target(&ptx("80")), None);
    assert_eq!(with_plain_target("\x7fELF"), None);
}
