//! The cards that HIP sees, or why it sees none.

use std::ffi::{CStr, c_int};
use std::io;
use std::path::Path;

use super::api::{self, DeviceProperties, Hip};
use super::libraries::{hip, rocblas};
use super::locations::OVERRIDE;
use super::status::name_of;
use crate::gpu::cuda::presence::try_device;
use crate::gpu::cuda::table::files::variable;
use crate::gpu::cuda::vendor;
use crate::gpu::{Architecture, Card, GpuUnavailable, Vendor};

/// ROCm obeys these by itself: the first, and then the second or else the third.
const VISIBLE_DEVICES: [&str; 3] =
    ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];

fn check(hip: &Hip, status: c_int) -> Result<(), GpuUnavailable> {
    match status {
        api::hipSuccess => Ok(()),
        _ => Err(GpuUnavailable::not_opened(Vendor::Amd, name_of(hip, status))),
    }
}

/// As HIP counts, such as 60342134 for 6.3.
pub(super) fn hip_build() -> Result<u32, GpuUnavailable> {
    let hip = &hip()?.functions;
    let mut version = 0;
    // SAFETY: the call writes one integer, and needs no card.
    check(hip, unsafe { (hip.hipRuntimeGetVersion)(&raw mut version) })?;
    Ok(version as u32)
}

pub(super) fn checked_version() -> Result<[u32; 2], GpuUnavailable> {
    let build = hip_build()?;
    let [major, minor] = [build / 10_000_000, build / 100_000 % 100];
    // Before that, rocBLAS reports success for a GEMM whose launch has failed.
    if [major, minor] < [6, 2] {
        return Err(GpuUnavailable::unusable(
            format!("{} is of ROCm {major}.{minor}, which is too old", hip()?.path.display()),
            format!("install ROCm 6.2 or later, and name it in {OVERRIDE}"),
        ));
    }
    Ok([major, minor])
}

fn is_asked_for() -> bool {
    let names = [OVERRIDE, vendor::CHOICE, VISIBLE_DEVICES[0], VISIBLE_DEVICES[1]];
    names.iter().any(|name| variable(name).is_some())
}

/// Graphics programs bring HIP alone, so only rocBLAS shows that a machine is set up to compute.
pub(in crate::gpu::cuda) fn hip_version() -> Result<[u32; 2], GpuUnavailable> {
    if is_asked_for() {
        return checked_version();
    }
    rocblas().and_then(|_| checked_version()).map_err(|unavailable| match unavailable {
        GpuUnavailable::Unusable { cause, remedy } => GpuUnavailable::NoRocm { cause, remedy },
        other => other,
    })
}

/// gfx906 for `gfx906:sramecc+:xnack-`. Code for the bare target runs in each of its modes.
pub(super) fn without_features(target: &str) -> &str {
    target.split_once(':').map_or(target, |(bare, _)| bare)
}

fn text_in(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn target_of(device: c_int) -> Result<String, GpuUnavailable> {
    let hip = &hip()?.functions;
    let mut properties = DeviceProperties::EMPTY;
    // SAFETY: the call fills one such struct.
    check(hip, unsafe { (hip.hipGetDevicePropertiesR0600)(&raw mut properties, device) })?;
    Ok(without_features(&text_in(&properties.gcnArchName)).to_owned())
}

fn card(hip: &Hip, device: c_int) -> Result<Card, GpuUnavailable> {
    let mut name = [0u8; 256];
    let mut memory = 0;
    // SAFETY: the calls write at most that many bytes, and one size.
    unsafe {
        check(hip, (hip.hipDeviceGetName)(name.as_mut_ptr().cast(), name.len() as c_int, device))?;
        check(hip, (hip.hipDeviceTotalMem)(&raw mut memory, device))?;
    }
    Ok(Card { name: text_in(&name), architecture: Architecture::Amd(target_of(device)?), memory })
}

/// The visible GPUs, of which there is at least one.
pub(in crate::gpu::cuda) fn cards() -> Result<Vec<Card>, GpuUnavailable> {
    hip_version()?;
    let hip = &hip()?.functions;
    let mut count = 0;
    // SAFETY: the call writes one integer.
    let status = unsafe { (hip.hipGetDeviceCount)(&raw mut count) };
    if status != api::hipSuccess || count == 0 {
        return Err(shut_out(Path::new("/dev"), try_device).unwrap_or_else(none_visible));
    }
    (0..count).map(|device| card(hip, device)).collect()
}

/// What keeps this process from the devices, if anything does. HIP would say only that there are none.
fn shut_out(devices: &Path, open: impl Fn(&Path) -> io::Result<()>) -> Option<GpuUnavailable> {
    const CONTAINER: &str = "in a container, start it with `--device /dev/kfd --device /dev/dri";
    let denied = |device: &Path| {
        GpuUnavailable::unusable(
            format!("you have no permission to use the AMD GPU's device {}", device.display()),
            format!(
                "join the group that owns it, as with `sudo usermod -aG render,video $USER`, and log in again; {CONTAINER}` and --group-add for that group"
            ),
        )
    };
    let absent = |cause: String| {
        let remedy = format!("see that the kernel's amdgpu driver is loaded; {CONTAINER}`");
        GpuUnavailable::unusable(format!("ROCm cannot reach the AMD GPU: {cause}"), remedy)
    };
    let compute = devices.join("kfd");
    match open(&compute) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            return Some(denied(&compute));
        }
        Err(error) => return Some(absent(format!("{}: {error}", compute.display()))),
        Ok(()) => {}
    }
    // Each card also has a render node, and a job may be given only some.
    let folder = devices.join("dri");
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut nodes: Vec<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("renderD"))
        .map(|entry| entry.path())
        .collect();
    nodes.sort();
    match nodes.first() {
        None => Some(absent(format!("{} has no render node", folder.display()))),
        Some(first) if nodes.iter().all(|node| open(node).is_err()) => Some(denied(first)),
        Some(_) => None,
    }
}

fn none_visible() -> GpuUnavailable {
    let setting = |name: &&str| Some(format!("{name}={}", std::env::var(name).ok()?));
    let settings: Vec<String> = VISIBLE_DEVICES.iter().filter_map(setting).collect();
    if settings.is_empty() {
        return GpuUnavailable::unusable(
            "ROCm finds no GPU",
            "see whether `rocminfo` lists one, and whether this ROCm is for your card",
        );
    }
    GpuUnavailable::unusable(
        format!("no GPU is visible with {}", settings.join(" ")),
        "give numbers that `rocm-smi` lists (they start at 0); HIP_VISIBLE_DEVICES counts among those that ROCR_VISIBLE_DEVICES leaves",
    )
}

#[test]
fn a_gpus_device_that_is_absent_or_denied_is_named() -> io::Result<()> {
    let devices = tempfile::tempdir()?;
    let cause = |denied: &[&str]| {
        let open = |path: &Path| {
            if denied.iter().any(|name| path.ends_with(name)) {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            try_device(path)
        };
        match shut_out(devices.path(), open) {
            Some(GpuUnavailable::Unusable { cause, .. }) => cause,
            _ => String::new(),
        }
    };
    assert!(cause(&[]).contains("kfd: No such file"));
    std::fs::write(devices.path().join("kfd"), "")?;
    assert!(cause(&["kfd"]).contains("no permission") && cause(&["kfd"]).ends_with("kfd"));
    assert!(cause(&[]).ends_with("has no render node"));
    std::fs::create_dir(devices.path().join("dri"))?;
    for name in ["card0", "renderD128", "renderD129"] {
        std::fs::write(devices.path().join("dri").join(name), "")?;
    }
    assert!(cause(&["renderD128", "renderD129"]).ends_with("renderD128"));
    assert_eq!(cause(&["renderD128"]), "");
    Ok(())
}
