//! Finding an mp4 file's H.264 track.
//!
//! `re_mp4` parses the boxes. Its own list of samples panics on tables that disagree, so the places of
//! the frames are worked out here.

use std::io::{self, Read, Seek, SeekFrom};
use std::iter::{repeat, repeat_n};
use std::ops::Range;

use re_mp4::{BoxHeader, BoxType, MoovBox, ReadBox, StblBox, StsdBoxContent, TrakBox, skip_box};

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

/// The first H.264 track of a file of this `length`, or else why there is none.
pub(super) fn read_track(file: &mut (impl Read + Seek), length: u64) -> Result<Track, String> {
    let movie = read_movie(file, length)?;
    if movie.mvex.is_some() {
        return Err("it is a fragmented mp4 file".to_owned());
    }
    for track in &movie.traks {
        let tables = &track.mdia.minf.stbl;
        let StsdBoxContent::Avc1(description) = &tables.stsd.contents else { continue };
        let frames = frame_places(tables, length).ok_or("its tables of frames do not agree")?;
        let whole = frames.iter().filter(|frame| frame.end <= length).count();
        if whole < frames.len() {
            return Err(format!("it is cut short, and has {whole} of its {} frames", frames.len()));
        }
        let matrix = &track.tkhd.matrix;
        if matrix.a < 0 || matrix.d < 0 || matrix.b != 0 || matrix.c != 0 {
            return Err("it is to be shown turned or mirrored".to_owned());
        }
        return Ok(Track {
            shown: shown_frames(track, frames.len(), movie.mvhd.timescale)?,
            width: description.width.into(),
            height: description.height.into(),
            configuration: description.avcc.raw.clone(),
            frames,
        });
    }
    Err("it has no H.264 video with the tag avc1".to_owned())
}

/// `re_mp4` reads a box that claims no size for ever. A sound index has far fewer seeks than bytes.
struct Rationed<R> {
    file: R,
    seeks_left: u64,
}

impl<R: Read> Read for Rationed<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.file.read(bytes)
    }
}

impl<R: Seek> Seek for Rationed<R> {
    fn seek(&mut self, place: SeekFrom) -> io::Result<u64> {
        self.seeks_left =
            self.seeks_left.checked_sub(1).ok_or_else(|| io::Error::other("a box has no size"))?;
        self.file.seek(place)
    }
}

fn read_movie(file: &mut (impl Read + Seek), length: u64) -> Result<MoovBox, String> {
    let mut is_mp4 = false;
    while let Ok(BoxHeader { name, size }) = BoxHeader::read(file) {
        is_mp4 |= name == BoxType::FtypBox;
        if !is_mp4 || size < re_mp4::HEADER_SIZE || size > length {
            break;
        }
        if name == BoxType::MoovBox {
            return MoovBox::read_box(&mut Rationed { file, seeks_left: size }, size)
                .map_err(|cause| format!("its index of frames is cut short or damaged ({cause})"));
        }
        skip_box(file, size).map_err(|cause| cause.to_string())?;
    }
    Err(if is_mp4 {
        "it is cut short, and has no index of frames"
    } else {
        "it is not an mp4 file"
    }
    .to_owned())
}

/// Frames lie end to end in chunks, and each run of chunks has so many in each.
fn frame_places(tables: &StblBox, length: u64) -> Option<Vec<Range<u64>>> {
    let count = tables.stsz.sample_count as usize;
    if count as u64 > length {
        return None;
    }
    let chunks: Vec<u64> = match (&tables.stco, &tables.co64) {
        (Some(short), _) => short.entries.iter().map(|&start| start.into()).collect(),
        (None, long) => long.as_ref()?.entries.clone(),
    };
    let runs = &tables.stsc.entries;
    let mut frames = Vec::new();
    for (number, mut start) in (1..).zip(chunks) {
        let run = runs[..runs.partition_point(|run| run.first_chunk <= number)].last()?;
        for _ in 0..(run.samples_per_chunk as usize).min(count - frames.len()) {
            let size = match tables.stsz.sample_size {
                0 => *tables.stsz.sample_sizes.get(frames.len())?,
                same => same,
            };
            let end = start.checked_add(size.into())?;
            frames.push(start..end);
            start = end;
        }
    }
    (frames.len() == count).then_some(frames)
}

/// A clip that was cut without encoding it anew keeps frames that its edit list hides, as ffmpeg does.
fn shown_frames(
    track: &TrakBox,
    count: usize,
    movie_timescale: u32,
) -> Result<Range<usize>, String> {
    let is_a_pause = |start: u64| [u64::MAX, u32::MAX.into()].contains(&start);
    let lists = track.edts.iter().flat_map(|edits| &edits.elst);
    let edits: Vec<_> =
        lists.flat_map(|list| &list.entries).filter(|edit| !is_a_pause(edit.media_time)).collect();
    let edit = match edits[..] {
        [] => return Ok(0..count),
        [edit] => edit,
        _ => return Err("its edit list joins several parts".to_owned()),
    };
    let tables = &track.mdia.minf.stbl;
    let steps = tables
        .stts
        .entries
        .iter()
        .flat_map(|run| repeat_n(run.sample_delta, run.sample_count as usize));
    let runs = tables.ctts.iter().flat_map(|offsets| &offsets.entries);
    let offsets = runs
        .flat_map(|run| repeat_n(run.sample_offset, run.sample_count as usize))
        .chain(repeat(0));
    let mut decoded_at = 0;
    let mut times = Vec::new();
    for (step, offset) in steps.zip(offsets).take(count) {
        times.push(decoded_at + i128::from(offset));
        decoded_at += i128::from(step);
    }
    let start = i128::from(edit.media_time);
    let length = i128::from(edit.segment_duration) * i128::from(track.mdia.mdhd.timescale)
        / i128::from(movie_timescale.max(1));
    let before = |limit: i128| times.iter().filter(|&&time| time < limit).count();
    let shown = before(start)..if length == 0 { count } else { before(start + length) };
    if times.len() < count || shown.is_empty() {
        return Err("its edit list shows no frames, or their times are damaged".to_owned());
    }
    Ok(shown)
}
