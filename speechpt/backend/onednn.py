"""A CPU's fp32 linear layers through oneDNN. torch sends them to MKL, which takes twice as long on AMD's cores."""

import itertools
import platform
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

SMALLEST = 2**22  # multiply-adds; below this, the call costs more than it saves
BLOCK = 2**20  # inputs that are copied at once, to stay in the cache


def is_available() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64") and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.dtype != torch.float32 or x.numel() * len(weight) < SMALLEST or torch.compiler.is_compiling():
        return F.linear(x, weight, bias)
    return _Linear.apply(x.reshape(-1, x.shape[-1]).contiguous(), weight, bias).unflatten(0, x.shape[:-1])


def forward_only(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool) -> Tensor:
    """Map [R, T, in] to [R, T, out], with the GELU inside the kernel. A view is copied in blocks, never whole."""

    def product(rows: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(
            rows.contiguous(), weight, bias, "gelu" if gelu else "none", [], "none"
        )

    if x.is_contiguous() or x.numel() <= BLOCK:
        return product(x)
    y = x.new_empty(*x.shape[:2], len(weight))
    steps = max(1, BLOCK // x.shape[2])
    for row, first in itertools.product(range(len(x)), range(0, x.shape[1], steps)):
        y[row, first : first + steps] = product(x[row, first : first + steps])
    return y


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight if weight.T.is_contiguous() else weight.contiguous(), bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        gradient = gradients[0].contiguous()
        return (
            _product(gradient, weight.contiguous().T) if ctx.needs_input_grad[0] else None,
            _product(gradient.T, x.T) if ctx.needs_input_grad[1] else None,
            gradient.sum(0) if ctx.needs_input_grad[2] else None,
        )


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
