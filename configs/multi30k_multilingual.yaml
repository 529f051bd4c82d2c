# English to German, French and Czech on Multi30k with one model, from plain text.
#
#   ferroseq preprocess --lang-pairs en-de,en-fr,en-cs --trainpref train --validpref valid \
#     --bpe sentencepiece --vocab-size 16000
#   ferroseq train data-bin --config configs/multi30k_multilingual.yaml
#   ferroseq translate checkpoints/checkpoint_last.safetensors -t fr < test.en
#
# Tokens per update: at most 4,096.
# Score: sacreBLEU on the 2016 test sets, from the last checkpoint.

task:
  _name: translation_multi_simple_epoch
  data: ???
  lang_pairs: en-de,en-fr,en-cs
  encoder_langtok: tgt

model:
  _name: transformer
  encoder:
    layers: 4
    embed_dim: 128
    ffn_embed_dim: 512
    attention_heads: 4
    normalize_before: true
  decoder:
    layers: 4
    embed_dim: 128
    ffn_embed_dim: 512
    attention_heads: 4
    normalize_before: true
  share_all_embeddings: true
  dropout: 0.15

criterion:
  _name: label_smoothed_cross_entropy
  label_smoothing: 0.2
  sampled_softmax: 1000

dataset:
  max_tokens: 4096

optimization:
  lr: [0.008]
  clip_norm: 1
  max_epoch: 36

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
