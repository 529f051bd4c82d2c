//! Decoding H.264 mp4 files to grey frames, and cropping those.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use oxideav_core::{CodecId, Decoder, Frame, Packet, TimeBase};
use oxideav_h264::avcc::AvcDecoderConfigurationRecord;
use oxideav_h264::h264_decoder::H264CodecDecoder;

use super::grey::Planes;
use super::mp4::{Track, read_track};
use crate::{InputError, Result, check_cancelled};

/// The frames a second that AV-HuBERT takes.
pub const VIDEO_RATE: u32 = 25;
/// A larger picture is no crop of a mouth.
const LONGEST_SIDE: usize = 512;
/// Over an hour at 96 by 96.
const MOST_PIXELS: usize = 1 << 30;

/// What a file says of its video.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct VideoHeader {
    /// How many there are.
    pub frames: usize,
    /// In pixels.
    pub width: usize,
    /// Likewise.
    pub height: usize,
}

/// A clip's frames.
#[derive(Debug, Clone)]
pub struct Video {
    /// Their number and size.
    pub header: VideoHeader,
    /// Frame after frame in the order of display, and row after row.
    pub grey: Vec<u8>,
}

/// The square that a model sees of each frame.
#[derive(Debug, Clone, Copy)]
pub struct Crop {
    /// In pixels.
    pub side: usize,
    /// Its first row.
    pub top: usize,
    /// Its first column.
    pub left: usize,
    /// Whether left and right change places.
    pub is_mirrored: bool,
}

/// A file whose track and parameter sets have been read.
struct Opened {
    file: BufReader<File>,
    track: Track,
    subsampling: [usize; 2],
    has_colour: bool,
    is_full_range: bool,
}

fn unreadable(path: &Path, cause: impl Display) -> InputError {
    InputError::new(
        format!("{} cannot be decoded: {cause}", path.display()),
        "copy it again from its source, or convert it with `ffmpeg -i FILE -c:v libx264 -pix_fmt yuv444p NEW.mp4`",
    )
}

impl Opened {
    fn new(path: &Path) -> Result<Self> {
        let failure = |cause| InputError::io("read", path, &cause);
        let file = File::open(path).map_err(failure)?;
        let length = file.metadata().map_err(failure)?.len();
        let mut file = BufReader::new(file);
        let track = read_track(&mut file, length).map_err(|cause| unreadable(path, cause))?;
        let sequence = AvcDecoderConfigurationRecord::parse(&track.configuration)
            .and_then(|record| record.parsed_sps())
            .map_err(|cause| unreadable(path, cause))?;
        if sequence.bit_depth_luma_minus8 > 0 || sequence.bit_depth_chroma_minus8 > 0 {
            return Err(unreadable(path, "it has more than 8 bits to a sample"));
        }
        let (width, height) = sequence.cropped_dimensions();
        let Track { width: stated_width, height: stated_height, .. } = track;
        if [width as usize, height as usize] != [stated_width, stated_height] || width * height == 0
        {
            return Err(unreadable(path, "its container and its stream give different sizes"));
        }
        let frames = track.frames.len();
        if stated_width.max(stated_height) > LONGEST_SIDE
            || frames * stated_width * stated_height > MOST_PIXELS
        {
            return Err(InputError::new(
                format!(
                    "{} has {frames} frames of {width} by {height}; the limits are {LONGEST_SIDE} pixels a side and {MOST_PIXELS} in all",
                    path.display()
                ),
                "cut it into shorter clips, and crop them to the mouth: 96 by 96 is usual",
            ));
        }
        let signal =
            sequence.vui.as_ref().and_then(|usability| usability.video_signal_type.as_ref());
        let colours = signal.and_then(|signal| signal.colour_description.as_ref());
        if colours.is_some_and(|colours| colours.matrix_coefficients == 0) {
            return Err(unreadable(path, "it is coded as RGB, and not as YUV"));
        }
        Ok(Self {
            file,
            track,
            subsampling: match sequence.chroma_format_idc {
                3 => [1, 1],
                2 => [2, 1],
                _ => [2, 2],
            },
            has_colour: sequence.chroma_format_idc > 0,
            is_full_range: signal.is_some_and(|signal| signal.video_full_range_flag),
        })
    }

    fn header(&self) -> VideoHeader {
        let Track { width, height, ref shown, .. } = self.track;
        VideoHeader { frames: shown.len(), width, height }
    }

    /// Appends the frames that the decoder has finished.
    fn drain(
        &self,
        decoder: &mut H264CodecDecoder,
        grey: &mut Vec<u8>,
    ) -> std::result::Result<(), String> {
        let pixels = self.track.width * self.track.height;
        let chroma_samples = pixels / self.subsampling[0] / self.subsampling[1];
        loop {
            let frame = match decoder.receive_frame() {
                Ok(Frame::Video(frame)) => frame,
                Err(oxideav_core::Error::NeedMore | oxideav_core::Error::Eof) => return Ok(()),
                Ok(_) => continue,
                Err(cause) => return Err(cause.to_string()),
            };
            let plane = |index: usize, samples: usize| {
                let data = frame.planes.get(index).map(|plane| &plane.data[..]);
                data.filter(|data| data.len() == samples).ok_or("its frames change in size")
            };
            let chroma = || Ok::<_, &str>([plane(1, chroma_samples)?, plane(2, chroma_samples)?]);
            let planes = Planes {
                width: self.track.width,
                luma: plane(0, pixels)?,
                chroma: self.has_colour.then(chroma).transpose()?,
                subsampling: self.subsampling,
                is_full_range: self.is_full_range,
            };
            planes.append_grey(grey);
        }
    }
}

impl Video {
    /// Reads the headers, and makes sure that every frame lies within the file, without decoding any.
    pub fn probe(path: &Path) -> Result<VideoHeader> {
        Ok(Opened::new(path)?.header())
    }

    /// Decodes every frame that is shown.
    pub fn read(path: &Path) -> Result<Self> {
        let mut opened = Opened::new(path)?;
        let header = opened.header();
        let pixels = header.width * header.height;
        let coded = opened.track.frames.len();
        let mut grey = Vec::with_capacity(coded * pixels);
        let mut decoder = H264CodecDecoder::new(CodecId::new("h264"));
        decoder
            .consume_extradata(&opened.track.configuration)
            .map_err(|cause| unreadable(path, cause))?;
        for (index, place) in std::mem::take(&mut opened.track.frames).into_iter().enumerate() {
            check_cancelled()?;
            let mut bytes = vec![0; (place.end - place.start) as usize];
            (opened.file.seek(SeekFrom::Start(place.start)))
                .and_then(|_| opened.file.read_exact(&mut bytes))
                .map_err(|cause| InputError::io("read", path, &cause))?;
            let damaged = |cause: String| {
                unreadable(path, format!("frame {} is damaged ({cause})", index + 1))
            };
            let packet = Packet::new(0, TimeBase::new(1, VIDEO_RATE.into()), bytes);
            decoder.send_packet(&packet).map_err(|cause| damaged(cause.to_string()))?;
            // The decoder would go on without a slice, and leave a wrong picture.
            if decoder.decode_error_count() > 0 {
                return Err(damaged("a slice cannot be decoded".to_owned()));
            }
            opened.drain(&mut decoder, &mut grey).map_err(damaged)?;
        }
        decoder.flush().map_err(|cause| unreadable(path, cause))?;
        opened.drain(&mut decoder, &mut grey).map_err(|cause| unreadable(path, cause))?;
        if decoder.decode_error_count() > 0 || grey.len() != coded * pixels {
            let cause = format!("{} of its {} frames are whole", grey.len() / pixels, coded);
            return Err(unreadable(path, cause));
        }
        grey.truncate(opened.track.shown.end * pixels);
        grey.drain(..opened.track.shown.start * pixels);
        Ok(Self { header, grey })
    }

    /// Fills `picture` with the `crop` of one `frame`, each pixel as its entry in `levels`.
    pub fn crop_frame(&self, frame: usize, crop: Crop, levels: &[f32; 256], picture: &mut [f32]) {
        let VideoHeader { width, height, .. } = self.header;
        let rows = self.grey[(frame * height + crop.top) * width..].chunks(width);
        for (target, row) in picture.chunks_exact_mut(crop.side).zip(rows) {
            for (value, &grey) in target.iter_mut().zip(&row[crop.left..]) {
                *value = levels[usize::from(grey)];
            }
            if crop.is_mirrored {
                target.reverse();
            }
        }
    }
}

impl VideoHeader {
    /// The square of this `side` in the middle. It fails if the frames of the file at `path` are smaller.
    pub fn centre(&self, side: usize, path: &Path) -> Result<Crop> {
        let Self { width, height, .. } = *self;
        if width.min(height) < side {
            return Err(InputError::new(
                format!(
                    "{} is {width} by {height}, and the model takes {side} by {side}",
                    path.display()
                ),
                "crop the mouth at 96 by 96; a new model can be trained on less with --image-crop-size",
            ));
        }
        Ok(Crop { side, top: (height - side) / 2, left: (width - side) / 2, is_mirrored: false })
    }
}
