//! Features between the steps of making labels, as the originals keep them: `SPLIT_SHARD_COUNT.npy`
//! has all frames as f32 rows, and the `.len` beside it has each clip's number of them.
//! Ours also have a `.json`, which says of what they are.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::{AtomicFile, ErrorKind, InputError, Lines, Result};

const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
/// With the magic and the length. It is written last, so it has room for any shape.
const HEADER_BYTES: usize = 128;
const AGAIN: &str = "write them again with `ferroseq speech features`";

fn shard_path(folder: &Path, split: &str, shard: usize, shards: usize) -> PathBuf {
    folder.join(format!("{split}_{shard}_{shards}.npy"))
}

/// What some features were computed from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// Which they are, in words.
    pub features: String,
    /// The manifest's checksum.
    pub manifest: u32,
}

impl Origin {
    fn of_shard(shard: &Path) -> Result<Option<Self>> {
        let path = shard.with_extension("json");
        if !path.exists() {
            return Ok(None);
        }
        let parsed = serde_json::from_str(&Lines::open(&path)?.read_all()?);
        parsed.map_err(|cause| InputError::new(format!("{}: {cause}", path.display()), AGAIN))
    }
}

/// A shard that is being written.
#[derive(Debug)]
pub struct FeatureWriter {
    frames: AtomicFile,
    lengths: AtomicFile,
    width: usize,
    rows: usize,
}

impl FeatureWriter {
    /// Starts one of so many `shards`, with rows of this `width`.
    pub fn create(
        folder: &Path,
        split: &str,
        [shard, shards]: [usize; 2],
        width: usize,
    ) -> Result<Self> {
        let path = shard_path(folder, split, shard, shards);
        Ok(Self {
            frames: AtomicFile::with_contents(&path, &[0; HEADER_BYTES])?,
            lengths: AtomicFile::create(&path.with_extension("len"))?,
            width,
            rows: 0,
        })
    }

    /// Adds the next clip's rows.
    pub fn add(&mut self, values: &[f32]) -> Result<()> {
        self.rows += values.len() / self.width;
        self.lengths.write(format!("{}\n", values.len() / self.width).as_bytes())?;
        self.frames.write(
            values.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>().as_flattened(),
        )
    }

    /// Gives the files their names. Returns the path of the frames, and their number.
    pub fn commit(mut self, origin: Option<&Origin>) -> Result<(PathBuf, usize)> {
        let Self { rows, width, .. } = self;
        let length = HEADER_BYTES - MAGIC.len() - 2;
        let fields =
            format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {width}), }}");
        let header = format!("{fields:0$}\n", length - 1);
        self.frames
            .overwrite(0, &[MAGIC, &(length as u16).to_le_bytes(), header.as_bytes()].concat())?;
        let path = self.frames.path().to_owned();
        let origin = format!("{}\n", serde_json::json!(origin));
        let origin = AtomicFile::with_contents(&path.with_extension("json"), origin.as_bytes())?;
        AtomicFile::commit_all(vec![self.frames, self.lengths, origin])?;
        Ok((path, rows))
    }
}

/// Where a clip's rows lie.
#[derive(Debug)]
struct Place {
    shard: usize,
    start: u64,
    rows: usize,
}

/// All shards of a split.
#[derive(Debug)]
pub struct FeatureFiles {
    paths: Vec<PathBuf>,
    clips: Vec<Place>,
    /// The values of a frame.
    pub width: usize,
    /// fairseq's files do not say.
    pub origin: Option<Origin>,
}

/// The number of shards that the names in `folder` give a `split`.
fn count_shards(folder: &Path, split: &str) -> Result<usize> {
    let entries = std::fs::read_dir(folder)
        .map_err(|cause| InputError::io("read the folder", folder, &cause))?;
    let count_of = |entry: std::fs::DirEntry| {
        let name = entry.file_name();
        let (shard, count) = name
            .to_str()?
            .strip_prefix(split)?
            .strip_prefix('_')?
            .strip_suffix(".npy")?
            .split_once('_')?;
        shard.parse::<usize>().and(count.parse::<usize>()).ok().filter(|&count| count > 0)
    };
    let counts: std::collections::BTreeSet<usize> =
        entries.flatten().filter_map(count_of).collect();
    match Vec::from_iter(counts)[..] {
        [count] => Ok(count),
        [] => {
            Err(InputError::new(format!("{} has no features of {split}", folder.display()), AGAIN)
                .with_kind(ErrorKind::NotFound))
        }
        ref several => Err(InputError::new(
            format!(
                "{} has the features of {split} in {several:?} shards at once",
                folder.display()
            ),
            "remove the older ones",
        )),
    }
}

/// The byte at which a `.npy` file's values start, and its rows and their width.
fn read_header(path: &Path) -> Result<(u64, [usize; 2])> {
    let failure = |cause| InputError::io("read", path, &cause);
    let file = File::open(path).map_err(failure)?;
    let size = file.metadata().map_err(failure)?.len();
    let mut start = Vec::new();
    file.take(1 << 12).read_to_end(&mut start).map_err(failure)?;
    let parse = || {
        let (length, rest) = start.strip_prefix(MAGIC)?.split_first_chunk()?;
        let header = std::str::from_utf8(rest.get(..u16::from_le_bytes(*length).into())?).ok()?;
        let fields =
            Regex::new(r"'descr': '<f4', 'fortran_order': False, 'shape': \((\d+), ([1-9]\d*)\)")
                .ok()?;
        let (_, [rows, width]) = fields.captures(header)?.extract();
        Some((
            (MAGIC.len() + 2 + header.len()) as u64,
            [rows.parse::<u32>().ok()?, width.parse().ok()?],
        ))
    };
    let faulty = |cause: &str| InputError::new(format!("{} {cause}", path.display()), AGAIN);
    let (first, [rows, width]) =
        parse().ok_or_else(|| faulty("is not a NumPy matrix of float32 rows"))?;
    if (size - first) / 4 < u64::from(rows) * u64::from(width) {
        return Err(faulty("is cut short"));
    }
    Ok((first, [rows as usize, width as usize]))
}

impl FeatureFiles {
    /// Opens and checks those of a `split` in `folder`.
    pub fn open(folder: &Path, split: &str) -> Result<Self> {
        let shards = count_shards(folder, split)?;
        let mut files = Self { paths: Vec::new(), clips: Vec::new(), width: 0, origin: None };
        for shard in 0..shards {
            let path = shard_path(folder, split, shard, shards);
            let (first, [rows, width]) = read_header(&path)?;
            if shard > 0 && width != files.width {
                let message = format!(
                    "{} has rows of {width}, and the first shard of {}",
                    path.display(),
                    files.width
                );
                return Err(InputError::new(message, AGAIN));
            }
            let origin = Origin::of_shard(&path)?;
            if shard > 0 && origin != files.origin {
                let message = format!(
                    "{} has other features than the first shard, or those of other clips",
                    path.display()
                );
                return Err(InputError::new(message, AGAIN));
            }
            files.origin = origin;
            let lengths = path.with_extension("len");
            let mut counted = 0;
            for (number, line) in (1..).zip(Lines::open(&lengths)?.read_all()?.trim_end().lines()) {
                let rows = line.trim().parse::<u32>().map_err(|_| {
                    InputError::new(
                        format!(
                            "{}, line {number}: {line:?} is no number of frames",
                            lengths.display()
                        ),
                        AGAIN,
                    )
                })? as usize;
                files.clips.push(Place {
                    shard,
                    start: first + 4 * (counted * width) as u64,
                    rows,
                });
                counted += rows;
            }
            if counted != rows {
                let message = format!(
                    "{} counts {counted} frames, but {} has {rows}",
                    lengths.display(),
                    path.display()
                );
                return Err(InputError::new(message, AGAIN));
            }
            files.width = width;
            files.paths.push(path);
        }
        Ok(files)
    }

    /// The number of clips.
    pub fn count(&self) -> usize {
        self.clips.len()
    }

    /// The rows of one.
    pub fn read(&self, clip: usize) -> Result<Vec<f32>> {
        let Place { shard, start, rows } = self.clips[clip];
        let path = &self.paths[shard];
        let mut bytes = vec![0; 4 * rows * self.width];
        let mut read = || {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(start))?;
            file.read_exact(&mut bytes)
        };
        read().map_err(|cause| InputError::io("read", path, &cause))?;
        let values: Vec<f32> =
            bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
        if !values.iter().all(|value| value.is_finite()) {
            return Err(InputError::new(
                format!("{}: clip {} is not finite", path.display(), clip + 1),
                AGAIN,
            ));
        }
        Ok(values)
    }
}
