//! The two containers of `torch.save`: a zip since torch 1.6, and pickles in a row before that.

use std::collections::HashMap;
use std::io::Cursor;
use std::sync::Arc;

use ferroseq_data::{InputError, Result};
use memmap2::Mmap;

use super::pickle::{Node, Pickle};
use super::value::{Archive, ONLY_FLOATS, Value};
use crate::formats::contents::{damaged, unsupported};

const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
/// torch's magic number, as a pickle holds it.
const LEGACY_MAGIC: &[u8] = b"\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";
const SAVE_AGAIN: &str =
    "load it with torch.load on this machine, and write it again with torch.save";

pub(in crate::formats) fn recognizes(bytes: &[u8]) -> bool {
    let head = &bytes[..bytes.len().min(32)];
    head.starts_with(ZIP_MAGIC)
        || head.windows(LEGACY_MAGIC.len()).any(|window| window == LEGACY_MAGIC)
}

impl<'a> Archive<'a> {
    pub(super) fn read(file: &'a Arc<Mmap>) -> Result<Self> {
        let mut archive = if file.starts_with(ZIP_MAGIC) {
            Self::read_zip(file)
        } else {
            Self::read_legacy(file)
        }?;
        archive.pickle.unwrap_numpy();
        Ok(archive)
    }

    pub(super) fn root(&self) -> Value<'_> {
        Value::new(self, self.pickle.root)
    }

    fn read_zip(file: &'a Arc<Mmap>) -> Result<Self> {
        let unreadable = |cause: zip::result::ZipError| {
            damaged(format!("its zip archive is cut short or unreadable ({cause})"))
        };
        let mut zip = zip::ZipArchive::new(Cursor::new(&file[..])).map_err(unreadable)?;
        let mut names = Vec::new();
        for index in 0..zip.len() {
            let member = zip.by_index_raw(index).map_err(unreadable)?;
            names.push(String::from_utf8_lossy(member.name_raw()).into_owned());
        }
        let not_torchs = || {
            InputError::new(
                "it is a zip archive without data.pkl, so torch did not write it",
                "if the checkpoint is inside, unpack it first",
            )
        };
        if !names.iter().any(|name| name.ends_with("/data.pkl")) {
            return Err(not_torchs());
        }
        let mut pickle = None;
        let mut storages = HashMap::new();
        for (index, name) in names.iter().enumerate() {
            let member = zip.by_index_raw(index).map_err(unreadable)?;
            if member.compression() != zip::CompressionMethod::Stored {
                return Err(unsupported(
                    format!("its member {name} has been compressed"),
                    SAVE_AGAIN,
                ));
            }
            let start = member.data_start().unwrap_or(u64::MAX) as usize;
            let range = start..start.saturating_add(member.size() as usize);
            let bytes = file
                .get(range.clone())
                .ok_or_else(|| damaged(format!("its member {name} is cut short")))?;
            // torch can be told to leave the checksums out, and then writes 0.
            if member.crc32() != 0 && member.crc32() != crc32fast::hash(bytes) {
                return Err(damaged(format!("its member {name} does not match its checksum")));
            }
            match name.split_once('/').map(|(_, inner)| inner) {
                Some("data.pkl") => pickle = Some(Pickle::read(&mut &*bytes)?),
                // The older container is little-endian on every machine.
                Some("byteorder") if bytes != b"little" => {
                    return Err(unsupported("its byte order is big-endian", SAVE_AGAIN));
                }
                Some(inner) => {
                    storages.extend(inner.strip_prefix("data/").map(|key| (key.to_owned(), range)))
                }
                None => {}
            }
        }
        Ok(Self { file, pickle: pickle.ok_or_else(not_torchs)?, storages })
    }

    fn read_legacy(file: &'a Arc<Mmap>) -> Result<Self> {
        let mut rest = &file[..];
        for _magic_version_and_system in 0..3 {
            Pickle::read(&mut rest)?;
        }
        let mut archive = Self { file, pickle: Pickle::read(&mut rest)?, storages: HashMap::new() };
        let keys = Self { file, pickle: Pickle::read(&mut rest)?, storages: HashMap::new() };

        // A storage's length is counted in elements, whose size only the object's pickle gives.
        let references = archive
            .pickle
            .nodes
            .iter()
            .enumerate()
            .filter(|(_, node)| matches!(node, Node::External(_)));
        let sizes: HashMap<_, _> = references
            .filter_map(|(id, _)| Value::new(&archive, id).storage())
            .map(|storage| (storage.key.to_owned(), storage.element_size))
            .collect();
        for key in keys.root().elements().into_iter().filter_map(Value::text) {
            let cut_short = || damaged(format!("its storage {key} is cut short"));
            let size = sizes.get(key).ok_or_else(|| {
                unsupported(format!("its storage {key} is not of real numbers"), ONLY_FLOATS)
            })?;
            let (count, data) = rest.split_first_chunk().ok_or_else(cut_short)?;
            let length = (u64::from_le_bytes(*count) as usize).saturating_mul(*size);
            rest = data.get(length..).ok_or_else(cut_short)?;
            let start = file.len() - data.len();
            archive.storages.insert(key.to_owned(), start..start + length);
        }
        Ok(archive)
    }
}
