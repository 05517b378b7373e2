# More pretraining of the data2vec 2.0 model that checkpoint.finetune_from_model names, which gives the architecture.
# The updates, the batch and the rate follow the corpus (docs/recipes.md). These values are our own, and not yet run.
optimization:
  auto_size: true

optimizer:
  adam_betas: [0.9, 0.98]
  adam_eps: 1.0e-6
  weight_decay: 0.01

lr_scheduler:
  _name: cosine

model:
  _name: data2vec2
  encoder_layerdrop: 0.05
  ema_decay: 0.9999
  ema_end_decay: 0.9999

checkpoint:
  finetune_from_model: ???  # the command line must name it
  keep_every: 2500
