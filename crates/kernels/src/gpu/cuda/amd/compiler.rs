//! Compiling a module with hipRTC, which needs no card.

use std::ffi::{CStr, CString, c_char, c_int};

use super::api::{HIPRTC_SUCCESS, Handle, HipRtc};
use super::libraries::hiprtc;
use super::sources::Source;
use crate::gpu::GpuUnavailable;

/// The compiler is clang, which counts on a main thread's stack.
const STACK_BYTES: usize = 32 << 20;

pub(super) struct Compiled {
    pub(super) code: Vec<u8>,
    pub(super) log: String,
}

pub(super) fn options_for(target: &str) -> Vec<String> {
    vec![format!("--offload-arch={target}"), "-std=c++17".to_owned(), "-O3".to_owned()]
}

/// Strings as C takes an array of them.
struct Strings {
    _owned: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl Strings {
    fn of<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Self, String> {
        let owned: Result<Vec<_>, _> = texts.into_iter().map(CString::new).collect();
        let owned = owned.map_err(|error| error.to_string())?;
        Ok(Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned })
    }

    fn count(&self) -> c_int {
        self.pointers.len() as c_int
    }
}

struct Program<'a> {
    rtc: &'a HipRtc,
    handle: Handle,
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is a program's, and is not used again.
        unsafe { (self.rtc.hiprtcDestroyProgram)(&raw mut self.handle) };
    }
}

fn check(rtc: &HipRtc, status: c_int) -> Result<(), String> {
    if status == HIPRTC_SUCCESS {
        return Ok(());
    }
    // SAFETY: for one of its own codes, the call returns a constant string.
    Err(unsafe { CStr::from_ptr((rtc.hiprtcGetErrorString)(status)) }
        .to_string_lossy()
        .into_owned())
}

impl<'a> Program<'a> {
    fn new(rtc: &'a HipRtc, source: &Source) -> Result<Self, String> {
        let text = CString::new(&*source.text).map_err(|error| error.to_string())?;
        let names = Strings::of(source.headers.iter().map(|header| header.0))?;
        let headers = Strings::of(source.headers.iter().map(|header| header.1))?;
        let mut handle = std::ptr::null_mut();
        // SAFETY: both arrays have that many strings, which the call copies. It writes one handle.
        let status = unsafe {
            (rtc.hiprtcCreateProgram)(
                &raw mut handle,
                text.as_ptr(),
                c"module.cu".as_ptr(),
                headers.count(),
                headers.pointers.as_ptr(),
                names.pointers.as_ptr(),
            )
        };
        check(rtc, status).map(|()| Self { rtc, handle })
    }

    /// # Safety
    /// `read` must write no more than the bytes that `size` tells of, and a closing zero.
    unsafe fn output(
        &self,
        size: unsafe extern "C" fn(Handle, *mut usize) -> c_int,
        read: unsafe extern "C" fn(Handle, *mut c_char) -> c_int,
    ) -> Result<Vec<u8>, String> {
        let mut length = 0;
        // SAFETY: the program is alive, and the call writes one size.
        check(self.rtc, unsafe { size(self.handle, &raw mut length) })?;
        let mut bytes = vec![0u8; length + 1];
        // SAFETY: the caller vouches that this is room enough.
        check(self.rtc, unsafe { read(self.handle, bytes.as_mut_ptr().cast()) })?;
        bytes.truncate(length);
        Ok(bytes)
    }

    fn compile(&self, options: &[String]) -> Result<Compiled, String> {
        let rtc = self.rtc;
        let options = Strings::of(options.iter().map(String::as_str))?;
        // SAFETY: the array has that many strings, and each output is read by its own pair of functions.
        unsafe {
            let status =
                (rtc.hiprtcCompileProgram)(self.handle, options.count(), options.pointers.as_ptr());
            let log = self.output(rtc.hiprtcGetProgramLogSize, rtc.hiprtcGetProgramLog)?;
            let log = String::from_utf8_lossy(&log).into_owned();
            if let Err(name) = check(rtc, status) {
                let errors = log.lines().filter(|line| line.to_lowercase().contains("error"));
                return Err(errors.take(3).fold(name, |all, line| format!("{all}\n  {line}")));
            }
            Ok(Compiled { code: self.output(rtc.hiprtcGetCodeSize, rtc.hiprtcGetCode)?, log })
        }
    }
}

/// `what` names the source for a message.
pub(super) fn compile(
    what: &str,
    source: &Source,
    options: &[String],
) -> Result<Compiled, GpuUnavailable> {
    let rtc = &hiprtc()?.functions;
    let compiled = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || Program::new(rtc, source)?.compile(options))
            .map_err(|error| error.to_string())?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    compiled.map_err(|cause| {
        GpuUnavailable::unusable(
            format!("hipRTC cannot compile {what}: {cause}"),
            "see that the temporary folder (TMPDIR) can be written; if it can, please report this and try ROCm 6.3",
        )
    })
}
