//! `SPLIT.tsv`: a root folder, and then a clip on each line.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::{AudioHeader, AudioSource, Video, VideoHeader};
use crate::{InputError, Lines, Result, check_cancelled, checksum};

const LAYOUT: &str = "after the root folder's line, each has a path and a number of samples, or an id, a video's path, \
    a sound's path, a number of frames and one of samples, with tabs between; `ferroseq speech manifest` writes one";

/// A line of a manifest.
#[derive(Debug, Clone)]
pub struct Clip {
    audio: Box<str>,
    video: Option<Box<str>>,
    /// What the line says of the sound's length.
    pub samples: usize,
    /// And of the video's, or 0 if it has none.
    pub frames: usize,
}

/// The clips of a split.
#[derive(Debug)]
pub struct Manifest {
    path: PathBuf,
    root: PathBuf,
    /// In the order of their lines.
    pub clips: Vec<Clip>,
}

impl Clip {
    fn parse(line: &str) -> std::result::Result<Self, String> {
        let count = |text: &str, what: &str| {
            text.trim()
                .parse::<u32>()
                .map(|count| count as usize)
                .map_err(|_| format!("{text:?} is no number of {what}"))
        };
        match line.trim().split('\t').collect::<Vec<_>>()[..] {
            [audio, samples] => Ok(Self {
                audio: audio.into(),
                video: None,
                samples: count(samples, "samples")?,
                frames: 0,
            }),
            [_, video, audio, frames, samples] => Ok(Self {
                audio: audio.into(),
                video: Some(video.into()),
                samples: count(samples, "samples")?,
                frames: count(frames, "frames")?,
            }),
            [""] => {
                Err("it is empty, so the labels after it might belong to other clips".to_owned())
            }
            ref columns => {
                Err(format!("it has {} columns between tabs, and not 2 or 5", columns.len()))
            }
        }
    }
}

impl Manifest {
    /// The file of a `split` in `folder`.
    pub fn path_of(folder: &Path, split: &str) -> PathBuf {
        folder.join(format!("{split}.tsv"))
    }

    /// Those of the usual splits that `folder` has one for.
    pub fn splits_in(folder: &Path) -> Vec<&'static str> {
        ["train", "valid", "test"]
            .into_iter()
            .filter(|split| Self::path_of(folder, split).exists())
            .collect()
    }

    /// If `folder` seems to have one for training, whether that has video. It reads two lines.
    pub fn peek(folder: &Path) -> Option<bool> {
        let mut lines = Lines::open(&Self::path_of(folder, "train")).ok()?;
        if lines.next()?.ok()?.trim().contains('\t') {
            return None;
        }
        Some(Clip::parse(&lines.next()?.ok()?).ok()?.video.is_some())
    }

    /// Reads one, but none of its clips.
    pub fn read(path: &Path) -> Result<Self> {
        let mut lines = Lines::open(path)?.collect::<Result<Vec<_>>>()?;
        while lines.pop_if(|line| line.trim().is_empty()).is_some() {}
        let faulty = |line: usize, cause: &str| {
            InputError::new(format!("{}, line {line}: {cause}", path.display()), LAYOUT)
        };
        let Some((root, listed)) = lines.split_first().filter(|(_, listed)| !listed.is_empty())
        else {
            return Err(InputError::new(format!("{} lists no clips", path.display()), LAYOUT));
        };
        let root = root.trim();
        if root.contains('\t') {
            return Err(faulty(1, "it should be the root folder, and has columns"));
        }
        let mut clips: Vec<Clip> = Vec::with_capacity(listed.len());
        for (line, text) in (2..).zip(listed) {
            let clip = Clip::parse(text).map_err(|cause| faulty(line, &cause))?;
            if clips.first().is_some_and(|first| first.video.is_some() != clip.video.is_some()) {
                return Err(faulty(line, "its columns are not those of line 2"));
            }
            clips.push(clip);
        }
        let mut manifest = Self { path: path.to_owned(), root: root.into(), clips };
        // fairseq takes a relative root from the current folder, but a data set that has been copied
        // means its own.
        if manifest.root.is_relative() && !manifest.audio(0).path().exists() {
            manifest.root = path.with_file_name("").join(root).components().collect();
        }
        Ok(manifest)
    }

    /// Where it was read from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// It changes with the clips and their order, but not with the root.
    pub fn checksum(&self) -> u32 {
        let values = self.clips.iter().flat_map(|clip| {
            let name = Path::new(&*clip.audio).file_name().unwrap_or_default().as_encoded_bytes();
            name.iter().map(|&byte| byte.into()).chain([clip.samples as u32])
        });
        checksum(values)
    }

    /// The sample rate of its first clip.
    pub fn first_rate(&self) -> Result<u32> {
        self.at_line(0, || Ok(self.audio(0).probe()?.rate))
    }

    /// Whether it is AV-HuBERT's kind.
    pub fn has_video(&self) -> bool {
        self.clips[0].video.is_some()
    }

    /// Fails unless it is.
    pub fn require_video(&self) -> Result<()> {
        if self.has_video() {
            return Ok(());
        }
        Err(InputError::new(
            format!("{} lists sound alone, and AV-HuBERT needs video", self.path.display()),
            LAYOUT,
        ))
    }

    /// The file and the line of a `clip`, for a message.
    pub fn place(&self, clip: usize) -> String {
        format!("{}, line {}", self.path.display(), clip + 2)
    }

    /// Where a clip's sound is.
    pub fn audio(&self, clip: usize) -> AudioSource {
        AudioSource::new(&self.root.join(&*self.clips[clip].audio))
    }

    /// Where its video is. The manifest must have video.
    pub fn video(&self, clip: usize) -> PathBuf {
        self.root.join(self.clips[clip].video.as_deref().unwrap_or_default())
    }

    fn check_sound(&self, clip: usize, found: AudioHeader, rate: u32) -> Result<()> {
        let source = self.audio(clip);
        source.check_rate(found.rate, rate)?;
        let listed = self.clips[clip].samples;
        // AV-HuBERT never reads this column, so a manifest for it may have too low a count.
        let found = if self.has_video() { found.samples.min(listed) } else { found.samples };
        check_count(source, found, listed, "samples")
    }

    fn check_frames(&self, clip: usize, found: VideoHeader, side: usize) -> Result<()> {
        let path = self.video(clip);
        found.centre(side, &path)?;
        check_count(path.display(), found.frames, self.clips[clip].frames, "frames")
    }

    fn at_line<T>(&self, clip: usize, read: impl FnOnce() -> Result<T>) -> Result<T> {
        read().map_err(|error| error.within(self.place(clip)))
    }

    /// Fails unless a clip's files are there, whole, and as long as its line says: its sound, if that is
    /// wanted at some `rate`, and its video, if a square of some `side` is.
    pub fn check_clip(&self, clip: usize, rate: Option<u32>, side: Option<usize>) -> Result<()> {
        self.at_line(clip, || {
            if let Some(rate) = rate {
                self.check_sound(clip, self.audio(clip).probe()?, rate)?;
            }
            let Some(side) = side else { return Ok(()) };
            self.check_frames(clip, Video::probe(&self.video(clip))?, side)
        })
    }

    /// The same for many `clips`, on all threads. The fault is the first among them.
    pub fn check_clips(
        &self,
        clips: impl IntoParallelIterator<Item = usize>,
        rate: Option<u32>,
        side: Option<usize>,
    ) -> Result<()> {
        let fault = |clip| check_cancelled().and_then(|()| self.check_clip(clip, rate, side)).err();
        clips.into_par_iter().find_map_first(fault).map_or(Ok(()), Err)
    }

    /// Decodes a clip's sound, with the same checks.
    pub fn read_audio(&self, clip: usize, rate: u32) -> Result<Vec<f32>> {
        self.at_line(clip, || {
            let audio = self.audio(clip).read()?;
            self.check_sound(
                clip,
                AudioHeader { rate: audio.rate, samples: audio.samples.len() },
                rate,
            )?;
            Ok(audio.samples)
        })
    }

    /// Decodes its video, with the same checks.
    pub fn read_video(&self, clip: usize, side: usize) -> Result<Video> {
        self.at_line(clip, || {
            let video = Video::read(&self.video(clip))?;
            self.check_frames(clip, video.header, side)?;
            Ok(video)
        })
    }
}

fn check_count(
    file: impl std::fmt::Display,
    found: usize,
    listed: usize,
    unit: &str,
) -> Result<()> {
    if found == listed {
        return Ok(());
    }
    Err(InputError::new(
        format!("{file} has {found} {unit}, but is listed with {listed}"),
        "if it has been cut, copy it again; otherwise make the manifest and the labels again",
    ))
}
