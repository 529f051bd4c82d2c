//! Finding a library's file, and loading it.

use std::error::Error;
use std::ffi::c_void;
use std::io::Read;
use std::path::{Path, PathBuf};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::gpu::cuda) enum Location {
    Folder(PathBuf),
    /// `LD_LIBRARY_PATH`, and the system's own folders.
    LoaderPath,
}

/// The path in an environment variable, unless that is empty.
pub(in crate::gpu::cuda) fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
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
pub(in crate::gpu::cuda) fn open(file: &Path) -> Result<libloading::Library, String> {
    if file.parent() != Some(Path::new("")) && is_cut_short(file) == Some(true) {
        return Err(format!("{} is cut short", file.display()));
    }
    // SAFETY: a GPU's libraries are made to be loaded at any time, and none is ever unloaded.
    unsafe { libloading::Library::new(file) }
        .map_err(|error| error.source().map_or(error.to_string(), ToString::to_string))
}

/// The file that a function was loaded from.
#[cfg(target_os = "linux")]
pub(in crate::gpu::cuda) fn file_of(function: *mut c_void) -> Option<PathBuf> {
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
pub(in crate::gpu::cuda) fn file_of(_: *mut c_void) -> Option<PathBuf> {
    None
}

/// Loads the first file with one of these `names` from the first location that has any, and returns
/// it with the path by which it was asked for. One that is there but does not load is an error.
pub(in crate::gpu::cuda) fn search(
    names: &[String],
    locations: &[Location],
    open_in_folder: impl Fn(&Path) -> Result<libloading::Library, String>,
) -> Result<Option<(libloading::Library, PathBuf)>, String> {
    for location in locations {
        for name in names {
            match location {
                Location::Folder(folder) if folder.join(name).exists() => {
                    let file = folder.join(name);
                    return Ok(Some((open_in_folder(&file)?, file)));
                }
                Location::Folder(_) => {}
                Location::LoaderPath => match open(name.as_ref()) {
                    Ok(library) => return Ok(Some((library, name.into()))),
                    // A file that is there but does not load is named by its whole path.
                    Err(cause) if cfg!(windows) || cause.starts_with(name) => {}
                    Err(cause) => return Err(cause),
                },
            }
        }
    }
    Ok(None)
}
