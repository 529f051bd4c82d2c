# Pre-trains a MusicBERT that two cores can manage in ten to twenty minutes.
#
#   ferroseq train songs.zip --config configs/musicbert_cpu.yaml
#
# Tokens per update: at most 16,640, as 16 windows of 128 notes.
# Score: the loss and each field's accuracy on the held-out songs.

task:
  _name: masked_lm
  data: ???
  tokens_per_sample: 1040
  mask_strategy: bar
  transpose: 3
  held_out: 2

model:
  _name: musicbert_tiny
  encoder:
    layers: 4
    attention_heads: 4
  dropout: 0
  attention_dropout: 0

dataset:
  batch_size: 16

optimization:
  lr: [0.004]
  clip_norm: 1
  max_update: 6000

optimizer:
  _name: muon
  adam_betas: (0.9, 0.98)
  adam_eps: 1e-6
  weight_decay: 0.05

lr_scheduler:
  _name: wsd
  warmup_updates: 400

checkpoint:
  no_epoch_checkpoints: true
