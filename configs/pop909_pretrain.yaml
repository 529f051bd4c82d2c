# Pre-trains the model of pop909_melody.yaml, on the songs that it will be trained on and no others.
#
#   ferroseq train songs --config configs/pop909_pretrain.yaml --save-dir pretrained
#
# Tokens per update: at most 16,448, as 4 windows of 512 notes.
# Score: the loss and each shown field's accuracy on the held-out songs.

task:
  _name: masked_lm
  data: ???
  held_out: 10
  # The tempo says nothing of a note's part, and would tell the model which song it is in.
  hide_fields: velocity,instrument,tempo
  tokens_per_sample: 4112
  transpose: 5
  keep_bars: true
  # POP909's bar lines are not those of its music.
  shift_bar_lines: true
  mask_strategy: bar+element
  mask_prob: 0.25

model:
  _name: musicbert_tiny
  encoder:
    layers: 8
    embed_dim: 96
    ffn_embed_dim: 192
    attention_heads: 4
  structured_init: true
  dropout: 0
  attention_dropout: 0

dataset:
  batch_size: 4
  validate_interval: 2

optimization:
  lr: [0.002]
  clip_norm: 1
  max_update: 6000

optimizer:
  _name: muon
  adam_betas: (0.9, 0.98)
  adam_eps: 1e-6
  weight_decay: 0.05

lr_scheduler:
  _name: wsd
  warmup_updates: 200

checkpoint:
  no_epoch_checkpoints: true
  save_interval: 2
