"""Convolutions over frames, which tell the transformer where each frame is."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechpt.config.encoder import EncoderConfig
from speechpt.model.layers import LayerNorm


def position_layer(config: EncoderConfig) -> nn.Module:
    """Return the family's layer. It maps [R, T, D] frames and the [R, T] marks of the real ones to [R, T, D]."""
    width, kernel, groups = config.encoder_embed_dim, config.position_kernel, config.conv_pos_groups
    if config.has_position_stack:
        return PositionStack(ConvStage(width, width, kernel, groups) for _ in range(config.pos_conv_depth))
    return PositionalConv(width, kernel, groups, weight_norm=config.family != "omnilingual")


class PositionalConv(nn.Module):
    """gelu(grouped conv(x)), with weight = gain * direction / |direction|."""

    def __init__(self, width: int, kernel: int, groups: int, weight_norm: bool = True) -> None:
        super().__init__()
        self.convolve = FrameConvolution(groups)
        self.weight_norm = weight_norm
        weight = torch.randn(width, width // groups, kernel) * math.sqrt(4 / (kernel * width))
        if weight_norm:
            self.direction = nn.Parameter(weight)
            self.gain = nn.Parameter(weight.norm(dim=(0, 1), keepdim=True))  # one for each tap
        else:
            self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        """The padding in `x` must be zero."""
        weight = normed_weight(self.gain, self.direction) if self.weight_norm else self.weight
        return F.gelu(self.convolve(x, weight, self.bias))


def normed_weight(gain: Tensor, direction: Tensor) -> Tensor:
    return direction * (gain * torch.rsqrt((direction * direction).sum((0, 1), keepdim=True)))


class ConvStage(nn.Conv1d):
    """gelu(norm(grouped conv(x))), whose LayerNorm has no weights. Padding is zero in its input and its output."""

    def __init__(self, inputs: int, outputs: int, kernel: int, groups: int) -> None:
        super().__init__(inputs, outputs, kernel, groups=groups)
        self.convolve = FrameConvolution(groups)
        self.norm = LayerNorm(outputs, affine=False)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:  # type: ignore[override]
        return F.gelu(self.norm(self.convolve(x, self.weight, self.bias))).masked_fill(~real[..., None], 0)


class PositionStack(nn.ModuleList):
    """data2vec's several narrow convolutions, in place of one wide one."""

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        for stage in self:
            x = stage(x, real)
        return x


class FrameConvolution(nn.Module):
    """A grouped convolution from [R, T, in] to [R, T, out], with zeros beyond both ends."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        kernel = weight.shape[-1]
        padded = F.pad(x.transpose(1, 2), (kernel // 2, (kernel - 1) // 2))  # [R, in, T + kernel - 1]
        return self.conv1d(padded, weight).transpose(1, 2) + bias.to(x.dtype)

    def conv1d(self, x: Tensor, weight: Tensor) -> Tensor:
        return F.conv1d(x, weight.to(x.dtype), groups=self.groups)
