//! The originals' settings, by the group that a checkpoint's `cfg` has them in. Paths are not among them.

use super::HubertKind;

const TASK: &str =
    "labels label_rate sample_rate normalize max_sample_size min_sample_size pad_audio random_crop";
const AUDIO_TASK: &str = "max_keep_size";
const AUDIO_VISUAL_TASK: &str = "max_trim_sample_size stack_order_audio image_aug image_crop_size image_mean image_std \
    modalities noise_prob noise_snr noise_num";

const MODEL: &str = "label_rate encoder_layers encoder_embed_dim encoder_ffn_embed_dim encoder_attention_heads \
    activation_fn layer_norm_first conv_pos conv_pos_groups final_dim untie_final_proj logit_temp feature_grad_mult \
    dropout attention_dropout activation_dropout dropout_input encoder_layerdrop skip_masked skip_nomask \
    mask_selection mask_other mask_channel_prob mask_channel_length mask_channel_selection mask_channel_other";
const AUDIO_MODEL: &str = "extractor_mode conv_feature_layers conv_bias mask_prob mask_length";
const AUDIO_VISUAL_MODEL: &str = "audio_feat_dim modality_fuse masking_type selection_type modality_dropout \
    audio_dropout mask_prob_audio mask_prob_image mask_length_audio mask_length_image";

const CRITERION: &str = "pred_masked_weight pred_nomask_weight loss_weights";

/// Each group's name and its keys.
pub(super) fn groups(kind: HubertKind) -> [(&'static str, Vec<&'static str>); 3] {
    let [task, model] = match kind {
        HubertKind::Audio => [AUDIO_TASK, AUDIO_MODEL],
        HubertKind::AudioVisual => [AUDIO_VISUAL_TASK, AUDIO_VISUAL_MODEL],
    };
    [("task", [TASK, task]), ("model", [MODEL, model]), ("criterion", [CRITERION, ""])]
        .map(|(group, lists)| (group, lists.into_iter().flat_map(str::split_whitespace).collect()))
}
