# fairseq's recipe for 960 hours of labelled speech and a Base-style model.
common:
  log_interval: 200

dataset:
  max_tokens: 3200000
  validate_interval_updates: 2000

optimization:
  max_update: 320000
  lr: 1.0e-4
  micro_batches: 8

optimizer:
  adam_betas: [0.9, 0.98]

lr_scheduler:
  _name: tri_stage
  final_lr_scale: 0.05

model:
  apply_mask: true
  mask_channel_prob: 0.1
  mask_channel_length: 64
  encoder_layerdrop: 0.1
  activation_dropout: 0.1

# What changes for a pre-norm model, such as Large or XLS-R: the values of fairseq's vox_960h.
large_style:
  dataset:
    max_tokens: 1280000
  optimization:
    lr: 3.0e-5
    micro_batches: 24
  model:
    mask_channel_prob: 0.25
    freeze_finetune_updates: 10000
