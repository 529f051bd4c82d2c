//! Whether the machine has an NVIDIA card, asked without its driver.

use std::path::Path;

const NVIDIA: &str = "0x10de";
/// PCI's class of display controllers, which has cards without a display too.
const DISPLAY_CLASS: &str = "0x03";

/// What shows that there is a card, in the file system at `root`.
pub(super) fn sign_of_a_card(root: &Path) -> Option<String> {
    let devices = root.join("sys/bus/pci/devices").read_dir().into_iter().flatten().flatten();
    let mut cards = devices.filter(|device| {
        let read = |name| std::fs::read_to_string(device.path().join(name)).unwrap_or_default();
        read("vendor").trim() == NVIDIA && read("class").starts_with(DISPLAY_CLASS)
    });
    if let Some(card) = cards.next() {
        return Some(format!("at PCI address {}", card.file_name().display()));
    }
    // A sandbox may show the device and not the bus.
    root.join("dev/nvidiactl").exists().then(|| "behind /dev/nvidiactl".to_owned())
}

#[test]
fn a_gpu_is_seen_on_the_bus_and_other_devices_are_not() -> std::io::Result<()> {
    let root = tempfile::tempdir()?;
    let add = |address: &str, vendor: &str, class: &str| {
        let device = root.path().join("sys/bus/pci/devices").join(address);
        std::fs::create_dir_all(&device)?;
        std::fs::write(device.join("vendor"), format!("{vendor}\n"))?;
        std::fs::write(device.join("class"), format!("{class}\n"))
    };
    assert_eq!(sign_of_a_card(root.path()), None);
    add("0000:00:02.0", "0x8086", "0x030000")?;
    add("0000:00:03.0", NVIDIA, "0x060400")?;
    assert_eq!(sign_of_a_card(root.path()), None);
    add("0000:3b:00.0", NVIDIA, "0x030200")?;
    assert_eq!(sign_of_a_card(root.path()).unwrap(), "at PCI address 0000:3b:00.0");
    Ok(())
}
