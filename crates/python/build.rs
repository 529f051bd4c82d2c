//! Puts the `ferroseq` command where maturin adds it to the wheel. maturin builds a module or a
//! program but not both, so a second cargo builds the program.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Names a command that is already built, from the same sources and with the same features.
const PREBUILT: &str = "FERROSEQ_WHEEL_COMMAND";
/// maturin sets it. Without it, this is a check or a lint.
const IS_FOR_A_WHEEL: &str = "PYO3_BUILD_EXTENSION_MODULE";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    println!("cargo::rerun-if-env-changed={IS_FOR_A_WHEEL}");
    if env::var_os(IS_FOR_A_WHEEL).is_none() {
        return Ok(());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let name =
        if env::var("CARGO_CFG_TARGET_OS")? == "windows" { "ferroseq.exe" } else { "ferroseq" };
    let program = match env::var_os(PREBUILT) {
        Some(program) => program.into(),
        None => build(&out.join("target"))?.join(name),
    };
    println!("cargo::rerun-if-changed={}", program.display());
    std::fs::copy(&program, out.join(name))
        .map_err(|cause| format!("cannot copy {}: {cause}", program.display()))?;
    Ok(())
}

/// Builds in a `folder` of its own, since the first cargo has locked its own. Returns the program's folder.
fn build(folder: &Path) -> Result<PathBuf, Box<dyn Error>> {
    for input in ["..", "../../Cargo.toml", "../../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    println!("cargo::rerun-if-env-changed=CUDA_COMPUTE_CAP");
    let target = env::var("TARGET")?;
    let profile = env::var("PROFILE")?;
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo
        .current_dir("../..")
        .args(["build", "--locked", "--package", "ferroseq", "--bin", "ferroseq"])
        .args(["--target", &target])
        .args((profile == "release").then_some("--release"))
        .args(cfg!(feature = "cuda").then_some("--features=cuda"))
        .env("CARGO_TARGET_DIR", folder)
        .env("CARGO_BUILD_BUILD_DIR", folder);
    if !cargo.status()?.success() {
        return Err("the ferroseq command did not build".into());
    }
    Ok(folder.join(target).join(profile))
}
