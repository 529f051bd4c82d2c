//! Compiling every module for a target, and reading the compiler's remarks on each kernel.

use std::ffi::CStr;

use super::api::AMD_COMGR_STATUS_SUCCESS;
use super::cards::{checked_version, without_features};
use super::compiler::{compile, options_for};
use super::libraries::comgr;
use super::sources::Module;
use crate::gpu::{CompiledKernel, CompiledModule, GpuUnavailable};

const REMARKS: &str = "-Rpass-analysis=kernel-resource-usage";

/// Those that the compiler knows, from Vega on.
fn known_targets() -> Result<Vec<String>, GpuUnavailable> {
    let comgr = &comgr()?.functions;
    let mut count = 0;
    // SAFETY: the call writes one size.
    unsafe { (comgr.amd_comgr_get_isa_count)(&raw mut count) };
    let mut targets = Vec::new();
    for index in 0..count {
        let mut name = std::ptr::null();
        // SAFETY: when the call succeeds, it has written the address of a constant string.
        let name = unsafe {
            if (comgr.amd_comgr_get_isa_name)(index, &raw mut name) != AMD_COMGR_STATUS_SUCCESS {
                continue;
            }
            CStr::from_ptr(name).to_string_lossy()
        };
        // A name is such as amdgcn-amd-amdhsa--gfx906.
        if let Some((_, target)) = name.split_once("--")
            && (target.starts_with("gfx9") || target.starts_with("gfx1"))
        {
            targets.push(target.to_owned());
        }
    }
    Ok(targets)
}

/// `remarks` go from a kernel's name to the next one's.
fn kernel_in(remarks: &str) -> Option<CompiledKernel> {
    let number = |label: &str| {
        let (_, rest) = remarks.split_once(&format!("{label}: "))?;
        rest.split_whitespace().next()?.parse().ok()
    };
    Some(CompiledKernel {
        name: remarks.split_whitespace().next()?.to_owned(),
        vector_registers: number("VGPRs")?,
        scalar_registers: number("SGPRs")?,
        vector_spills: number("VGPRs Spill")?,
        scalar_spills: number("SGPRs Spill")?,
        scratch_bytes: number("ScratchSize [bytes/lane]")?,
        shared_bytes: number("LDS Size [bytes/block]")?,
    })
}

/// A function that is no kernel has no shared memory, and is left out.
fn kernels_in(log: &str) -> Vec<CompiledKernel> {
    log.split("remark: Function Name: ").skip(1).filter_map(kernel_in).collect()
}

/// Compiles every kernel for an AMD `target` such as gfx906, which needs no card.
pub fn compile_for_amd(target: &str) -> Result<Vec<CompiledModule>, GpuUnavailable> {
    checked_version()?;
    let target = without_features(target);
    // hipRTC crashes on a target that it does not know.
    let known = known_targets()?;
    if !known.iter().any(|known| known == target) {
        return Err(GpuUnavailable::unusable(
            format!("{target:?} is not a target that this ROCm can compile the kernels for"),
            format!("`rocminfo` shows a card's, and these will do: {}", known.join(", ")),
        ));
    }
    let mut options = options_for(target);
    options.push(REMARKS.to_owned());
    let mut modules = Vec::new();
    for module in Module::all() {
        let what = module.describe(target);
        let mut kernels = kernels_in(&compile(&what, &module.source()?, &options)?.log);
        if kernels.is_empty() {
            return Err(GpuUnavailable::unusable(
                format!("hipRTC has compiled {what}, but tells nothing of their registers"),
                "please report this, with your version of ROCm",
            ));
        }
        kernels.sort_by(|one, other| one.name.cmp(&other.name));
        modules.push(CompiledModule { name: module.name, is_candles: module.is_candles, kernels });
    }
    Ok(modules)
}

#[test]
fn a_gpu_kernels_figures_are_read_from_the_remarks() {
    let remarks = [
        "Function Name: helper",
        "    SGPRs: 1",
        "Function Name: rank",
        "    TotalSGPRs: 39",
        "    VGPRs: 23",
        "    ScratchSize [bytes/lane]: 16",
        "    SGPRs Spill: 2",
        "    VGPRs Spill: 4",
        "    LDS Size [bytes/block]: 8320",
    ];
    let log = remarks.map(|remark| format!("ranking.cuh:30:1: remark: {remark} [{REMARKS}]\n"));
    let expected = CompiledKernel {
        name: "rank".to_owned(),
        vector_registers: 23,
        scalar_registers: 39,
        vector_spills: 4,
        scalar_spills: 2,
        scratch_bytes: 16,
        shared_bytes: 8320,
    };
    assert_eq!(kernels_in(&log.concat()), [expected]);
}

#[test]
#[ignore = "needs a real hipRTC, and a build with CUDA_COMPUTE_CAP=75"]
fn slow_amd_has_the_very_kernels_that_turing_has() {
    for (module, compiled) in Module::all().zip(compile_for_amd("gfx90a").unwrap()) {
        let entries = module.ptx.split(".entry ").skip(1);
        let mut expected: Vec<&str> =
            entries.map(|entry| entry.split_once('(').unwrap().0).collect();
        expected.sort_unstable();
        assert_eq!(Vec::from_iter(compiled.kernels.iter().map(|kernel| &kernel.name)), expected);
    }
}
