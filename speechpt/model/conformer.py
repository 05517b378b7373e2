"""w2v-BERT's Conformer blocks, and the adapter that may halve their frame rate."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechpt.config.encoder import EncoderConfig
from speechpt.model.attention import Attention
from speechpt.model.attention_bias import Bias
from speechpt.model.layers import BertLinear, LayerNorm, in_dtype_of
from speechpt.model.noise import Noise, Site, dropout
from speechpt.model.relative_attention import RelativeAttention
from speechpt.model.transformer import ACTIVATIONS, Transformer

# Added to the sites of noise, for a block's second half and for the adapter.
_SECOND_HALF, _ADAPTER = 1024, 2048


class Conformer(Transformer):
    """Its blocks know where frames are, and each ends with a norm, so it has no other layer."""

    def __init__(self, config: EncoderConfig) -> None:
        nn.Module.__init__(self)
        self.norm_first = False
        self.norm = nn.Identity()
        self.dropout = config.dropout
        self.checkpoint_activations = config.checkpoint_activations
        self.layers = nn.ModuleList(ConformerBlock(config) for _ in range(config.encoder_layers))
        self.distance_bias = None

    def with_positions(self, x: Tensor, real: Tensor) -> Tensor:
        return x.masked_fill(~real[..., None], 0)


class ConformerBlock(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        width = config.encoder_embed_dim
        self.first = FeedForward(config, config.activation_fn)
        self.attention_norm = LayerNorm(width)
        self.attention = RelativeAttention(config)
        self.convolution = ConvolutionModule(config)
        self.second = FeedForward(config, config.activation_fn)
        self.output_norm = LayerNorm(width)
        self.dropout = config.dropout

    def forward(self, x: Tensor, real: Tensor, noise: Noise | None, bias: Bias | None = None) -> Tensor:
        later = None if noise is None else noise.at(_SECOND_HALF)
        x = x + 0.5 * self.first(x, noise)
        x = x + dropout(self.attention(self.attention_norm(x), real, noise), self.dropout, noise, Site.AFTER_ATTENTION)
        x = x + dropout(self.convolution(x, real), self.dropout, later, Site.AFTER_ATTENTION)
        return self.output_norm(x + 0.5 * self.second(x, later))


class FeedForward(nn.Module):
    def __init__(self, config: EncoderConfig, activation: str) -> None:
        super().__init__()
        self.norm = LayerNorm(config.encoder_embed_dim)
        self.fc1 = BertLinear(config.encoder_embed_dim, config.encoder_ffn_embed_dim)
        self.fc2 = BertLinear(config.encoder_ffn_embed_dim, config.encoder_embed_dim)
        self.activation = ACTIVATIONS[activation]
        self.dropout, self.activation_dropout = config.dropout, config.activation_dropout

    def forward(self, x: Tensor, noise: Noise | None) -> Tensor:
        hidden = dropout(self.activation(self.fc1(self.norm(x))), self.activation_dropout, noise, Site.ACTIVATION)
        return dropout(self.fc2(hidden), self.dropout, noise, Site.AFTER_FEED_FORWARD)


class ConvolutionModule(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        width = config.encoder_embed_dim
        self.norm = LayerNorm(width)
        self.expand = Pointwise(width, 2 * width)
        self.depthwise = CausalDepthwise(width, config.depthwise_kernel)
        self.depthwise_norm = LayerNorm(width)
        self.project = Pointwise(width, width)
        self.activation = ACTIVATIONS[config.activation_fn]

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        x = self.depthwise(_glu(self.expand(self.norm(x))), real)
        return self.project(self.activation(self.depthwise_norm(x)))


class Pointwise(nn.Module):
    """A convolution of one tap, which is a matmul."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(0.02 * torch.randn(outputs, inputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.squeeze(-1).to(x.dtype))


class CausalDepthwise(nn.Module):
    """Convolves each channel of [R, T, D] with its own past, so no real frame reads the padding."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.width, self.kernel = width, kernel
        self.weight = nn.Parameter(torch.randn(width, 1, kernel) * kernel**-0.5)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        padded = F.pad(x.transpose(1, 2), (self.kernel - 1, 0))
        return F.conv1d(padded, self.weight.to(x.dtype), groups=self.width).transpose(1, 2)


class OutputAdapter(nn.Module):
    """A transformer layer whose residual and whose attention each begin by halving the frames."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        width = config.encoder_embed_dim
        self.residual, self.attended = Halving(width), Halving(width)
        self.attention = Attention(width, config.encoder_attention_heads, config.attention_dropout)
        self.feed_forward = FeedForward(config, "relu")
        self.dropout = config.dropout

    def forward(self, x: Tensor, real: Tensor, noise: Noise | None) -> tuple[Tensor, Tensor]:
        """Map [R, T, D] and the [R, T] marks of the real frames to those of every second frame."""
        noise = None if noise is None else noise.at(_ADAPTER)
        attended = self.attention(self.attended(x, real), real[:, ::2], noise)
        x = self.residual(x, real) + dropout(attended, self.dropout, noise, Site.AFTER_ATTENTION)
        return x + self.feed_forward(x, noise), real[:, ::2]


class Halving(nn.Module):
    """glu(conv(norm(x))), with three taps and a stride of 2. It reads zeros past a row's last real frame."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = LayerNorm(width)
        self.conv = nn.Conv1d(width, 2 * width, 3)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        x = F.pad(self.norm(x).masked_fill(~real[..., None], 0), (0, 0, 1, 1))
        windows = torch.cat([x[:, :-2:2], x[:, 1:-1:2], x[:, 2::2]], -1)
        weight = self.conv.weight.transpose(1, 2).reshape(self.conv.out_channels, -1)
        return _glu(F.linear(windows, weight.to(x.dtype), in_dtype_of(x, self.conv.bias)))


def _glu(x: Tensor) -> Tensor:
    """Gate the first half of the channels by the second."""
    values, gates = x.chunk(2, -1)
    return values * gates.sigmoid()
