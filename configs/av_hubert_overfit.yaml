# Fits a small AV-HuBERT to a handful of clips, in minutes on two cores. It learns them by heart, and so
# shows that a corpus, its labels and the whole model work together before a long run is begun.
#
#   ferroseq train data --config configs/av_hubert_overfit.yaml
#
# Tokens per update: at most 150 frames, or 6 seconds.
# Score: the share of masked frames that are right in the training clips, from `validate --valid-subset train`.

task:
  _name: av_hubert_pretraining
  data: ???
  labels: [km]
  label_rate: 100
  pad_audio: true
  normalize: true
  fix_faults: true

model:
  _name: av_hubert
  conv_pos_groups: 8
  encoder_layers: 2
  encoder_embed_dim: 128
  encoder_ffn_embed_dim: 512
  encoder_attention_heads: 4
  layer_norm_first: true
  final_dim: 64
  image_crop_size: 48
  masking_type: feature
  mask_prob_audio: 0.8
  mask_prob_image: 0.8
  feature_grad_mult: 0.1
  dropout: 0
  attention_dropout: 0

dataset:
  max_tokens: 150
  disable_validation: true

optimization:
  lr: [0.002]
  clip_norm: 10
  max_update: 1000

optimizer:
  _name: adam
  adam_betas: (0.9, 0.98)
  adam_eps: 1e-6

lr_scheduler:
  _name: wsd
  warmup_updates: 20

checkpoint:
  no_epoch_checkpoints: true
  save_interval: 50
