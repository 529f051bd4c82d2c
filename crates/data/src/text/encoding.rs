//! Undoes gzip, UTF-16, a byte order mark and lone carriage returns as line ends.

use std::io::{self, BufRead, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_16BE, UTF_16LE};
use flate2::read::MultiGzDecoder;

type Reader = Box<dyn Read>;

const BLOCK_BYTES: usize = 1 << 16;

/// The same text as UTF-8 bytes whose lines end in `\n`.
pub(super) fn to_utf8(source: Reader) -> io::Result<Reader> {
    let (head, mut source) = peek(source, 1)?;
    if head.first() == Some(&0x1F) {
        let (magic, whole) = peek(source, 2)?;
        let gzipped = magic.starts_with(&[0x1F, 0x8B]);
        source = if gzipped { Box::new(MultiGzDecoder::new(whole)) } else { whole };
    }

    // A line that has been typed has its end, so this waits for no further one.
    let (head, source) = peek(source, 1)?;
    let (head, mut source) = peek(source, if matches!(head[..], [b'\n' | b'\r']) { 1 } else { 2 })?;
    if is_utf16(&head, u16::from_le_bytes) {
        source = Box::new(Transcoder::new(source, UTF_16LE));
    } else if is_utf16(&head, u16::from_be_bytes) {
        source = Box::new(Transcoder::new(source, UTF_16BE));
    }

    let (head, source) = peek(source, 1)?;
    let (head, mut source) = peek(source, if head.starts_with(&[0xEF]) { 3 } else { 1 })?;
    if head.starts_with("\u{FEFF}".as_bytes()) {
        source.read_exact(&mut [0; 3])?;
    }
    Ok(Box::new(LineEnds { source, style: None, follows_return: false }))
}

/// The first bytes, and a reader that still starts with them. It waits for no more than `least`
/// bytes, since the source may be a person at a terminal.
fn peek(mut source: Reader, least: usize) -> io::Result<(Vec<u8>, Reader)> {
    let mut head = vec![0; BLOCK_BYTES];
    let mut filled = 0;
    while filled < least {
        match source.read(&mut head[filled..])? {
            0 => {
                // A terminal that is read again after its end would wait for more.
                source = Box::new(io::empty());
                break;
            }
            count => filled += count,
        }
    }
    head.truncate(filled);
    Ok((head.clone(), Box::new(Cursor::new(head).chain(source))))
}

/// A byte order mark says so; without one, 16-bit line ends and spaces do.
fn is_utf16(head: &[u8], unit: fn([u8; 2]) -> u16) -> bool {
    let mut units = head.as_chunks().0.iter().map(|&pair| unit(pair));
    match units.clone().next() {
        Some(0xFEFF | 0x01..=0x7F) => true,
        Some(0xFFFE) | None => false,
        Some(first) if first.swap_bytes() < 0x80 => false,
        Some(_) => units.clone().any(|unit| unit == 0x0A) && units.any(|unit| unit == 0x20),
    }
}

/// Reads text of another encoding as UTF-8. `encoding_rs_io` would hide broken input behind
/// U+FFFD; here it becomes a byte that UTF-8 never has, so that its line and column get reported.
struct Transcoder {
    source: Reader,
    decoder: Decoder,
    decoded: Cursor<Vec<u8>>,
    is_at_end: bool,
}

impl Transcoder {
    fn new(source: Reader, encoding: &'static Encoding) -> Self {
        let decoder = encoding.new_decoder_without_bom_handling();
        Self { source, decoder, decoded: Cursor::default(), is_at_end: false }
    }

    fn decode_block(&mut self) -> io::Result<Vec<u8>> {
        let mut block = Vec::new();
        self.is_at_end = (&mut self.source).take(BLOCK_BYTES as u64).read_to_end(&mut block)? == 0;
        let mut unread = &block[..];
        let mut text = Vec::new();
        let mut buffer = [0; 4096];
        loop {
            let (result, read, written) = self.decoder.decode_to_utf8_without_replacement(
                unread,
                &mut buffer,
                self.is_at_end,
            );
            unread = &unread[read..];
            text.extend(&buffer[..written]);
            match result {
                DecoderResult::InputEmpty => return Ok(text),
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(..) => text.push(0xFF),
            }
        }
    }
}

impl Read for Transcoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty() && !self.is_at_end {
            self.decoded = Cursor::new(self.decode_block()?);
        }
        self.decoded.read(buffer)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    LineFeed,
    CarriageReturn,
}

/// Turns carriage returns into line feeds, if the first bytes to have either have only those.
struct LineEnds {
    source: Reader,
    style: Option<Style>,
    /// Whether the last byte was a carriage return that has ended a line.
    follows_return: bool,
}

impl Read for LineEnds {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.source.read(buffer)?;
            let bytes = &mut buffer[..count];
            if self.style.is_none() && bytes.contains(&b'\n') {
                self.style = Some(Style::LineFeed);
            } else if self.style.is_none() && bytes.contains(&b'\r') {
                self.style = Some(Style::CarriageReturn);
            }
            if self.style != Some(Style::CarriageReturn) || count == 0 {
                return Ok(count);
            }
            // A CR LF may have arrived in two reads, and is one line end.
            let mut kept = 0;
            for index in 0..count {
                let byte = bytes[index];
                let follows_return = std::mem::replace(&mut self.follows_return, byte == b'\r');
                if !(follows_return && byte == b'\n') {
                    bytes[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(bytes: Vec<u8>) -> Vec<u8> {
        let mut text = Vec::new();
        to_utf8(Box::new(Cursor::new(bytes))).unwrap().read_to_end(&mut text).unwrap();
        text
    }

    #[test]
    fn surrogate_pairs_survive_every_block_boundary() {
        let text = "a😀 ".repeat(50_000) + "b😀";
        for mark in ["", "\u{FEFF}"] {
            let marked = format!("{mark}{text}");
            for order in [u16::to_le_bytes, u16::to_be_bytes] {
                let bytes = marked.encode_utf16().flat_map(order).collect();
                assert!(decoded(bytes) == text.as_bytes());
            }
        }
    }

    #[test]
    fn half_a_code_unit_is_invalid_text() {
        assert_eq!(decoded(vec![0xFF, 0xFE, b'a', 0, b'b']), b"a\xFF");
    }

    #[test]
    fn a_lone_surrogate_is_invalid_text_where_it_stands() {
        let utf16 = |units: &[u16]| units.iter().flat_map(|unit| unit.to_le_bytes()).collect();
        assert_eq!(
            decoded(utf16(&[0x61, 0xD800, 0x62, 0xDC00, 0xFFFD])),
            b"a\xFFb\xFF\xEF\xBF\xBD"
        );
        assert_eq!(decoded(utf16(&[0x61, 0xD800])), b"a\xFF");

        let mut across_blocks = vec![0x61; BLOCK_BYTES / 2 - 1];
        across_blocks.extend([0xD800, 0x62]);
        assert!(decoded(utf16(&across_blocks)).ends_with(b"a\xFFb"));
    }

    #[test]
    fn a_typed_line_is_read_without_waiting_for_the_next() {
        struct Waiting;
        impl Read for Waiting {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                panic!("a terminal would block here")
            }
        }
        for typed in ["\n", "a\n", "แมว\n"] {
            let reader = to_utf8(Box::new(typed.as_bytes().chain(Waiting))).unwrap();
            let mut line = String::new();
            io::BufReader::new(reader).read_line(&mut line).unwrap();
            assert_eq!(line, typed);
        }
    }

    #[test]
    fn text_is_the_same_wherever_its_reads_are_cut() {
        let utf16: Vec<u8> =
            "\u{FEFF}ab\r\nc\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in
            ["ab\r\nc\r\n".as_bytes(), "\u{FEFF}ab\r\nc\r\n".as_bytes(), b"ab\rc\r", &utf16]
        {
            for cut in 1..bytes.len() {
                let [first, second] =
                    [&bytes[..cut], &bytes[cut..]].map(|part| Cursor::new(part.to_vec()));
                let lines =
                    io::BufReader::new(to_utf8(Box::new(first.chain(second))).unwrap()).lines();
                assert_eq!(
                    lines.map(Result::unwrap).collect::<Vec<_>>(),
                    ["ab", "c"],
                    "{bytes:?} at {cut}"
                );
            }
        }
    }

    #[test]
    fn carriage_returns_end_lines_only_where_nothing_else_does() {
        assert_eq!(decoded(b"a\rb\r".to_vec()), b"a\nb\n");
        assert_eq!(decoded(b"a\rb\n".to_vec()), b"a\rb\n");
    }
}
