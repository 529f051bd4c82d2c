# Labels each note of POP909 as MELODY, BRIDGE or PIANO, without its velocity, instrument or track.
# Without --finetune-from-model it starts from scratch.
#
#   ferroseq train songs --config configs/pop909_melody.yaml --save-dir tuned \
#     --finetune-from-model pretrained/checkpoint_last.safetensors
#   ferroseq validate songs --path tuned/checkpoint_last.safetensors --valid-subset test
#
# Tokens per update: at most 16,448, as 4 windows of 512 notes.
# Score: the last checkpoint's accuracy over all notes of the test songs.

task:
  _name: note_prediction
  data: ???
  note_labels: track-name
  held_out: 10
  hide_fields: velocity,instrument,tempo
  tokens_per_sample: 4112
  transpose: 5
  keep_bars: true
  shift_bar_lines: true

model:
  _name: musicbert_tiny
  encoder:
    layers: 8
    embed_dim: 96
    ffn_embed_dim: 192
    attention_heads: 4
  structured_init: true
  dropout: 0.05
  attention_dropout: 0

dataset:
  batch_size: 4
  validate_interval: 2

optimization:
  lr: [0.002]
  clip_norm: 1
  max_update: 10000

optimizer:
  _name: muon
  adam_betas: (0.9, 0.98)
  adam_eps: 1e-6
  weight_decay: 0.1

lr_scheduler:
  _name: wsd
  warmup_updates: 200
  decay_ratio: 0.6

checkpoint:
  no_epoch_checkpoints: true
  save_interval: 2
