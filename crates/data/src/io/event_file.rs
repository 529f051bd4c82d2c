//! TensorBoard's event files: checksummed records, each an `Event` message.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use prost::Message;

use crate::{InputError, Result, create_folder};

/// The fields of `Event` in TensorBoard's `event.proto` that scalars need.
#[derive(Message)]
struct Event {
    #[prost(double, required, tag = "1")]
    wall_time: f64,
    #[prost(uint64, optional, tag = "2")]
    step: Option<u64>,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    value: Vec<SummaryValue>,
}

#[derive(Message)]
struct SummaryValue {
    #[prost(string, required, tag = "1")]
    tag: String,
    /// `required` writes a zero too. Without the field, TensorBoard would see no scalar.
    #[prost(float, required, tag = "2")]
    simple_value: f32,
}

/// A new file of scalars, which TensorBoard reads while it grows.
#[derive(Debug)]
pub struct EventFile {
    file: File,
    path: PathBuf,
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// CRC-32C, masked as in TensorFlow's records.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    let mut sum = u32::MAX;
    for &byte in bytes {
        sum ^= u32::from(byte);
        for _ in 0..8 {
            sum = if sum & 1 == 1 { (sum >> 1) ^ 0x82F6_3B78 } else { sum >> 1 };
        }
    }
    (!sum).rotate_right(15).wrapping_add(0xA282_EAD8).to_le_bytes()
}

impl EventFile {
    /// Starts a file in `folder`, which TensorBoard shows as one run with those that are there.
    pub fn create(folder: &Path) -> Result<Self> {
        create_folder(folder)?;
        // TensorBoard reads a folder's files in the order of their names.
        let path = folder.join(format!("events.out.tfevents.{:.6}.{}", now(), std::process::id()));
        let file =
            File::create_new(&path).map_err(|cause| InputError::io("write", &path, &cause))?;
        let mut events = Self { file, path };
        let file_version = Some("brain.Event:2".to_owned());
        events.append(&Event { wall_time: now(), file_version, ..Event::default() })?;
        Ok(events)
    }

    /// Adds the named `values` at `step`.
    pub fn add<'a>(
        &mut self,
        step: u64,
        values: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<()> {
        let value = values
            .into_iter()
            .map(|(tag, value)| SummaryValue { tag: tag.to_owned(), simple_value: value as f32 })
            .collect();
        self.append(&Event {
            wall_time: now(),
            step: Some(step),
            file_version: None,
            summary: Some(Summary { value }),
        })
    }

    fn append(&mut self, event: &Event) -> Result<()> {
        let event = event.encode_to_vec();
        let length = (event.len() as u64).to_le_bytes();
        let record = [&length[..], &checksum(&length), &event, &checksum(&event)].concat();
        self.file.write_all(&record).map_err(|cause| InputError::io("write", &self.path, &cause))
    }
}

#[test]
fn the_checksum_is_crc32c() {
    let unmasked =
        u32::from_le_bytes(checksum(b"123456789")).wrapping_sub(0xA282_EAD8).rotate_left(15);
    assert_eq!(unmasked, 0xE306_9283);
}

#[test]
fn a_zero_is_written_like_any_other_step_or_value() {
    let folder = tempfile::tempdir().unwrap();
    let mut events = EventFile::create(folder.path()).unwrap();
    events.add(0, [("a", 0.0)]).unwrap();
    let bytes = std::fs::read(&events.path).unwrap();
    let before_checksum = &bytes[..bytes.len() - 4];
    assert!(before_checksum.ends_with(b"\x10\0\x2A\x0A\x0A\x08\x0A\x01a\x15\0\0\0\0"));
}
