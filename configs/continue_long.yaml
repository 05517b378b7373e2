# More pretraining on thousands of hours, of the model that checkpoint.finetune_from_model names, which also gives the
# architecture. The batch and the dropouts are those of pretraining from scratch, at a lower rate.
common:
  log_interval: 200

dataset:
  validate_interval_updates: 1000

optimization:
  max_update: 50000
  lr: 1.0e-4
  micro_batches: 64

optimizer:
  adam_betas: [0.9, 0.98]
  adam_eps: 1.0e-6
  weight_decay: 0.01

lr_scheduler:
  warmup_updates: 5000

model:
  # The temperature stays at the floor, where pretraining left it.
  latent_temp: [0.5, 0.5, 1.0]
  encoder_layerdrop: 0.05
  dropout_input: 0.1
  dropout_features: 0.1
  feature_grad_mult: 0.1

checkpoint:
  finetune_from_model: ???  # the command line must name it

# What changes for a pre-norm model: the batch, the floor and the dropouts are Large's.
large_style:
  task:
    max_sample_size: 320000
  dataset:
    max_tokens: 1200000
    batch_size: 4
  optimization:
    micro_batches: 128
  criterion:
    loss_weights: [0.1, 0]
  model:
    latent_temp: [0.1, 0.1, 1.0]
    dropout: 0.0
    attention_dropout: 0.0
    encoder_layerdrop: 0.0
    dropout_input: 0.0
    dropout_features: 0.0
    feature_grad_mult: 1.0
