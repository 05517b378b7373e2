# data2vec 2.0 Base in 50,000 updates of up to 983 s. The warm-up and the teacher's schedule are our own, and not yet run.
common:
  log_interval: 200

task:
  max_sample_size: 245840  # 768 frames, of which 384 are kept: both fill a TPU's matrix unit

dataset:
  max_tokens: 983360
  validate_interval_updates: 2500

optimization:
  max_update: 50000
  lr: 7.5e-4
  micro_batches: 16

optimizer:
  adam_betas: [0.9, 0.98]
  adam_eps: 1.0e-6
  weight_decay: 0.01

lr_scheduler:
  _name: cosine
  warmup_updates: 4000

model:
  _name: data2vec2
  encoder_layerdrop: 0.05
  # The full recipe's last decay, 0.99999, would hold the teacher still for the rest of so short a run.
  ema_end_decay: 0.9999
  ema_anneal_end_step: 10000

checkpoint:
  keep_every: 10000
