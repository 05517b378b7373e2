"""Attention through torch's fused kernels, which store no scores.

Their dropout comes from the device's generator, which the trainer seeds for each step, and not from the rows' `Noise`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from speechpt.model.attention import Attention
from speechpt.model.attention_bias import Bias
from speechpt.model.layers import positions
from speechpt.model.noise import Noise


class FusedAttention(Attention):
    """One matmul for the queries, keys and values, and then `scaled_dot_product_attention`."""

    def forward(self, x: Tensor, real: Tensor, noise: Noise | None = None, bias: Bias | None = None) -> Tensor:
        visible = (real | ~real[:, :1])[:, None, None]  # a dummy row with nothing to attend to could give NaN
        mask = visible  # [R, 1, 1, key], which the kernel broadcasts
        if bias is not None:
            added = (self.gain(x, bias).mT * bias.table.mT).to(x.dtype)
            mask = torch.where(visible, added, -torch.inf).contiguous()
        query, key, value = map(self.split_heads, self.project(x))
        mixed = F.scaled_dot_product_attention(query, key, value, mask, 0.0 if noise is None else self.dropout)
        return self.output(self.join_heads(mixed))

    def project(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return the queries, keys and values, each [R, T, D]."""
        linears = (self.query, self.key, self.value)
        weight = torch.cat([linear.weight.to(x.dtype) for linear in linears])
        return F.linear(x, weight, torch.cat([linear.bias for linear in linears]).to(x.dtype)).chunk(3, -1)


class FlashAttention(FusedAttention):
    """FlashAttention's kernel for sequences of different lengths, which needs no mask. It takes no bias, and no fp32.

    A row is given as two sequences, its real frames and its padding, so no frame moves and every shape is static.
    """

    def forward(self, x: Tensor, real: Tensor, noise: Noise | None = None, bias: Bias | None = None) -> Tensor:
        rows, frames, width = x.shape
        if bias is not None or x.dtype == torch.float32 or width // self.heads % 8:
            return super().forward(x, real, noise, bias)
        lengths = real.sum(1).int()
        starts = positions(rows, lengths) * frames
        bounds = F.pad(torch.stack([starts + lengths, starts + frames], 1).flatten(), (1, 0))
        query, key, value = (part.reshape(rows * frames, self.heads, -1) for part in self.project(x))
        prob = 0.0 if noise is None else self.dropout
        mixed = _flash_attention(query, key, value, bounds, bounds, frames, frames, prob, False, False)[0]
        return self.output(mixed.reshape(x.shape))


_flash_attention = torch.ops.aten._flash_attention_forward  # what torch itself calls for nested tensors
