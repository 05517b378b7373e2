"""Attention over the frames of `PackedTransformer`, one row at a time."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from speechpt.kernels.packed import frames_to_compute, kept, pack, unpack
from speechpt.model.attention import Attention
from speechpt.model.attention_bias import Bias
from speechpt.model.noise import Noise, Site

CHUNK = 2**20  # scores that attention with dropout takes at once, to stay in the cache


class PackedAttention(Attention):
    """Takes packed frames. `real`, the noise and the bias still describe the padded rows."""

    def forward(self, x: Tensor, real: Tensor, noise: Noise | None = None, bias: Bias | None = None) -> Tensor:
        lengths = real.sum(1).tolist()
        if x.shape[:2] != (1, sum(lengths)):  # a layer that is called apart from its transformer
            real = frames_to_compute(real)
            return unpack(self.forward(pack(x, real), real, noise, bias), real)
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
        scores = query @ key.mT if bias is None else torch.baddbmm(bias, query, key.mT)
        weights = torch.softmax(scores, -1)
        mixed = (kept(weights, by_query * by_key, prob) @ value).div_(1 - prob)
        ctx.save_for_backward(query, key, value, weights, mixed, by_key, by_query)
        ctx.prob = prob
        return mixed

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        # With P the softmax and G the gradient: d scores = dropout(P) * (G @ value.T) - P * sum(G * output).
        query, key, value, weights, mixed, by_key, by_query = ctx.saved_tensors
        scaled, total = gradients[0] / (1 - ctx.prob), (gradients[0] * mixed).sum(-1, keepdim=True)
        left = kept(weights, by_query * by_key, ctx.prob)
        scores = (scaled @ value.mT).mul_(left).addcmul_(weights, total, value=-1)
        bias = scores if ctx.needs_input_grad[4] else None
        return scores @ key, scores.mT @ query, left.mT @ scaled, None, bias, None, None
