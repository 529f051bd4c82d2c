//! Where NVIDIA's libraries are looked for.

use std::env;
use std::path::{Path, PathBuf};

use crate::gpu::cuda::table::files::{Location, variable};

/// Folders to look in before all others, separated as in `PATH`.
pub(super) const OVERRIDE: &str = "FERROSEQ_CUDA_PATH";

fn folders_in(name: &str) -> Vec<PathBuf> {
    variable(name).map_or(Vec::new(), |list| env::split_paths(&list).collect())
}

/// The folders of pip's nvidia packages, among some `packages`.
fn nvidia_folders(packages: &Path) -> [PathBuf; 4] {
    ["cu13", "cublas", "curand", "nccl"].map(|name| packages.join("nvidia").join(name).join("lib"))
}

/// The same for each Python installed under `prefix`.
fn pip_folders(prefix: &Path) -> Vec<PathBuf> {
    let entries = prefix.join("lib").read_dir().into_iter().flatten().flatten();
    let mut pythons: Vec<PathBuf> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("python"))
        .map(|entry| entry.path())
        .collect();
    pythons.sort();
    let mut folders = Vec::new();
    for python in pythons {
        for packages in ["site-packages", "dist-packages"] {
            folders.extend(nvidia_folders(&python.join(packages)));
        }
    }
    folders
}

/// The prefix of a program in `PREFIX/bin`.
fn prefix_of(program: &Path) -> Option<PathBuf> {
    program.parent()?.parent().map(Path::to_owned)
}

/// The driver's library comes with the kernel module, and from no package.
pub(super) fn of_driver() -> Vec<Location> {
    folders_in(OVERRIDE).into_iter().map(Location::Folder).chain([Location::LoaderPath]).collect()
}

/// In order: the override; the environment that holds this code, then the active ones; the loader's
/// path; and last the other places where pip and NVIDIA's installer put them. `own_file` has this code.
pub(super) fn of_toolkit(own_file: Option<PathBuf>) -> Vec<Location> {
    let own = env::current_exe().ok().and_then(|program| prefix_of(&program));
    let mut first = folders_in(OVERRIDE);
    // As Python's module, it is in PACKAGES/ferroseq, and the program is the interpreter.
    let package = own_file.as_deref().and_then(Path::parent);
    if let Some(packages) =
        package.filter(|package| package.join("py.typed").exists()).and_then(Path::parent)
    {
        first.extend(nvidia_folders(packages));
    }
    for prefix in [own, variable("VIRTUAL_ENV"), variable("CONDA_PREFIX")].iter().flatten() {
        first.extend(pip_folders(prefix));
        if prefix.join("conda-meta").is_dir() || Some(prefix) == variable("CONDA_PREFIX").as_ref() {
            first.push(prefix.join("lib"));
        }
    }

    let mut pythons = folders_in("PATH").into_iter().map(|folder| folder.join("python3"));
    let python = pythons.find(|python| python.is_file()).and_then(|python| prefix_of(&python));
    let user = env::home_dir().map(|home| home.join(".local"));
    let prefixes = [python, user, Some("/usr/local".into())];
    let toolkits = [variable("CUDA_HOME"), variable("CUDA_PATH"), Some("/usr/local/cuda".into())];
    let last = (prefixes.iter().flatten().flat_map(|prefix| pip_folders(prefix)))
        .chain(toolkits.iter().flatten().map(|toolkit| toolkit.join("lib64")));

    let first = first.into_iter().map(Location::Folder);
    first.chain([Location::LoaderPath]).chain(last.map(Location::Folder)).collect()
}
