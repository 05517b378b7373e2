"""The first convolution and its norm as one matmul, so that the step's largest tensor is written once, and not in fp32.

Windows are [R, kernel, time]: the samples under the kernel at each step.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechpt.model.feature_encoder import GroupNorm
from speechpt.model.layers import NORM_EPS

MAX_FOLDED_KERNEL = 32  # a folded norm costs the kernel's square for each step

# The statistics below are products and sums, not matmuls. A TPU rounds a matmul's inputs to bf16, and speech is so
# smooth that the terms of these variances nearly cancel.


def fold_group_norm(
    windows: Tensor, real: Tensor, counted: Tensor, conv: nn.Conv1d, norm: GroupNorm
) -> tuple[Tensor, Tensor]:
    """Return windows and weights whose product is GroupNorm(conv(x)), one group for each channel. The bias cancels.

    With w a channel's kernel, and m and S the mean and covariance of the windows x over time:

        y = norm.weight * w @ (x - m) / sqrt(w @ S @ w + eps) + norm.bias
    """
    counted = counted[:, None]  # [R, 1, time]
    steps = counted.sum(-1, keepdim=True).clamp(min=1)
    centred = (windows - (windows * counted).sum(-1, keepdim=True) / steps) * real[:, None]
    covariance = ((centred * counted)[:, :, None] * centred[:, None]).sum(-1) / steps  # [R, kernel, kernel]
    return with_ones(centred), group_norm_weights(covariance, conv, norm)


def group_norm_weights(covariance: Tensor, conv: nn.Conv1d, norm: GroupNorm) -> Tensor:
    """Return [R, C, kernel + 1] weights for centred windows with ones, from each row's covariance."""
    weight = conv.weight[:, 0]  # [C, kernel]
    variance = (covariance[:, None] * weight[:, :, None] * weight[:, None]).sum((2, 3))  # [R, C]
    folded = weight * (norm.weight * torch.rsqrt(variance.clamp(min=0) + NORM_EPS))[..., None]  # [R, C, kernel]
    return torch.cat([folded, norm.bias[:, None].expand(folded.shape[0], -1, -1)], -1)


def fold_layer_norm(windows: Tensor, conv: nn.Conv1d, norm: nn.Module) -> tuple[Tensor, Tensor]:
    """Return windows and weights whose product is LayerNorm(conv(x)).

    With x a window, W the kernels minus their mean over channels, and A their covariance over channels:

        y = norm.weight * (W @ x) / sqrt(x @ A @ x + eps) + norm.bias
    """
    assert isinstance(norm, nn.LayerNorm)
    weight = conv.weight[:, 0]  # [C, kernel]
    if conv.bias is not None:
        weight, windows = torch.cat([weight, conv.bias[:, None]], dim=1), with_ones(windows)
    weight = weight - weight.mean(0)
    covariance = (weight[:, :, None] * weight[:, None]).mean(0)  # [kernel, kernel]
    variance = ((covariance[..., None] * windows[:, None]).sum(2) * windows).sum(1, keepdim=True)  # [R, 1, time]
    scaled = windows * torch.rsqrt(variance.clamp(min=0) + NORM_EPS)
    folded = torch.cat([weight * norm.weight[:, None], norm.bias[:, None]], dim=1)
    return with_ones(scaled), folded


def precise_product(windows: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    """Return weight @ windows as [R, time, C], exact to 16 bits where a matmul's inputs are rounded to 8.

        (w + w_rest) @ (x + x_rest) ~= w @ x + w @ x_rest + w_rest @ x

    A channel that filters out the loud low frequencies would otherwise be left with their rounding noise, which its
    norm then amplifies. The three products lie side by side in a matrix unit that the kernel leaves almost empty.
    """
    x, x_rest = split_mantissa(windows)
    w, w_rest = split_mantissa(weight)
    windows = torch.cat([x, x_rest, x], 1).to(dtype)
    weight = torch.cat([w, w, w_rest], -1).to(dtype)
    return torch.einsum("rkt,rck->rtc" if weight.ndim == 3 else "rkt,ck->rtc", windows, weight)


def with_ones(windows: Tensor) -> Tensor:
    """Append a tap whose input is 1, so that a bias is part of the matmul and needs no pass over the output."""
    return F.pad(windows, (0, 0, 0, 1), value=1)


def split_mantissa(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return x rounded to 8 significant bits, which takes the gradient, and the remainder.

    XLA would remove a cast to bf16 and back. The product below is exact, so fusing it with the sum changes nothing.
    """
    plain = x.detach()
    large = plain * 2**16
    rest = plain - ((large + plain) - large)
    return x - rest, rest
