"""Multi-head self-attention."""

import torch
from torch import Tensor, nn

from speechpt.model.attention_bias import Bias, Gate
from speechpt.model.layers import EXCLUDED, BertLinear
from speechpt.model.noise import Noise, Site, dropout


class Attention(nn.Module):
    """Each head gives dropout(softmax(query @ key.T / sqrt(D / H) + bias, over the real frames)) @ value."""

    def __init__(self, width: int, heads: int, dropout: float, gated: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.query, self.key, self.value, self.output = (BertLinear(width, width) for _ in range(4))
        self.gate = Gate(width, heads) if gated else None

    def forward(self, x: Tensor, real: Tensor, noise: Noise | None = None, bias: Bias | None = None) -> Tensor:
        """Map [R, T, D] to [R, T, D]. `real` [R, T] is false for the padding at each row's end."""
        query, key, value = (self.split_heads(linear(x)) for linear in (self.query, self.key, self.value))
        scores = (key @ (query * query.shape[-1] ** -0.5).mT).float()  # [R, H, key, query]
        if bias is not None:
            scores = scores + self.gain(x, bias) * bias.table
        weights = torch.softmax(scores.masked_fill(~real[:, None, :, None], EXCLUDED), dim=2)
        weights = dropout(weights, self.dropout, noise, Site.ATTENTION)
        return self.output(self.join_heads(weights.to(x.dtype).mT @ value))

    def gain(self, x: Tensor, bias: Bias) -> Tensor:
        """Return the factor of `bias.table`, which in WavLM depends on the query."""
        return bias.gain if self.gate is None else self.gate(x)

    def split_heads(self, x: Tensor) -> Tensor:
        """Turn [R, T, D] into [R, H, T, D / H]."""
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def join_heads(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2).flatten(2)
