//! Finding a WAV file's format and its samples. `hound` decodes them, but loses its place in the odd
//! chunks that recorders write, and refuses the open length of a file that was written to a pipe.

use std::io::{self, Chain, Cursor, Read, Take};

/// A file of those two chunks alone.
pub(super) type PlainWav<R> = Chain<Cursor<Vec<u8>>, Take<R>>;

/// What ffmpeg and SoX write where they cannot go back for the length.
const OPEN_LENGTHS: [u32; 2] = [u32::MAX, 0x7FFF_F000];
const LONGEST_FORMAT: u64 = 40;

fn chunk_header(name: &[u8; 4], size: u32) -> Vec<u8> {
    [*name, size.to_le_bytes()].concat()
}

/// It also returns the bytes of a sample in all channels.
pub(super) fn plain_wav<R: Read>(mut bytes: Take<R>) -> io::Result<(PlainWav<R>, u64)> {
    let mut start = [0; 12];
    bytes.read_exact(&mut start)?;
    let mut format = Vec::new();
    loop {
        let mut header = [[0; 4]; 2];
        bytes.read_exact(header.as_flattened_mut())?;
        let (name, mut size) = (header[0], u32::from_le_bytes(header[1]));
        if name != *b"data" {
            let mut body = bytes.by_ref().take(u64::from(size).next_multiple_of(2));
            if name == *b"fmt " {
                body.by_ref().take(LONGEST_FORMAT).read_to_end(&mut format)?;
            }
            io::copy(&mut body, &mut io::sink())?;
            continue;
        }
        let Some(&[low, high]) = format.get(12..14) else {
            return Err(io::Error::other("it names no format"));
        };
        let each = u32::from(u16::from_le_bytes([low, high])).max(1);
        if OPEN_LENGTHS.contains(&size) {
            size = u32::try_from(bytes.limit()).unwrap_or(u32::MAX) / each * each;
        }
        let header = [
            &start[..],
            &chunk_header(b"fmt ", format.len() as u32),
            &format,
            &chunk_header(b"data", size),
        ];
        return Ok((Cursor::new(header.concat()).chain(bytes), each.into()));
    }
}
