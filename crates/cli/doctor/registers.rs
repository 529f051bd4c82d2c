//! `doctor --compile-for`: what each kernel would take of an AMD card.

use ferroseq_kernels::{CompiledKernel, CompiledModule, compile_for_amd};
use ferroseq_model::{Error, ErrorKind, Result};

use super::refusal::cause_and_remedy;
use crate::console::print;

const HEADINGS: [&str; 6] =
    ["VGPRs", "SGPRs", "VGPR spills", "SGPR spills", "scratch bytes", "LDS bytes"];

fn figures(kernel: &CompiledKernel) -> [u32; 6] {
    [
        kernel.vector_registers,
        kernel.scalar_registers,
        kernel.vector_spills,
        kernel.scalar_spills,
        kernel.scratch_bytes,
        kernel.shared_bytes,
    ]
}

fn print_row(label: &str, cells: [impl std::fmt::Display; 6]) -> Result<()> {
    let cell = |(cell, heading): (_, &str)| format!("  {cell:>width$}", width = heading.len());
    let cells: String = cells.into_iter().zip(HEADINGS).map(cell).collect();
    print(&format!("{label:<38}{cells}\n"))
}

/// candle has hundreds of small kernels, so a row has the most of any in the module.
fn print_module(module: &CompiledModule) -> Result<()> {
    let CompiledModule { name, kernels, .. } = module;
    if module.is_candles {
        let most = std::array::from_fn(|column| {
            kernels.iter().map(|kernel| figures(kernel)[column]).max().unwrap_or(0)
        });
        return print_row(&format!("candle's {name}, the most of {}", kernels.len()), most);
    }
    kernels
        .iter()
        .try_for_each(|kernel| print_row(&format!("{name} {}", kernel.name), figures(kernel)))
}

pub(super) fn report(target: &str) -> Result<()> {
    let modules = compile_for_amd(target).map_err(|unavailable| {
        let (cause, remedy) = cause_and_remedy(unavailable);
        Error::new(ErrorKind::Device, cause, remedy)
    })?;
    print_row("kernel", HEADINGS)?;
    modules.iter().try_for_each(print_module)?;
    let kernels = || modules.iter().flat_map(|module| &module.kernels);
    print(&format!(
        "all {} kernels compile for {target}, and {} of them spill vector registers\n",
        kernels().count(),
        kernels().filter(|kernel| kernel.vector_spills > 0).count()
    ))
}
