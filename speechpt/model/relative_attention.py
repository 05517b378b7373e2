"""Attention with Shaw's relative positions, as w2v-BERT has it."""

import torch
from torch import Tensor, nn

from speechpt.config.encoder import EncoderConfig
from speechpt.model.attention import Attention
from speechpt.model.attention_bias import Bias
from speechpt.model.layers import EXCLUDED
from speechpt.model.noise import Noise, Site, dropout


class RelativeAttention(Attention):
    """Query i scores key j as query[i] @ (key[j] + distances[j - i]) / sqrt(D / H)."""

    def __init__(self, config: EncoderConfig) -> None:
        width, heads = config.encoder_embed_dim, config.encoder_attention_heads
        super().__init__(width, heads, config.attention_dropout)
        self.scale = (width // heads) ** -0.5
        self.distances = DistanceKeys(config.relative_left, config.relative_right, width // heads)

    def forward(self, x: Tensor, real: Tensor, noise: Noise | None = None, bias: Bias | None = None) -> Tensor:
        query, key, value = (self.split_heads(linear(x)) for linear in (self.query, self.key, self.value))
        query = query * self.scale
        scores = (key @ query.mT).float() + self.distances(query).mT.float()  # [R, H, key, query]
        weights = torch.softmax(scores.masked_fill(~real[:, None, :, None], EXCLUDED), dim=2)
        weights = dropout(weights, self.dropout, noise, Site.ATTENTION)
        return self.output(self.join_heads(weights.to(x.dtype).mT @ value))


class DistanceKeys(nn.Module):
    """A learned key for each distance from -`left` to `right` frames. Farther ones share the outermost."""

    def __init__(self, left: int, right: int, width: int) -> None:
        super().__init__()
        self.left, self.right = left, right
        self.weight = nn.Parameter(0.02 * torch.randn(left + right + 1, width))

    def forward(self, query: Tensor) -> Tensor:
        """Map [R, H, T, D / H] to [R, H, query, key]. A query is multiplied by each distance's key once."""
        products = query @ self.weight.to(query.dtype).t()
        frames = torch.arange(query.shape[2], device=query.device)
        places = (frames - frames[:, None]).clamp(-self.left, self.right) + self.left
        return products.gather(3, places.expand(query.shape[0], query.shape[1], -1, -1))
