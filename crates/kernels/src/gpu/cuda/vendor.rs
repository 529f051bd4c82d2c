//! Whose libraries fill the table. It is decided once for a process.

use std::path::Path;
use std::sync::LazyLock;

use super::nvidia::Library;
use super::presence::sign_of_an_amd_card;
use super::table::files::variable;
use crate::gpu::{GpuUnavailable, Vendor};

/// The environment variable that chooses one, where a machine has cards of both.
pub(super) const CHOICE: &str = "FERROSEQ_GPU";

static CHOSEN: LazyLock<Result<Vendor, GpuUnavailable>> = LazyLock::new(|| {
    let Some(name) = variable(CHOICE) else {
        let lacks_nvidia = matches!(Library::Driver.load(), Err(GpuUnavailable::NoDriver));
        let is_amd = lacks_nvidia && sign_of_an_amd_card(Path::new("/")).is_some();
        return Ok(if is_amd { Vendor::Amd } else { Vendor::Nvidia });
    };
    let name = name.to_string_lossy();
    match &*name.to_lowercase() {
        "nvidia" => Ok(Vendor::Nvidia),
        "amd" => Ok(Vendor::Amd),
        _ => Err(GpuUnavailable::unusable(
            format!("{CHOICE} is {name:?}, which is no maker of GPUs"),
            "set it to nvidia or amd",
        )),
    }
});

pub(super) fn chosen() -> Result<Vendor, GpuUnavailable> {
    CHOSEN.clone()
}

/// The maker of the GPUs that this process uses, which is NVIDIA if there are none.
pub fn gpu_vendor() -> Vendor {
    chosen().unwrap_or(Vendor::Nvidia)
}

/// A machine may have NVIDIA's card only for its screen, or the driver of one that is gone.
pub(super) fn with_amd_as_a_remedy(unavailable: GpuUnavailable) -> GpuUnavailable {
    match unavailable {
        GpuUnavailable::Unusable { cause, remedy }
            if variable(CHOICE).is_none() && sign_of_an_amd_card(Path::new("/")).is_some() =>
        {
            let remedy = format!("{remedy}, or set {CHOICE}=amd for the AMD card");
            GpuUnavailable::Unusable { cause, remedy }
        }
        other => other,
    }
}
