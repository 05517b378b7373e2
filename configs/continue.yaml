# More pretraining of the model that checkpoint.finetune_from_model names, which also gives the architecture.
# The updates, the batch and the rate follow the corpus (docs/recipes.md). The dropouts are those of San et al. (2024).
# A model with no quantizer gets continue_no_quantizer.yaml in place of this file.
optimization:
  auto_size: true

optimizer:
  adam_betas: [0.9, 0.98]
  adam_eps: 1.0e-6
  weight_decay: 0.01

model:
  # The temperature stays at the floor, where pretraining left it.
  latent_temp: [0.5, 0.5, 1.0]
  encoder_layerdrop: 0.05
  dropout_input: 0.1
  dropout_features: 0.1
  feature_grad_mult: 0.1

checkpoint:
  finetune_from_model: ???  # the command line must name it
  patience: 5

# What changes for a pre-norm model: Large has another floor, and no feature penalty.
large_style:
  criterion:
    loss_weights: [0.1, 0]
  model:
    latent_temp: [0.1, 0.1, 1.0]
