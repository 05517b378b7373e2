# data2vec 2.0 Large, with fairseq's LibriVox recipe: up to 960 s of audio per update.
common:
  log_interval: 200

dataset:
  max_tokens: 320000

optimization:
  max_update: 600000
  lr: 4.0e-4
  micro_batches: 48
  clip_norm: 1

optimizer:
  adam_betas: [0.9, 0.98]
  adam_eps: 1.0e-6
  weight_decay: 0.01
  decay_vectors: false

lr_scheduler:
  _name: cosine
  warmup_updates: 10000

model:
  _name: data2vec2
  encoder_layers: 24  # fairseq counts the first 8 apart, as a prenet
  encoder_embed_dim: 1024
  encoder_ffn_embed_dim: 4096
  encoder_attention_heads: 16
  clone_batch: 12
  mask_prob: 0.55
  mask_prob_adjust: 0.1
  average_top_k_layers: 16
  ema_decay: 0.9997
  ema_end_decay: 1.0
  ema_anneal_end_step: 300000
  decoder_dim: 768

checkpoint:
  keep_every: 50000
