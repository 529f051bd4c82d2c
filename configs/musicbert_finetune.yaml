# Teaches the model of musicbert_cpu.yaml to label songs, in a minute or two on two cores.
# Labels are the folders' names, or come from --labels. Without --finetune-from-model it starts from scratch.
#
#   ferroseq train songs.zip --config configs/musicbert_finetune.yaml --save-dir styles \
#     --finetune-from-model checkpoints/checkpoint_last.safetensors
#
# Tokens per update: at most 16,640, as 16 windows of 128 notes.
# Score: the last checkpoint's accuracy, F1 and ROC AUC on the held-out songs.

task:
  _name: sentence_prediction
  data: ???
  tokens_per_sample: 1040

model:
  _name: musicbert_tiny
  encoder:
    layers: 4
    attention_heads: 4
  dropout: 0.1
  attention_dropout: 0.1

dataset:
  batch_size: 16

optimization:
  lr: [5e-4]
  clip_norm: 1
  max_update: 720

optimizer:
  _name: adam
  adam_betas: (0.9, 0.98)
  adam_eps: 1e-6
  weight_decay: 0.01

lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 60
  total_num_update: ${optimization.max_update}

checkpoint:
  no_epoch_checkpoints: true
