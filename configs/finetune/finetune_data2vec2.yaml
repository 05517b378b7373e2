# For a data2vec 2.0 model and about 10 hours of labelled speech: fairseq's vox_10h_2, which is for Large. No recipe for
# Base is published.
common:
  log_interval: 200

dataset:
  max_tokens: 1280000
  validate_interval_updates: 1000

optimization:
  max_update: 60000
  lr: 2.0e-5
  micro_batches: 4

optimizer:
  adam_betas: [0.9, 0.98]

lr_scheduler:
  _name: cosine
  warmup_updates: 8000

model:
  apply_mask: true
  mask_length: 5
  mask_channel_prob: 0.1
  mask_channel_length: 64
  encoder_layerdrop: 0.1
  activation_dropout: 0.1
  freeze_finetune_updates: 100
