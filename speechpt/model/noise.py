"""Dropout, and Gumbel and Gaussian noise, as a function of each row's seed.

No generator holds any state, so the noise is the same however the rows are batched, and a recomputed layer repeats its
dropout. A tensor's noise is the outer product, modulo 2**32, of two small vectors of hashed odd numbers: each of its
rows and columns is then exactly independent and uniform. That costs one multiplication for each element.
"""

import math
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

SITES_PER_LAYER = 4
_SITE_BITS = 20  # each site owns this much of a row's stream of numbers


class Site(IntEnum):
    """Numbers the places that draw noise, to keep them independent. Layer n adds n * `SITES_PER_LAYER` to its four."""

    INPUT = 0
    FEATURES = 1
    GUMBEL = 2
    EMBEDDING = 3
    HEAD = 4
    ATTENTION = 5
    AFTER_ATTENTION = 6
    ACTIVATION = 7
    AFTER_FEED_FORWARD = 8
    MASKED_FRAMES = 3071
    TASK = 3072  # this and the next 1023 are free for a task's own layers


@dataclass(frozen=True)
class Noise:
    seeds: Tensor  # [R] int32
    site: int = 0

    def at(self, offset: int) -> "Noise":
        return Noise(self.seeds, self.site + offset)

    def factors(self, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """Return the int32 [R, ..., 1] and [R, 1, ..., last] whose product is `bits`."""
        rows, *middle, last = shape
        first = self.site << _SITE_BITS
        across = self._odd_numbers(first, last).reshape(rows, *[1] * len(middle), last)
        return self._odd_numbers(first + last, math.prod(middle)).reshape(rows, *middle, 1), across

    def bits(self, shape: torch.Size) -> Tensor:
        """Return uniform int32 of the shape [R, ..., last]."""
        down, across = self.factors(shape)
        return (_wide(down) * across).int()

    def below(self, prob: float, shape: torch.Size) -> Tensor:
        """Return booleans that are true with this probability."""
        return self.bits(shape) < self.seeds.new_full((), threshold(prob))  # a tensor, so that it stays in 32 bits

    def dropout(self, x: Tensor, prob: float) -> Tensor:
        # In fp32, because bf16 would round the factor: 1 / 0.9 to 1.109.
        return (x.float() * (1 / (1 - prob))).to(x.dtype).masked_fill_(self.below(prob, x.shape), 0)

    def gumbel(self, shape: torch.Size) -> Tensor:
        return -torch.log(-torch.log(self._uniform(shape)))

    def gaussian(self, shape: torch.Size) -> Tensor:
        return math.sqrt(2) * torch.erfinv(2 * self._uniform(shape) - 1)

    def _uniform(self, shape: torch.Size) -> Tensor:
        return (self.bits(shape).float() * 2**-32 + 0.5).clamp(2**-25, 1 - 2**-24)

    def _odd_numbers(self, first: int, count: int) -> Tensor:
        """Return [R, count] of each row's stream: a Weyl sequence through MurmurHash3's finaliser."""
        steps = _wide(torch.arange(count, dtype=torch.int32, device=self.seeds.device)) + _int32(first)
        if torch.compiler.is_compiling():  # it would fold the next product into an index, which has only 32 bits
            steps = steps + (self.seeds[:, None] & 0)
        x = (self.seeds[:, None] + steps * _int32(0x9E3779B9)).int()
        x = (_wide(_xorshift(x, 16)) * _int32(0x85EBCA6B)).int()
        x = (_wide(_xorshift(x, 13)) * _int32(0xC2B2AE35)).int()
        return _xorshift(x, 16) | 1


def dropout(x: Tensor, prob: float, noise: Noise | None, site: int) -> Tensor:
    """Zero each element with probability `prob`, and divide the rest by 1 - prob. Without noise, return `x`."""
    return x if noise is None or prob == 0 else noise.at(site).dropout(x, prob)


def threshold(prob: float) -> int:
    """Return the int32 that this share of all others is below."""
    return round(prob * (2**32 - 1)) - 2**31


def _wide(x: Tensor) -> Tensor:
    """Widen to int64 under torch.compile, which writes C++, where an int32's overflow can corrupt memory."""
    return x.long() if torch.compiler.is_compiling() else x


def _xorshift(x: Tensor, shift: int) -> Tensor:
    """Return x ^ (x >> shift), unsigned. The low bits are cleared first, so that a shift by dividing is exact too."""
    return x ^ (((x & -(1 << shift)) >> shift) & ((1 << 32 - shift) - 1))


def _int32(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31
