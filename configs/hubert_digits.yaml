# Pre-trains a small HuBERT on a quarter of an hour of speech at 8 kHz, in minutes on two cores.
# benches/speech_quality.py makes its data from spoken digits, and probes the result.
#
#   ferroseq train data --config configs/hubert_digits.yaml
#
# Tokens per update: at most 200,000 samples, or 25 seconds.
# Score: the errors of a linear probe for the digit, on takes that it has not heard.

task:
  _name: hubert_pretraining
  data: ???
  labels: [km]
  label_rate: 100
  sample_rate: 8000
  normalize: true
  fix_faults: true

model:
  _name: hubert
  conv_feature_layers: "[(64,10,5)] + [(64,3,2)] * 3 + [(128,2,2)] * 2"
  conv_pos: 32
  conv_pos_groups: 8
  encoder_layers: 4
  encoder_embed_dim: 128
  encoder_ffn_embed_dim: 512
  encoder_attention_heads: 4
  layer_norm_first: true
  final_dim: 64
  mask_prob: 0.5
  mask_length: 5
  attention_dropout: 0

criterion:
  pred_nomask_weight: 0.5

dataset:
  max_tokens: 200000
  required_batch_size_multiple: 1
  validate_interval: 10

optimization:
  lr: [0.002]
  clip_norm: 10
  max_update: 1500

optimizer:
  _name: adam
  adam_betas: (0.9, 0.98)
  adam_eps: 1e-6
  weight_decay: 0.01

lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 120

checkpoint:
  no_epoch_checkpoints: true
  save_interval: 10
