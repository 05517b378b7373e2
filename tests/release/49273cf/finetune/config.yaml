common:
  seed: 1
  log_interval: 1
  precision: auto
  kernels: auto
  compile: false
  profile: false
  stall_minutes: 30.0
  tpu: false
  cpu: false
task:
  data: corpus
  weights: null
  sampling_alpha: 1.0
  audio_root: null
  max_sample_size: 400000
  min_sample_size: 0
  normalize: false
  num_batch_buckets: 2
  labels: ltr
dataset:
  max_tokens: 800000
  batch_size: 4
  num_workers: 0
  train_subset: train
  valid_subset: valid
  validate_interval_updates: 5
  validate_after_updates: 0
  disable_validation: false
optimization:
  max_update: 20
  lr: 0.003
  micro_batches: 1
  clip_norm: 0.0
  stop_time_hours: 0.0
  shard: auto
optimizer:
  adam_betas:
  - 0.9
  - 0.98
  adam_eps: 1.0e-08
  weight_decay: 0.0
  decay_vectors: true
lr_scheduler:
  _name: tri_stage
  warmup_updates: 0
  end_learning_rate: 0.0
  power: 1.0
  total_num_update: null
  phase_ratio:
  - 0.1
  - 0.4
  - 0.5
  init_lr_scale: 0.01
  final_lr_scale: 0.05
criterion:
  infonce: true
  loss_weights:
  - 0.1
  - 10.0
model:
  _name: wav2vec_ctc
  family: wav2vec2
  conv_feature_layers: '[(16, 10, 5)] + [(16, 3, 2)] * 4 + [(16, 2, 2)] * 2'
  extractor_mode: default
  conv_bias: false
  feature_grad_mult: 0.0
  always_project: false
  encoder_layers: 1
  encoder_embed_dim: 32
  encoder_ffn_embed_dim: 64
  encoder_attention_heads: 2
  activation_fn: gelu
  layer_norm_first: false
  conv_pos: 16
  conv_pos_groups: 4
  checkpoint_activations: false
  pos_conv_depth: 1
  alibi: false
  relative_buckets: 320
  relative_max_distance: 800
  adapter_dim: 0
  language: null
  dropout: 0.0
  attention_dropout: 0.0
  activation_dropout: 0.1
  dropout_input: 0.0
  encoder_layerdrop: 0.05
  mask_prob: 0.2
  mask_length: 10
  mask_selection: static
  mask_other: 0.0
  no_mask_overlap: false
  mask_min_space: 1
  mask_dropout: 0.0
  require_same_masks: false
  mask_channel_prob: 0.1
  mask_channel_length: 4
  mask_channel_selection: static
  mask_channel_other: 0.0
  no_mask_channel_overlap: false
  mask_channel_min_space: 1
  mask_channel_before: false
  final_dropout: 0.0
  w2v_path: pretrain/checkpoint_10
  no_pretrained_weights: false
  reset_head: false
  adapters_only: false
  apply_mask: true
  freeze_finetune_updates: 5
checkpoint:
  save_dir: finetune
  save_interval_updates: 1000
  save_interval_minutes: 15.0
  keep_interval_updates: 3
  keep_every: 0
  no_save: false
  restore_file: null
  finetune_from_model: null
