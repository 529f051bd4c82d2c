//! Whether the installed rocBLAS has kernels for a card. If not, it would abort at the first GEMM.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::gpu::GpuUnavailable;

const OVERRIDE: &str = "ROCBLAS_TENSILE_LIBPATH";

/// Where the rocBLAS in the file `library` reads its kernels, by its own rule.
fn kernel_folder(library: &Path) -> Option<PathBuf> {
    let beside = library.parent()?;
    let places = ["../../Tensile/library", "library", "../rocblas/library", "rocblas/library"];
    let mut folders = places.map(|place| beside.join(place)).to_vec();
    // Debian's is rocblas/4.4.1/library for librocblas.so.4.4.
    let real_name = library.canonicalize().ok()?.file_name()?.to_string_lossy().into_owned();
    if let Some((_, version)) = real_name.split_once(".so.") {
        let entries = beside.join("rocblas").read_dir().into_iter().flatten().flatten();
        let own = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(version));
        folders.extend(own.map(|entry| entry.path().join("library")));
    }
    folders.into_iter().find(|folder| folder.is_dir())
}

/// The targets in the names of a folder's entries, such as `TensileLibrary_lazy_gfx906.dat`.
fn targets_in(folder: &Path) -> BTreeSet<String> {
    let mut targets = BTreeSet::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        // Other files of a dropped target are sometimes left.
        let is_index = name.starts_with("TensileLibrary") && !name.contains("_Type_");
        if is_index || entry.path().is_dir() {
            let words = name.split(|character: char| !character.is_ascii_alphanumeric());
            targets.extend(words.filter(|word| word.starts_with("gfx")).map(str::to_owned));
        }
    }
    targets
}

/// Where the kernels cannot be found, rocBLAS may yet know better.
pub(super) fn check(library: &Path, card: &str, target: &str) -> Result<(), GpuUnavailable> {
    // rocBLAS takes even an empty one.
    let named = std::env::var_os(OVERRIDE).map(PathBuf::from);
    let Some(folder) = named.clone().or_else(|| kernel_folder(library)) else { return Ok(()) };
    let targets = targets_in(&folder);
    if targets.contains(target) || folder.join("TensileLibrary.dat").exists() {
        return Ok(());
    }
    if targets.is_empty() {
        let remedy = match named {
            Some(_) => {
                format!("unset {OVERRIDE}, or name a folder with rocBLAS's TensileLibrary files")
            }
            None => "install rocBLAS again".to_owned(),
        };
        let cause = format!("rocBLAS has no kernels at all in {folder:?}");
        return Err(GpuUnavailable::unusable(cause, remedy));
    }
    let remedy = if target.starts_with("gfx103") && targets.contains("gfx1030") {
        // AMD builds for only one of these, and they have the same instructions.
        "set HSA_OVERRIDE_GFX_VERSION=10.3.0, with which it passes for a gfx1030".to_owned()
    } else {
        let rocm = if target == "gfx906" { "ROCm 6.3, or another" } else { "a ROCm" };
        format!("install {rocm} whose rocBLAS has {target}, and name it in ROCM_PATH")
    };
    Err(GpuUnavailable::unusable(
        format!(
            "{card} is a {target}, and the installed rocBLAS has no kernels for it: {} has those for {}",
            folder.display(),
            Vec::from_iter(targets).join(", ")
        ),
        format!("{remedy}, or hide this card with HIP_VISIBLE_DEVICES"),
    ))
}

#[test]
fn a_gpus_kernels_are_found_in_amds_layout_and_in_debians() -> std::io::Result<()> {
    for folder in ["lib/rocblas/library", "lib/rocblas/4.4.1/library"] {
        let root = tempfile::tempdir()?;
        let folder = root.path().join(folder);
        std::fs::create_dir_all(folder.join("gfx942"))?;
        let library = root.path().join("lib/librocblas.so.4.4");
        std::fs::write(&library, "")?;
        for name in [
            "TensileLibrary_lazy_gfx90a.dat",
            "TensileLibrary_gfx1100.dat",
            "TensileLibrary_Type_SS_Contraction_fallback_gfx906.hsaco",
        ] {
            std::fs::write(folder.join(name), "")?;
        }
        let passes = |target| check(&library, "the card", target).is_ok();
        assert_eq!(["gfx90a", "gfx942", "gfx1100"].map(passes), [true; 3]);
        assert_eq!(["gfx906", "gfx110"].map(passes), [false; 2]);
    }
    Ok(())
}
