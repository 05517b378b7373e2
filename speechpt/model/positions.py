"""Convolutions over frames, which tell the transformer where each frame is."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechpt.config.encoder import EncoderConfig
from speechpt.model.layers import NORM_EPS, Compute, standardised


def position_layer(config: EncoderConfig, compute: Compute) -> nn.Module:
    """Return the family's layer. It maps [R, T, D] frames and the [R, T] marks of the real ones to [R, T, D]."""
    width, kernel, groups = config.encoder_embed_dim, config.position_kernel, config.conv_pos_groups
    if config.has_position_stack:
        return PositionStack(ConvStage(width, width, kernel, groups, compute) for _ in range(config.pos_conv_depth))
    return PositionalConv(width, kernel, groups, compute, weight_norm=config.family != "omnilingual")


class PositionalConv(nn.Module):
    """gelu(grouped conv(x)), with weight = gain * direction / |direction|. torch's weight norm falls back on XLA."""

    def __init__(self, width: int, kernel: int, groups: int, compute: Compute, weight_norm: bool = True) -> None:
        super().__init__()
        self.groups = groups
        self.compute = compute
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
        return F.gelu(conv_over_frames(x, weight, self.bias, self.groups, self.compute))


def normed_weight(gain: Tensor, direction: Tensor) -> Tensor:
    return direction * (gain * torch.rsqrt((direction * direction).sum((0, 1), keepdim=True)))


class ConvStage(nn.Conv1d):
    """gelu(norm(grouped conv(x))), whose LayerNorm has no weights. Padding is zero in its input and its output."""

    def __init__(self, inputs: int, outputs: int, kernel: int, groups: int, compute: Compute) -> None:
        super().__init__(inputs, outputs, kernel, groups=groups)
        self.compute = compute

    def forward(self, x: Tensor, real: Tensor) -> Tensor:  # type: ignore[override]
        assert self.bias is not None
        x = conv_over_frames(x, self.weight, self.bias, self.groups, self.compute)
        x = F.layer_norm(x, x.shape[-1:], eps=NORM_EPS) if self.compute.fused else standardised(x).to(x.dtype)
        return F.gelu(x).masked_fill(~real[..., None], 0)


class PositionStack(nn.ModuleList):
    """data2vec's several narrow convolutions, in place of one wide one."""

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        for stage in self:
            x = stage(x, real)
        return x


def conv_over_frames(x: Tensor, weight: Tensor, bias: Tensor, groups: int, compute: Compute) -> Tensor:
    """Convolve [R, T, in] to [R, T, out], with zeros beyond both ends."""
    kernel = weight.shape[-1]
    padded = F.pad(x.transpose(1, 2), (kernel // 2, (kernel - 1) // 2))  # [R, in, T + kernel - 1]
    convolve = F.conv1d if compute.grouped_conv else conv_by_group
    dtype = torch.float32 if compute.conv_in_fp32 else x.dtype
    return convolve(padded.to(dtype), weight.to(dtype), groups=groups).to(x.dtype).transpose(1, 2) + bias.to(x.dtype)


def conv_by_group(x: Tensor, weight: Tensor, groups: int) -> Tensor:
    """Return F.conv1d(x, weight, groups=groups), as one plain convolution for each group."""
    pairs = zip(x.chunk(groups, dim=1), weight.chunk(groups), strict=True)
    return torch.cat([F.conv1d(inputs, filters) for inputs, filters in pairs], dim=1)
