//! `doctor`.

use candle_core::DType;
use ferroseq_kernels::{
    Communicator, GpuUnavailable, cards, cuda_versions, free_gpu_memory, open_gpu,
};
use ferroseq_model::{Compute, Error, ErrorKind, Result, format_bytes};

use crate::console::print;

#[derive(Debug, clap::Args)]
pub(crate) struct Doctor {
    /// Also time each fused kernel beside a plain copy, on matrices of this many rows of 1,024
    #[arg(long, value_name = "ROWS", value_parser = clap::value_parser!(u32).range(1..=1 << 18))]
    time_kernels: Option<u32>,
}

fn refusal(unavailable: GpuUnavailable) -> Error {
    match unavailable {
        GpuUnavailable::Unusable { cause, remedy } => Error::new(
            ErrorKind::Device,
            cause,
            format!("{remedy}, or compute on the CPU with --cpu"),
        ),
        _ => Error::new(
            ErrorKind::Device,
            "this build has no CUDA",
            "build it with `--features cuda`",
        ),
    }
}

impl Doctor {
    pub(crate) fn run(self) -> Result<()> {
        let system = [std::env::consts::OS, std::env::consts::ARCH].join(" ");
        let version = env!("CARGO_PKG_VERSION");
        print(&format!("ferroseq {version} for {system}\n"))?;
        let has_cuda = !matches!(cuda_versions(), Err(GpuUnavailable::NotBuilt));
        self.examine(&Compute::CPU, !has_cuda)?;
        if !has_cuda {
            return print("CUDA: not in this build; for a GPU, build with `--features cuda`\n");
        }
        let versions = cuda_versions().map_err(refusal)?;
        let dotted = |[major, minor]: [u32; 2]| format!("{major}.{minor}");
        let nccl = if Communicator::IS_BUILT { "with" } else { "without" };
        print(&format!(
            "build: CUDA {}, compute capability {}, {nccl} NCCL\ndriver: up to CUDA {}\n",
            dotted(versions.toolkit),
            dotted(versions.capability),
            dotted(versions.driver)
        ))?;
        for (index, card) in cards().map_err(refusal)?.into_iter().enumerate() {
            print(&format!(
                "GPU {index}: {}, compute capability {}, {}",
                card.name,
                dotted(card.capability),
                format_bytes(card.memory)
            ))?;
            let device = open_gpu(index, DType::F32);
            let free = device.as_ref().ok().and_then(free_gpu_memory);
            print(
                &free.map_or("\n".to_owned(), |free| format!(", {} free\n", format_bytes(free))),
            )?;
            let device = device.map_err(refusal)?;
            for dtype in [DType::F32, DType::F16, DType::BF16] {
                match open_gpu(index, dtype) {
                    Ok(_) => self.examine(&Compute::new(device.clone(), dtype), index == 0)?,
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
        let timings = compute.time_kernels(rows as usize)?;
        timings.iter().try_for_each(|timing| {
            let share = 100.0 * timing.bytes_per_second / timings[0].bytes_per_second;
            print(&format!(
                "  {:<40} {:8.1} GB/s {share:4.0}% of a copy\n",
                timing.name,
                timing.bytes_per_second / 1e9
            ))
        })
    }
}
