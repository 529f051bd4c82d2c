//! The originals' keys, as flags. What is not given takes its default where it is read.

use clap::builder::BoolishValueParser;
use clap::{Arg, Args};
use serde::Serialize;

/// `--name` is true, and `--name=false` overrules a recipe or the model that a run starts from.
fn as_switch(flag: Arg) -> Arg {
    if flag.get_value_parser().type_id() != std::any::TypeId::of::<bool>() {
        return flag;
    }
    let flag = flag
        .value_parser(BoolishValueParser::new())
        .value_name("BOOL")
        .hide_possible_values(true)
        .num_args(0..=1);
    if flag.get_id() == "random_crop" {
        // fairseq's switch for what is on by default turns it off.
        flag.default_missing_value("false")
    } else {
        flag.default_missing_value("true").require_equals(true)
    }
}

/// So that a checkpoint and a run's recipe name the same folder from anywhere.
fn absolute(text: &str) -> std::io::Result<String> {
    Ok(std::path::absolute(text)?.to_string_lossy().into_owned())
}

pub(super) const DATA_HEADING: &str = "HuBERT's data, masks and loss";
pub(super) const MODEL_HEADING: &str = "HuBERT's model";

/// Those that `validate` has too.
#[derive(Debug, Args, Serialize)]
#[command(mut_args = as_switch)]
pub(super) struct DataFlags {
    /// The folder of SPLIT.X and dict.X.txt, for each X of --labels [default: the data's]
    #[arg(long, value_name = "DIR", value_parser = absolute)]
    label_dir: Option<String>,
    /// Labels a second: 100 of MFCCs, 50 of a HuBERT's layer, 25 of an AV-HuBERT's
    #[arg(long, value_name = "X")]
    label_rate: Option<f64>,
    /// Leave out shorter clips. Sizes are samples for HuBERT, and frames for AV-HuBERT
    #[arg(long, value_name = "N")]
    min_sample_size: Option<usize>,
    /// HuBERT crops longer clips to this, and AV-HuBERT leaves them out
    #[arg(long, value_name = "N")]
    max_sample_size: Option<usize>,
    /// HuBERT: leave out longer clips
    #[arg(long, value_name = "N")]
    max_keep_size: Option<usize>,
    /// AV-HuBERT: crop longer clips to this
    #[arg(long, value_name = "N")]
    max_trim_sample_size: Option<usize>,
    /// Pad a batch to its longest clip, instead of cropping it to its shortest
    #[arg(long)]
    pad_audio: Option<bool>,
    /// Crop at a random place, not at the start [default: true]; as in fairseq, the flag without a value turns this off
    #[arg(long)]
    random_crop: Option<bool>,
    /// AV-HuBERT: in training, crop each video at a random place, and mirror half of them
    #[arg(long)]
    image_aug: Option<bool>,
    /// AV-HuBERT: what it is shown: audio, video, or both with a comma [default: both]
    #[arg(long, value_name = "NAMES")]
    modalities: Option<String>,
    /// AV-HuBERT: a folder whose SPLIT.tsv has a file of noise on each line
    #[arg(long, value_name = "DIR", value_parser = absolute)]
    noise_wav: Option<String>,
    /// AV-HuBERT: the share of clips that get noise
    #[arg(long, value_name = "X")]
    noise_prob: Option<f64>,
    /// AV-HuBERT: the ratio of signal to noise in dB, or a range such as (-5,10) [default: 0]
    #[arg(long, value_name = "DB", allow_hyphen_values = true)]
    noise_snr: Option<String>,
    /// AV-HuBERT: how many files of noise are averaged [default: 1]
    #[arg(long, value_name = "N")]
    noise_num: Option<usize>,
    /// HuBERT: the frames in a masked span [default: 10]
    #[arg(long, value_name = "N")]
    mask_length: Option<usize>,
    /// AV-HuBERT: --mask-prob for the sound [default: 0.65]
    #[arg(long, value_name = "X")]
    mask_prob_audio: Option<f64>,
    /// AV-HuBERT: --mask-prob for the video [default: 0.65]
    #[arg(long, value_name = "X")]
    mask_prob_image: Option<f64>,
    /// AV-HuBERT: --mask-length for the sound [default: 10]
    #[arg(long, value_name = "N")]
    mask_length_audio: Option<usize>,
    /// AV-HuBERT: --mask-length for the video [default: 10]
    #[arg(long, value_name = "N")]
    mask_length_image: Option<usize>,
    /// How the spans' lengths vary: static, uniform, normal or poisson [default: static]
    #[arg(long, value_name = "NAME")]
    mask_selection: Option<String>,
    /// The shortest of uniform spans, or the deviation of normal ones [default: 0]
    #[arg(long, value_name = "X")]
    mask_other: Option<f64>,
    /// --mask-prob for channels that become 0 in a whole clip [default: 0]
    #[arg(long, value_name = "X")]
    mask_channel_prob: Option<f64>,
    /// --mask-length for those [default: 10]
    #[arg(long, value_name = "N")]
    mask_channel_length: Option<usize>,
    /// --mask-selection for those
    #[arg(long, value_name = "NAME")]
    mask_channel_selection: Option<String>,
    /// --mask-other for those
    #[arg(long, value_name = "X")]
    mask_channel_other: Option<f64>,
    /// AV-HuBERT: masked video shows frames of the same clip (same_seq) or of another [default: same_other_seq]
    #[arg(long, value_name = "NAME")]
    selection_type: Option<String>,
    /// The weight of the masked frames' loss [default: 1]
    #[arg(long, value_name = "X")]
    pred_masked_weight: Option<f64>,
    /// The weight of the other frames' loss [default: 0]
    #[arg(long, value_name = "X")]
    pred_nomask_weight: Option<f64>,
    /// The weight of the features' mean square, as in [10] [default: 0]
    #[arg(long, value_name = "LIST")]
    loss_weights: Option<String>,
    /// HuBERT: do not measure the masked frames
    #[arg(long)]
    skip_masked: Option<bool>,
    /// HuBERT: do not measure the other frames
    #[arg(long)]
    skip_nomask: Option<bool>,
    /// Leave fairseq's numbers for better ones: each clip keeps all of its masks, every validation has the same masks, <pad> is no target, and loss_u is a mean over its own frames
    #[arg(long)]
    fix_faults: Option<bool>,
    /// AV-HuBERT: keep this many MiB of decoded video for later epochs [default: 1024]
    #[arg(long, value_name = "N")]
    video_cache_mib: Option<usize>,
}

/// Those of training alone.
#[derive(Debug, Args, Serialize)]
#[command(mut_args = as_switch)]
pub(super) struct ModelFlags {
    /// Samples a second, or for AV-HuBERT frames [default: 16000, or 25]
    #[arg(long, value_name = "N")]
    sample_rate: Option<usize>,
    /// Bring a clip's sound, or each row of AV-HuBERT's filter banks, to mean 0 and variance 1
    #[arg(long)]
    normalize: Option<bool>,
    /// HuBERT: the front end's (channels, kernel, stride) [default: "[(512,10,5)] + [(512,3,2)] * 4 + [(512,2,2)] * 2"]
    #[arg(long, value_name = "LAYERS")]
    conv_feature_layers: Option<String>,
    /// HuBERT: `default` normalises the first of those over time, and `layer_norm` each over its channels
    #[arg(long, value_name = "MODE")]
    extractor_mode: Option<String>,
    /// HuBERT: give them biases
    #[arg(long)]
    conv_bias: Option<bool>,
    /// AV-HuBERT: the frames of filter banks, 10 ms each, in one row [default: 4]
    #[arg(long, value_name = "N")]
    stack_order_audio: Option<usize>,
    /// AV-HuBERT: the width of such a row, which is 26 for each
    #[arg(long, value_name = "N")]
    audio_feat_dim: Option<i64>,
    /// AV-HuBERT: the side of the square that it sees of a frame [default: 88]
    #[arg(long, value_name = "N")]
    image_crop_size: Option<usize>,
    /// AV-HuBERT: taken off grey values from 0 to 1 [default: 0.421]
    #[arg(long, value_name = "X")]
    image_mean: Option<f64>,
    /// AV-HuBERT: what they are then divided by [default: 0.165]
    #[arg(long, value_name = "X")]
    image_std: Option<f64>,
    /// AV-HuBERT: how sound and video are fused: concat or add [default: concat]
    #[arg(long, value_name = "NAME")]
    modality_fuse: Option<String>,
    /// AV-HuBERT: whether masks hide the `input` or the fused `feature` [default: input]
    #[arg(long, value_name = "NAME")]
    masking_type: Option<String>,
    /// AV-HuBERT: the share of batches that lose a modality
    #[arg(long, value_name = "X")]
    modality_dropout: Option<f64>,
    /// AV-HuBERT: the share of those that lose the sound, and not the video
    #[arg(long, value_name = "X")]
    audio_dropout: Option<f64>,
    /// What the front end's gradient is multiplied by; 0 freezes it [default: 1]
    #[arg(long, value_name = "X")]
    feature_grad_mult: Option<f64>,
    /// Dropout of the encoder's input
    #[arg(long, value_name = "RATE")]
    dropout_input: Option<f64>,
    /// The frames that the positions' convolution spans [default: 128]
    #[arg(long, value_name = "N")]
    conv_pos: Option<usize>,
    /// Its groups [default: 16]
    #[arg(long, value_name = "N")]
    conv_pos_groups: Option<usize>,
    /// Normalise before each sublayer instead of after it
    #[arg(long)]
    layer_norm_first: Option<bool>,
    /// LayerDrop: the chance that a batch skips a layer
    #[arg(long, value_name = "RATE")]
    encoder_layerdrop: Option<f64>,
    /// The width at which frames are compared with classes [default: the encoder's]
    #[arg(long, value_name = "N")]
    final_dim: Option<usize>,
    /// Give each set of labels a projection of its own
    #[arg(long)]
    untie_final_proj: Option<bool>,
    /// What the cosines are divided by [default: 0.1]
    #[arg(long, value_name = "X")]
    logit_temp: Option<f64>,
    #[command(flatten)]
    #[serde(flatten)]
    unimplemented: UnimplementedFlags,
}

/// Keys that do nothing, and keys that are accepted only as their defaults.
#[derive(Debug, Args, Serialize)]
struct UnimplementedFlags {
    #[arg(long, hide = true)]
    input_modality: Option<String>,
    #[arg(long, hide = true)]
    wav_input: Option<bool>,
    #[arg(long, hide = true)]
    enable_padding: Option<bool>,
    #[arg(long, hide = true)]
    dropout_features: Option<f64>,
    #[arg(long, hide = true)]
    mask_min_space: Option<usize>,
    #[arg(long, hide = true)]
    mask_channel_min_space: Option<usize>,
    #[arg(long, hide = true)]
    latent_temp: Option<String>,
    #[arg(long, hide = true)]
    log_keys: Option<String>,
    #[arg(long, hide = true)]
    attn_type: Option<String>,
    #[arg(long, hide = true)]
    depthwise_conv_kernel_size: Option<usize>,
    #[arg(long, hide = true)]
    pos_enc_type: Option<String>,
    #[arg(long, hide = true)]
    no_mask_overlap: Option<bool>,
    #[arg(long, hide = true)]
    no_mask_channel_overlap: Option<bool>,
    #[arg(long, hide = true)]
    target_glu: Option<bool>,
    #[arg(long, hide = true)]
    layer_type: Option<String>,
    #[arg(long, hide = true)]
    sub_encoder_layers: Option<usize>,
    #[arg(long, hide = true)]
    sim_type: Option<String>,
    #[arg(long, hide = true)]
    resnet_relu_type: Option<String>,
    #[arg(long, hide = true)]
    resnet_weights: Option<String>,
    #[arg(long, hide = true)]
    fine_tuning: Option<bool>,
    #[arg(long, hide = true)]
    single_target: Option<bool>,
    #[arg(long, hide = true)]
    w2v_path: Option<String>,
    #[arg(long, hide = true)]
    freeze_finetune_updates: Option<usize>,
    #[arg(long, hide = true)]
    final_dropout: Option<f64>,
    #[arg(long, hide = true)]
    zero_infinity: Option<bool>,
}
