# Pre-trains AV-HuBERT base with the published model's size and batch, which is for 32 GPUs.
# With fewer, it accumulates to the same update. On a GPU, add --bf16.
#
#   ferroseq train data --config configs/av_hubert_base.yaml
#
# This is the first round, on labels of MFCCs. Later ones need --label-rate 25. The last adds
# --masking-type input --mask-prob-image 0.3 --mask-length-image 5 --modality-dropout 0.5.
#
# Tokens per update: at most 32,000 frames, or 21 minutes.
# Score: the share of masked frames that are right, valid_correct_m_0.

task:
  _name: av_hubert_pretraining
  data: ???
  labels: [km]
  label_rate: 100
  min_sample_size: 5
  max_sample_size: 500
  pad_audio: true
  normalize: true
  image_aug: true
  fix_faults: true

model:
  _name: av_hubert
  layer_norm_first: true
  final_dim: 256
  masking_type: feature
  selection_type: same_seq
  mask_prob_audio: 0.8
  mask_prob_image: 0.8
  audio_dropout: 0.5
  feature_grad_mult: 0.1
  dropout_input: 0.1
  encoder_layerdrop: 0.05

criterion:
  loss_weights: [10]

dataset:
  max_tokens: 1000
  validate_interval: 5

distributed_training:
  distributed_world_size: 32
  nprocs_per_node: 8

optimization:
  lr: [5e-4]
  clip_norm: 10
  max_update: 400000

optimizer:
  _name: adam
  adam_betas: (0.9, 0.98)
  adam_eps: 1e-6
  weight_decay: 0.01

lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 32000

checkpoint:
  no_epoch_checkpoints: true
  save_interval_updates: 1000
  keep_interval_updates: 2
