"""The speech encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from speechpt.config.encoder import EncoderConfig
from speechpt.data.batch import Batch
from speechpt.model.conformer import Conformer, OutputAdapter
from speechpt.model.feature_encoder import FeatureEncoder
from speechpt.model.layers import LayerNorm, Linear, ScaleGradient, positions
from speechpt.model.log_mel import LogMel
from speechpt.model.noise import Noise, Site, dropout
from speechpt.model.transformer import FINAL, Transformer

MASK_NOISE = 0.01  # the deviation of the noise that stands for a masked frame, in a model with no mask embedding


class Masks(NamedTuple):
    time: Tensor  # [R, T] bool
    channels: Tensor  # [R, D] bool
    layer_gates: Tensor  # [R, L] bool

    @classmethod
    def of(cls, batch: Batch) -> "Masks":
        rows = batch.lengths.shape[1]
        gates = batch.layer_gates[:, None].expand(-1, rows, -1)
        return cls(batch.time_mask.flatten(0, 1), batch.channel_mask.flatten(0, 1), gates.flatten(0, 1))


@dataclass(frozen=True)
class Encoded:
    features: Tensor  # [R, T, C] from the convolutions
    normed_features: Tensor  # [R, T, C]
    layers: list[Tensor]  # [R, T, D] each: the transformer's outputs that were asked for
    real: Tensor  # [R, T] bool, false for padding

    @property
    def context(self) -> Tensor:
        """The last of `layers`, which by default is the transformer's final output."""
        return self.layers[-1]


class Encoder(nn.Module):
    """A front end from samples to frames, then a transformer or a Conformer. Every objective trains one."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        channels, width = config.feature_dim, config.encoder_embed_dim
        self.feature_encoder = LogMel() if config.is_conformer else FeatureEncoder(config)
        self.feature_encoder.requires_grad_(config.feature_grad_mult > 0)
        self.feature_norm = LayerNorm(channels)
        self.projection = Linear(channels, width) if config.has_projection else nn.Identity()
        self.mask_embedding = nn.Parameter(torch.rand(width)) if config.has_mask_embedding else None
        self.transformer = Conformer(config) if config.is_conformer else Transformer(config)
        self.output_adapter = OutputAdapter(config) if config.output_adapter else None  # which a CTC model applies

    def forward(
        self,
        waveform: Tensor,
        lengths: Tensor,
        masks: Masks | None = None,
        noise: Noise | None = None,
        layers: Sequence[int] = (FINAL,),
    ) -> Encoded:
        """Encode [R, N] samples, of which `lengths` [R] are real. `noise` turns dropout on.

        In `layers`, n asks for the output of transformer layer n, counted from 1, and 0 for the first one's input.
        """
        return self.encode(self.embed(waveform, lengths, noise), masks, noise, layers)

    def encode(self, embedded: Encoded, masks: Masks | None, noise: Noise | None, layers: Sequence[int]) -> Encoded:
        """Go on from `embed`."""
        x = embedded.context if masks is None else self._mask(embedded.context, masks, noise)
        gates = masks.layer_gates if masks is not None and self.config.encoder_layerdrop > 0 else None
        return replace(embedded, layers=self.transformer(x, embedded.real, gates, noise, layers))

    def embed(self, waveform: Tensor, lengths: Tensor, noise: Noise | None = None) -> Encoded:
        """Stop before the masks and the transformer. The result's `context` is the projected features."""
        config = self.config
        features = self.feature_encoder(waveform, lengths)
        if config.feature_grad_mult not in (0, 1):
            features = ScaleGradient.apply(features, config.feature_grad_mult)
        hop, window = self.feature_encoder.geometry
        real = positions(features.shape[1], lengths) * hop + window <= lengths[:, None]  # frames that read no padding
        normed = self.feature_norm(features)
        projected = dropout(self.projection(normed), config.dropout_input, noise, Site.INPUT)
        return Encoded(features, normed, [projected], real)

    def _mask(self, x: Tensor, masks: Masks, noise: Noise | None) -> Tensor:
        channels = masks.channels[:, None]
        if self.config.mask_channel_prob > 0 and self.config.mask_channel_before:
            x = x.masked_fill(channels, 0)
        if self.mask_embedding is not None:
            x = torch.where(masks.time[..., None], self.mask_embedding.to(x.dtype), x)
        else:
            assert noise is not None
            x = torch.where(masks.time[..., None], mask_noise(x, noise), x)
        if self.config.mask_channel_prob > 0 and not self.config.mask_channel_before:
            x = x.masked_fill(channels, 0)
        return x


def mask_noise(like: Tensor, noise: Noise) -> Tensor:
    return (MASK_NOISE * noise.at(Site.MASKED_FRAMES).gaussian(like.shape)).to(like.dtype)
