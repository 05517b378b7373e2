"""Small layers. Weights are fp32, and a layer works in its input's dtype, so no autocast is needed."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

NORM_EPS = 1e-5
# A logit that adds nothing to a softmax. Unlike -inf, it gives no NaN when a whole row has it. It is exact in bf16.
EXCLUDED = -(2.0**100)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.to(x.dtype), self.bias.to(x.dtype))


class BertLinear(Linear):
    """A transformer layer's matrix, with BERT's initial values. It is only ever read in the activations' dtype."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        nn.init.normal_(self.weight, std=0.02)
        nn.init.zeros_(self.bias)


class LayerNorm(nn.LayerNorm):
    def __init__(self, width: int, affine: bool = True) -> None:
        super().__init__(width, NORM_EPS, affine)

    def forward(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.normalized_shape, in_dtype_of(x, self.weight), in_dtype_of(x, self.bias), self.eps)


class ScaleGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, factor: float) -> Tensor:
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return (gradients[0].float() * ctx.factor).to(gradients[0].dtype), None  # bf16 would round the factor


def in_dtype_of(x: Tensor, parameter: Tensor | None) -> Tensor | None:
    """Return a parameter that a layer may lack, in the dtype of `x`."""
    return None if parameter is None else parameter.to(x.dtype)


def positions(size: int, like: Tensor) -> Tensor:
    return torch.arange(size, dtype=like.dtype, device=like.device)


def one_hot(indices: Tensor, size: int) -> Tensor:
    """Return a boolean one-hot encoding."""
    return indices[..., None] == positions(size, indices)
