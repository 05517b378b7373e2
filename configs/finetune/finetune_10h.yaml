# fairseq's recipe for 10 hours of labelled speech and a Base-style model.
common:
  log_interval: 200

dataset:
  max_tokens: 3200000
  validate_after_updates: 10000
  validate_interval_updates: 500

optimization:
  max_update: 20000
  lr: 5.0e-5
  micro_batches: 8

optimizer:
  adam_betas: [0.9, 0.98]

lr_scheduler:
  _name: tri_stage
  final_lr_scale: 0.05

model:
  apply_mask: true
  mask_prob: 0.65
  mask_channel_prob: 0.5
  mask_channel_length: 64
  encoder_layerdrop: 0.05
  activation_dropout: 0.1
  freeze_finetune_updates: 10000

# What changes for a pre-norm model, such as Large or XLS-R: the values of fairseq's vox_10h.
large_style:
  dataset:
    max_tokens: 1280000
  optimization:
    lr: 1.0e-4
    micro_batches: 20
  model:
    mask_prob: 0.75
    mask_channel_prob: 0.25
    encoder_layerdrop: 0.1
