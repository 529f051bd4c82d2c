//! The task's settings, with every default filled in and checked.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use ferroseq_data::speech::{SpanLengths, SpanMasking};
use ferroseq_model::{HubertConfig, HubertKind, Resolver, Settings, refuse_recognition};
use serde_json::Value;

use crate::{Error, Result};

const WITHOUT_EFFECT: &str = "input_modality wav_input enable_padding dropout_features mask_min_space mask_channel_min_space \
    latent_temp log_keys attn_type depthwise_conv_kernel_size";
const WITHOUT_EFFECT_WITH_VIDEO: &str =
    "extractor_mode conv_feature_layers conv_bias skip_masked skip_nomask";
const UNSUPPORTED: [&str; 5] = [
    "no_mask_overlap",
    "no_mask_channel_overlap",
    "target_glu",
    "sub_encoder_layers",
    "resnet_weights",
];
const OF_RECOGNITION: [&str; 6] = [
    "fine_tuning",
    "single_target",
    "w2v_path",
    "freeze_finetune_updates",
    "final_dropout",
    "zero_infinity",
];

fn flag_of(key: &str) -> String {
    format!("--{}", key.replace('_', "-"))
}

/// Accepts the keys that change nothing, and says so if they are among the `flags`. Refuses those that
/// are not implemented.
pub(super) fn read_unimplemented(
    reader: &mut Resolver,
    kind: HubertKind,
    flags: &Settings,
) -> Result<()> {
    let with_video = if kind == HubertKind::AudioVisual { WITHOUT_EFFECT_WITH_VIDEO } else { "" };
    let mut idle = Vec::new();
    for key in WITHOUT_EFFECT.split_whitespace().chain(with_video.split_whitespace()) {
        if flags.contains(key) && reader.optional::<Value>(key)?.is_some() {
            idle.push(flag_of(key));
        }
    }
    if !idle.is_empty() {
        log::info!("no effect on {}: {}", kind.arch(), idle.join(" "));
    }
    if let Some(key) = OF_RECOGNITION.into_iter().find(|&key| reader.refuse(&[key]).is_err()) {
        return Err(refuse_recognition(flag_of(key)));
    }
    reader.refuse(&UNSUPPORTED)?;
    for key in UNSUPPORTED.into_iter().chain(OF_RECOGNITION).filter(|key| flags.contains(key)) {
        reader.optional::<Value>(key)?;
    }
    Ok(())
}

fn within(
    reader: &mut Resolver,
    key: &str,
    default: f64,
    allowed: RangeInclusive<f64>,
) -> Result<f64> {
    let number = reader.value(key, default)?;
    if allowed.contains(&number) {
        return Ok(number);
    }
    Err(Resolver::invalid(
        key,
        number,
        &format!("give a number from {} to {}", allowed.start(), allowed.end()),
    ))
}

/// The items of a list, which may be stored as one or as Python's text for one.
fn items(reader: &mut Resolver, key: &str) -> Result<Option<Vec<String>>> {
    let text = match reader.optional::<Value>(key)? {
        None => return Ok(None),
        Some(Value::String(text)) => text,
        Some(other) => other.to_string(),
    };
    let parts = text.split(|letter: char| "[](),'\"".contains(letter) || letter.is_whitespace());
    Ok(Some(parts.filter(|part| !part.is_empty()).map(str::to_owned).collect()))
}

/// The same for at most `most` numbers within `allowed`.
fn numbers(
    reader: &mut Resolver,
    key: &str,
    most: usize,
    allowed: RangeInclusive<f64>,
    help: &str,
) -> Result<Vec<f64>> {
    let items = items(reader, key)?.unwrap_or_default();
    let number = |item: &String| item.parse().ok().filter(|number| allowed.contains(number));
    let numbers = items.iter().map(number).collect::<Option<Vec<f64>>>();
    numbers
        .filter(|numbers| numbers.len() <= most)
        .ok_or_else(|| Resolver::invalid(key, items.join(","), help))
}

/// Which clips are used, and how much of each.
#[derive(Debug, Clone)]
pub(super) struct DataOptions {
    pub(super) label_folder: PathBuf,
    pub(super) label_rate: f64,
    pub(super) kept_sizes: RangeInclusive<usize>,
    pub(super) crop_limit: usize,
    pub(super) pads: bool,
    pub(super) crops_at_random: bool,
    pub(super) skips_faults: bool,
    pub(super) has_sound: bool,
    pub(super) has_video: bool,
    pub(super) augments_video: bool,
    pub(super) video_cache_bytes: usize,
    pub(super) noise: Option<NoiseOptions>,
}

#[derive(Debug, Clone)]
pub(super) struct NoiseOptions {
    pub(super) folder: PathBuf,
    pub(super) probability: f64,
    pub(super) count: usize,
    pub(super) ratio: RangeInclusive<f64>,
}

impl NoiseOptions {
    fn read(reader: &mut Resolver) -> Result<Option<Self>> {
        let folder = reader.optional::<String>("noise_wav")?;
        let probability = within(reader, "noise_prob", 0.0, 0.0..=1.0)?;
        let count = reader.size("noise_num", 1, 1..=1000)?;
        let help = "give decibels, as 5 or as a range from low to high such as (-5,10)";
        let ratio = match numbers(reader, "noise_snr", 2, -200.0..=200.0, help)?[..] {
            [low, high] if low > high => {
                return Err(Resolver::invalid("noise_snr", format!("({low},{high})"), help));
            }
            [low, high] => low..=high,
            [only] => only..=only,
            _ => 0.0..=0.0,
        };
        match folder {
            _ if probability == 0.0 => Ok(None),
            Some(folder) => Ok(Some(Self { folder: folder.into(), probability, count, ratio })),
            None => Err(Error::settings(
                format!("--noise-prob is {probability}, but there is no noise"),
                "name its folder with --noise-wav, or give --noise-prob 0",
            )),
        }
    }
}

impl DataOptions {
    pub(super) fn read(reader: &mut Resolver, kind: HubertKind, data: &Path) -> Result<Self> {
        let Some(label_rate) = reader.optional::<f64>("label_rate")?.filter(|&rate| rate > 0.0)
        else {
            return Err(Error::settings(
                "--label-rate must say how many labels a second has; -1, for transcripts, is fine-tuning for recognition, which is not supported",
                "it is 100 for labels of MFCCs, 50 for those of a HuBERT's layer, and 25 for those of an AV-HuBERT's",
            ));
        };
        let mut limit =
            |key: &str| Ok::<_, Error>(reader.optional::<usize>(key)?.unwrap_or(usize::MAX));
        let (longest, crop_limit) = match kind {
            HubertKind::Audio => (limit("max_keep_size")?, limit("max_sample_size")?),
            HubertKind::AudioVisual => (limit("max_sample_size")?, limit("max_trim_sample_size")?),
        };
        let mut options = Self {
            label_folder: reader
                .optional::<String>("label_dir")?
                .map_or(data.to_owned(), PathBuf::from),
            label_rate,
            kept_sizes: reader.optional("min_sample_size")?.unwrap_or(0)..=longest,
            crop_limit,
            pads: reader.value("pad_audio", false)?,
            crops_at_random: reader.value("random_crop", true)?,
            skips_faults: reader.value("skip_invalid_lines", false)?,
            has_sound: true,
            has_video: false,
            augments_video: false,
            video_cache_bytes: 0,
            noise: None,
        };
        if kind == HubertKind::AudioVisual {
            options.read_video(reader)?;
        }
        Ok(options)
    }

    fn read_video(&mut self, reader: &mut Resolver) -> Result<()> {
        let both = ["audio", "video"].map(str::to_owned);
        let modalities = items(reader, "modalities")?.unwrap_or(both.to_vec());
        if modalities.is_empty() || !modalities.iter().all(|name| both.contains(name)) {
            return Err(Resolver::invalid(
                "modalities",
                modalities.join(","),
                "give audio, video, or audio,video",
            ));
        }
        [self.has_sound, self.has_video] = both.map(|name| modalities.contains(&name));
        reader.record("modalities", modalities);
        self.augments_video = reader.value("image_aug", false)?;
        self.video_cache_bytes =
            reader.optional::<usize>("video_cache_mib")?.unwrap_or(1024).saturating_mul(1 << 20);
        self.noise = NoiseOptions::read(reader)?;
        Ok(())
    }
}

/// What the masks of frames hide.
#[derive(Debug, Clone, Copy)]
pub(super) enum FrameMasks {
    Features(SpanMasking),
    Inputs { sound: SpanMasking, video: SpanMasking, shows_other_clip: bool },
}

/// AV-HuBERT's dropout of a whole modality.
#[derive(Debug, Clone, Copy)]
pub(super) struct ModalityDropout {
    pub(super) rate: f64,
    pub(super) audio_share: f64,
}

/// All that is drawn for a batch.
#[derive(Debug, Clone, Copy)]
pub(super) struct DrawOptions {
    pub(super) frames: FrameMasks,
    pub(super) channels: SpanMasking,
    pub(super) layerdrop: f64,
    /// Only AV-HuBERT has it. That also draws for every layer, whatever the rate of LayerDrop.
    pub(super) modality_dropout: Option<ModalityDropout>,
}

/// The keys are `PREFIX_prob` and `PREFIX_length` with the `suffix`, and `PREFIX_selection` and `PREFIX_other`.
fn read_spans(
    reader: &mut Resolver,
    prefix: &str,
    suffix: &str,
    probability: f64,
) -> Result<SpanMasking> {
    let selections = [
        ("static", SpanLengths::Static),
        ("uniform", SpanLengths::Uniform),
        ("normal", SpanLengths::Normal),
        ("poisson", SpanLengths::Poisson),
    ];
    let length = reader.size(&format!("{prefix}_length{suffix}"), 10, 1..=1 << 16)?;
    Ok(SpanMasking {
        probability: within(reader, &format!("{prefix}_prob{suffix}"), probability, 0.0..=10.0)?,
        length,
        lengths: reader.choice(&format!("{prefix}_selection"), "static", &selections)?,
        other: within(reader, &format!("{prefix}_other"), 0.0, 0.0..=2.0 * length as f64)?,
    })
}

impl DrawOptions {
    pub(super) fn read(
        reader: &mut Resolver,
        kind: HubertKind,
        model: &HubertConfig,
    ) -> Result<Self> {
        const USUAL: f64 = 0.65;
        let channels = read_spans(reader, "mask_channel", "", 0.0)?;
        let layerdrop = reader.rate("encoder_layerdrop", 0.0)?;
        if kind == HubertKind::Audio {
            let frames = FrameMasks::Features(read_spans(reader, "mask", "", USUAL)?);
            return Ok(Self { frames, channels, layerdrop, modality_dropout: None });
        }
        let sound = read_spans(reader, "mask", "_audio", USUAL)?;
        let video = read_spans(reader, "mask", "_image", USUAL)?;
        let shows_other_clip = reader.choice(
            "selection_type",
            "same_other_seq",
            &[("same_other_seq", true), ("same_seq", false)],
        )?;
        if !model.masks_input() && sound != video {
            return Err(Error::settings(
                "--masking-type feature has one mask for sound and video, but their probabilities or lengths differ",
                "make --mask-prob-audio and --mask-prob-image equal, and --mask-length-audio and --mask-length-image",
            ));
        }
        Ok(Self {
            frames: if model.masks_input() {
                FrameMasks::Inputs { sound, video, shows_other_clip }
            } else {
                FrameMasks::Features(sound)
            },
            channels,
            layerdrop,
            modality_dropout: Some(ModalityDropout {
                rate: within(reader, "modality_dropout", 0.0, 0.0..=1.0)?,
                audio_share: within(reader, "audio_dropout", 0.0, 0.0..=1.0)?,
            }),
        })
    }

    pub(super) fn masks_any_frame(&self) -> bool {
        match self.frames {
            FrameMasks::Features(spans) => spans.probability > 0.0,
            FrameMasks::Inputs { sound, video, .. } => sound.probability + video.probability > 0.0,
        }
    }
}

/// The loss of the masked frames, or that of the others.
#[derive(Debug, Clone, Copy)]
pub(super) struct Term {
    pub(super) weight: f64,
    pub(super) is_measured: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct LossOptions {
    /// The masked frames', and then the others'.
    pub(super) terms: [Term; 2],
    pub(super) penalty_weight: f64,
}

impl LossOptions {
    pub(super) fn read(
        reader: &mut Resolver,
        kind: HubertKind,
        masks_any_frame: bool,
    ) -> Result<Self> {
        if reader.optional::<String>("criterion")?.is_some_and(|name| name == "ctc") {
            return Err(refuse_recognition("--criterion ctc"));
        }
        reader.choice("criterion", kind.arch(), &[(kind.arch(), ())])?;
        let mut term = |name: &str, default: f64| {
            let weight = within(reader, &format!("pred_{name}_weight"), default, 0.0..=1e6)?;
            let is_skipped =
                kind == HubertKind::Audio && reader.value(&format!("skip_{name}"), false)?;
            if is_skipped && weight > 0.0 {
                return Err(Error::settings(
                    format!("--skip-{name} leaves out frames whose loss has a weight"),
                    format!("leave it out, or give --pred-{name}-weight 0"),
                ));
            }
            Ok(Term { weight, is_measured: !is_skipped })
        };
        let terms @ [masked, unmasked] = [term("masked", 1.0)?, term("nomask", 0.0)?];
        if unmasked.weight == 0.0 && (masked.weight == 0.0 || !masks_any_frame) {
            return Err(Error::settings(
                "no frame has a loss: nothing is masked, or the masked frames have no weight",
                "raise --mask-prob and --pred-masked-weight above 0, or else --pred-nomask-weight",
            ));
        }
        let weights = numbers(reader, "loss_weights", 1, 0.0..=1e6, "give one weight, as in [10]")?;
        let penalty_weight = weights.first().copied().unwrap_or(0.0);
        reader.record("loss_weights", vec![penalty_weight]);
        Ok(Self { terms, penalty_weight })
    }
}

#[derive(Debug, Clone)]
pub(super) struct Options {
    pub(super) data: DataOptions,
    pub(super) draws: DrawOptions,
    pub(super) loss: LossOptions,
    /// `--fix-faults`.
    pub(super) fixes_faults: bool,
}
