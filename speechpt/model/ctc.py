"""The speech encoder with a linear head, which scores each symbol of a vocabulary in each frame."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from speechpt.config.schema import EncoderConfig
from speechpt.data.batch import CtcBatch
from speechpt.model.layers import Compute, Linear
from speechpt.model.noise import Noise, Site, dropout
from speechpt.model.encoder import Masks, Encoder


class Emissions(NamedTuple):
    logits: Tensor  # [R, T, symbols] fp32
    real: Tensor  # [R, T] bool, false for padding


class CtcModel(nn.Module):
    def __init__(self, config: EncoderConfig, compute: Compute, symbols: int) -> None:
        super().__init__()
        self.encoder = Encoder(config, compute)
        self.dropout, self.device_dropout = config.final_dropout, compute.device_dropout
        self.head = Linear(config.encoder_embed_dim, symbols)
        nn.init.xavier_uniform_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(
        self,
        waveform: Tensor,
        lengths: Tensor,
        masks: Masks | None = None,
        noise: Noise | None = None,
        frozen: bool = False,
    ) -> Emissions:
        """With `frozen`, no gradient reaches the encoder."""
        with torch.set_grad_enabled(torch.is_grad_enabled() and not frozen):
            encoded = self.encoder(waveform, lengths, masks, noise)
        return Emissions(self.head(dropout(encoded.context, self.dropout, noise, Site.HEAD).float()), encoded.real)

    def on_batch(self, batch: CtcBatch, training: bool, frozen: bool = False) -> Emissions:
        """Masks, layerdrop and dropout are for `training` alone."""
        masks = noise = None
        if training:
            gates = batch.layer_gates[:, None].expand(-1, batch.lengths.shape[1], -1).flatten(0, 1)
            masks = Masks(batch.time_mask.flatten(0, 1), batch.channel_mask.flatten(0, 1), gates)
            noise = Noise(batch.seeds.flatten(), self.device_dropout)
        return self(batch.waveform.flatten(0, 1), batch.lengths.flatten(), masks, noise, frozen)
