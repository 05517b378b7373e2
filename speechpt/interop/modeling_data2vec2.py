"""data2vec 2.0 for transformers: its data2vec audio model, with ALiBi added to the attention scores.

speechpt writes this file beside such a model's weights, and never imports it. Open the folder with `AutoModel` or
`AutoModelForCTC`, and `trust_remote_code=True`.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from transformers import Data2VecAudioConfig, Data2VecAudioForCTC, Data2VecAudioModel


class Data2Vec2AudioConfig(Data2VecAudioConfig):
    model_type = "data2vec2-audio"


class Alibi(nn.Module):
    """Head h adds -max(scale[h], 0) * slope[h] * |key's frame - query's frame|, in every layer."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(heads))
        power = 2 ** int(math.log2(heads))
        self.slopes = [2 ** (-8 * (head + 1 if head < power else head - power + 0.5) / power) for head in range(heads)]

    def add_to_mask(self, _layer: nn.Module, arguments: tuple, options: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
        """Add the bias to a layer's attention mask, which is None, boolean or additive."""
        hidden, mask = arguments[0], options.get("attention_mask")
        frames = torch.arange(hidden.shape[1], device=hidden.device, dtype=torch.float32)
        gain = -self.scale.float().clamp(min=0) * frames.new_tensor(self.slopes)
        bias = (gain[None, :, None, None] * (frames[:, None] - frames).abs()).to(hidden.dtype)
        if mask is not None:
            hidden_keys = ~mask if mask.dtype == torch.bool else mask < 0
            bias = torch.where(hidden_keys, torch.finfo(hidden.dtype).min, bias)
        return arguments, options | {"attention_mask": bias}


def add_alibi(encoder: Any, heads: int) -> None:
    encoder.alibi = Alibi(heads)
    for layer in encoder.layers:
        layer.register_forward_pre_hook(encoder.alibi.add_to_mask, with_kwargs=True)


@contextmanager
def without_guard(config: Data2Vec2AudioConfig) -> Iterator[None]:
    """The config names an activation that does not exist, so that a class without ALiBi refuses it."""
    guard, config.feat_extract_activation = config.feat_extract_activation, "gelu"
    try:
        yield
    finally:
        config.feat_extract_activation = guard


class Data2Vec2AudioModel(Data2VecAudioModel):
    config_class = Data2Vec2AudioConfig
    _supports_flash_attn = _supports_flex_attn = False  # they take no bias

    def __init__(self, config: Data2Vec2AudioConfig) -> None:
        with without_guard(config):
            super().__init__(config)
        add_alibi(self.encoder, config.num_attention_heads)


class Data2Vec2AudioForCTC(Data2VecAudioForCTC):
    config_class = Data2Vec2AudioConfig
    _supports_flash_attn = _supports_flex_attn = False

    def __init__(self, config: Data2Vec2AudioConfig) -> None:
        with without_guard(config):
            super().__init__(config)
        add_alibi(self.data2vec_audio.encoder, config.num_attention_heads)
