"""The transformer's layers for a CPU: no arithmetic on padding or on dropped layers.

The rows' real frames are laid end to end, as [1, frames, D]. Only attention looks at one row at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from speechpt.model.attention import Attention
from speechpt.model.attention_bias import Bias
from speechpt.model.noise import Noise, Site, threshold, wrapping_product
from speechpt.model.transformer import FINAL, Transformer

CHUNK = 2**20  # scores that attention with dropout takes at once, to stay in the cache


class PackedTransformer(Transformer):
    """It needs `PackedAttention` in its layers. Its output for padding is 0."""

    def run_layers(
        self,
        x: Tensor,
        real: Tensor,
        gates: Tensor | None,
        noise: Noise | None,
        layers: Sequence[int] = (FINAL,),
        frames: Tensor | None = None,
    ) -> list[Tensor]:
        real = _computed(real)
        if noise is not None:
            noise = PackedNoise(noise.seeds, noise.site, tuple(real.sum(1).tolist()))
        return [_unpacked(y, real) for y in super().run_layers(_packed(x, real), real, gates, noise, layers, frames)]

    def run_layer(
        self, index: int, x: Tensor, real: Tensor, gates: Tensor | None, noise: Noise | None, bias: Bias | None
    ) -> Tensor:
        if gates is not None and not gates[:, index].any():
            return x
        y = super().run_layer(index, x, real, None, noise, bias)
        if gates is None or gates[:, index].all():
            return y
        return torch.where(gates[:, index].repeat_interleave(real.sum(1))[:, None], y, x)

    def feed_forward_outputs(self, x: Tensor, real: Tensor) -> Iterator[Tensor]:
        real = _computed(real)
        return (_unpacked(y, real) for y in super().feed_forward_outputs(_packed(x, real), real))


def _computed(real: Tensor) -> Tensor:
    """Return the frames to compute. Dummy rows alone are computed whole, so that a warm-up shows if they fit."""
    return real if real.any() else ~real


def _packed(x: Tensor, real: Tensor) -> Tensor:
    return x.flatten(0, 1).index_select(0, real.flatten().nonzero()[:, 0])[None]


def _unpacked(x: Tensor, real: Tensor) -> Tensor:
    rows = x.new_zeros(real.numel(), x.shape[-1]).index_copy_(0, real.flatten().nonzero()[:, 0], x[0])
    return rows.unflatten(0, real.shape)


@dataclass(frozen=True)
class PackedNoise(Noise):
    """Gives each packed frame the dropout that it has in its padded row."""

    lengths: tuple[int, ...] = ()

    def at(self, offset: int) -> "PackedNoise":
        return replace(self, site=self.site + offset)

    def dropout(self, x: Tensor, prob: float) -> Tensor:
        down, across = self.factors((len(self.lengths), max(self.lengths), x.shape[-1]))
        bits = torch.empty(x.shape[1:], dtype=torch.int32)
        for row, own in enumerate(bits.split(self.lengths)):
            torch.mul(down[row, : len(own)], across[row], out=own)
        return (x * _kept(torch.tensor(1 / (1 - prob)), bits, prob)).to(x.dtype)


def _kept(x: Tensor, bits: Tensor, prob: float) -> Tensor:
    """Return fp32 `x`, or 0 where `bits` say so, in their memory. A CPU's operations on booleans are not vectorised."""
    return bits.ge_(threshold(prob)).mul_(x.view(torch.int32)).view(torch.float32)


class PackedAttention(Attention):
    """Takes packed frames. `real`, the noise and the bias still describe the padded rows."""

    def forward(self, x: Tensor, real: Tensor, noise: Noise | None = None, bias: Bias | None = None) -> Tensor:
        lengths = real.sum(1).tolist()
        if x.shape[:2] != (1, sum(lengths)):  # a layer that is called apart from its transformer
            real = _computed(real)
            return _unpacked(self.forward(_packed(x, real), real, noise, bias), real)
        inputs = (part.split(lengths, 1) for part in (x, self.query(x), self.key(x), self.value(x)))
        factors = None
        if noise is not None and self.dropout:
            factors = noise.at(Site.ATTENTION).factors((len(lengths), self.heads, real.shape[1], real.shape[1]))
        mixed = []
        for row, (own, *projected) in enumerate(zip(*inputs, strict=True)):
            if not (length := lengths[row]):
                continue
            query, key, value = map(self.split_heads, projected)
            added = None
            if bias is not None:
                table = bias.table[row % len(bias.table), :, :length, :length]
                added = self.gain(own, bias).mT * table.mT  # [1, H, query, key]
            if factors is None:
                y = F.scaled_dot_product_attention(query, key, value, None if added is None else added.to(x.dtype))
            else:
                by_key, by_query = factors[0][row, :, :length].mT, factors[1][row, :, :, :length].mT
                y = self._with_dropout(query[0], key[0], value[0], added, by_key, by_query)[None].to(x.dtype)
            mixed.append(self.join_heads(y))
        return self.output(torch.cat(mixed, 1))

    def _with_dropout(
        self, query: Tensor, key: Tensor, value: Tensor, added: Tensor | None, by_key: Tensor, by_query: Tensor
    ) -> Tensor:
        heads = min(self.heads, max(2, CHUNK // query.shape[1] ** 2 // 2 * 2))
        query = query.float() * query.shape[-1] ** -0.5
        parts = [x.split(heads) for x in (query, key.float(), value.float(), by_key)]
        biases = [None] * len(parts[0]) if added is None else added[0].split(heads)
        chunks = zip(*parts, biases, strict=True)
        return torch.cat([_DropoutAttention.apply(*chunk, by_query, self.dropout) for chunk in chunks])


class _DropoutAttention(torch.autograd.Function):
    """dropout(softmax(query @ key.T + bias)) @ value, for [heads, T, D / H]. It keeps only the softmax's result."""

    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        by_key: Tensor,
        bias: Tensor | None,
        by_query: Tensor,
        prob: float,
    ) -> Tensor:
        weights = torch.softmax(query @ key.mT if bias is None else torch.baddbmm(bias, query, key.mT), -1)
        mixed = (_kept(weights, wrapping_product(by_query, by_key), prob) @ value).div_(1 - prob)
        ctx.save_for_backward(query, key, value, weights, mixed, by_key, by_query)
        ctx.prob = prob
        return mixed

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        # With P the softmax and G the gradient: d scores = dropout(P) * (G @ value.T) - P * sum(G * output).
        query, key, value, weights, mixed, by_key, by_query = ctx.saved_tensors
        kept, scaled = _kept(weights, wrapping_product(by_query, by_key), ctx.prob), gradients[0] / (1 - ctx.prob)
        scores = (scaled @ value.mT).mul_(kept)
        scores.addcmul_(weights, (gradients[0] * mixed).sum(-1, keepdim=True), value=-1)
        bias = scores if ctx.needs_input_grad[4] else None
        return scores @ key, scores.mT @ query, kept.mT @ scaled, None, bias, None, None
