"""The Conformer for a CPU, over the frames of `PackedTransformer`."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from speechpt.kernels import Kernels, onednn
from speechpt.kernels.packed import PackedTransformer, kept
from speechpt.model.attention_bias import Bias
from speechpt.model.conformer import CausalDepthwise, Conformer, Pointwise
from speechpt.model.noise import Noise, Site
from speechpt.model.relative_attention import RelativeAttention

CHUNK = 2**21  # scores at once
_FRAMES = 256  # at once, in the depthwise convolution's gradient


class PackedConformer(PackedTransformer, Conformer):
    pass


class PackedRelativeAttention(RelativeAttention):
    """Takes a few heads of one row at a time. It keeps no scores: the backward pass computes them again."""

    def forward(self, x: Tensor, real: Tensor, noise: Noise | None = None, bias: Bias | None = None) -> Tensor:
        lengths = real.sum(1).tolist()
        inputs = (part.split(lengths, 1) for part in (self.query(x) * self.scale, self.key(x), self.value(x)))
        factors = None
        if noise is not None and self.dropout:
            factors = noise.at(Site.ATTENTION).factors((len(lengths), self.heads, real.shape[1], real.shape[1]))
        rows = []
        for row, projected in enumerate(zip(*inputs, strict=True)):
            if not (length := lengths[row]):
                continue
            heads = max(2, CHUNK // length**2)
            parts = [self.split_heads(part).float().split(heads, 1) for part in projected]
            if factors is not None:
                by_key = factors[0][row, :, :length].mT.split(heads)
                parts += [by_key, (factors[1][row, :, :, :length].mT,) * len(by_key)]
            chunks = zip(*parts, strict=True)
            mixed = [checkpoint(self._mix, *chunk, use_reentrant=False, preserve_rng_state=False) for chunk in chunks]
            rows.append(self.join_heads(torch.cat(mixed, 1)))
        return self.output(torch.cat(rows, 1).to(x.dtype))

    def _mix(self, query: Tensor, key: Tensor, value: Tensor, *factors: Tensor) -> Tensor:
        """Map [1, heads, T, D / H] each to the same. The product of the `factors` is the dropout's bits."""
        weights = torch.softmax(self._scores(query[0], key[0]), -1)
        if factors:
            weights = weights * kept(torch.tensor(1 / (1 - self.dropout)), factors[0] * factors[1], self.dropout)
        return (weights @ value[0])[None]

    def _scores(self, query: Tensor, key: Tensor) -> Tensor:
        """Return [heads, query, key] scores, less each query's product with the key of the farthest past.

        The softmax ignores that shift. It leaves nothing to add for far earlier frames, one number for far later ones,
        and a narrow band between them.
        """
        left, right, frames = self.distances.left, self.distances.right, query.shape[1]
        products = query @ (self.distances.weight - self.distances.weight[0]).t()
        later = torch.ones(frames, frames).triu_(right + 1)
        scores = (query @ key.mT).addcmul_(products[..., -1:], later)
        band = torch.arange(frames)[:, None] + torch.arange(-left, right + 1)
        inside = band.clamp(0, frames - 1)
        return scores.scatter_add_(2, inside.expand_as(products), products * (band == inside))


class PackedDepthwise(CausalDepthwise):
    """Convolves all rows as one, with zeros before each."""

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        lengths, gap = real.sum(1).tolist(), self.kernel - 1
        spaced = torch.cat([F.pad(row, (0, 0, gap, 0)) for row in x.float().split(lengths, 1)], 1)
        y = _Depthwise.apply(spaced, self.weight)
        sizes = [size for length in lengths for size in (length, gap)][:-1]
        return torch.cat(y.split(sizes, 1)[::2], 1).to(x.dtype)


class _Depthwise(torch.autograd.Function):
    """An unpadded convolution of [1, frames, D]. torch's own backward pass is several times slower than this one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolved(x, weight)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        (x, weight), gradient = ctx.saved_tensors, gradients[0]
        gap, frames = weight.shape[-1] - 1, gradient.shape[1]
        of_taps = torch.zeros(gap + 1, len(weight))
        for first in range(0, frames, _FRAMES):  # which stay in the cache
            part = gradient[0, first : first + _FRAMES]
            for tap in range(gap + 1):
                of_taps[tap] += (part * x[0, first + tap : first + tap + len(part)]).sum(0)
        return _convolved(F.pad(gradient, (0, 0, gap, gap)), weight.flip(-1)), of_taps.T[:, None].contiguous()


def _convolved(x: Tensor, weight: Tensor) -> Tensor:
    return F.conv2d(x.mT[:, :, None], weight[:, :, None], groups=len(weight))[:, :, 0].mT  # with channels last


class OneDnnPointwise(Pointwise):
    def forward(self, x: Tensor) -> Tensor:
        return onednn.linear(x, self.weight.squeeze(-1).to(x.dtype))


KERNELS: Kernels = {
    Conformer: PackedConformer,
    RelativeAttention: PackedRelativeAttention,
    CausalDepthwise: PackedDepthwise,
    Pointwise: OneDnnPointwise,
}
