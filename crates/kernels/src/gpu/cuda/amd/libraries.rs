//! Finding ROCm's libraries, and loading each once. HIP is found first, and the rest beside it.

use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::Ordering;

use super::api::{Comgr, Functions, Hip, HipRtc, RocBlas};
use super::locations::{self, OVERRIDE};
use crate::gpu::cuda::table::files::{Location, file_of, open, search, variable};
use crate::gpu::cuda::table::imports;
use crate::gpu::{FoundLibrary, GpuUnavailable};

/// The major versions of ROCm whose HIP is looked for, each with that of its rocBLAS.
const VERSIONS: [(u32, u32); 2] = [(7, 5), (6, 4)];

pub(super) struct Loaded<F> {
    pub(super) functions: F,
    pub(super) path: PathBuf,
}

type Attempt<F> = Result<Loaded<F>, GpuUnavailable>;

/// What to say of a library, and what to look for.
struct Wanted {
    name: &'static str,
    /// Its name in AMD's repositories.
    package: &'static str,
    /// Its file, without a version. PyTorch's copies have no other.
    file: &'static str,
    /// A function by which its file is told.
    function: &'static str,
}

const HIP: Wanted =
    Wanted { name: "HIP", package: "hip-runtime-amd", file: "libamdhip64.so", function: "hipInit" };
const HIPRTC: Wanted = Wanted {
    name: "hipRTC",
    package: "hip-runtime-amd",
    file: "libhiprtc.so",
    function: "hiprtcCreateProgram",
};
const COMGR: Wanted = Wanted {
    name: "hipRTC's compiler",
    package: "comgr",
    file: "libamd_comgr.so",
    function: "amd_comgr_get_isa_count",
};
const ROCBLAS: Wanted = Wanted {
    name: "rocBLAS",
    package: "rocblas",
    file: "librocblas.so",
    function: "rocblas_create_handle",
};
const RCCL: Wanted =
    Wanted { name: "RCCL", package: "rccl", file: "librccl.so", function: "ncclAllReduce" };

impl Wanted {
    fn versioned(&self, versions: &[u32]) -> Vec<String> {
        versions.iter().map(|version| format!("{}.{version}", self.file)).collect()
    }

    fn broken(&self, cause: &str) -> GpuUnavailable {
        GpuUnavailable::unusable(
            format!("{} cannot be loaded: {cause}", self.name),
            format!(
                "install {} of ROCm 6.2 or later, or name such a ROCm in {OVERRIDE}",
                self.package
            ),
        )
    }

    fn missing(&self, names: &[String]) -> GpuUnavailable {
        let named = variable(OVERRIDE)
            .map_or(String::new(), |folder| format!("in {OVERRIDE} ({}), ", folder.display()));
        GpuUnavailable::unusable(
            format!(
                "AMD's {} ({}) is not {named}in conda's environment, on the loader's path or in /opt/rocm",
                self.name,
                names.join(" or ")
            ),
            format!(
                "install the package {} of ROCm 6.2 or later, or name ROCm's folder in {OVERRIDE}",
                self.package
            ),
        )
    }

    fn load<F: Functions>(
        &self,
        names: &[String],
        locations: &[Location],
    ) -> Result<Option<Loaded<F>>, GpuUnavailable> {
        let found = search(names, locations, open).map_err(|cause| self.broken(&cause))?;
        let Some((library, file)) = found else { return Ok(None) };
        let library = Box::leak(Box::new(library));
        // SAFETY: only the address is taken.
        let function = unsafe { library.get::<*mut c_void>(self.function) };
        let path = function.ok().and_then(|function| file_of(*function)).unwrap_or(file);
        // SAFETY: the file has this library's name, and has just been leaked.
        match unsafe { F::of(library) } {
            Ok(functions) => Ok(Some(Loaded { functions, path })),
            Err(name) => Err(self.broken(&format!("{} has no {name}", path.display()))),
        }
    }

    /// Away from HIP's folder only the `versions` for its ROCm will do: another would load a second HIP.
    fn load_beside_hip<F: Functions>(
        &self,
        versions: impl Fn((u32, u32)) -> Vec<u32>,
    ) -> Attempt<F> {
        let hip = &hip()?.path;
        let is_hips = |(major, _): &(u32, u32)| hip.ends_with(format!("{}.{major}", HIP.file));
        let mut names = match VERSIONS.into_iter().find(is_hips) {
            Some(rocm) => self.versioned(&versions(rocm)),
            None => Vec::new(),
        };
        let any_name = [&names[..], &[self.file.to_owned()]].concat();
        let folder = Location::Folder(hip.with_file_name(""));
        if let Some(loaded) = self.load(&any_name, &[folder])? {
            return Ok(loaded);
        }
        if let Some(loaded) = self.load(&names, &locations::all())? {
            return Ok(loaded);
        }
        if names.is_empty() {
            names = any_name;
        }
        Err(self.missing(&names))
    }
}

fn kept<F>(attempt: &'static Attempt<F>) -> Result<&'static Loaded<F>, GpuUnavailable> {
    attempt.as_ref().map_err(Clone::clone)
}

pub(super) fn hip() -> Result<&'static Loaded<Hip>, GpuUnavailable> {
    static LOADED: LazyLock<Attempt<Hip>> = LazyLock::new(|| {
        let versioned = HIP.versioned(&VERSIONS.map(|(hip, _)| hip));
        let names = [&versioned[..], &[HIP.file.to_owned()]].concat();
        // Elsewhere, a file with no version could be an old HIP that hides a new one.
        if let Some(loaded) = HIP.load(&names, &locations::named())? {
            return Ok(loaded);
        }
        HIP.load(&versioned, &locations::all())?.ok_or_else(|| HIP.missing(&versioned))
    });
    kept(&LOADED)
}

pub(super) fn hiprtc() -> Result<&'static Loaded<HipRtc>, GpuUnavailable> {
    static LOADED: LazyLock<Attempt<HipRtc>> =
        LazyLock::new(|| HIPRTC.load_beside_hip(|(hip, _)| vec![hip]));
    kept(&LOADED)
}

pub(super) fn comgr() -> Result<&'static Loaded<Comgr>, GpuUnavailable> {
    // ROCm 6.4 went from 2 to 3.
    static LOADED: LazyLock<Attempt<Comgr>> =
        LazyLock::new(|| COMGR.load_beside_hip(|_| vec![3, 2]));
    kept(&LOADED)
}

pub(super) fn rocblas() -> Result<&'static Loaded<RocBlas>, GpuUnavailable> {
    static LOADED: LazyLock<Attempt<RocBlas>> =
        LazyLock::new(|| ROCBLAS.load_beside_hip(|(_, rocblas)| vec![rocblas]));
    kept(&LOADED)
}

/// RCCL has NCCL's functions, so they go into the table as they are.
struct Rccl;

impl Functions for Rccl {
    unsafe fn of(library: &libloading::Library) -> Result<Self, &'static str> {
        for (name, slot) in imports::NCCL {
            // SAFETY: only the address is taken, and the caller vouches for the library.
            let function = unsafe { library.get::<*mut c_void>(*name) }.map_err(|_| *name)?;
            slot.store(*function, Ordering::Release);
        }
        Ok(Self)
    }
}

fn rccl() -> Result<&'static Loaded<Rccl>, GpuUnavailable> {
    static LOADED: LazyLock<Attempt<Rccl>> = LazyLock::new(|| RCCL.load_beside_hip(|_| vec![1]));
    kept(&LOADED)
}

pub(in crate::gpu::cuda) fn load_rccl() -> Result<(), GpuUnavailable> {
    rccl().map(drop)
}

/// ROCm's libraries, each of which this loads if it can. Without HIP the rest are not looked for.
pub(in crate::gpu::cuda) fn libraries() -> Vec<FoundLibrary> {
    fn found<F>(
        wanted: &Wanted,
        needed_for: &'static str,
        loaded: Result<&Loaded<F>, GpuUnavailable>,
    ) -> FoundLibrary {
        FoundLibrary { name: wanted.name, needed_for, path: loaded.map(|found| found.path.clone()) }
    }
    let mut libraries = vec![found(&HIP, "any GPU", hip())];
    if hip().is_ok() {
        libraries.push(found(&HIPRTC, "any GPU", hiprtc()));
        libraries.push(found(&ROCBLAS, "any GPU", rocblas()));
        libraries.push(found(&RCCL, "several GPUs", rccl()));
    }
    libraries
}
