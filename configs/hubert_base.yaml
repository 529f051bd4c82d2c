# Pre-trains HuBERT base with the published model's size and batch, which is for 32 GPUs.
# With fewer, it accumulates to the same update. On a GPU, add --bf16.
#
#   ferroseq train data --config configs/hubert_base.yaml
#
# This is the first round, on labels of MFCCs. For the second, add --label-rate 50.
#
# Tokens per update: at most 44,800,000 samples, or 47 minutes.
# Score: the share of masked frames that are right, valid_correct_m_0.

task:
  _name: hubert_pretraining
  data: ???
  labels: [km]
  label_rate: 100
  min_sample_size: 32000
  max_sample_size: 250000
  fix_faults: true

model:
  _name: hubert
  final_dim: 256
  mask_prob: 0.8
  feature_grad_mult: 0.1
  dropout_input: 0.1
  encoder_layerdrop: 0.05

criterion:
  loss_weights: [10]

dataset:
  max_tokens: 1400000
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
