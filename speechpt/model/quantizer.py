"""The Gumbel product quantizer that makes the targets."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from speechpt.config.objectives import Wav2Vec2Config
from speechpt.model.layers import Linear, one_hot
from speechpt.model.noise import Noise, Site


class Quantized(NamedTuple):
    vectors: Tensor  # [R, K, code_dim]
    codes: Tensor  # [R, K, G] int32, the entries chosen, noise included
    logits: Tensor  # [R, K, G, V], without noise


class Quantizer(nn.Module):
    def __init__(self, config: Wav2Vec2Config) -> None:
        super().__init__()
        self.groups, self.entries = config.latent_groups, config.latent_vars
        self.codebook = nn.Parameter(torch.rand(1, self.groups * self.entries, config.code_dim // self.groups))
        self.projection = Linear(config.feature_dim, self.groups * self.entries)
        nn.init.normal_(self.projection.weight)
        nn.init.zeros_(self.projection.bias)

    def forward(self, features: Tensor, temperature: Tensor | None, noise: Noise | None) -> Quantized:
        """Choose an entry of each group: with noise a Gumbel sample with a straight-through gradient, else the best."""
        logits = self.projection(features).reshape(*features.shape[:2], self.groups, self.entries)
        noisy = logits if noise is None else logits + noise.at(Site.GUMBEL).gumbel(logits.shape)
        codes = noisy.argmax(-1).int()
        choice = one_hot(codes, self.entries).float()
        if temperature is not None:
            soft = torch.softmax(noisy / temperature, -1)
            choice = choice + (soft - soft.detach())
        # vectors[r, k, g] = codebook[g, codes[r, k, g]]
        vectors = torch.einsum("rkgv,gvd->rkgd", choice, self.codebook.reshape(self.groups, self.entries, -1))
        return Quantized(vectors.flatten(2), codes, logits)
