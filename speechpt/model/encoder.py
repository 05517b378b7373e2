"""The speech encoder, and the model that pretrains it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from speechpt.config.schema import EncoderConfig
from speechpt.data.batch import Batch
from speechpt.model.feature_encoder import FeatureEncoder
from speechpt.model.layers import Compute, Linear, Norm, ScaleGradient, one_hot, positions, windows_inside
from speechpt.model.noise import Noise, Site, dropout
from speechpt.model.quantizer import Quantizer
from speechpt.model.transformer import Transformer


class Masks(NamedTuple):
    time: Tensor  # [R, T] bool
    channels: Tensor  # [R, D] bool
    layer_gates: Tensor  # [R, L] bool


class Encoded(NamedTuple):
    features: Tensor  # [R, T, C] from the convolutions
    normed_features: Tensor  # [R, T, C]
    context: Tensor  # [R, T, D] from the transformer
    real: Tensor  # [R, T] bool, false for padding


class Predictions(NamedTuple):
    """Floats are fp32."""

    context: Tensor  # [R, M, final_dim]
    candidates: Tensor  # [R, K, final_dim]
    real_candidates: Tensor  # [R, K] bool
    is_target: Tensor  # [R, M, K] bool, true once for each slot
    codes: Tensor  # [R, K, G] int32
    code_logits: Tensor  # [R, K, G, V]
    feature_power: Tensor  # [R, T] the mean square over channels
    real_frames: Tensor  # [R, T] bool


class Encoder(nn.Module):
    """The part that fine-tuning keeps."""

    def __init__(self, config: EncoderConfig, compute: Compute) -> None:
        super().__init__()
        self.config, self.dtype = config, compute.dtype
        channels, width = config.feature_dim, config.encoder_embed_dim
        self.feature_encoder = FeatureEncoder(config, compute).requires_grad_(config.feature_grad_mult > 0)
        self.feature_norm = Norm(channels, compute)
        self.projection = Linear(channels, width) if config.has_projection else nn.Identity()
        self.mask_embedding = nn.Parameter(torch.rand(width))
        self.transformer = Transformer(config, compute)

    def forward(
        self, waveform: Tensor, lengths: Tensor, masks: Masks | None = None, noise: Noise | None = None
    ) -> Encoded:
        """`waveform` is [R, N], and `lengths` [R] counts each row's real samples. `noise` turns dropout on."""
        config, geometry = self.config, self.feature_encoder.geometry
        features = self.feature_encoder(waveform, lengths)
        if config.feature_grad_mult not in (0, 1):
            features = ScaleGradient.apply(features, config.feature_grad_mult)
        real = windows_inside(lengths, features.shape[1], geometry.window, geometry.hop)
        normed = self.feature_norm(features)
        x = dropout(self.projection(normed), config.dropout_input, noise, Site.INPUT)
        if masks is not None:
            x = self._mask(x, masks)
        gates = masks.layer_gates if masks is not None and config.encoder_layerdrop > 0 else None
        return Encoded(features, normed, self.transformer(x, real, gates, noise), real)

    def _mask(self, x: Tensor, masks: Masks) -> Tensor:
        hidden = masks.channels[:, None]
        if self.config.mask_channel_prob > 0 and self.config.mask_channel_before:
            x = x.masked_fill(hidden, 0)
        x = torch.where(masks.time[..., None], self.mask_embedding.to(x.dtype), x)
        if self.config.mask_channel_prob > 0 and not self.config.mask_channel_before:
            x = x.masked_fill(hidden, 0)
        return x


class PretrainingModel(nn.Module):
    def __init__(self, config: EncoderConfig, compute: Compute) -> None:
        super().__init__()
        self.config, self.device_dropout = config, compute.device_dropout
        self.encoder = Encoder(config, compute)
        self.quantizer = Quantizer(config)
        self.project_codes = Linear(config.code_dim, config.target_dim)
        self.project_context = Linear(config.encoder_embed_dim, config.target_dim)

    def forward(self, batch: Batch, temperature: Tensor | None = None) -> Predictions:
        """`temperature` is the quantizer's in training, and None in evaluation."""
        rows = batch.lengths.shape[1]
        gates = batch.layer_gates[:, None].expand(-1, rows, -1).flatten(0, 1)
        masks = Masks(batch.time_mask.flatten(0, 1), batch.channel_mask.flatten(0, 1), gates)
        noise = None if temperature is None else Noise(batch.seeds.flatten(), self.device_dropout)
        encoded = self.encoder(batch.waveform.flatten(0, 1), batch.lengths.flatten(), masks, noise)

        # Only masked frames go on, and in fp32: they are few, and the quantizer's logits are too large for bf16.
        slots = batch.slots.flatten(0, 1)
        in_slot = one_hot(slots, encoded.real.shape[1])  # [R, M, T]
        select = in_slot.to(encoded.context.dtype)
        if self.config.negatives_from_everywhere:
            features, real_candidates, is_target = encoded.normed_features, encoded.real, in_slot
        else:
            order = positions(slots.shape[1], slots)
            features = select @ encoded.normed_features
            real_candidates = order < batch.sample_size.reshape(-1, 1)
            is_target = one_hot(order, len(order)).expand(len(slots), -1, -1)
        quantized = self.quantizer(
            dropout(features.float(), self.config.dropout_features, noise, Site.FEATURES), temperature, noise
        )
        wide = encoded.features.float()
        return Predictions(
            context=self.project_context((select @ encoded.context).float()),
            candidates=self.project_codes(quantized.vectors),
            real_candidates=real_candidates,
            is_target=is_target,
            codes=quantized.codes,
            code_logits=quantized.logits,
            feature_power=(wide * wide).mean(-1),
            real_frames=encoded.real,
        )
