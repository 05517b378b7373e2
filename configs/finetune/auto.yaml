# The default. The updates, the batch, the rates, the warm-up, the head-only phase, the masks and the validations follow
# the corpus and the model (docs/recipes.md). Any of them that you set, here or on the command line, is kept.
optimization:
  auto_size: true
  clip_norm: 100

optimizer:
  adam_betas: [0.9, 0.98]

model:
  apply_mask: true

checkpoint:
  patience: 5
  keep_interval_updates: 2
  keep_first: true  # it has not learnt wrong transcripts by heart, so `speechpt review` finds them with it
