//! Finding an mp4 file's H.264 track, by ISO/IEC 14496-12. The crate `re_mp4` hangs or panics
//! on a damaged box, and few boxes are needed.

use std::io::{Read, Seek, SeekFrom};
use std::iter::{repeat, repeat_n};
use std::ops::Range;

const DAMAGED: &str = "its index of frames is cut short or damaged";
/// That of many hours.
const LONGEST_INDEX: u64 = 1 << 28;
/// Where the fields and the boxes of a video's sample entry start.
const WIDTH_AT: usize = 24;
const ENTRY_BOXES_AT: usize = 78;

pub(super) struct Track {
    pub(super) width: usize,
    pub(super) height: usize,
    /// The `avcC` record, which has the parameter sets.
    pub(super) configuration: Vec<u8>,
    /// The bytes of each frame, in the order of decoding.
    pub(super) frames: Vec<Range<u64>>,
    /// Those that are shown, in the order of display.
    pub(super) shown: Range<usize>,
}

/// A box's contents.
#[derive(Clone, Copy)]
struct Body<'a>(&'a [u8]);

impl<'a> Body<'a> {
    fn from(self, at: usize) -> Option<Self> {
        self.0.get(at..).map(Self)
    }

    /// The big-endian number of so many `bytes`.
    fn number(self, at: usize, bytes: usize) -> Option<u64> {
        Some(
            self.0
                .get(at..at + bytes)?
                .iter()
                .fold(0, |number, &byte| number << 8 | u64::from(byte)),
        )
    }

    /// The bytes of each time in it, which its version decides.
    fn time_bytes(self) -> usize {
        if self.0.first() == Some(&1) { 8 } else { 4 }
    }

    /// Of a box that starts here and may take the `rest`: its name, and where its contents lie.
    fn header(self, rest: u64) -> Option<(&'a [u8], Range<u64>)> {
        let contents = match self.number(0, 4)? {
            0 => 8..rest,
            1 => 16..self.number(8, 8)?,
            size => 8..size,
        };
        (contents.start <= contents.end && contents.end <= rest)
            .then_some((self.0.get(4..8)?, contents))
    }

    /// Its boxes of this `name`, up to any that is damaged.
    fn all(mut self, name: &'a str) -> impl Iterator<Item = Self> {
        let boxes = std::iter::from_fn(move || {
            let (own, contents) = self.header(self.0.len() as u64)?;
            let (whole, rest) = self.0.split_at(contents.end as usize);
            self.0 = rest;
            Some((own, Self(&whole[contents.start as usize..])))
        });
        boxes.filter(move |(own, _)| *own == name.as_bytes()).map(|(_, body)| body)
    }

    /// The first box at a `path` such as `mdia/mdhd`.
    fn find(self, path: &'a str) -> Option<Self> {
        path.split('/').try_fold(self, |outer, name| outer.all(name).next())
    }

    /// The entries of a table, which follow its version and their count.
    fn entries(self, bytes: usize) -> Option<Vec<Self>> {
        let length = (self.number(4, 4)? as usize).checked_mul(bytes)?;
        Some(self.from(8)?.0.get(..length)?.chunks(bytes).map(Self).collect())
    }

    /// The first two numbers of each.
    fn pairs(self, bytes: usize) -> Option<Vec<(u64, u64)>> {
        self.entries(bytes)?
            .into_iter()
            .map(|entry| entry.number(0, 4).zip(entry.number(4, 4)))
            .collect()
    }

    /// The ticks in a second, by `mvhd` or `mdhd`.
    fn timescale(self) -> Option<i128> {
        self.number(4 + 2 * self.time_bytes(), 4).filter(|&ticks| ticks > 0).map(i128::from)
    }
}

/// The first H.264 track of a file of this `length`, or else why there is none.
pub(super) fn read_track(file: &mut (impl Read + Seek), length: u64) -> Result<Track, String> {
    let movie = read_movie(file, length)?;
    let movie = Body(&movie);
    if movie.find("mvex").is_some() {
        return Err("it is a fragmented mp4 file".to_owned());
    }
    for track in movie.all("trak") {
        let tables = track.find("mdia/minf/stbl").ok_or(DAMAGED)?;
        let entry = tables.find("stsd").and_then(|entries| entries.from(8)?.find("avc1"));
        let Some(entry) = entry else { continue };
        let frames = frame_places(tables, length).ok_or(DAMAGED)?;
        let whole = frames.iter().filter(|frame| frame.end <= length).count();
        if whole < frames.len() {
            return Err(format!("it is cut short, and has {whole} of its {} frames", frames.len()));
        }
        if !is_upright(track).ok_or(DAMAGED)? {
            return Err("it is to be shown turned or mirrored".to_owned());
        }
        let shown = match edits(movie, track).ok_or(DAMAGED)?[..] {
            [] => 0..frames.len(),
            [ref times] => frames_within(times, tables, frames.len()).ok_or(DAMAGED)?,
            _ => return Err("its edit list joins several parts".to_owned()),
        };
        if shown.is_empty() {
            return Err("it shows no frames".to_owned());
        }
        let side = |at| entry.number(at, 2).map(|side| side as usize).ok_or(DAMAGED);
        let configuration = entry.from(ENTRY_BOXES_AT).and_then(|boxes| boxes.find("avcC"));
        return Ok(Track {
            width: side(WIDTH_AT)?,
            height: side(WIDTH_AT + 2)?,
            configuration: configuration.ok_or(DAMAGED)?.0.to_vec(),
            frames,
            shown,
        });
    }
    Err("it has no H.264 video with the tag avc1".to_owned())
}

fn read_movie(file: &mut (impl Read + Seek), length: u64) -> Result<Vec<u8>, String> {
    let mut read = |start: u64, count: u64| {
        let mut bytes = Vec::new();
        let done = file
            .seek(SeekFrom::Start(start))
            .and_then(|_| file.take(count).read_to_end(&mut bytes));
        done.map(|_| bytes).map_err(|cause| cause.to_string())
    };
    if read(4, 4)? != b"ftyp" {
        return Err("it is not an mp4 file".to_owned());
    }
    let mut start = 0;
    loop {
        let header = read(start, 16)?;
        let Some((name, contents)) = Body(&header).header(length - start) else {
            return Err("it is cut short, and has no whole index of frames".to_owned());
        };
        if name == b"moov" {
            return read(
                start + contents.start,
                (contents.end - contents.start).min(LONGEST_INDEX),
            );
        }
        start += contents.end;
    }
}

/// Frames lie end to end in chunks, and each run of chunks has so many in each.
fn frame_places(tables: Body<'_>, length: u64) -> Option<Vec<Range<u64>>> {
    let sizes = tables.find("stsz")?;
    let same_size = sizes.number(4, 4)?;
    let count = sizes.number(8, 4).filter(|&count| count <= length / 4)? as usize;
    let (chunks, bytes) = tables.find("stco").zip(Some(4)).or(tables.find("co64").zip(Some(8)))?;
    let runs = tables.find("stsc")?.pairs(12)?;
    let mut frames = Vec::new();
    for (number, chunk) in (1..).zip(chunks.entries(bytes)?) {
        let mut start = chunk.number(0, bytes)?;
        let &(_, in_each) = runs[..runs.partition_point(|run| run.0 <= number)].last()?;
        for _ in 0..(in_each as usize).min(count - frames.len()) {
            let size =
                if same_size > 0 { same_size } else { sizes.number(12 + 4 * frames.len(), 4)? };
            let end = start.checked_add(size)?;
            frames.push(start..end);
            start = end;
        }
    }
    (frames.len() == count).then_some(frames)
}

/// Whether the track's matrix leaves both axes as they are.
fn is_upright(track: Body<'_>) -> Option<bool> {
    let header = track.find("tkhd")?;
    let matrix = header.from(28 + 3 * header.time_bytes())?;
    let [a, b, c, d] = [0, 4, 12, 16].map(|at| matrix.number(at, 4).map(|value| value as i32));
    Some(a? >= 0 && d? >= 0 && b? == 0 && c? == 0)
}

/// The parts of the track's time that are shown. A clip that was cut without encoding it anew keeps
/// frames that only this hides.
fn edits(movie: Body<'_>, track: Body<'_>) -> Option<Vec<Range<i128>>> {
    let Some(list) = track.find("edts/elst") else { return Some(Vec::new()) };
    let bytes = list.time_bytes();
    let pause = u64::MAX >> (64 - 8 * bytes);
    let (own_ticks, movie_ticks) =
        (track.find("mdia/mdhd")?.timescale()?, movie.find("mvhd")?.timescale()?);
    let mut parts = Vec::new();
    for entry in list.entries(2 * bytes + 4)? {
        let (length, start) = (entry.number(0, bytes)?, entry.number(bytes, bytes)?);
        if start != pause {
            let end = i128::from(start) + i128::from(length) * own_ticks / movie_ticks;
            parts.push(start.into()..if length == 0 { i128::MAX } else { end });
        }
    }
    Some(parts)
}

/// Which of so many frames, in the order of display, lie within `times`.
fn frames_within(times: &Range<i128>, tables: Body<'_>, count: usize) -> Option<Range<usize>> {
    let each = |runs: Vec<(u64, u64)>| {
        runs.into_iter().flat_map(|(frames, value)| repeat_n(value, frames as usize))
    };
    let steps = each(tables.find("stts")?.pairs(8)?);
    let offsets = each(tables.find("ctts").map_or(Some(Vec::new()), |offsets| offsets.pairs(8))?);
    let mut decoded_at = 0;
    let mut shown_at = Vec::new();
    for (step, offset) in steps.zip(offsets.chain(repeat(0))).take(count) {
        shown_at.push(decoded_at + i128::from(offset as i32));
        decoded_at += i128::from(step);
    }
    let before = |limit: i128| shown_at.iter().filter(|&&time| time < limit).count();
    (shown_at.len() == count).then(|| before(times.start)..before(times.end))
}
