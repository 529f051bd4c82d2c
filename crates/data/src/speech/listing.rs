//! Writing manifests from a folder of clips.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::{AudioSource, FILTER_BANK_RATE, Manifest, VIDEO_RATE, Video};
use crate::{
    AtomicFile, InputError, Result, advance_progress, check_cancelled, shuffle, start_progress,
};

const SOUND_ENDINGS: [&str; 2] = ["wav", "flac"];

/// Which manifests the clips go to.
#[derive(Debug, Clone, Copy)]
pub enum Splitting<'a> {
    /// All to the one of this name.
    One(&'a str),
    /// To `train`, but for this `percent` that go to `valid`.
    HeldOut {
        /// At least one clip does, unless this is 0.
        percent: f64,
        /// Decides which.
        seed: u32,
    },
}

/// The clips beneath a folder, as the lines of a manifest.
#[derive(Debug)]
pub struct Listing {
    root: String,
    lines: Vec<String>,
    /// That of all their sound.
    pub rate: u32,
    /// Their length together.
    pub seconds: f64,
}

/// A clip that has been probed.
struct Listed {
    line: String,
    sound: PathBuf,
    rate: u32,
    samples: usize,
    frames: Option<usize>,
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension()
        .is_some_and(|own| endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)))
}

/// The files beneath `folder` in the order of their paths, but for hidden ones.
fn files_beneath(
    folder: &Path,
    seen: &mut BTreeSet<PathBuf>,
    files: &mut Vec<PathBuf>,
) -> Result<()> {
    check_cancelled()?;
    let failure = |cause| InputError::io("read the folder", folder, &cause);
    if !seen.insert(folder.canonicalize().map_err(failure)?) {
        return Ok(());
    }
    let entries = std::fs::read_dir(folder).map_err(failure)?;
    let mut paths = entries
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()
        .map_err(failure)?;
    paths.retain(|path| !path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"."));
    paths.sort();
    for path in paths {
        if path.is_dir() {
            files_beneath(&path, seen, files)?;
        } else {
            files.push(path);
        }
    }
    Ok(())
}

/// A path as a manifest's column.
fn column(path: &Path) -> Result<&str> {
    let is_plain = |text: &&str| !text.contains(['\t', '\n', '\r']) && text.trim() == *text;
    path.to_str().filter(is_plain).ok_or_else(|| {
        InputError::new(
            format!("{path:?} cannot stand in a manifest"),
            "rename it, so that it is UTF-8 and has no tab, no line break and no space at either end",
        )
    })
}

fn absolute(folder: &Path) -> Result<PathBuf> {
    folder.canonicalize().map_err(|cause| InputError::io("read the folder", folder, &cause))
}

impl Listed {
    fn of_sound(root: &Path, sound: &Path) -> Result<Self> {
        let header = AudioSource::new(sound).probe()?;
        let line =
            format!("{}\t{}", column(sound.strip_prefix(root).unwrap_or(sound))?, header.samples);
        Ok(Self {
            line,
            sound: sound.to_owned(),
            rate: header.rate,
            samples: header.samples,
            frames: None,
        })
    }

    /// AV-HuBERT joins no root to a sound's path, so both are whole.
    fn of_video(root: &Path, video: &Path, sounds: &Path) -> Result<Self> {
        let name = video.strip_prefix(root).unwrap_or(video);
        let endings =
            SOUND_ENDINGS.iter().flat_map(|&ending| [ending.to_owned(), ending.to_uppercase()]);
        let choices: Vec<_> =
            endings.map(|ending| sounds.join(name).with_extension(ending)).collect();
        let Some(sound) = choices.iter().find(|sound| sound.exists()) else {
            return Err(InputError::new(
                format!("{} has no sound at {}", video.display(), choices[0].display()),
                "name the folder of the sound with --audio-dir, or add --audio-only to leave the videos out",
            ));
        };
        let listed = Self::of_sound(root, sound)?;
        AudioSource::new(sound).check_rate(listed.rate, FILTER_BANK_RATE)?;
        let frames = Video::probe(video)?.frames;
        let id = name.with_extension("");
        let line = format!(
            "{}\t{}\t{}\t{frames}\t{}",
            column(&id)?,
            column(video)?,
            column(sound)?,
            listed.samples
        );
        Ok(Self { line, frames: Some(frames), ..listed })
    }

    fn seconds(&self) -> f64 {
        self.samples as f64 / f64::from(self.rate.max(1))
    }
}

impl Listing {
    /// Lists the mp4 files beneath `folder`, each with the sound of the same name there or beneath
    /// `sounds`. If there are none, or it `is_audio_only`, it lists the WAV and FLAC files.
    pub fn of(folder: &Path, sounds: Option<&Path>, is_audio_only: bool) -> Result<Self> {
        let root = absolute(folder)?;
        let mut files = Vec::new();
        files_beneath(&root, &mut BTreeSet::new(), &mut files)?;
        let has_video = sounds.is_some()
            || !is_audio_only && files.iter().any(|file| has_ending(file, &["mp4"]));
        files.retain(|file| has_ending(file, if has_video { &["mp4"] } else { &SOUND_ENDINGS }));
        let sounds = absolute(sounds.unwrap_or(folder))?;

        start_progress(files.len(), "clip");
        let mut clips = Vec::with_capacity(files.len());
        for some in files.chunks(256) {
            check_cancelled()?;
            let probe = |file: &PathBuf| {
                if has_video {
                    Listed::of_video(&root, file, &sounds)
                } else {
                    Listed::of_sound(&root, file)
                }
            };
            for clip in some.par_iter().map(probe).collect::<Vec<_>>() {
                clips.push(clip?);
            }
            advance_progress(some.len());
        }
        let Some(first) = clips.first() else {
            return Err(InputError::new(
                format!(
                    "{} has no {} files",
                    folder.display(),
                    if has_video { "mp4" } else { "WAV, FLAC or mp4" }
                ),
                "name the folder of the clips; unpack an archive, and convert other formats with ffmpeg",
            ));
        };
        if let Some(other) = clips.iter().find(|clip| clip.rate != first.rate) {
            return Err(InputError::new(
                format!(
                    "{} has a sample rate of {} Hz, and {} one of {} Hz",
                    first.sound.display(),
                    first.rate,
                    other.sound.display(),
                    other.rate
                ),
                "bring all to one rate with `ffmpeg -i FILE -ar 16000 NEW.wav`",
            ));
        }
        warn_of_other_frame_rates(&clips);
        Ok(Self {
            root: if has_video { "/" } else { column(&root)? }.to_owned(),
            rate: first.rate,
            seconds: clips.iter().map(Listed::seconds).sum(),
            lines: clips.into_iter().map(|clip| clip.line).collect(),
        })
    }

    /// Writes the manifests into `folder`, where they replace only others. Returns each one's path
    /// and its number of clips.
    pub fn write(&self, folder: &Path, splitting: Splitting<'_>) -> Result<Vec<(PathBuf, usize)>> {
        let mut order: Vec<usize> = (0..self.lines.len()).collect();
        let splits = match splitting {
            Splitting::One(name) => vec![(name, order)],
            Splitting::HeldOut { percent, seed } => {
                shuffle(&mut order, seed);
                let held_out = (order.len() as f64 * percent / 100.0).ceil() as usize;
                let valid = order.split_off(order.len() - held_out.min(order.len() - 1));
                vec![("train", order), ("valid", valid)]
            }
        };
        let mut files = Vec::new();
        let mut written = Vec::new();
        for (name, mut clips) in splits {
            let path = Manifest::path_of(folder, name);
            if clips.is_empty() {
                if path.exists() {
                    log::warn!(
                        "{} is left as it was, though its clips may now be trained on",
                        path.display()
                    );
                }
                continue;
            }
            clips.sort_unstable();
            let mut text = format!("{}\n", self.root);
            for &clip in &clips {
                let _ = writeln!(text, "{}", self.lines[clip]);
            }
            let mut file = AtomicFile::with_contents(&path, text.as_bytes())?;
            if path.exists() && file.would_change()? {
                if Manifest::read(&path).is_err() {
                    return Err(InputError::settings(
                        format!("{} is a file of another kind, and would be lost", path.display()),
                        "choose another folder for --out, or move that file away",
                    ));
                }
                log::warn!(
                    "{} has changed, so any features or labels of it must be made again",
                    path.display()
                );
            }
            files.push(file);
            written.push((path, clips.len()));
        }
        AtomicFile::commit_all(files)?;
        Ok(written)
    }
}

fn warn_of_other_frame_rates(clips: &[Listed]) {
    let is_out_of_step = |clip: &&Listed| {
        clip.frames.is_some_and(|frames| {
            (frames as f64 / f64::from(VIDEO_RATE) - clip.seconds()).abs() >= 0.1
        })
    };
    let mut out_of_step = clips.iter().filter(is_out_of_step);
    if let Some(first) = out_of_step.next() {
        log::warn!(
            "{} lasts {:.2} s, and its video has {} frames, which are taken for {VIDEO_RATE} a second; clips that are so out of step: {}",
            first.sound.display(),
            first.seconds(),
            first.frames.unwrap_or(0),
            1 + out_of_step.count()
        );
    }
}
