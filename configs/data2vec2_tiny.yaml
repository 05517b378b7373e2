# data2vec 2.0 in seconds, to try a command, a manifest or a device.
common:
  log_interval: 5

task:
  max_sample_size: 32000
  min_sample_size: 8000
  num_batch_buckets: 2

dataset:
  max_tokens: 128000
  num_workers: 0

optimization:
  max_update: 20
  lr: 0.002

optimizer:
  adam_betas: [0.9, 0.98]
  adam_eps: 1.0e-6
  weight_decay: 0.01

lr_scheduler:
  _name: cosine
  warmup_updates: 5

model:
  _name: data2vec2
  conv_feature_layers: "[(16, 10, 5)] + [(16, 3, 2)] * 4 + [(16, 2, 2)] * 2"
  encoder_layers: 2
  encoder_embed_dim: 32
  encoder_ffn_embed_dim: 64
  encoder_attention_heads: 2
  conv_pos: 10
  pos_conv_depth: 2
  conv_pos_groups: 4
  encoder_layerdrop: 0.05
  clone_batch: 2
  average_top_k_layers: 2
  ema_decay: 0.9
  ema_end_decay: 0.99
  ema_anneal_end_step: 10
  decoder_layers: 2
  decoder_dim: 16
  decoder_groups: 4
