# data2vec 2.0 with the sizes of `small`. It learns on a laptop in minutes, and is too small to be useful.
common:
  log_interval: 25

task:
  max_sample_size: 48000
  min_sample_size: 16000
  num_batch_buckets: 2

dataset:
  max_tokens: 384000
  num_workers: 1
  validate_interval_updates: 250

optimization:
  max_update: 1000
  lr: 0.003

optimizer:
  adam_betas: [0.9, 0.98]
  adam_eps: 1.0e-6
  weight_decay: 0.01

lr_scheduler:
  _name: cosine
  warmup_updates: 50

model:
  _name: data2vec2
  conv_feature_layers: "[(64, 20, 10), (64, 8, 8), (64, 4, 4)]"
  conv_bias: true
  encoder_layers: 2
  encoder_embed_dim: 96
  encoder_ffn_embed_dim: 256
  encoder_attention_heads: 4
  conv_pos: 9
  pos_conv_depth: 3
  conv_pos_groups: 4
  dropout: 0.0
  attention_dropout: 0.0
  # Short masks and a narrow decoder: with the recipe's, so small a model is no better than an untrained one.
  mask_length: 3
  clone_batch: 2
  average_top_k_layers: 1
  ema_decay: 0.998
  ema_end_decay: 0.999
  ema_anneal_end_step: 500
  decoder_layers: 1
  decoder_kernel: 5
  decoder_dim: 48
  decoder_groups: 4
  decoder_dropout: 0.0

checkpoint:
  save_interval_updates: 250
