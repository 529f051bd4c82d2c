//! Finding each library, loading it once, and pointing its stubs at it.

use std::error::Error;
use std::ffi::c_void;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use super::imports::{self, Import};
use super::locations::{self, Location, OVERRIDE};
use super::presence::sign_of_a_card;
use crate::gpu::nvidia::ptx::build;
use crate::gpu::{FoundLibrary, GpuUnavailable};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::gpu::nvidia) enum Library {
    Driver,
    Blas,
    BlasLt,
    Rand,
    Nccl,
}

pub(in crate::gpu::nvidia) struct Loaded {
    pub(super) handle: libloading::Library,
    path: PathBuf,
}

/// The loader would map such a file, and fault on reading it. A 64-bit ELF ends in its section headers.
fn is_cut_short(path: &Path) -> Option<bool> {
    let mut file = std::fs::File::open(path).ok()?;
    let mut header = [0; 48];
    file.read_exact(&mut header).ok()?;
    let section_headers = u64::from_le_bytes(*header.last_chunk()?);
    Some(header.starts_with(b"\x7fELF\x02") && section_headers >= file.metadata().ok()?.len())
}

/// The loader's own words, if it fails.
fn open(file: &Path) -> Result<libloading::Library, String> {
    if file.parent() != Some(Path::new("")) && is_cut_short(file) == Some(true) {
        return Err(format!("{} is cut short", file.display()));
    }
    // SAFETY: NVIDIA's libraries are made to be loaded at any time, and none is ever unloaded.
    unsafe { libloading::Library::new(file) }
        .map_err(|error| error.source().map_or(error.to_string(), ToString::to_string))
}

/// The file that a function was loaded from.
#[cfg(target_os = "linux")]
fn file_of(function: *mut c_void) -> Option<PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: zeros are valid for the struct. When the call succeeds, it has left there a string
    // that lasts as long as the library.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(function, &raw mut info) != 0)
            .then(|| std::ffi::CStr::from_ptr(info.dli_fname))
    };
    Some(std::ffi::OsStr::from_bytes(name?.to_bytes()).into())
}

#[cfg(not(target_os = "linux"))]
fn file_of(_: *mut c_void) -> Option<PathBuf> {
    None
}

impl Library {
    const ALL: [Self; 5] = [Self::Driver, Self::Blas, Self::BlasLt, Self::Rand, Self::Nccl];

    fn name(self) -> &'static str {
        match self {
            Self::Driver => "the driver's library",
            Self::Blas => "cuBLAS",
            Self::BlasLt => "cuBLASLt",
            Self::Rand => "cuRAND",
            Self::Nccl => "NCCL",
        }
    }

    fn file(self) -> String {
        let [major, _] = build().toolkit;
        let (stem, version) = match self {
            Self::Driver if cfg!(windows) => return "nvcuda.dll".to_owned(),
            Self::Driver => ("cuda", 1),
            Self::Blas => ("cublas", major),
            Self::BlasLt => ("cublasLt", major),
            Self::Rand => ("curand", 10),
            Self::Nccl => ("nccl", 2),
        };
        if cfg!(windows) {
            format!("{stem}64_{version}.dll")
        } else {
            format!("lib{stem}.so.{version}")
        }
    }

    fn imports(self) -> Vec<Import> {
        match self {
            Self::Driver => imports::DRIVER.to_vec(),
            Self::Blas => imports::BLAS.to_vec(),
            Self::BlasLt => imports::BLAS_LT.to_vec(),
            Self::Rand => [imports::RAND_SET_UP, imports::RAND_DRAWS].concat(),
            Self::Nccl => imports::NCCL.to_vec(),
        }
    }

    /// Only the first call looks for it.
    pub(in crate::gpu::nvidia) fn load(self) -> Result<&'static Loaded, GpuUnavailable> {
        static LOADED: [OnceLock<Result<Loaded, GpuUnavailable>>; Library::ALL.len()] =
            [const { OnceLock::new() }; _];
        let loaded = LOADED[self as usize].get_or_init(|| self.find());
        loaded.as_ref().map_err(Clone::clone)
    }

    fn find(self) -> Result<Loaded, GpuUnavailable> {
        let locations = match self {
            Self::Driver => locations::of_driver(),
            // It must be the one that cuBLAS has loaded.
            Self::BlasLt => Self::Blas.load().map(|_| vec![Location::LoaderPath])?,
            _ => locations::of_toolkit(file_of(open as *mut c_void)),
        };
        let file = self.file();
        for location in locations {
            match location {
                Location::Folder(folder) if folder.join(&file).exists() => {
                    let library = self.open_in(&folder).map_err(|cause| self.broken(&cause))?;
                    return self.bind(library, &folder.join(&file));
                }
                Location::Folder(_) => {}
                Location::LoaderPath => match open(file.as_ref()) {
                    Ok(library) => return self.bind(library, file.as_ref()),
                    // A file that is there but does not load is named by its whole path.
                    Err(cause) if cfg!(windows) || cause.starts_with(&file) => {}
                    Err(cause) => return Err(self.broken(&cause)),
                },
            }
        }
        Err(self.missing())
    }

    fn open_in(self, folder: &Path) -> Result<libloading::Library, String> {
        // cuBLAS needs its cuBLASLt, which the loader would not look for in this folder.
        let companion = folder.join(Self::BlasLt.file());
        if self == Self::Blas && companion.exists() {
            std::mem::forget(open(&companion)?);
        }
        open(&folder.join(self.file()))
    }

    fn bind(self, handle: libloading::Library, file: &Path) -> Result<Loaded, GpuUnavailable> {
        let mut path = None;
        for (name, slot) in self.imports() {
            // SAFETY: only the address is taken here, and the library is never unloaded.
            match unsafe { handle.get::<*mut c_void>(name) } {
                Ok(function) => {
                    path = path.or_else(|| file_of(*function));
                    slot.store(*function, Ordering::Release);
                }
                // An old driver is refused by its version, with a better message.
                Err(_) if self == Self::Driver && name != "cuDriverGetVersion" => {}
                Err(_) => {
                    std::mem::forget(handle);
                    return Err(self.broken(&format!("{} has no {name}", file.display())));
                }
            }
        }
        Ok(Loaded { handle, path: path.unwrap_or_else(|| file.into()) })
    }

    fn broken(self, cause: &str) -> GpuUnavailable {
        GpuUnavailable::unusable(
            format!("{} cannot be loaded: {cause}", self.name()),
            format!(
                "install it again, or name the folder of a sound {} in {OVERRIDE}",
                self.file()
            ),
        )
    }

    fn missing(self) -> GpuUnavailable {
        let file = self.file();
        let [major, _] = build().toolkit;
        let (pip, conda) = match self {
            Self::Driver => {
                let Some(sign) = sign_of_a_card(Path::new("/")) else {
                    return GpuUnavailable::NoDriver;
                };
                return GpuUnavailable::unusable(
                    format!("there is an NVIDIA card {sign}, but its driver's {file} is not found"),
                    "install NVIDIA's driver; in a container, start it with the GPUs (docker's --gpus all)",
                );
            }
            Self::Nccl => (format!("nvidia-nccl-cu{major}"), "nccl"),
            Self::Rand => (pip_package("curand", major), "libcurand"),
            Self::Blas | Self::BlasLt => (pip_package("cublas", major), "libcublas"),
        };
        let named = std::env::var(OVERRIDE)
            .map_or(String::new(), |folders| format!("in {OVERRIDE} ({folders}), "));
        GpuUnavailable::unusable(
            format!(
                "{} ({file}) is not {named}in pip's nvidia packages, in conda's environment or on the loader's path",
                self.name()
            ),
            format!(
                "`pip install {pip}` or `conda install {conda} cuda-version={major}`, or name its folder in {OVERRIDE}"
            ),
        )
    }
}

/// From CUDA 13 on, these packages have no suffix, and the toolkit's extras choose their versions.
fn pip_package(library: &str, major: u32) -> String {
    if major < 13 {
        format!("nvidia-{library}-cu{major}")
    } else {
        format!("'cuda-toolkit[{library}]=={major}.*'")
    }
}

/// NVIDIA's libraries, each of which this loads if it can.
pub fn cuda_libraries() -> Vec<FoundLibrary> {
    let found = |library: Library| FoundLibrary {
        name: library.name(),
        needed_for: match library {
            Library::Driver | Library::Blas => "any GPU",
            Library::BlasLt => "faster biases",
            Library::Rand => "extensions that draw random tensors",
            Library::Nccl => "several GPUs",
        },
        path: library.load().map(|loaded| loaded.path.clone()),
    };
    Library::ALL.map(found).to_vec()
}
