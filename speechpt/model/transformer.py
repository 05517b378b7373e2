"""The context network: a positional convolution, then transformer layers."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechpt.config.encoder import EncoderConfig
from speechpt.model.attention import Attention
from speechpt.model.layers import Compute, Norm, bert_linear
from speechpt.model.noise import SITES_PER_LAYER, Noise, Site, dropout

FINAL = -1  # stands for the transformer's output, which in a pre-norm model has one more norm than its last layer's

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_accurate": partial(F.gelu, approximate="tanh"),
    "gelu_fast": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "tanh": torch.tanh,
    "linear": torch.clone,
}


class Transformer(nn.Module):
    def __init__(self, config: EncoderConfig, compute: Compute) -> None:
        super().__init__()
        self.norm_first = config.layer_norm_first
        self.position = PositionalConv(config.encoder_embed_dim, config.conv_pos, config.conv_pos_groups, compute)
        self.norm = Norm(config.encoder_embed_dim, compute)
        self.dropout = config.dropout
        self.recompute = compute.recompute if config.checkpoint_activations else None
        self.layers = nn.ModuleList(Layer(config, compute) for _ in range(config.encoder_layers))

    def forward(
        self, x: Tensor, real: Tensor, gates: Tensor | None, noise: Noise | None, layers: Sequence[int] = (FINAL,)
    ) -> list[Tensor]:
        """Return the outputs after these numbers of layers, and compute no layer beyond them.

        `x` is [R, T, D]. `real` [R, T] is false for padding, and `gates` [R, L] for a layer to skip.
        """
        x = x.masked_fill(~real[..., None], 0)
        x = x + self.position(x)
        x = dropout(x if self.norm_first else self.norm(x), self.dropout, noise, Site.EMBEDDING)
        outputs = {0: x} if 0 in layers else {}
        for index in range(len(self.layers) if FINAL in layers else max(layers)):
            layer = self.layers[index]
            run = partial(layer, real=real, noise=noise and noise.at(index * SITES_PER_LAYER))
            y = self.recompute(run, x, *layer.parameters()) if self.recompute and x.requires_grad else run(x)
            # Skipping in Python would compile one program for each pattern of layers.
            x = y if gates is None else torch.where(gates[:, index, None, None], y, x)
            if index + 1 in layers:
                outputs[index + 1] = x
        if FINAL in layers:
            outputs[FINAL] = self.norm(x) if self.norm_first else x
        return [outputs[number] for number in layers]


class PositionalConv(nn.Module):
    """gelu(grouped conv(x)), with weight = gain * direction / |direction|. torch's weight norm falls back on XLA."""

    def __init__(self, width: int, kernel: int, groups: int, compute: Compute) -> None:
        super().__init__()
        self.groups = groups
        self.convolve = F.conv1d if compute.grouped_conv else conv_by_group
        self.direction = nn.Parameter(torch.randn(width, width // groups, kernel) * math.sqrt(4 / (kernel * width)))
        self.gain = nn.Parameter(self.direction.detach().norm(dim=(0, 1), keepdim=True))  # one for each tap
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.direction * (self.gain * torch.rsqrt((self.direction * self.direction).sum((0, 1), keepdim=True)))
        kernel = weight.shape[-1]
        padded = F.pad(x.transpose(1, 2), (kernel // 2, (kernel - 1) // 2))  # [R, D, T + kernel - 1]
        convolved = self.convolve(padded, weight.to(x.dtype), groups=self.groups).transpose(1, 2)
        return F.gelu(convolved + self.bias.to(x.dtype))


def conv_by_group(x: Tensor, weight: Tensor, groups: int) -> Tensor:
    """Return F.conv1d(x, weight, groups=groups), as one plain convolution for each group."""
    pairs = zip(x.chunk(groups, dim=1), weight.chunk(groups), strict=True)
    return torch.cat([F.conv1d(inputs, filters) for inputs, filters in pairs], dim=1)


class Layer(nn.Module):
    def __init__(self, config: EncoderConfig, compute: Compute) -> None:
        super().__init__()
        width = config.encoder_embed_dim
        self.norm_first = config.layer_norm_first
        self.attention = Attention(width, config.encoder_attention_heads, config.attention_dropout, compute)
        self.attention_norm = Norm(width, compute)
        self.fc1 = bert_linear(width, config.encoder_ffn_embed_dim, compute)
        self.fc2 = bert_linear(config.encoder_ffn_embed_dim, width, compute)
        self.output_norm = Norm(width, compute)
        self.activation = ACTIVATIONS[config.activation_fn]
        self.dropout, self.activation_dropout = config.dropout, config.activation_dropout

    def forward(self, x: Tensor, real: Tensor, noise: Noise | None) -> Tensor:
        def residual(x: Tensor, norm: Norm, branch: Callable[[Tensor], Tensor], site: Site) -> Tensor:
            x = x + dropout(branch(norm(x) if self.norm_first else x), self.dropout, noise, site)
            return x if self.norm_first else norm(x)

        def feed_forward(x: Tensor) -> Tensor:
            hidden = self.activation(self.fc1(x))
            return self.fc2(dropout(hidden, self.activation_dropout, noise, Site.ACTIVATION))

        x = residual(x, self.attention_norm, partial(self.attention, real=real, noise=noise), Site.AFTER_ATTENTION)
        return residual(x, self.output_norm, feed_forward, Site.AFTER_FEED_FORWARD)
