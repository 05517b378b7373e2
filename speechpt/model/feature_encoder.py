"""The convolutions from samples to frames."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechpt.config.encoder import EncoderConfig
from speechpt.config.geometry import ConvLayer
from speechpt.model.layers import NORM_EPS, LayerNorm, in_dtype_of, positions


class FeatureEncoder(nn.Module):
    """Strided convolutions. Either the first has a GroupNorm, as in Base, or each has a LayerNorm, as in Large."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.geometry = config.geometry
        self.layers = config.conv_layers
        self.dtype = torch.float32  # of the activations after the first block, and so of the whole encoder's
        blocks: list[Block] = []
        width = 1
        for layer in self.layers:
            norm: nn.Module = nn.Identity() if blocks else GroupNorm(layer.channels)
            if config.extractor_mode == "layer_norm":
                norm = LayerNorm(layer.channels)
            blocks.append(Block(width, layer, config.conv_bias, norm))
            width = layer.channels
        self.blocks = cast(list[Block], nn.ModuleList(blocks))

    def forward(self, waveform: Tensor, lengths: Tensor) -> Tensor:
        """Return [R, T, C] features for [R, N] samples, of which `lengths` [R] are real."""
        first, *rest = self.blocks
        x = first(waveform[..., None], lengths).to(self.dtype)
        for block in rest:
            x = block(x)
        return x


class Block(nn.Module):
    """gelu(norm(conv(x))), from [R, time, in] to [R, time / stride, out]."""

    def __init__(self, width: int, layer: ConvLayer, bias: bool, norm: nn.Module) -> None:
        super().__init__()
        self.layer = layer
        self.conv = nn.Conv1d(width, layer.channels, layer.kernel, layer.stride, bias=bias)
        nn.init.kaiming_normal_(self.conv.weight)
        self.norm = norm

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """A GroupNorm needs the `lengths` of the rows of `x`."""
        x = F.conv1d(x.mT, self.conv.weight.to(x.dtype), in_dtype_of(x, self.conv.bias), self.layer.stride).mT
        if isinstance(self.norm, GroupNorm):
            assert lengths is not None
            real = positions(x.shape[1], lengths) * self.layer.stride + self.layer.kernel <= lengths[:, None]
            return F.gelu(self.norm(x, real.float()))
        return F.gelu(self.norm(x))


class GroupNorm(nn.Module):
    """One group for each channel: it normalises each channel of [R, time, C] over the row's real steps."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        """`real` [R, time] is 1, or 0 for padding."""
        share = (real / real.sum(1, keepdim=True).clamp(min=1))[..., None]
        centred = x - (x * share).sum(1, keepdim=True)
        variance = (centred * centred * share).sum(1, keepdim=True)
        return centred * torch.rsqrt(variance + NORM_EPS) * self.weight + self.bias
