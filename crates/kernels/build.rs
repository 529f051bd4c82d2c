//! For a CUDA build: compiles the kernels to PTX, lists their sources for AMD's compiler, and keeps
//! the linker from NVIDIA's libraries.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "cuda")]
    if let Err(error) = cuda::build() {
        println!("cargo::error=the CUDA kernels did not compile: {error}");
    }
}

#[cfg(feature = "cuda")]
mod cuda {
    use std::error::Error;
    use std::fmt::Write;
    use std::path::{Path, PathBuf};
    use std::process::Command;

    /// The first cards with bf16, and with the tensor-core instructions that attention uses.
    const AMPERE: usize = 80;

    pub(crate) fn build() -> Result<(), Box<dyn Error>> {
        // candle's kernels are compiled for this one capability, so no older card can be used.
        let oldest = cudaforge::detect_compute_cap()?.base();
        println!("cargo::rustc-env=FERROSEQ_COMPUTE_CAP={oldest}");
        let modules = cudaforge::KernelBuilder::new()
            .source_dir("cuda/modules")
            .watch(["cuda"])
            .args(["-std=c++17", "-O3"]);
        // The driver compiles PTX for any later card, so no module needs a later target.
        modules
            .compute_cap(oldest.min(AMPERE))
            .with_compute_override("bf16.cu", AMPERE)
            .with_compute_override("*_32.cu", AMPERE)
            .with_compute_override("*_64.cu", AMPERE)
            .build_ptx()?;
        list_sources()?;
        write_empty_libraries()
    }

    fn list_sources() -> Result<(), Box<dyn Error>> {
        println!("cargo::rerun-if-changed=cuda");
        let output = PathBuf::from(std::env::var("OUT_DIR")?);
        let own = PathBuf::from(std::env::var("CARGO_MANIFEST_DIR")?).join("cuda");
        std::fs::write(output.join("own_sources.rs"), list_of(&[own.join("modules"), own])?)?;
        // A build for NVIDIA's cards must not fail for this.
        let candles = find_candles_kernels(&output.join("finder")).unwrap_or_else(|error| {
            println!("cargo::warning=AMD cards will not work: candle-kernels' source is not found: {error}");
            Vec::new()
        });
        Ok(std::fs::write(output.join("candle_sources.rs"), list_of(&candles)?)?)
    }

    /// Rust for the name and the text of each CUDA file in these folders.
    fn list_of(folders: &[PathBuf]) -> Result<String, Box<dyn Error>> {
        let mut files = Vec::new();
        for folder in folders {
            for entry in folder.read_dir()? {
                let entry = entry?;
                files.push((entry.file_name().to_string_lossy().into_owned(), entry.path()));
            }
        }
        files.sort();
        let mut list = String::new();
        for (name, path) in files {
            let is_quantized = name == "quantized.cu" || name == "mmvq_gguf.cu";
            if (name.ends_with(".cu") || name.ends_with(".cuh")) && !is_quantized {
                writeln!(list, "({name:?}, include_str!({path:?})),")?;
            }
        }
        Ok(format!("&[{list}]"))
    }

    /// The crate exports only PTX, so cargo is asked where it lies, for a package in `scratch` that
    /// needs nothing else. The build has fetched it already.
    fn find_candles_kernels(scratch: &Path) -> Result<Vec<PathBuf>, Box<dyn Error>> {
        const MANIFEST: &str = r#"
            package = { name = "finder", edition = "2024" }
            lib = { path = "lib.rs" }
            dependencies = { candle-kernels = "=0.11.1" }
            workspace = {}
        "#;
        std::fs::create_dir_all(scratch)?;
        std::fs::write(scratch.join("Cargo.toml"), MANIFEST)?;
        let output = Command::new(std::env::var("CARGO")?)
            .args(["metadata", "--format-version", "1", "--offline", "--filter-platform"])
            .arg(std::env::var("HOST")?)
            .arg("--manifest-path")
            .arg(scratch.join("Cargo.toml"))
            .output()?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).replace('\n', " ").into());
        }
        let metadata: serde_json::Value = serde_json::from_slice(&output.stdout)?;
        let mut packages = metadata["packages"].as_array().into_iter().flatten();
        let package = packages.find(|package| package["name"] == "candle-kernels");
        let manifest = package.and_then(|package| package["manifest_path"].as_str());
        Ok(vec![Path::new(manifest.ok_or("cargo does not list it")?).with_file_name("src")])
    }

    /// cudarc asks the linker for these, and src/gpu/cuda/table defines what ferroseq needs of
    /// them. lld, which Rust uses on x86-64 Linux, then drops them, and they are left to it for the
    /// sake of targets that use candle alone. Other linkers would keep them for cudarc's dead code.
    fn write_empty_libraries() -> Result<(), Box<dyn Error>> {
        let folder = PathBuf::from(std::env::var("OUT_DIR")?).join("libraries");
        std::fs::create_dir_all(&folder)?;
        let is_msvc = std::env::var("CARGO_CFG_TARGET_ENV")? == "msvc";
        let mut names = vec!["nccl"];
        if std::env::var("TARGET")? != "x86_64-unknown-linux-gnu" {
            names.extend(["cuda", "cudart", "cublas", "cublasLt", "curand", "nvrtc"]);
        }
        for name in names {
            let file = if is_msvc { format!("{name}.lib") } else { format!("lib{name}.a") };
            std::fs::write(folder.join(file), "!<arch>\n")?;
        }
        println!("cargo::rustc-link-search=native={}", folder.display());
        Ok(())
    }
}
