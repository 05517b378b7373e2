# What `--config continue` runs for a model with no quantizer: HuBERT, WavLM, data2vec, w2v-BERT or any fine-tuned one.
# The updates, the batch and the rate follow the corpus (docs/recipes.md).
optimization:
  auto_size: true

optimizer:
  adam_betas: [0.9, 0.98]
  adam_eps: 1.0e-6
  weight_decay: 0.01

model:
  _name: self_distillation

checkpoint:
  finetune_from_model: ???  # the command line must name it
  keep_every: 2500
