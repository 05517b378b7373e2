"""The Conformer's forms for accelerators."""

import torch
import torch.nn.functional as F
from torch import Tensor

from speechpt.kernels.folded_norm import split_mantissa
from speechpt.model.attention_bias import Bias
from speechpt.model.conformer import CausalDepthwise
from speechpt.model.log_mel import Fp32Product
from speechpt.model.noise import Noise
from speechpt.model.relative_attention import DistanceKeys, RelativeAttention


class ShiftedDistanceKeys(DistanceKeys):
    """Needs no gather, whose gradient is slow: it lists each query's products for all 2T distances, and shifts them."""

    def forward(self, query: Tensor) -> Tensor:
        time = query.shape[2]
        left, right = min(self.left, time - 1), min(self.right, time)
        products = query @ self.weight[self.left - left : self.left + right + 1].to(query.dtype).T
        before, after = products[..., :1], products[..., -1:]
        parts = before.expand(-1, -1, -1, time - 1 - left), products, after.expand(-1, -1, -1, time - right)
        # Reading rows of 2T as rows that are one shorter shifts each by one.
        flat = torch.cat([part for part in parts if part.shape[-1]], -1).flatten(2)
        return flat[..., time - 1 : time - 1 + time * (2 * time - 1)].unflatten(2, (time, -1))[..., :time]


class FusedRelativeAttention(RelativeAttention):
    """`scaled_dot_product_attention`, with the distances' scores as its mask. Dropout is as in `FusedAttention`."""

    def forward(self, x: Tensor, real: Tensor, noise: Noise | None = None, bias: Bias | None = None) -> Tensor:
        query, key, value = (self.split_heads(linear(x)) for linear in (self.query, self.key, self.value))
        visible = (real | ~real[:, :1])[:, None, None]
        mask = torch.where(visible, self.distances(query * self.scale), -torch.inf).contiguous()
        mixed = F.scaled_dot_product_attention(query, key, value, mask, 0.0 if noise is None else self.dropout)
        return self.output(self.join_heads(mixed))


class ShiftedDepthwise(CausalDepthwise):
    """A sum of shifted products, which XLA fuses. A convolution with one channel in each group wastes a matrix unit."""

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        padded = F.pad(x, (0, 0, self.kernel - 1, 0)).float()
        first, *rest = (padded[:, tap : tap + x.shape[1]] * self.weight[:, 0, tap] for tap in range(self.kernel))
        return sum(rest, first).to(x.dtype)


class SplitProduct(Fp32Product):
    """Exact to 24 bits where a matmul's inputs are rounded to 8, as a TPU's are. Each factor is cut in three."""

    def forward(self, x: Tensor, matrix: Tensor) -> Tensor:
        (x1, x2, x3), (m1, m2, m3) = _in_three(x), _in_three(matrix)
        return torch.cat([x1, x1, x2, x1, x2, x3], -1) @ torch.cat([m1, m2, m1, m3, m2, m1])


def _in_three(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    first, rest = split_mantissa(x)
    return first, *split_mantissa(rest)
