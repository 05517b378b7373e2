"""The convolutions from samples to frames, with channels last.

Each row is cut into `n` overlapping pieces, which are computed side by side: activations are [R, time, n, C].

- With one piece, the convolutions are matmuls. Each layer keeps `length / stride` steps, so every reshape is exact.
  The last few read padding; no real frame depends on them, and they are cut off at the end.
- With several, they are convolutions whose batch is the pieces. That fills a TPU's registers where a few long rows
  would not, and nothing is padded, sliced or reshaped between layers.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from speechpt.config.encoder import EncoderConfig
from speechpt.config.geometry import ConvLayer
from speechpt.model.layers import NORM_EPS, Compute, Norm, positions, split_mantissa

MAX_FOLDED_KERNEL = 32  # a folded norm costs the kernel's square for each frame


class FeatureEncoder(nn.Module):
    def __init__(self, config: EncoderConfig, compute: Compute) -> None:
        super().__init__()
        self.geometry = config.geometry
        self.compute = compute
        self.layers = config.conv_layers
        layer_norms = config.extractor_mode == "layer_norm"
        self.blocks = nn.ModuleList([FirstBlock(self.layers[0], config.conv_bias, layer_norms, compute)])
        for before, layer in itertools.pairwise(self.layers):
            self.blocks.append(Block(before.channels, layer, config.conv_bias, layer_norms, compute))

    def forward(self, waveform: Tensor, lengths: Tensor) -> Tensor:
        """Return [R, T, C] features for [R, N] samples, of which `lengths` [R] are real."""
        hop = self.geometry.hop
        _, kernel, stride = self.layers[0]
        samples = waveform.shape[1]
        pieces = 1
        if self.compute.in_pieces:
            pieces = 16 if samples >= 256 * hop else 8  # whole bf16 or fp32 registers
        frames = math.ceil(samples / (hop * pieces))  # in a piece
        own = frames * hop // stride  # first-layer steps in a piece, before its overlap with the next
        steps = own if pieces == 1 else _input_steps(frames, self.layers[1:])

        step = positions(steps, lengths)[:, None].expand(-1, pieces)
        starts = (step + positions(pieces, lengths) * own).flatten() * stride
        real = starts + kernel <= lengths[:, None]  # [R, steps * n]
        windows = sliding_windows(waveform, kernel, stride, pieces, own, steps)
        counted = real & (step.flatten() < own)  # leaves out each piece's overlap with the next
        first, *rest = self.blocks
        x = first(windows, real.float(), counted.float()).unflatten(1, (steps, pieces))
        for block in rest:
            x = block(x)
        return x[:, :frames].transpose(1, 2).flatten(1, 2)[:, : self.geometry.frames(samples)]


class Block(nn.Module):
    def __init__(self, width: int, layer: ConvLayer, bias: bool, layer_norm: bool, compute: Compute) -> None:
        super().__init__()
        self.conv = _conv(width, layer, bias)
        self.compute = compute
        self.norm = Norm(layer.channels, compute) if layer_norm else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        if kernel := self.compute.kernel_without_gradient():  # one matmul over overlapping windows
            width, (taps,), (stride,) = x.shape[3], self.conv.kernel_size, self.conv.stride
            windows = x.flatten(1).unfold(1, taps * width, stride * width)
            has_norm = isinstance(self.norm, Norm)
            weight = self.conv.weight.permute(2, 1, 0).flatten(0, 1).T  # by columns, which the kernel reads faster
            x = kernel(windows, weight, self.conv.bias, not has_norm).unsqueeze(2)
            return F.gelu(self.norm(x)) if has_norm else x
        if x.shape[2] == 1:
            x = conv_as_matmuls(x.squeeze(2), self.conv, self.compute.linear).unsqueeze(2)
        else:
            x = conv_over_pieces(x, self.conv)
        return F.gelu(self.norm(x))


class FirstBlock(nn.Module):
    """gelu(norm(conv(x))), with the norm folded into the convolution, so the step's largest tensor is never fp32."""

    def __init__(self, layer: ConvLayer, bias: bool, layer_norm: bool, compute: Compute) -> None:
        super().__init__()
        self.conv = _conv(1, layer, bias)
        self.norm = Norm(layer.channels, compute)  # for GroupNorm, only its weights are used
        self.layer_norm = layer_norm
        self.compute = compute

    def forward(self, windows: Tensor, real: Tensor, counted: Tensor) -> Tensor:
        """Map [R, kernel, time] to [R, time, C]. `counted` is `real` without the windows that two pieces repeat."""
        if windows.shape[1] > MAX_FOLDED_KERNEL:
            x = F.linear(windows.transpose(1, 2), self.conv.weight[:, 0], self.conv.bias)
            x = self.norm(x) if self.layer_norm else group_norm(x, counted, self.norm)
            return F.gelu(x.to(self.compute.dtype))
        if self.layer_norm:
            windows, weight = fold_layer_norm(windows, self.conv, self.norm)
        else:
            windows, weight = fold_group_norm(windows, real, counted, self.conv, self.norm)
        if kernel := self.compute.kernel_without_gradient():  # in exact fp32, so one product is enough
            weights = weight.expand(len(windows), -1, -1)
            rows = [kernel(x.T.contiguous()[None], w, None, True) for x, w in zip(windows, weights, strict=True)]
            return rows[0] if len(rows) == 1 else torch.cat(rows)
        return F.gelu(_precise_product(windows, weight, self.compute.dtype))


def _input_steps(frames: int, layers: tuple[ConvLayer, ...]) -> int:
    """Return the input length that these layers need for `frames` outputs, in whole strides at each layer."""
    for _, kernel, stride in reversed(layers):
        frames = (frames + math.ceil(kernel / stride) - 1) * stride
    return frames


def _conv(width: int, layer: ConvLayer, bias: bool) -> nn.Conv1d:
    conv = nn.Conv1d(width, layer.channels, layer.kernel, layer.stride, bias=bias)
    nn.init.kaiming_normal_(conv.weight)
    return conv


def conv_as_matmuls(x: Tensor, conv: nn.Conv1d, linear: Callable[..., Tensor] = F.linear) -> Tensor:
    """Convolve [R, time, in] to [R, time / stride, out], with one matmul for each `stride` taps of the kernel.

    y[t] = bias + sum over k of weight[:, :, k] @ x[t * stride + k]
    """
    rows, time, width = x.shape
    (stride,) = conv.stride
    x = x.reshape(rows, time // stride, stride * width)
    weight = conv.weight.transpose(1, 2).flatten(1).to(x.dtype)  # [out, kernel * in]
    first, *later = weight.split(stride * width, dim=1)
    y = linear(x[..., : first.shape[1]], first, None if conv.bias is None else conv.bias.to(x.dtype))
    for ahead, taps in enumerate(later, 1):
        y = y + F.pad(linear(x[..., : taps.shape[1]], taps)[:, ahead:], (0, 0, 0, ahead))
    return y


def conv_over_pieces(x: Tensor, conv: nn.Conv1d) -> Tensor:
    """Return conv(x) along the time axis of [R, time, n, C]. Its length must be a multiple of the stride."""
    y = _StridedConv.apply(x, conv.weight[:, :, None].to(x.dtype), conv.stride[0])
    return y if conv.bias is None else y + conv.bias.to(x.dtype)


class _StridedConv(torch.autograd.Function):
    """A strided conv1d as a conv2d, with n as the batch and R as the height. XLA moves no data to permute them."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return F.conv2d(x.permute(2, 3, 0, 1), weight, stride=(1, stride)).permute(2, 3, 0, 1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        """Return the gradients. The input's is a transposed convolution, with `s`, the place in a stride, as an axis:

            grad_x[t * stride + s] = sum over j of weight[:, :, j * stride + s].T @ gradient[t - j]

        The usual form spreads zeros between the steps, and takes a TPU v3 five times as long.
        """
        x, weight = ctx.saved_tensors
        stride = ctx.stride
        gradient = gradients[0].permute(2, 3, 0, 1)
        taps = F.pad(weight, (0, -weight.shape[-1] % stride)).unflatten(3, (-1, stride)).flip(3, 4).transpose(0, 1)
        grad_x = F.conv3d(gradient[..., None], taps, padding=(0, taps.shape[3] - 1, stride - 1))
        grad_weight = conv2d_weight(x.permute(2, 3, 0, 1), weight.shape, gradient, stride=(1, stride))
        return grad_x.permute(2, 3, 4, 0, 1).flatten(1, 2), grad_weight, None


def sliding_windows(waveform: Tensor, kernel: int, stride: int, pieces: int, own: int, steps: int) -> Tensor:
    """Return the samples under the first kernel at each step of each piece, as [R, kernel, steps * pieces].

    windows[r, k, t * pieces + p] = waveform[r, (p * own + t) * stride + k]
    """
    reach = math.ceil(kernel / stride)
    size = steps + reach - 1
    padded = F.pad(waveform, (0, ((pieces - 1) * own + size) * stride - waveform.shape[1]))
    cut = torch.stack([padded[:, piece * own * stride : (piece * own + size) * stride] for piece in range(pieces)], -1)
    phases = cut.unflatten(1, (size, stride)).transpose(1, 2)  # [R, stride, size, n]
    return torch.cat([phases[:, :, ahead : ahead + steps] for ahead in range(reach)], dim=1)[:, :kernel].flatten(2)


def group_norm(x: Tensor, counted: Tensor, norm: Norm) -> Tensor:
    """Normalise each channel of [R, time, C] over the row's real steps."""
    share = (counted / counted.sum(1, keepdim=True).clamp(min=1))[..., None]
    centred = x - (x * share).sum(1, keepdim=True)
    return centred * torch.rsqrt((centred * centred * share).sum(1, keepdim=True) + NORM_EPS) * norm.weight + norm.bias


# The statistics below are products and sums, not matmuls. A TPU rounds a matmul's inputs to bf16, and speech is so
# smooth that the terms of these variances nearly cancel.


def fold_group_norm(
    windows: Tensor, real: Tensor, counted: Tensor, conv: nn.Conv1d, norm: Norm
) -> tuple[Tensor, Tensor]:
    """Return windows and weights whose product is GroupNorm(conv(x)), one group for each channel. The bias cancels.

    With w a channel's kernel, and m and S the mean and covariance of the windows x over time:

        y = norm.weight * w @ (x - m) / sqrt(w @ S @ w + eps) + norm.bias
    """
    weight = conv.weight[:, 0]  # [C, kernel]
    counted = counted[:, None]  # [R, 1, time]
    steps = counted.sum(-1, keepdim=True).clamp(min=1)
    centred = (windows - (windows * counted).sum(-1, keepdim=True) / steps) * real[:, None]
    covariance = ((centred * counted)[:, :, None] * centred[:, None]).sum(-1) / steps  # [R, kernel, kernel]
    variance = (covariance[:, None] * weight[:, :, None] * weight[:, None]).sum((2, 3))  # [R, C]
    folded = weight * (norm.weight * torch.rsqrt(variance.clamp(min=0) + NORM_EPS))[..., None]  # [R, C, kernel]
    bias = norm.bias[:, None].expand(len(folded), -1, -1)
    return _with_ones(centred), torch.cat([folded, bias], -1)


def fold_layer_norm(windows: Tensor, conv: nn.Conv1d, norm: Norm) -> tuple[Tensor, Tensor]:
    """Return windows and weights whose product is LayerNorm(conv(x)).

    With x a window, W the kernels minus their mean over channels, and A their covariance over channels:

        y = norm.weight * (W @ x) / sqrt(x @ A @ x + eps) + norm.bias
    """
    weight = conv.weight[:, 0]  # [C, kernel]
    if conv.bias is not None:
        weight, windows = torch.cat([weight, conv.bias[:, None]], dim=1), _with_ones(windows)
    weight = weight - weight.mean(0)
    covariance = (weight[:, :, None] * weight[:, None]).mean(0)  # [kernel, kernel]
    variance = ((covariance[..., None] * windows[:, None]).sum(2) * windows).sum(1, keepdim=True)  # [R, 1, time]
    scaled = windows * torch.rsqrt(variance.clamp(min=0) + NORM_EPS)
    folded = torch.cat([weight * norm.weight[:, None], norm.bias[:, None]], dim=1)
    return _with_ones(scaled), folded


def _precise_product(windows: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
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


def _with_ones(windows: Tensor) -> Tensor:
    """Append a tap whose input is 1, so that a bias is part of the matmul and needs no pass over the output."""
    return F.pad(windows, (0, 0, 0, 1), value=1)
