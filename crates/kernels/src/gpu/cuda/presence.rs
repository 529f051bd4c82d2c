//! Whether the machine has a card, asked without its libraries.

use std::fs::File;
use std::io;
use std::path::Path;

const NVIDIA: &str = "0x10de";
const AMD: &str = "0x1002";
/// PCI's class of display controllers, which has most cards without a display too.
const DISPLAY_CLASS: &str = "0x03";
/// The MI300 and later are of this one.
const ACCELERATOR_CLASS: &str = "0x12";

fn on_the_bus(root: &Path, vendor: &str, classes: &[&str]) -> Option<String> {
    let mut devices = root.join("sys/bus/pci/devices").read_dir().into_iter().flatten().flatten();
    let card = devices.find(|device| {
        let read = |name| std::fs::read_to_string(device.path().join(name)).unwrap_or_default();
        read("vendor").trim() == vendor
            && classes.iter().any(|class| read("class").starts_with(class))
    })?;
    Some(format!("at PCI address {}", card.file_name().display()))
}

/// What shows that there is one, in the file system at `root`.
pub(super) fn sign_of_an_nvidia_card(root: &Path) -> Option<String> {
    // A sandbox may show the device and not the bus.
    on_the_bus(root, NVIDIA, &[DISPLAY_CLASS])
        .or_else(|| root.join("dev/nvidiactl").exists().then(|| "behind /dev/nvidiactl".to_owned()))
}

/// Opens a device as ROCm does, and closes it.
pub(super) fn try_device(path: &Path) -> io::Result<()> {
    File::options().read(true).write(true).open(path).map(drop)
}

/// What shows that there is one, in the file system at `root`.
pub(super) fn sign_of_an_amd_card(root: &Path) -> Option<String> {
    on_the_bus(root, AMD, &[DISPLAY_CLASS, ACCELERATOR_CLASS]).or_else(|| {
        match try_device(&root.join("dev/kfd")) {
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied => None,
            _ => Some("behind /dev/kfd".to_owned()),
        }
    })
}

#[test]
fn a_gpu_is_seen_on_the_bus_and_other_devices_are_not() -> io::Result<()> {
    let root = tempfile::tempdir()?;
    let add = |address: &str, vendor: &str, class: &str| {
        let device = root.path().join("sys/bus/pci/devices").join(address);
        std::fs::create_dir_all(&device)?;
        std::fs::write(device.join("vendor"), format!("{vendor}\n"))?;
        std::fs::write(device.join("class"), format!("{class}\n"))
    };
    assert_eq!(sign_of_an_nvidia_card(root.path()), None);
    add("0000:00:02.0", "0x8086", "0x030000")?;
    add("0000:00:03.0", NVIDIA, "0x060400")?;
    add("0000:00:04.0", AMD, "0x040300")?;
    assert_eq!(sign_of_an_nvidia_card(root.path()), None);
    add("0000:3b:00.0", NVIDIA, "0x030200")?;
    assert_eq!(sign_of_an_nvidia_card(root.path()).unwrap(), "at PCI address 0000:3b:00.0");
    assert_eq!(sign_of_an_amd_card(root.path()), None);
    add("0000:c1:00.0", AMD, "0x120000")?;
    assert_eq!(sign_of_an_amd_card(root.path()).unwrap(), "at PCI address 0000:c1:00.0");
    Ok(())
}
