"""A CPU's linear layers through oneDNN. torch sends fp32 to MKL, which leaves AVX-512 unused on AMD's cores."""

import platform
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from speechpt.model.layers import BertLinear, Linear

SMALLEST = 2**22  # multiply-adds; below this, the call costs more than it saves
AVAILABLE = platform.machine().lower() in ("x86_64", "amd64") and hasattr(torch.ops.mkldnn, "_linear_pointwise")
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
HAS_BF16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


class OneDnnLinear(Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight.to(x.dtype), self.bias.to(x.dtype))


class OneDnnBertLinear(OneDnnLinear, BertLinear):
    pass


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return F.linear(x, weight, bias)."""
    if x.dtype == torch.bfloat16 and HAS_BF16:
        return F.linear(x, weight, bias)
    if x.dtype != torch.float32:  # the same arithmetic as a processor with this type has; torch's own is far slower
        return linear(x.float(), weight.float(), None if bias is None else bias.float()).to(x.dtype)
    if not AVAILABLE or x.numel() * len(weight) < SMALLEST:
        return F.linear(x, weight, bias)
    if not torch.is_grad_enabled():
        return _product(x.contiguous(), weight, bias)
    return _Linear.apply(x.reshape(-1, x.shape[-1]).contiguous(), weight, bias).unflatten(0, x.shape[:-1])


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
            _outer_products(gradient, x) if ctx.needs_input_grad[1] else None,
            gradient.sum(0) if ctx.needs_input_grad[2] else None,
        )


def _outer_products(gradient: Tensor, x: Tensor) -> Tensor:
    """Return gradient.T @ x. oneDNN copies to transpose, so without AVX-512 it loses to MKL here."""
    return _product(gradient.T, x.T) if HAS_AVX512 else gradient.T @ x


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
