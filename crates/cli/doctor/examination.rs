//! Examining the build, the libraries and each card.

use candle_core::DType;
use ferroseq_kernels::{
    Card, GpuUnavailable, Precision, Vendor, cards, cuda_build, driver_version, free_gpu_memory,
    gpu_libraries, gpu_vendor, open_gpu,
};
use ferroseq_model::{
    Compute, Deviation, Error, ErrorKind, KernelCheck, Result, Work, format_bytes,
};

use super::refusal::refusal;
use super::registers;
use crate::console::print;

#[derive(Debug, clap::Args)]
pub(crate) struct Doctor {
    /// Also time each kernel beside a plain copy or a GEMM, on matrices of this many rows of 1,024
    #[arg(long, value_name = "ROWS", value_parser = clap::value_parser!(u32).range(1..=1 << 18))]
    time_kernels: Option<u32>,
    /// Only compile every kernel for an AMD target such as gfx906, and list its registers and spills. It needs ROCm, but no card
    #[arg(long, value_name = "TARGET", conflicts_with = "time_kernels")]
    compile_for: Option<String>,
}

fn dotted([major, minor]: [u32; 2]) -> String {
    format!("{major}.{minor}")
}

/// Without a GPU, a library that is missing needs no remedy.
fn list_libraries(has_gpu: bool) -> Result<()> {
    for library in gpu_libraries() {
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

/// Each name is out before its kernels run, since ROCm ends the process at a GPU's fault.
fn check_each_kernel(compute: &Compute) -> Result<()> {
    print(&format!("{compute}, beside the CPU:\n"))?;
    let mut wrong = Vec::new();
    for check in KernelCheck::ALL {
        print(&format!("  {:<26}", check.name))?;
        let outcome = check.deviation_on(compute);
        if !outcome.as_ref().is_ok_and(Deviation::is_allowed) {
            wrong.push(check.name);
        }
        let verdict = match outcome {
            Ok(deviation) if deviation.found == 0.0 => "exact".to_owned(),
            Ok(deviation) if deviation.is_allowed() => {
                format!("right, within {:.0e}", deviation.found)
            }
            Ok(deviation) => {
                format!(
                    "WRONG by {:.1e}, where {:.0e} is allowed",
                    deviation.found, deviation.allowed
                )
            }
            Err(error) => format!("FAILED: {error}"),
        };
        print(&format!("{verdict}\n"))?;
    }
    if wrong.is_empty() {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Device,
        format!("{compute} does not give the CPU's numbers for: {}", wrong.join("; ")),
        "do not train on it, and please report all of this output",
    ))
}

impl Doctor {
    pub(crate) fn run(self) -> Result<()> {
        let system = [std::env::consts::OS, std::env::consts::ARCH].join(" ");
        let version = env!("CARGO_PKG_VERSION");
        print(&format!("ferroseq {version} for {system}\n"))?;
        if let Some(target) = &self.compile_for {
            return registers::report(target);
        }
        let driver = driver_version();
        let has_no_gpu = matches!(
            driver,
            Err(GpuUnavailable::NotBuilt
                | GpuUnavailable::NoDriver
                | GpuUnavailable::NoRocm { .. })
        );
        self.examine(&Compute::CPU, has_no_gpu)?;
        let Some(build) = cuda_build() else {
            return print("CUDA: not in this build; for a GPU, build with `--features cuda`\n");
        };
        let toolkit = dotted(build.toolkit);
        let capability = dotted(build.capability);
        print(&format!("build: CUDA {toolkit}, compute capability {capability}, with NCCL\n"))?;
        list_libraries(!has_no_gpu)?;
        if let Err(GpuUnavailable::NoRocm { cause, remedy }) = &driver {
            return print(&format!(
                "driver: {cause}, so the CPU computes; for the AMD GPU, {remedy}\n"
            ));
        }
        if has_no_gpu {
            return print("driver: none, and no NVIDIA card is seen, so the CPU computes\n");
        }
        let version = dotted(driver.map_err(refusal)?);
        print(&match gpu_vendor() {
            Vendor::Nvidia => format!("driver: up to CUDA {version}\n"),
            Vendor::Amd => format!("driver: HIP {version}\n"),
        })?;
        let mut faults = Vec::new();
        for (index, card) in cards().map_err(refusal)?.iter().enumerate() {
            self.examine_card(index, card, &mut faults)?;
        }
        let Some(last) = faults.pop() else { return Ok(()) };
        for fault in faults {
            print(&format!("{fault}\n"))?;
        }
        Err(last)
    }

    /// A fault does not end the report, since another card or type may be sound.
    fn examine_card(&self, index: usize, card: &Card, faults: &mut Vec<Error>) -> Result<()> {
        let Card { name, architecture, memory, .. } = card;
        let device = open_gpu(index, Precision::Of(DType::F32));
        let free = device.as_ref().ok().and_then(free_gpu_memory);
        let free = free.map_or(String::new(), |free| format!(", {} free", format_bytes(free)));
        print(&format!("GPU {index}: {name}, {architecture}, {}{free}\n", format_bytes(*memory)))?;
        if let Err(unavailable) = device {
            faults.push(refusal(unavailable));
            return Ok(());
        }
        for dtype in [DType::F32, DType::F16, DType::BF16] {
            match open_gpu(index, Precision::Of(dtype)) {
                Ok(device) => {
                    faults.extend(self.examine(&Compute::new(device, dtype), index == 0).err())
                }
                Err(unavailable) if dtype == DType::BF16 && !architecture.has_bf16() => {
                    print(&format!("{}\n", refusal(unavailable)))?;
                }
                Err(unavailable) => faults.push(refusal(unavailable)),
            }
        }
        Ok(())
    }

    fn examine(&self, compute: &Compute, is_timed: bool) -> Result<()> {
        if !compute.device.is_cpu() && gpu_vendor() == Vendor::Amd {
            check_each_kernel(compute)?;
        } else {
            compute.check_kernels()?;
            print(&format!("{compute}: dropout and a GEMM are right\n"))?;
        }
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
