"""The context network: positional convolutions, then transformer layers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from speechpt.config.encoder import EncoderConfig
from speechpt.model.attention import Attention
from speechpt.model.attention_bias import Alibi, Bias, RelativePositions
from speechpt.model.layers import BertLinear, LayerNorm
from speechpt.model.noise import SITES_PER_LAYER, Noise, Site, dropout
from speechpt.model.positions import position_layer

FINAL = -1  # stands for the transformer's output, which in a pre-norm model has one more norm than its last layer's

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_accurate": partial(F.gelu, approximate="tanh"),
    "gelu_fast": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "swish": F.silu,
    "tanh": torch.tanh,
    "linear": torch.clone,
}


class Transformer(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        heads = config.encoder_attention_heads
        self.norm_first = config.layer_norm_first
        self.position = position_layer(config)
        self.norm: nn.Module = LayerNorm(config.encoder_embed_dim)
        self.dropout = config.dropout
        self.checkpoint_activations = config.checkpoint_activations
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.encoder_layers))
        self.distance_bias: nn.Module | None = Alibi(heads) if config.alibi else None
        if config.family == "wavlm":
            self.distance_bias = RelativePositions(heads, config.relative_buckets, config.relative_max_distance)

    def forward(
        self, x: Tensor, real: Tensor, gates: Tensor | None, noise: Noise | None, layers: Sequence[int] = (FINAL,)
    ) -> list[Tensor]:
        """Return the outputs after these numbers of layers, and compute no layer beyond them.

        `x` is [R, T, D]. `real` [R, T] is false for padding, and `gates` [R, L] for a layer to skip.
        """
        return self.run_layers(self.with_positions(x, real), real, gates, noise, layers)

    def with_positions(self, x: Tensor, real: Tensor) -> Tensor:
        x = x.masked_fill(~real[..., None], 0)
        return x + self.position(x, real)

    def run_layers(
        self,
        x: Tensor,
        real: Tensor,
        gates: Tensor | None,
        noise: Noise | None,
        layers: Sequence[int] = (FINAL,),
        frames: Tensor | None = None,
    ) -> list[Tensor]:
        """Go on from `with_positions`. If frames were removed since, `frames` [R, T] says which these are."""
        bias = self._bias(real, frames)
        x = self._first_input(x, noise)
        outputs = {0: x} if 0 in layers else {}
        for index in range(len(self.layers) if FINAL in layers else max(layers)):
            own_noise = None if noise is None else noise.at(index * SITES_PER_LAYER)
            x = self.run_layer(index, x, real, gates, own_noise, bias)
            if index + 1 in layers:
                outputs[index + 1] = x
        if FINAL in layers:
            outputs[FINAL] = self.norm(x) if self.norm_first else x
        return [outputs[number] for number in layers]

    def run_layer(
        self, index: int, x: Tensor, real: Tensor, gates: Tensor | None, noise: Noise | None, bias: Bias | None
    ) -> Tensor:
        """Return the layer's output, or with LayerDrop its input in the rows whose gate is false."""
        layer = self.layers[index]
        if self.checkpoint_activations and x.requires_grad:
            y = self.recomputed(layer, x, real, noise, bias)
        else:
            y = layer(x, real, noise, bias)
        return y if gates is None else torch.where(gates[:, index, None, None], y, x)

    def recomputed(self, layer: nn.Module, x: Tensor, real: Tensor, noise: Noise | None, bias: Bias | None) -> Tensor:
        """Run a layer and keep only its input. The backward pass runs it again."""
        return checkpoint(layer, x, real, noise, bias, use_reentrant=False)

    def feed_forward_outputs(self, x: Tensor, real: Tensor) -> Iterator[Tensor]:
        """Go on from `with_positions`. Yield what each layer's feed-forward network adds, with no dropout."""
        bias = self._bias(real, None)
        x = self._first_input(x, None)
        for layer in self.layers:
            x, added = cast(Layer, layer).output_and_feed_forward(x, real, None, bias)
            yield added

    def _first_input(self, x: Tensor, noise: Noise | None) -> Tensor:
        return dropout(x if self.norm_first else self.norm(x), self.dropout, noise, Site.EMBEDDING)

    def _bias(self, real: Tensor, frames: Tensor | None) -> Bias | None:
        if self.distance_bias is None:
            return None
        if frames is None:
            frames = torch.arange(real.shape[1], dtype=torch.float32, device=real.device)[None]
        return self.distance_bias(frames.float())


class Layer(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        width, heads = config.encoder_embed_dim, config.encoder_attention_heads
        self.norm_first = config.layer_norm_first
        self.attention = Attention(width, heads, config.attention_dropout, gated=config.family == "wavlm")
        self.attention_norm = LayerNorm(width)
        self.fc1 = BertLinear(width, config.encoder_ffn_embed_dim)
        self.fc2 = BertLinear(config.encoder_ffn_embed_dim, width)
        self.output_norm = LayerNorm(width)
        self.adapter = Adapter(width, config.adapter_dim) if config.adapter_dim else None
        self.activation = ACTIVATIONS[config.activation_fn]
        self.dropout, self.activation_dropout = config.dropout, config.activation_dropout

    def forward(self, x: Tensor, real: Tensor, noise: Noise | None, bias: Bias | None = None) -> Tensor:
        return self.output_and_feed_forward(x, real, noise, bias)[0]

    def output_and_feed_forward(
        self, x: Tensor, real: Tensor, noise: Noise | None, bias: Bias | None
    ) -> tuple[Tensor, Tensor]:
        attended = self.attention(self.attention_norm(x) if self.norm_first else x, real, noise, bias)
        x = x + dropout(attended, self.dropout, noise, Site.AFTER_ATTENTION)
        x = x if self.norm_first else self.attention_norm(x)

        hidden = self.activation(self.fc1(self.output_norm(x) if self.norm_first else x))
        added = self.fc2(dropout(hidden, self.activation_dropout, noise, Site.ACTIVATION))
        x = x + dropout(added, self.dropout, noise, Site.AFTER_FEED_FORWARD)
        x = x if self.norm_first else self.output_norm(x)
        return (x if self.adapter is None else x + self.adapter(x)), added


class Adapter(nn.Module):
    """MMS's small network for one language, at the end of a layer. A new one adds nothing until it has learned."""

    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.norm = LayerNorm(width)
        self.down = BertLinear(width, inner)
        self.up = BertLinear(inner, width)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.up(F.relu(self.down(self.norm(x))))
