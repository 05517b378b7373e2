"""Small layers, written out so that every device computes the same thing.

Weights are fp32. A layer works in its input's dtype and keeps its statistics in fp32, so no autocast is needed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

NORM_EPS = 1e-5
# A logit that adds nothing to a softmax; unlike -inf, it gives no NaN when a whole row has it. It is exact in bf16:
# XLA may skip a rounding in one fusion and not in another, and a row's maximum must still cancel it.
EXCLUDED = -(2.0**100)


def _recompute(function: Callable[[Tensor], Tensor], x: Tensor, *_parameters: Tensor) -> Tensor:
    return checkpoint(function, x, use_reentrant=False)


class Compute(NamedTuple):
    """How a backend wants the model computed. No choice here changes the mathematics."""

    dtype: torch.dtype = torch.float32  # of the activations
    grouped_conv: bool = True  # False: one plain convolution for each group
    conv_in_fp32: bool = False  # for the convolutions over frames
    in_pieces: bool = False  # the feature encoder cuts rows into pieces
    fused: bool = False  # torch's kernels for LayerNorm and attention
    device_dropout: bool = False  # torch's kernels for dropout, which draw from the device's generator
    linear: Callable[..., Tensor] = F.linear  # for the large matmuls
    # linear(x, weight, bias, gelu), for passes that need no gradient. `x` may be a view whose rows overlap.
    forward_only: Callable[[Tensor, Tensor, Tensor | None, bool], Tensor] | None = None
    recompute: Callable[..., Tensor] = _recompute  # activation checkpointing of `function(x)`, given its parameters
    scan: Callable[..., Any] | None = None  # a loop inside the program, for our CTC; without one, torch's CTC kernel

    def kernel_without_gradient(self) -> Callable[[Tensor, Tensor, Tensor | None, bool], Tensor] | None:
        """Return `forward_only` if this pass may use it."""
        return None if torch.is_grad_enabled() or torch.compiler.is_compiling() else self.forward_only


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, kernel: Callable[..., Tensor] = F.linear) -> None:
        super().__init__(inputs, outputs)
        self.kernel = kernel

    def forward(self, x: Tensor) -> Tensor:
        return self.kernel(x, self.weight.to(x.dtype), self.bias.to(x.dtype))


class BertLinear(Linear):
    """A transformer layer's matrix, with BERT's initial values. It is only ever read in the activations' dtype."""

    def __init__(self, inputs: int, outputs: int, compute: Compute) -> None:
        super().__init__(inputs, outputs, compute.linear)
        nn.init.normal_(self.weight, std=0.02)
        nn.init.zeros_(self.bias)


class Norm(nn.Module):
    """LayerNorm over the last axis. Under SPMD, torch's kernel all-gathers the whole activation on every device."""

    def __init__(self, width: int, compute: Compute) -> None:
        super().__init__()
        self.fused = compute.fused
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        if self.fused:
            return F.layer_norm(x, self.weight.shape, self.weight.to(x.dtype), self.bias.to(x.dtype), NORM_EPS)
        return (standardised(x) * self.weight + self.bias).to(x.dtype)


def standardised(x: Tensor) -> Tensor:
    """Return (x - mean) / sqrt(variance + eps) over the last axis, in fp32."""
    wide = x.float()
    centred = wide - wide.mean(-1, keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(-1, keepdim=True) + NORM_EPS)


class ScaleGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, factor: float) -> Tensor:
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return (gradients[0].float() * ctx.factor).to(gradients[0].dtype), None  # bf16 would round the factor


def positions(size: int, like: Tensor) -> Tensor:
    return torch.arange(size, dtype=like.dtype, device=like.device)


def one_hot(indices: Tensor, size: int) -> Tensor:
    """Return a boolean one-hot encoding. Multiplying by it replaces a gather, which is slow on a TPU."""
    return indices[..., None] == positions(size, indices)


def split_mantissa(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return x rounded to 8 significant bits, which takes the gradient, and the remainder.

    XLA would remove a cast to bf16 and back. The product below is exact, so fusing it with the sum changes nothing.
    """
    plain = x.detach()
    large = plain * 2**16
    rest = plain - ((large + plain) - large)
    return x - rest, rest
