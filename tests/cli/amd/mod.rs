//! AMD's cards: with the real compiler, and on tests/mock_rocm. .ci/amd sets both up.

#![cfg(target_os = "linux")]

mod cache;
mod doctor;
mod refusals;
mod training;

use std::path::PathBuf;

use crate::support::{Sandbox, TINY};

fn folder_in(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set")).into()
}

/// Its commands see an AMD card, none of NVIDIA's libraries, and the ROCm in `rocm`.
fn with_rocm(mut sandbox: Sandbox, rocm: Option<PathBuf>) -> Sandbox {
    let environment = [
        ("ROCM_PATH", rocm),
        ("LD_PRELOAD", Some(folder_in("MOCK_ROCM").join("lib/devices.so"))),
        ("XDG_CACHE_HOME", Some(sandbox.path("cache"))),
        ("LD_LIBRARY_PATH", None),
        ("CONDA_PREFIX", None),
    ];
    sandbox.environment.extend(environment);
    sandbox
}

fn on_mock(sandbox: Sandbox) -> Sandbox {
    with_rocm(sandbox, Some(folder_in("MOCK_ROCM")))
}

fn train(flags: &str) -> String {
    format!(
        "train joined {TINY} --batch-size 2 --max-update 2 --log-interval 1 --disable-validation --no-save {flags}"
    )
}
