# More pretraining of the data2vec 2.0 model that checkpoint.finetune_from_model names, which gives the architecture.
# The batch and the masks are Base's, at a fifth of its rate. These values are our own, and not yet run.
common:
  log_interval: 200

dataset:
  max_tokens: 1000000
  validate_interval_updates: 1000

optimization:
  max_update: 20000
  lr: 1.5e-4
  micro_batches: 16

optimizer:
  adam_betas: [0.9, 0.98]
  adam_eps: 1.0e-6
  weight_decay: 0.01

lr_scheduler:
  _name: cosine
  warmup_updates: 2000

model:
  _name: data2vec2
  encoder_layerdrop: 0.05
  ema_decay: 0.9999
  ema_end_decay: 0.9999

checkpoint:
  finetune_from_model: ???  # the command line must name it
  keep_every: 5000
