//! TensorBoard's event files: checksummed records, each an `Event` message.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::io::protobuf::Message;
use crate::{InputError, Result, create_folder};

/// A new file of scalars, which TensorBoard reads while it grows.
#[derive(Debug)]
pub struct EventFile {
    file: File,
    path: PathBuf,
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// CRC-32C, scrambled as TensorFlow's records have it.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    let shift = |sum: u32, _| sum >> 1 ^ if sum & 1 == 1 { 0x82F6_3B78 } else { 0 };
    let sum = !bytes.iter().fold(!0, |sum, &byte| (0..8).fold(sum ^ u32::from(byte), shift));
    sum.rotate_right(15).wrapping_add(0xA282_EAD8).to_le_bytes()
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
        events.append(&Message::default().double(1, now()).bytes(3, "brain.Event:2"))?;
        Ok(events)
    }

    /// Adds the named `values` at `step`.
    pub fn add<'a>(
        &mut self,
        step: u64,
        values: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<()> {
        let summary = values.into_iter().fold(Message::default(), |summary, (tag, value)| {
            summary.bytes(1, Message::default().bytes(1, tag).float(2, value as f32))
        });
        self.append(&Message::default().double(1, now()).integer(2, step).bytes(5, summary))
    }

    fn append(&mut self, event: &Message) -> Result<()> {
        let (event, length) = (event.as_ref(), (event.as_ref().len() as u64).to_le_bytes());
        let record = [&length[..], &checksum(&length), event, &checksum(event)].concat();
        self.file.write_all(&record).map_err(|cause| InputError::io("write", &self.path, &cause))
    }
}

#[test]
fn the_checksum_is_crc32c() {
    let unscrambled =
        u32::from_le_bytes(checksum(b"123456789")).wrapping_sub(0xA282_EAD8).rotate_left(15);
    assert_eq!(unscrambled, 0xE306_9283);
}
