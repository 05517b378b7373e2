"""Attention for a TPU, whose step is bound by memory traffic."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from speechpt.model.attention import Attention
from speechpt.model.attention_bias import Bias
from speechpt.model.layers import EXCLUDED, Linear
from speechpt.model.noise import Noise, Site


class TimeLastAttention(Attention):
    """Heads are [R, H, D / H, T]: with time first, a head of 64 would fill half of a TPU's 128 lanes."""

    def forward(self, x: Tensor, real: Tensor, noise: Noise | None = None, bias: Bias | None = None) -> Tensor:
        query, key, value = (self._project(x, linear) for linear in (self.query, self.key, self.value))
        prob, noise = (0.0, None) if noise is None else (self.dropout, noise.at(Site.ATTENTION))
        gain, table = (None, None) if bias is None else (self.gain(x, bias), bias.table)
        mixed = _SoftmaxAttention.apply(query, key, value, real, prob, noise, gain, table)
        output = self.output.weight.to(x.dtype).reshape(x.shape[-1], self.heads, -1)
        return torch.einsum("rhdt,ohd->rto", mixed, output) + self.output.bias.to(x.dtype)

    def _project(self, x: Tensor, linear: Linear) -> Tensor:
        weight = linear.weight.to(x.dtype).reshape(self.heads, -1, x.shape[-1])
        return torch.einsum("rti,hdi->rhdt", x, weight) + linear.bias.to(x.dtype).reshape(self.heads, -1, 1)


class _SoftmaxAttention(torch.autograd.Function):
    """Scaled dot-product attention over [R, H, D / H, T] queries, keys and values. For each head:

        output = value @ dropout(softmax(key.T @ query / sqrt(D / H) + gain * table, over the real keys))

    Autograd would keep the [R, H, key, query] weights in fp32, and their dropout mask. This keeps only the scores, in
    the activations' type, and recomputes both. Divisions are applied to tensors that are T / 64 times smaller.
    """

    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        real: Tensor,
        prob: float,
        noise: Noise | None,
        gain: Tensor | None = None,
        table: Tensor | None = None,
    ) -> Tensor:
        query = _scaled(query)
        scores = torch.einsum("rhds,rhdt->rhst", key, query).masked_fill_(~real[:, None, :, None], EXCLUDED)
        logits = _biased(scores, gain, table)
        peak = logits.amax(2, keepdim=True)
        weights = _weights(logits, peak).to(value.dtype)
        # The softmax's sum is a product with ones, which a TPU's matrix unit does faster than its vector unit adds.
        if noise is not None and prob:
            # With fewer than 8 rows, or with a constant, XLA would turn the product back into a sum.
            ones = (real | ~real[:, :1])[:, None, None].expand(-1, value.shape[1], 8, -1).to(value.dtype)
            total = _weighted(ones, weights)[:, :, :1]
            mixed = _weighted(value, weights.masked_fill_(noise.below(prob, weights.shape), 0))
        else:
            both = _weighted(F.pad(value, (0, 0, 0, 8), value=1), weights)
            mixed, total = both[:, :, :-8], both[:, :, -1:]
        mixed = (mixed / (total * (1 - prob))).to(value.dtype)
        ctx.save_for_backward(query, key, value, scores, peak, total, mixed, gain, table)
        ctx.prob, ctx.noise = prob, noise
        return mixed

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        # With P the softmax and G the gradient: d scores = P * (dropout(value.T @ G) - sum(G * output, over D / H)).
        query, key, value, scores, peak, total, mixed, gain, table = ctx.saved_tensors
        gradient = gradients[0].float()
        weights = _weights(_biased(scores, gain, table), peak)
        scaled = (gradient / (total * (1 - ctx.prob))).to(value.dtype)
        grad_weights = torch.einsum("rhds,rhdt->rhst", value, scaled).float()
        if ctx.prob:
            dropped = ctx.noise.below(ctx.prob, scores.shape)
            grad_weights.masked_fill_(dropped, 0)
        grad_total = (gradient * mixed.float()).sum(2, keepdim=True) / total
        grad_logits = grad_weights.sub_(grad_total).mul_(weights)
        grad_scores = grad_logits.to(value.dtype)
        grad_gain = grad_table = None
        if gain is not None and ctx.needs_input_grad[6]:
            grad_gain = (grad_logits * table).sum_to_size(gain.shape)
        if table is not None and ctx.needs_input_grad[7]:
            grad_table = (grad_logits * gain).sum_to_size(table.shape)
        kept = weights.masked_fill_(dropped, 0) if ctx.prob else weights
        return (
            _scaled(torch.einsum("rhds,rhst->rhdt", key, grad_scores)),
            torch.einsum("rhdt,rhst->rhds", query, grad_scores),
            torch.einsum("rhdt,rhst->rhds", scaled, kept.to(value.dtype)),
            None,
            None,
            None,
            grad_gain,
            grad_table,
        )


def _scaled(x: Tensor) -> Tensor:
    return (x.float() * x.shape[2] ** -0.5).to(x.dtype)


def _biased(scores: Tensor, gain: Tensor | None, table: Tensor | None) -> Tensor:
    return scores if gain is None or table is None else torch.addcmul(scores.float(), gain, table)


def _weights(scores: Tensor, peak: Tensor) -> Tensor:
    return (scores.float() - peak.float()).exp_()


def _weighted(value: Tensor, weights: Tensor) -> Tensor:
    return torch.einsum("rhds,rhst->rhdt", value, weights).float()
