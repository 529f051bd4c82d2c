//! Finding each of NVIDIA's libraries, loading it once, and pointing its stubs at it.

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use super::locations::{self, OVERRIDE};
use crate::gpu::cuda::presence::sign_of_an_nvidia_card;
use crate::gpu::cuda::ptx::build;
use crate::gpu::cuda::table::files::{Location, file_of, open, search};
use crate::gpu::cuda::table::imports::{self, Import};
use crate::gpu::{FoundLibrary, GpuUnavailable};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::gpu::cuda) enum Library {
    Driver,
    Blas,
    BlasLt,
    Rand,
    Nccl,
}

pub(in crate::gpu::cuda) struct Loaded {
    pub(in crate::gpu::cuda) handle: libloading::Library,
    path: PathBuf,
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
    pub(in crate::gpu::cuda) fn load(self) -> Result<&'static Loaded, GpuUnavailable> {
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
        match search(&[self.file()], &locations, |file| self.open_with_companion(file)) {
            Ok(Some((library, file))) => self.bind(library, &file),
            Ok(None) => Err(self.missing()),
            Err(cause) => Err(self.broken(&cause)),
        }
    }

    fn open_with_companion(self, file: &Path) -> Result<libloading::Library, String> {
        // cuBLAS needs its cuBLASLt, which the loader would not look for in this folder.
        let companion = file.with_file_name(Self::BlasLt.file());
        if self == Self::Blas && companion.exists() {
            std::mem::forget(open(&companion)?);
        }
        open(file)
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
                let Some(sign) = sign_of_an_nvidia_card(Path::new("/")) else {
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
pub(in crate::gpu::cuda) fn libraries() -> Vec<FoundLibrary> {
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
