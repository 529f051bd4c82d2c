# English to German on Multi30k, for the best single model: multi30k_fast.yaml, half as wide again and with R-Drop.
# It takes about 90 minutes on two cores. The text is as for multi30k.yaml.
#
#   ferroseq train data-bin --config configs/multi30k_best.yaml
#   ferroseq generate data-bin --path checkpoints/checkpoint_last.safetensors --remove-bpe
#
# Tokens per update: at most 4,096, each run twice.
# Score: tokenised BLEU on the 2016 test set, from the last checkpoint.

task:
  _name: translation
  data: ???

model:
  _name: transformer
  encoder:
    layers: 4
    embed_dim: 192
    ffn_embed_dim: 384
    attention_heads: 6
    normalize_before: true
  decoder:
    layers: 4
    embed_dim: 192
    ffn_embed_dim: 384
    attention_heads: 6
    normalize_before: true
  share_all_embeddings: true
  dropout: 0.25

criterion:
  _name: label_smoothed_cross_entropy
  label_smoothing: 0.2
  sampled_softmax: 1500
  rdrop_alpha: 2

dataset:
  max_tokens: 4096

optimization:
  lr: [0.006]
  clip_norm: 1
  max_epoch: 36

optimizer:
  _name: muon
  adam_betas: (0.9, 0.98)
  weight_decay: 0.2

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
