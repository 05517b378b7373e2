# data2vec 2.0 Base, with fairseq's LibriSpeech recipe at up to 1,000 s of audio per update. fairseq's file has 500 s.
common:
  log_interval: 200

dataset:
  max_tokens: 1000000

optimization:
  lr: 7.5e-4
  micro_batches: 16

optimizer:
  adam_betas: [0.9, 0.98]
  adam_eps: 1.0e-6
  weight_decay: 0.01

lr_scheduler:
  _name: cosine
  warmup_updates: 8000

model:
  _name: data2vec2
  encoder_layerdrop: 0.05

checkpoint:
  keep_every: 50000
