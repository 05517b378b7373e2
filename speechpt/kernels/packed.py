"""The transformer's layers for a CPU: no arithmetic on padding or on dropped layers.

The rows' real frames are laid end to end, as [1, frames, D]. Only attention looks at one row at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from speechpt.model.attention_bias import Bias
from speechpt.model.noise import Noise, threshold
from speechpt.model.transformer import FINAL, Transformer


class PackedTransformer(Transformer):
    """It needs `PackedAttention` in its layers. Its output for padding is 0."""

    def run_layers(
        self,
        x: Tensor,
        real: Tensor,
        gates: Tensor | None,
        noise: Noise | None,
        layers: Sequence[int] = (FINAL,),
        frames: Tensor | None = None,
    ) -> list[Tensor]:
        real = frames_to_compute(real)
        if noise is not None:
            noise = PackedNoise(noise.seeds, noise.site, tuple(real.sum(1).tolist()))
        return [unpack(y, real) for y in super().run_layers(pack(x, real), real, gates, noise, layers, frames)]

    def run_layer(
        self, index: int, x: Tensor, real: Tensor, gates: Tensor | None, noise: Noise | None, bias: Bias | None
    ) -> Tensor:
        if gates is not None and not gates[:, index].any():
            return x
        y = super().run_layer(index, x, real, None, noise, bias)
        if gates is None or gates[:, index].all():
            return y
        return torch.where(gates[:, index].repeat_interleave(real.sum(1))[:, None], y, x)

    def feed_forward_outputs(self, x: Tensor, real: Tensor) -> Iterator[Tensor]:
        real = frames_to_compute(real)
        return (unpack(y, real) for y in super().feed_forward_outputs(pack(x, real), real))


def frames_to_compute(real: Tensor) -> Tensor:
    """Return the frames to compute. Dummy rows alone are computed whole, so that a warm-up shows if they fit."""
    return real if real.any() else ~real


def pack(x: Tensor, real: Tensor) -> Tensor:
    return x.flatten(0, 1).index_select(0, real.flatten().nonzero()[:, 0])[None]


def unpack(x: Tensor, real: Tensor) -> Tensor:
    rows = x.new_zeros(real.numel(), x.shape[-1]).index_copy_(0, real.flatten().nonzero()[:, 0], x[0])
    return rows.unflatten(0, real.shape)


@dataclass(frozen=True)
class PackedNoise(Noise):
    """Gives each packed frame the dropout that it has in its padded row."""

    lengths: tuple[int, ...] = ()

    def at(self, offset: int) -> "PackedNoise":
        return replace(self, site=self.site + offset)

    def dropout(self, x: Tensor, prob: float) -> Tensor:
        down, across = self.factors((len(self.lengths), max(self.lengths), x.shape[-1]))
        bits = torch.empty(x.shape[1:], dtype=torch.int32)
        for row, own in enumerate(bits.split(self.lengths)):
            torch.mul(down[row, : len(own)], across[row], out=own)
        return (x * kept(torch.tensor(1 / (1 - prob)), bits, prob)).to(x.dtype)


def kept(x: Tensor, bits: Tensor, prob: float) -> Tensor:
    """Return fp32 `x`, or 0 where `bits` say so, in their memory. A CPU's operations on booleans are not vectorised."""
    return bits.ge_(threshold(prob)).mul_(x.view(torch.int32)).view(torch.float32)
