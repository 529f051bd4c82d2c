//! Where ROCm's libraries are looked for.

use std::path::{Path, PathBuf};

use crate::gpu::cuda::table::files::{Location, variable};

pub(super) const OVERRIDE: &str = "ROCM_PATH";

/// `rocm-6.3.3` and its like in `folder`, the newest first.
fn versioned_installations(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if let Some(version) = entry.file_name().to_string_lossy().strip_prefix("rocm-") {
            let numbers: Vec<Option<u32>> =
                version.split('.').map(|number| number.parse().ok()).collect();
            found.push((numbers, entry.path()));
        }
    }
    found.sort();
    found.into_iter().rev().map(|(_, path)| path).collect()
}

/// Those in the override.
pub(super) fn named() -> Vec<Location> {
    let Some(rocm) = variable(OVERRIDE) else { return Vec::new() };
    [rocm.join("lib"), rocm.join("lib64"), rocm].map(Location::Folder).to_vec()
}

/// The named ones, and then the usual ones.
pub(super) fn all() -> Vec<Location> {
    let libraries_in = |prefix: PathBuf| Location::Folder(prefix.join("lib"));
    let mut locations = named();
    locations.extend(variable("CONDA_PREFIX").map(libraries_in));
    locations.push(Location::LoaderPath);
    locations.push(libraries_in("/opt/rocm".into()));
    locations.extend(versioned_installations(Path::new("/opt")).into_iter().map(libraries_in));
    locations
}

#[test]
fn the_newest_rocm_for_a_gpu_comes_first() -> std::io::Result<()> {
    let opt = tempfile::tempdir()?;
    for name in ["rocm-6.3.3", "rocm-6.10.0", "cuda-13.0", "rocm-7.0.2", "rocm-old"] {
        std::fs::create_dir(opt.path().join(name))?;
    }
    let expected = ["rocm-7.0.2", "rocm-6.10.0", "rocm-6.3.3", "rocm-old"];
    assert_eq!(versioned_installations(opt.path()), expected.map(|name| opt.path().join(name)));
    Ok(())
}
