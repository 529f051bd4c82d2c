# A few thousand pairs of plain text: multi30k_fast.yaml with smaller batches, more dropout and more epochs.
# docs/languages.md uses it for each model of back-translation.
#
#   ferroseq preprocess -s en -t de --trainpref train --validpref valid \
#     --bpe sentencepiece --vocab-size 4000 --joined-dictionary
#   ferroseq train data-bin --config configs/low_resource.yaml
#   ferroseq translate checkpoints/checkpoint_last.safetensors < test.en
#
# Tokens per update: at most 2,048.
# Score: sacreBLEU on Multi30k's 2016 test set, from the last checkpoint.

task:
  _name: translation
  data: ???

model:
  _name: transformer
  encoder:
    layers: 4
    embed_dim: 128
    ffn_embed_dim: 256
    attention_heads: 4
    normalize_before: true
  decoder:
    layers: 4
    embed_dim: 128
    ffn_embed_dim: 256
    attention_heads: 4
    normalize_before: true
  share_all_embeddings: true
  dropout: 0.3

criterion:
  _name: label_smoothed_cross_entropy
  label_smoothing: 0.2
  sampled_softmax: 800

dataset:
  max_tokens: 2048

optimization:
  lr: [0.008]
  clip_norm: 1
  max_epoch: 60

optimizer:
  _name: muon
  adam_betas: (0.9, 0.98)
  weight_decay: 0.15

lr_scheduler:
  _name: wsd
  warmup_updates: 100
  decay_ratio: 0.8

ema:
  use_ema: true
  ema_decay: 0.998
  ema_start_update: 1000

checkpoint:
  no_epoch_checkpoints: true
