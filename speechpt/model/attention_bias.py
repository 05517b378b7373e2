"""What attention adds to its scores for the distance between two frames: ALiBi, or WavLM's gated bias."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechpt.model.layers import Linear, positions


class Bias(NamedTuple):
    """The bias is the product of two fp32 factors, which broadcast to [R, H, key, query]."""

    gain: Tensor
    table: Tensor


class Alibi(nn.Module):
    """Head h adds -max(scale[h], 0) * slope[h] * |key's frame - query's frame|, in every layer."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(heads))

    def forward(self, frames: Tensor) -> Bias:
        """`frames` [R or 1, T] are fp32 positions in the whole clip. bf16 cannot count above 256."""
        gain = -self.scale.clamp(min=0) * alibi_slopes(self.scale)
        return Bias(gain.reshape(1, -1, 1, 1), (frames[:, None, :, None] - frames[:, None, None]).abs())


def alibi_slopes(heads: Tensor) -> Tensor:
    """Return 2 ** (-8 h / n) for h = 1 to n, the largest power of two that fits. Further heads lie between those."""
    power = 2 ** int(math.log2(len(heads)))
    head = positions(len(heads), heads)
    steps = torch.where(head < power, head + 1, head - power + 0.5)
    return torch.exp(steps * (-8 / power * math.log(2)))


class RelativePositions(nn.Module):
    """WavLM's learned bias for each bucket of distances. Near frames have a bucket each, and far ones share."""

    def __init__(self, heads: int, buckets: int, max_distance: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(buckets, heads) * 0.02)
        self.half_buckets = buckets // 2  # for each direction
        self.exact = self.half_buckets // 2
        self.max_distance = max_distance

    def forward(self, frames: Tensor) -> Bias:
        """`frames` [1, T] count from 0. Each layer multiplies the result by its own `Gate`."""
        offsets = frames[:, :, None] - frames[:, None]  # [1, key, query]
        buckets = self.bucket_of(offsets.abs()) + (offsets > 0) * self.half_buckets
        return Bias(frames.new_ones(1, 1, 1, 1), self.weight[buckets].permute(0, 3, 1, 2))

    def bucket_of(self, distances: Tensor) -> Tensor:
        """Return each distance's bucket. Beyond `exact` frames, they widen geometrically up to `max_distance`."""
        share = torch.log(distances.clamp(min=self.exact) / self.exact) / math.log(self.max_distance / self.exact)
        shared = (share * (self.half_buckets - self.exact)).long()
        return (distances.clamp(max=self.exact).long() + shared).clamp(max=self.half_buckets - 1)


class Gate(nn.Module):
    """How much of WavLM's bias each query takes, from the head's own slice of the layer's input."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.linear = Linear(width // heads, 8)
        self.scale = nn.Parameter(torch.ones(1, heads, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        """Map [R, T, D] to [R, H, 1, T]."""
        logits = self.linear(x.unflatten(-1, (self.scale.shape[1], -1)).float()).unflatten(-1, (2, 4)).sum(-1)
        first, second = F.sigmoid(logits).permute(0, 2, 3, 1).chunk(2, dim=2)
        return first * (second * self.scale - 1) + 2
