//! `doctor`.

use candle_core::DType;
use ferroseq_kernels::{
    GpuUnavailable, Precision, cards, cuda_build, cuda_libraries, driver_version, free_gpu_memory,
    open_gpu,
};
use ferroseq_model::{Compute, Error, ErrorKind, Result, Work, format_bytes};

use crate::console::print;

#[derive(Debug, clap::Args)]
pub(crate) struct Doctor {
    /// Also time each kernel beside a plain copy or a GEMM, on matrices of this many rows of 1,024
    #[arg(long, value_name = "ROWS", value_parser = clap::value_parser!(u32).range(1..=1 << 18))]
    time_kernels: Option<u32>,
}

fn refusal(unavailable: GpuUnavailable) -> Error {
    let (cause, remedy) = match unavailable {
        GpuUnavailable::Unusable { cause, remedy } => (cause, remedy),
        _ => ("there is no NVIDIA driver".to_owned(), "install one".to_owned()),
    };
    Error::new(ErrorKind::Device, cause, format!("{remedy}, or compute on the CPU with --cpu"))
}

fn dotted([major, minor]: [u32; 2]) -> String {
    format!("{major}.{minor}")
}

/// Without a GPU, a library that is missing needs no remedy.
fn list_libraries(has_gpu: bool) -> Result<()> {
    for library in cuda_libraries() {
        let found = match library.path {
            Ok(path) => path.display().to_string(),
            Err(GpuUnavailable::Unusable { cause, remedy }) if has_gpu => {
                format!("{cause}; {remedy}")
            }
            Err(_) => "not found".to_owned(),
        };
        print(&format!("{}, for {}: {found}\n", library.name, library.needed_for))?;
    }
    Ok(())
}

impl Doctor {
    pub(crate) fn run(self) -> Result<()> {
        let system = [std::env::consts::OS, std::env::consts::ARCH].join(" ");
        let version = env!("CARGO_PKG_VERSION");
        print(&format!("ferroseq {version} for {system}\n"))?;
        let driver = driver_version();
        let has_no_gpu = matches!(driver, Err(GpuUnavailable::NotBuilt | GpuUnavailable::NoDriver));
        self.examine(&Compute::CPU, has_no_gpu)?;
        let Some(build) = cuda_build() else {
            return print("CUDA: not in this build; for a GPU, build with `--features cuda`\n");
        };
        let toolkit = dotted(build.toolkit);
        let capability = dotted(build.capability);
        print(&format!("build: CUDA {toolkit}, compute capability {capability}, with NCCL\n"))?;
        list_libraries(!has_no_gpu)?;
        if has_no_gpu {
            return print("driver: none, and no NVIDIA card is seen, so the CPU computes\n");
        }
        print(&format!("driver: up to CUDA {}\n", dotted(driver.map_err(refusal)?)))?;
        for (index, card) in cards().map_err(refusal)?.into_iter().enumerate() {
            print(&format!(
                "GPU {index}: {}, compute capability {}, {}",
                card.name,
                dotted(card.capability),
                format_bytes(card.memory)
            ))?;
            let device = open_gpu(index, Precision::Of(DType::F32));
            let free = device.as_ref().ok().and_then(free_gpu_memory);
            print(
                &free.map_or("\n".to_owned(), |free| format!(", {} free\n", format_bytes(free))),
            )?;
            device.map_err(refusal)?;
            for dtype in [DType::F32, DType::F16, DType::BF16] {
                match open_gpu(index, Precision::Of(dtype)) {
                    Ok(device) => self.examine(&Compute::new(device, dtype), index == 0)?,
                    Err(unavailable) => print(&format!("{}\n", refusal(unavailable)))?,
                }
            }
        }
        Ok(())
    }

    fn examine(&self, compute: &Compute, is_timed: bool) -> Result<()> {
        compute.check_kernels()?;
        print(&format!("{compute}: dropout and a GEMM are right\n"))?;
        let Some(rows) = self.time_kernels else { return Ok(()) };
        if !is_timed {
            return Ok(());
        }
        let mut copy = None;
        let mut gemm = None;
        for timing in compute.time_kernels(rows as usize)? {
            let (amount, unit, first, limit) = match timing.work {
                Work::Bytes(bytes) => (bytes, "GB/s", &mut copy, "a copy"),
                Work::Flops(flops) => (flops, "GFLOP/s", &mut gemm, "a GEMM"),
            };
            let speed = amount as f64 / timing.seconds / 1e9;
            let share = 100.0 * speed / *first.get_or_insert(speed);
            print(&format!("  {:<40} {speed:8.1} {unit} {share:4.0}% of {limit}\n", timing.name))?;
        }
        Ok(())
    }
}
