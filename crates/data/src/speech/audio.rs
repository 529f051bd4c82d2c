//! Reading WAV and FLAC files.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take};
use std::path::{Path, PathBuf};

use super::wav::{PlainWav, plain_wav};
use crate::{InputError, Result};

/// Some 18 hours at 16 kHz.
const MOST_SAMPLES: usize = 1 << 30;
const CONVERT: &str =
    "copy it again from its source, or convert it with `ffmpeg -i FILE -ar 16000 -ac 1 NEW.wav`";

/// A file of sound, or one that is stored within a zip file.
#[derive(Debug, Clone)]
pub struct AudioSource {
    path: PathBuf,
    /// Its first byte in that, and its length.
    member: Option<(u64, u64)>,
}

/// What a file says of its sound.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AudioHeader {
    /// Samples a second.
    pub rate: u32,
    /// Those of one channel.
    pub samples: usize,
}

/// A clip's sound.
#[derive(Debug, Clone)]
pub struct Audio {
    /// Samples a second.
    pub rate: u32,
    /// The mean of the channels, within 1 of 0.
    pub samples: Vec<f32>,
}

type Bytes = Take<BufReader<File>>;

enum Reader {
    /// With the bytes of a sample in all channels.
    Wav(hound::WavReader<PlainWav<BufReader<File>>>, u64),
    Flac(claxon::FlacReader<Bytes>),
}

impl Display for AudioSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.path.display())?;
        self.member.map_or(Ok(()), |(start, length)| write!(formatter, ":{start}:{length}"))
    }
}

impl AudioSource {
    /// `NAME.zip:OFFSET:LENGTH` is fairseq's name for a member that is not compressed.
    pub fn new(path: &Path) -> Self {
        let member = || {
            let (rest, length) = path.to_str()?.rsplit_once(':')?;
            let (archive, start) =
                rest.rsplit_once(':').filter(|(name, _)| name.ends_with(".zip"))?;
            Some(Self {
                path: archive.into(),
                member: Some((start.parse().ok()?, length.parse().ok()?)),
            })
        };
        member().unwrap_or_else(|| Self { path: path.to_owned(), member: None })
    }

    /// The file on the disk.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn unreadable(&self, cause: impl Display) -> InputError {
        InputError::new(format!("{self} cannot be decoded: {cause}"), CONVERT)
    }

    fn cut_short(&self, found: usize, stated: usize) -> InputError {
        InputError::new(
            format!("{self} is cut short: it has {found} of its {stated} samples"),
            "copy it again from its source",
        )
    }

    /// Its bytes, or only the `last` so many.
    fn bytes(&self, last: u64) -> Result<Bytes> {
        let open = || {
            let mut file = File::open(&self.path)?;
            let metadata = file.metadata()?;
            if metadata.is_dir() {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            let (start, length) = self.member.unwrap_or((0, metadata.len()));
            let length = length.min(metadata.len().saturating_sub(start));
            file.seek(SeekFrom::Start(start + length.saturating_sub(last)))?;
            Ok(BufReader::new(file).take(length.min(last)))
        };
        open().map_err(|cause: io::Error| InputError::io("read", &self.path, &cause))
    }

    fn open(&self) -> Result<Reader> {
        let mut bytes = self.bytes(u64::MAX)?;
        let failure = |cause| InputError::io("read", &self.path, &cause);
        // Taggers put ID3 before any format. Its size has seven bits to a byte.
        if let [b'I', b'D', b'3', _, _, _, a, b, c, d, ..] = *bytes.fill_buf().map_err(failure)? {
            let size = [a, b, c, d].into_iter().fold(0, |size, byte| size << 7 | u64::from(byte));
            io::copy(&mut bytes.by_ref().take(10 + size), &mut io::sink()).map_err(failure)?;
        }
        match bytes.fill_buf().map_err(failure)? {
            [b'R', b'I', b'F', b'F', ..] => self.open_wav(bytes),
            [b'f', b'L', b'a', b'C', ..] => claxon::FlacReader::new(bytes)
                .map(Reader::Flac)
                .map_err(|cause| self.unreadable(cause)),
            [b'R', b'F', b'6', b'4', ..] => Err(self.unreadable("it is RF64, and not plain WAV")),
            [] => Err(self.unreadable("it is empty")),
            _ => Err(self.unreadable("it is neither WAV nor FLAC")),
        }
    }

    fn open_wav(&self, bytes: Bytes) -> Result<Reader> {
        const OTHER_SAMPLES: &str = "its samples are neither plain integers nor floats of 32 bits";
        let (plain, each) = plain_wav(bytes).map_err(|cause| {
            self.unreadable(format!("its header is cut short or damaged ({cause})"))
        })?;
        match hound::WavReader::new(plain) {
            Ok(reader) if reader.spec().bits_per_sample <= 32 => Ok(Reader::Wav(reader, each)),
            Ok(_) | Err(hound::Error::Unsupported) => Err(self.unreadable(OTHER_SAMPLES)),
            Err(cause) => Err(self.unreadable(cause)),
        }
    }

    /// Reads the header, and makes sure that the file is as long as that says, without decoding it all.
    pub fn probe(&self) -> Result<AudioHeader> {
        match self.open()? {
            Reader::Wav(reader, each) => {
                let spec = reader.spec();
                let samples = reader.duration() as usize;
                let found = (reader.into_inner().get_ref().1.limit() / each) as usize;
                if found < samples {
                    return Err(self.cut_short(found, samples));
                }
                Ok(AudioHeader { rate: spec.sample_rate, samples })
            }
            Reader::Flac(reader) => {
                let info = reader.streaminfo();
                let samples = match info.samples {
                    Some(samples) if self.has_last_flac_frame(&info)? => samples as usize,
                    _ => self.read()?.samples.len(),
                };
                Ok(AudioHeader { rate: info.sample_rate, samples })
            }
        }
    }

    /// Whether a frame near the file's end has sound checksums, and ends where the stream should.
    fn has_last_flac_frame(&self, info: &claxon::metadata::StreamInfo) -> Result<bool> {
        const FIXED_BLOCKS: [u8; 2] = [0xFF, 0xF8];
        let mut tail = Vec::new();
        (self.bytes(info.max_frame_size.unwrap_or(1 << 16).into())?.read_to_end(&mut tail))
            .map_err(|cause| InputError::io("read", &self.path, &cause))?;
        let is_last = |start: usize| {
            let mut frames = claxon::frame::FrameReader::new(io::Cursor::new(&tail[start..]));
            let Ok(Some(block)) = frames.read_next_or_eof(Vec::new()) else { return false };
            // claxon's time is the frame's number times its own length, which is shorter in the last.
            let length = u64::from(block.duration());
            Some(block.time() / length * u64::from(info.max_block_size) + length) == info.samples
        };
        Ok(memchr::memmem::rfind_iter(&tail, &FIXED_BLOCKS).any(is_last))
    }

    /// Decodes it.
    pub fn read(&self) -> Result<Audio> {
        let (rate, channels, stated, (values, fault)) = match self.open()? {
            Reader::Wav(mut reader, _) => {
                let spec = reader.spec();
                let stated = Some(reader.duration().into());
                self.check_length(stated)?;
                let decoded = match spec.sample_format {
                    hound::SampleFormat::Float => {
                        until_fault(reader.samples::<f32>(), |value| value)
                    }
                    hound::SampleFormat::Int => {
                        until_fault(reader.samples::<i32>(), scaled(spec.bits_per_sample.into()))
                    }
                };
                (spec.sample_rate, spec.channels.into(), stated, decoded)
            }
            Reader::Flac(mut reader) => {
                let info = reader.streaminfo();
                self.check_length(info.samples)?;
                let decoded = until_fault(reader.samples(), scaled(info.bits_per_sample));
                (info.sample_rate, info.channels as usize, info.samples, decoded)
            }
        };
        let found = values.len() / channels;
        match (stated, fault) {
            // Whatever follows the last sample, such as a tag, is no part of the sound.
            (Some(stated), _) if found as u64 >= stated => {}
            (Some(stated), Some(cause)) => {
                return Err(self.unreadable(format!(
                    "it is cut short or damaged after {found} of its {stated} samples ({cause})"
                )));
            }
            (Some(stated), None) => return Err(self.cut_short(found, stated as usize)),
            (None, Some(cause)) => return Err(self.unreadable(cause)),
            (None, None) => {}
        }
        if let Some(index) = values.iter().position(|value| !value.is_finite()) {
            return Err(self.unreadable(format!("sample {} is not a number", index / channels + 1)));
        }
        let mean = |frame: &[f32]| frame.iter().sum::<f32>() / channels as f32;
        let samples =
            if channels == 1 { values } else { values.chunks_exact(channels).map(mean).collect() };
        Ok(Audio { rate, samples })
    }

    /// The samples, which must have this `rate`.
    pub fn read_at(&self, rate: u32) -> Result<Vec<f32>> {
        let audio = self.read()?;
        self.check_rate(audio.rate, rate)?;
        Ok(audio.samples)
    }

    /// Fails unless the rate that was `found` is the one that is `wanted`.
    pub fn check_rate(&self, found: u32, wanted: u32) -> Result<()> {
        if found == wanted {
            return Ok(());
        }
        Err(InputError::new(
            format!("{self} has a sample rate of {found} Hz, but {wanted} Hz is needed"),
            format!(
                "resample it with `ffmpeg -i FILE -ar {wanted} NEW.wav`; a new HuBERT can be trained at another rate with --sample-rate"
            ),
        ))
    }

    fn check_length(&self, stated: Option<u64>) -> Result<()> {
        match stated {
            Some(samples) if samples > MOST_SAMPLES as u64 => Err(InputError::new(
                format!("{self} claims {samples} samples, and the limit is {MOST_SAMPLES}"),
                "cut it into shorter clips",
            )),
            _ => Ok(()),
        }
    }
}

/// From integers of so many `bits` to within 1 of 0.
fn scaled(bits: u32) -> impl Fn(i32) -> f32 {
    let scale = 0.5f32.powi(bits as i32 - 1);
    move |value| value as f32 * scale
}

/// The samples up to the first that cannot be decoded, and why that cannot.
fn until_fault<T, E: Display>(
    samples: impl Iterator<Item = std::result::Result<T, E>>,
    convert: impl Fn(T) -> f32,
) -> (Vec<f32>, Option<String>) {
    let mut values = Vec::new();
    for sample in samples {
        match sample {
            Ok(sample) => values.push(convert(sample)),
            Err(cause) => return (values, Some(cause.to_string())),
        }
    }
    (values, None)
}

/// Brings `values` to mean 0 and variance 1, as a layer norm without weights does.
pub fn standardize(values: &mut [f32]) {
    let count = values.len() as f64;
    let mean = values.iter().map(|&value| f64::from(value)).sum::<f64>() / count;
    let squares: f64 = values.iter().map(|&value| (f64::from(value) - mean).powi(2)).sum();
    let scale = (squares / count + 1e-5).sqrt().recip();
    for value in values {
        *value = ((f64::from(*value) - mean) * scale) as f32;
    }
}
