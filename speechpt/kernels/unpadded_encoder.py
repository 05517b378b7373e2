"""The feature encoder for a CPU: no arithmetic on padding, and a sixth fewer products in its largest convolutions.

It reads the lengths, which costs a CPU nothing, and takes each row in chunks whose activations stay in the cache.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechpt.kernels.folded_norm import MAX_FOLDED_KERNEL, fold_layer_norm, group_norm_weights, with_ones
from speechpt.kernels.onednn import linear
from speechpt.model.feature_encoder import Block, FeatureEncoder, GroupNorm

CHUNK = 2**22  # outputs of the first convolution


class UnpaddedEncoder(FeatureEncoder):
    """Frames of padding are 0. A batch of nothing but dummy rows is computed whole, so a warm-up shows if it fits."""

    def forward(self, waveform: Tensor, lengths: Tensor) -> Tensor:
        if self.layers[0].kernel > MAX_FOLDED_KERNEL:
            return super().forward(waveform, lengths)
        geometry, samples = self.geometry, waveform.shape[1]
        counts = lengths.tolist() if lengths.max() >= geometry.window else [samples] * len(lengths)
        convolutions = [_convolution(block.conv, self.dtype) for block in self.blocks[1:]]
        nothing = waveform.new_zeros(0, self.layers[-1].channels, dtype=self.dtype)
        rows = [
            self._row(wave[:count], convolutions) if count >= geometry.window else nothing
            for wave, count in zip(waveform, counts, strict=True)
        ]
        return torch.stack([F.pad(row, (0, 0, 0, geometry.frames(samples) - len(row))) for row in rows])

    def _row(self, wave: Tensor, convolutions: list[Callable[[Tensor], Tensor]]) -> Tensor:
        (channels, kernel, stride), (hop, window) = self.layers[0], self.geometry
        windows, weight = _folded(wave.unfold(0, kernel, stride), self.blocks[0])
        frames = self.geometry.frames(len(wave))
        chunks = -(-len(windows) * channels // CHUNK)
        size = -(-frames // chunks)
        features = []
        for first in range(0, frames, size):
            last = min(first + size, frames) - 1
            x = windows[first * hop // stride : (last * hop + window - kernel) // stride + 1]
            x = F.gelu(linear(x, weight)).to(self.dtype)
            for block, convolve in zip(self.blocks[1:], convolutions, strict=True):
                x = F.gelu(block.norm(convolve(x)))
            features.append(x)
        return torch.cat(features)


def _folded(windows: Tensor, block: Block) -> tuple[Tensor, Tensor]:
    """Return [time, taps] and [C, taps], whose product is the block's norm(conv(x)) for [time, kernel] windows."""
    if not isinstance(block.norm, GroupNorm):
        scaled, weight = fold_layer_norm(windows.T[None], block.conv, block.norm)
        return scaled[0].T, weight
    centred = windows - windows.mean(0)
    covariance = centred.double().T @ centred.double() / len(centred)
    return with_ones(centred.T).T, group_norm_weights(covariance.float()[None], block.conv, block.norm)[0]


def _convolution(conv: nn.Conv1d, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    """Return conv as a function from [time, in] to [time / stride, out], with its weights laid out for matmuls."""
    weight = conv.weight.transpose(1, 2).contiguous()  # [out, kernel, in]
    bias = None if conv.bias is None else conv.bias.to(dtype)
    if (conv.kernel_size, conv.stride) != ((3,), (2,)):
        return partial(_by_windows, weight.flatten(1).to(dtype), bias, conv.kernel_size[0], conv.stride[0])
    parts = weight[:, :2].flatten(1), weight[:, 1:].flatten(1), weight[:, 0] + weight[:, 2]
    first, second, shared = (part.to(dtype).contiguous() for part in parts)
    return partial(_in_pairs, first, second, shared, bias)


def _by_windows(weight: Tensor, bias: Tensor | None, kernel: int, stride: int, x: Tensor) -> Tensor:
    windows = x[: len(x) - len(x) % stride] if kernel == stride else x.unfold(0, kernel, stride).mT
    return linear(windows.reshape(-1, weight.shape[1]), weight, bias)


def _in_pairs(first: Tensor, second: Tensor, shared: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    """Convolve with a kernel of 3 and a stride of 2. Winograd's F(2, 2) makes two outputs from five products:

    y0 = w0 @ x0 + w1 @ x1 + w2 @ x2 = w0 @ (x0 - x2) + w1 @ x1 + (w0 + w2) @ x2
    y1 = w0 @ x2 + w1 @ x3 + w2 @ x4 = w1 @ x3 + w2 @ (x4 - x2) + (w0 + w2) @ x2
    """
    left, right, middle = _Differences.apply(x)
    return _Interleaved.apply(linear(left, first), linear(right, second), linear(middle, shared, bias))


class _Differences(torch.autograd.Function):
    """Return [x0 - x2, x1], [x3, x4 - x2] and x2 for each pair of outputs. The last pair may lack its second."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, ...]:
        ctx.shape = x.shape
        middle, width = x[2::4].contiguous(), x.shape[1]
        pairs, whole = len(middle), len(x[4::4])
        left, right = x.new_empty(pairs, 2 * width), x.new_empty(whole, 2 * width)
        torch.sub(x[0::4][:pairs], middle, out=left[:, :width])
        left[:, width:] = x[1::4][:pairs]
        right[:, :width] = x[3::4][:whole]
        torch.sub(x[4::4], middle[:whole], out=right[:, width:])
        return left, right, middle

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        left, right, middle = gradients
        pairs, whole, width = len(left), len(right), middle.shape[1]
        x = middle.new_empty(ctx.shape)
        x[4 * pairs - 1 :] = 0
        x[0::4][:pairs] = left[:, :width]
        x[1::4][:pairs] = left[:, width:]
        torch.sub(middle, left[:, :width], out=x[2::4])
        x[2::4][:whole] -= right[:, width:]
        x[3::4][:whole] = right[:, :width]
        x[4::4] += right[:, width:]
        return x


class _Interleaved(torch.autograd.Function):
    """Return the even and odd outputs in turn, each with the product that they share."""

    @staticmethod
    def forward(ctx: Any, even: Tensor, odd: Tensor, shared: Tensor) -> Tensor:
        y = even.new_empty(len(even) + len(odd), even.shape[1])
        torch.add(even, shared, out=y[0::2])
        torch.add(odd, shared[: len(odd)], out=y[1::2])
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        even, odd = gradients[0][0::2], gradients[0][1::2]
        shared = even.clone()
        shared[: len(odd)] += odd
        return even, odd, shared
