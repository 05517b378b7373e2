"""Feature encoders with channels last and the first norm folded. They differ in how they do a strided convolution.

A row is cut into `n` overlapping pieces, which are computed side by side: activations are [R, time, n, C]. The last few
steps may read padding; no real frame depends on them, and they are cut off at the end.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from speechpt.kernels.folded_norm import MAX_FOLDED_KERNEL, fold_group_norm, fold_layer_norm, precise_product
from speechpt.model.feature_encoder import Block, FeatureEncoder, GroupNorm
from speechpt.model.layers import in_dtype_of, positions


class ChannelsLastEncoder(FeatureEncoder):
    """One piece, and conv2d in the layout that cuDNN's tensor-core kernels read without transposing."""

    def forward(self, waveform: Tensor, lengths: Tensor) -> Tensor:
        hop, samples = self.geometry.hop, waveform.shape[1]
        _, kernel, stride = self.layers[0]
        pieces = self.pieces(samples)
        frames = math.ceil(samples / (hop * pieces))  # in a piece
        own = frames * hop // stride  # first-layer steps in a piece, before its overlap with the next
        steps = self.input_steps(frames)

        step = positions(steps, lengths)[:, None].expand(-1, pieces)
        starts = (step + positions(pieces, lengths) * own).flatten() * stride
        real = starts + kernel <= lengths[:, None]  # [R, steps * n]
        windows = _sliding_windows(waveform, kernel, stride, pieces, own, steps)
        counted = real & (step.flatten() < own)  # leaves out each piece's overlap with the next
        first, *rest = self.blocks
        x = self._first_block(first, windows, real.float(), counted.float()).unflatten(1, (steps, pieces))
        for block in rest:
            x = F.gelu(block.norm(self.convolve(x, block.conv)))
        return x[:, :frames].transpose(1, 2).flatten(1, 2)[:, : self.geometry.frames(samples)]

    def pieces(self, samples: int) -> int:
        return 1

    def input_steps(self, frames: int) -> int:
        """Return how many outputs of the first layer the others need for `frames`, in whole strides at each layer."""
        for _, kernel, stride in reversed(self.layers[1:]):
            frames = (frames + math.ceil(kernel / stride) - 1) * stride
        return frames

    def convolve(self, x: Tensor, conv: nn.Conv1d) -> Tensor:
        """Return conv(x) along the time axis of [R, time, n, C], whose length is a multiple of the stride."""
        weight, bias = conv.weight.to(x.dtype), in_dtype_of(x, conv.bias)
        if conv.kernel_size == (1,):  # on a CPU, torch 2.9's gradient of this convolution corrupts memory
            return F.linear(x[:, :: conv.stride[0]], weight[..., 0], bias)
        weight = weight[:, :, None].contiguous(memory_format=torch.channels_last)
        y = F.conv2d(x.squeeze(2).unsqueeze(1).permute(0, 3, 1, 2), weight, bias, (1, conv.stride[0]))
        return y.permute(0, 3, 2, 1)

    def _first_block(self, block: Block, windows: Tensor, real: Tensor, counted: Tensor) -> Tensor:
        """Map [R, kernel, time] to [R, time, C]. `counted` is `real` without the windows that two pieces repeat."""
        conv, norm = block.conv, block.norm
        if windows.shape[1] > MAX_FOLDED_KERNEL:
            x = F.linear(windows.transpose(1, 2), conv.weight[:, 0], conv.bias)
            return F.gelu((norm(x, counted) if isinstance(norm, GroupNorm) else norm(x)).to(self.dtype))
        if isinstance(norm, GroupNorm):
            windows, weight = fold_group_norm(windows, real, counted, conv, norm)
        else:
            windows, weight = fold_layer_norm(windows, conv, norm)
        return F.gelu(precise_product(windows, weight, self.dtype))


class MatmulEncoder(ChannelsLastEncoder):
    """One piece, and one matmul for each `stride` taps of a kernel:

    y[t] = bias + sum over k of weight[:, :, k] @ x[t * stride + k]
    """

    def input_steps(self, frames: int) -> int:
        return frames * self.geometry.hop // self.layers[0].stride  # each layer keeps time / stride steps

    def convolve(self, x: Tensor, conv: nn.Conv1d) -> Tensor:
        rows, time, _, width = x.shape
        (stride,) = conv.stride
        x = x.reshape(rows, time // stride, stride * width)
        weight = conv.weight.transpose(1, 2).flatten(1).to(x.dtype)  # [out, kernel * in]
        first, *later = weight.split(stride * width, dim=1)
        y = F.linear(x[..., : first.shape[1]], first, in_dtype_of(x, conv.bias))
        for ahead, taps in enumerate(later, 1):
            y = y + F.pad(F.linear(x[..., : taps.shape[1]], taps)[:, ahead:], (0, 0, 0, ahead))
        return y.unsqueeze(2)


class PiecewiseEncoder(ChannelsLastEncoder):
    """Convolutions whose batch is the pieces. That fills a TPU's registers, where a few long rows would not."""

    def pieces(self, samples: int) -> int:
        return 16 if samples >= 256 * self.geometry.hop else 8  # whole bf16 or fp32 registers

    def convolve(self, x: Tensor, conv: nn.Conv1d) -> Tensor:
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


def _sliding_windows(waveform: Tensor, kernel: int, stride: int, pieces: int, own: int, steps: int) -> Tensor:
    """Return the samples under the first kernel at each step of each piece, as [R, kernel, steps * pieces].

    windows[r, k, t * pieces + p] = waveform[r, (p * own + t) * stride + k]
    """
    reach = math.ceil(kernel / stride)
    size = steps + reach - 1
    padded = F.pad(waveform, (0, ((pieces - 1) * own + size) * stride - waveform.shape[1]))
    cut = torch.stack([padded[:, piece * own * stride : (piece * own + size) * stride] for piece in range(pieces)], -1)
    phases = cut.unflatten(1, (size, stride)).transpose(1, 2)  # [R, stride, size, n]
    return torch.cat([phases[:, :, ahead : ahead + steps] for ahead in range(reach)], dim=1)[:, :kernel].flatten(2)
