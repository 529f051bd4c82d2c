//! For a CUDA build: compiles the kernels to PTX, and keeps the linker from NVIDIA's libraries.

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
    use std::path::PathBuf;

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
        write_empty_libraries()
    }

    /// cudarc asks the linker for these, and src/gpu/nvidia/libraries defines what ferroseq needs of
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
