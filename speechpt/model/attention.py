"""Multi-head self-attention."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechpt.model.attention_bias import Bias, Gate
from speechpt.model.layers import EXCLUDED, BertLinear, Compute, Linear
from speechpt.model.noise import Noise, Site


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, compute: Compute, gated: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.fused = compute.fused
        self.query, self.key, self.value, self.output = (BertLinear(width, width, compute) for _ in range(4))
        self.gate = Gate(width, heads) if gated else None

    def forward(self, x: Tensor, real: Tensor, noise: Noise | None = None, bias: Bias | None = None) -> Tensor:
        prob = self.dropout if noise else 0.0
        # torch's kernel would store the whole bias.
        if self.fused and not bias and (not noise or not prob or noise.from_device):
            return self._fused_attention(x, real, prob)
        query, key, value = (self._project(x, linear) for linear in (self.query, self.key, self.value))
        gain, table = bias or (None, None)
        if self.gate:
            gain = self.gate(x)
        mixed = SoftmaxAttention.apply(query, key, value, real, prob, noise and noise.at(Site.ATTENTION), gain, table)
        if self.fused:
            return self.output(mixed.flatten(1, 2).transpose(1, 2))
        output = self.output.weight.to(x.dtype).reshape(x.shape[-1], self.heads, -1)
        return torch.einsum("rhdt,ohd->rto", mixed, output) + self.output.bias.to(x.dtype)

    def _project(self, x: Tensor, linear: Linear) -> Tensor:
        """Return linear(x) as [R, H, D / H, T]. Time is last: a head of 64 would fill half of a TPU's 128 lanes."""
        if self.fused:
            return linear(x).transpose(1, 2).unflatten(1, (self.heads, -1)).contiguous()
        weight = linear.weight.to(x.dtype).reshape(self.heads, -1, x.shape[-1])
        return torch.einsum("rti,hdi->rhdt", x, weight) + linear.bias.to(x.dtype).reshape(self.heads, -1, 1)

    def _fused_attention(self, x: Tensor, real: Tensor, prob: float) -> Tensor:
        query, key, value = [
            linear(x).unflatten(-1, (self.heads, -1)).transpose(1, 2) for linear in (self.query, self.key, self.value)
        ]
        visible = real | ~real[:, :1]  # a dummy row with nothing to attend to would give NaN in some kernels
        mixed = F.scaled_dot_product_attention(query, key, value, visible[:, None, None], prob)
        return self.output(mixed.transpose(1, 2).flatten(2))


class SoftmaxAttention(torch.autograd.Function):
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
        if noise and prob:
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
        divided = (gradient / (total * (1 - ctx.prob))).to(value.dtype)
        grad_weights = torch.einsum("rhds,rhdt->rhst", value, divided).float()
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
            torch.einsum("rhdt,rhst->rhds", divided, kept.to(value.dtype)),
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
