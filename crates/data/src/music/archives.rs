//! The MIDI files in zips and tars, which may hold further ones.

use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use zip::ZipArchive;

use super::entries::{Content, Entry, Kind, Search, SharedBytes, read_limited};

/// Several times the largest public collection.
const MAX_MEMBERS: usize = 10_000_000;
const MAX_NESTING: usize = 4;
/// The archives in an archive are unpacked in memory. They may take this, and 16 times the outer one's size.
const NESTED_BYTES: u64 = 64 << 20;

/// The walk through one archive on disk.
struct Unpacking<'a, 'b> {
    search: &'a mut Search<'b>,
    members: usize,
    nested_bytes_left: u64,
}

/// Passes on the members of the archive at `path`, named as if it were unpacked where it lies.
pub(super) fn unpack(
    path: &Path,
    kind: Kind,
    entry: &Entry,
    search: &mut Search<'_>,
) -> io::Result<()> {
    let bytes = SharedBytes(Arc::new(crate::map_file(path).map_err(io::Error::other)?));
    let nested_bytes_left = NESTED_BYTES + 16 * bytes.as_ref().len() as u64;
    Unpacking { search, members: 0, nested_bytes_left }.archive(bytes, kind, entry, 0)
}

impl Unpacking<'_, '_> {
    fn archive(
        &mut self,
        bytes: SharedBytes,
        kind: Kind,
        entry: &Entry,
        depth: usize,
    ) -> io::Result<()> {
        let (name, result) = match kind {
            Kind::Zip => ("zip", self.zip(bytes, entry, depth)),
            // A browser may have unpacked it, and kept the name.
            _ if bytes.as_ref().starts_with(b"\x1F\x8B") => (
                "tar",
                self.tar(flate2::bufread::MultiGzDecoder::new(bytes.as_ref()), entry, depth),
            ),
            _ => ("tar", self.tar(bytes.as_ref(), entry, depth)),
        };
        result.map_err(|cause| match cause.kind() {
            io::ErrorKind::QuotaExceeded => cause,
            _ => io::Error::other(format!("it is not a whole {name} archive: {cause}")),
        })
    }

    fn count_member(&mut self) -> io::Result<()> {
        self.members += 1;
        if self.members > MAX_MEMBERS {
            let cause = format!("it has more members than the limit of {MAX_MEMBERS}");
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, cause));
        }
        Ok(())
    }

    fn zip(&mut self, bytes: SharedBytes, entry: &Entry, depth: usize) -> io::Result<()> {
        let mut zip = ZipArchive::new(Cursor::new(bytes))?;
        for index in 0..zip.len() {
            self.count_member()?;
            let name = zip.by_index_raw(index)?.name_raw().to_owned();
            if name.ends_with(b"/") || name.ends_with(b"\\") {
                continue;
            }
            let member = self.search.member(entry, &name, depth == 0);
            match Kind::of(Path::new(&member.name)) {
                Kind::Midi => self.search.found(member, Content::Member(zip.clone(), index)),
                kind @ (Kind::Zip | Kind::Tar) => {
                    let source = zip.by_index(index).map_err(io::Error::from);
                    self.nested(source, kind, member, depth + 1);
                }
                kind => self.search.pass_over(member, kind),
            }
        }
        Ok(())
    }

    fn tar(&mut self, source: impl Read, entry: &Entry, depth: usize) -> io::Result<()> {
        let mut tar = tar::Archive::new(source);
        for file in tar.entries()? {
            self.count_member()?;
            let file = file?;
            let kind = file.header().entry_type();
            if kind.is_dir() || kind.is_pax_global_extensions() {
                continue;
            }
            let path = file.path_bytes();
            let member =
                self.search.member(entry, path.strip_prefix(b"./").unwrap_or(&path), false);
            match Kind::of(Path::new(&member.name)) {
                Kind::Midi if !kind.is_file() => {
                    self.search.found(member, Content::Read(Err("it is a link".to_owned())));
                }
                Kind::Midi => {
                    let bytes = read_limited(file).map_err(|cause| cause.to_string());
                    self.search.found(member, Content::Read(bytes));
                }
                kind @ (Kind::Zip | Kind::Tar) => self.nested(Ok(file), kind, member, depth + 1),
                kind => self.search.pass_over(member, kind),
            }
        }
        // gzip's checksum is at the very end.
        io::copy(&mut tar.into_inner(), &mut io::sink()).map(drop)
    }

    /// A faulty archive inside a sound one is only one more file that cannot be read.
    fn nested(&mut self, source: io::Result<impl Read>, kind: Kind, entry: Entry, depth: usize) {
        let result = source.and_then(|source| {
            if depth > MAX_NESTING {
                return Err(io::Error::other(format!(
                    "it lies more than {MAX_NESTING} archives deep"
                )));
            }
            let mut bytes = Vec::new();
            let room = self.nested_bytes_left;
            let size = source.take(room + 1).read_to_end(&mut bytes)? as u64;
            self.nested_bytes_left = room.saturating_sub(size);
            if size > room {
                return Err(io::Error::other("it is too large to be read inside another archive"));
            }
            self.archive(SharedBytes(Arc::new(bytes)), kind, &entry, depth)
        });
        if let Err(cause) = result {
            self.search.found(entry, Content::Read(Err(cause.to_string())));
        }
    }
}
