"""Masks over time and over channels, drawn as fairseq draws them."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from speechpt.config.encoder import EncoderConfig
from speechpt.data.randomness import Stream, generator


@dataclass(frozen=True)
class SpanMask:
    prob: float
    length: int
    selection: str
    other: float
    no_overlap: bool
    min_space: int
    min_spans: int

    @classmethod
    def over_time(cls, model: EncoderConfig) -> "SpanMask":
        return cls(
            prob=model.mask_prob,
            length=model.mask_length,
            selection=model.mask_selection,
            other=model.mask_other,
            no_overlap=model.no_mask_overlap,
            min_space=model.mask_min_space,
            min_spans=1 if model.family == "data2vec2" else 2,
        )

    @classmethod
    def over_channels(cls, model: EncoderConfig) -> "SpanMask":
        return cls(
            prob=model.mask_channel_prob,
            length=model.mask_channel_length,
            selection=model.mask_channel_selection,
            other=model.mask_channel_other,
            no_overlap=model.no_mask_channel_overlap,
            min_space=model.mask_channel_min_space,
            min_spans=0,
        )

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return the masked positions out of `size`, ascending."""
        if self.prob == 0:
            return np.zeros(0, int)
        spans = min(max(self.min_spans, int(self.prob * size / self.length + rng.random())), size - 1)
        if spans <= 0:
            return np.zeros(0, int)
        lengths = self._span_lengths(spans, rng)
        if not lengths.any():
            lengths[0] = min(self.length, size - 1)
        if self.no_overlap:
            return self._place_apart(lengths, size, rng)
        starts = rng.choice(max(size - lengths.min(), spans + 1), spans, replace=False)
        offsets = np.arange(lengths.max())
        covered = (starts[:, None] + offsets)[offsets < lengths[:, None]]
        return np.flatnonzero(np.bincount(covered, minlength=size)[:size])

    def _span_lengths(self, spans: int, rng: np.random.Generator) -> np.ndarray:
        if self.selection == "uniform":
            return rng.integers(int(self.other), 2 * self.length + 1, spans)
        if self.selection == "normal":
            return np.maximum(1, np.rint(rng.normal(self.length, self.other, spans))).astype(int)
        if self.selection == "poisson":
            return rng.poisson(self.length, spans)
        return np.full(spans, self.length)

    def _place_apart(self, lengths: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        """Place spans at random, longest first and `min_space` apart. A span with no room is dropped."""
        masked = np.zeros(size, bool)
        blocked = np.zeros(size, bool)
        for length in sorted(lengths[(lengths > 0) & (lengths < size)], reverse=True):
            before = np.concatenate([[0], np.cumsum(blocked)])
            free = np.flatnonzero(before[length:size] == before[: size - length])
            if len(free):
                start = free[rng.integers(len(free))]
                masked[start : start + length] = True
                blocked[max(0, start - self.min_space) : start + length + self.min_space] = True
        return np.flatnonzero(masked)


def block_mask(frames: int, share: float, surplus: float, length: int, rng: np.random.Generator) -> np.ndarray:
    """Return data2vec 2.0's mask, as booleans: blocks around random centres, then exactly `int(frames * share)` frames.

    Blocks overlap, so those drawn for `share + surplus` cover less. Single frames are added or removed to make it up.
    """
    centres = rng.integers(frames, size=int(frames * (share + surplus) / length))
    masked = np.zeros(frames, bool)
    masked[np.clip(centres[:, None] + np.arange(length) - length // 2, 0, frames - 1)] = True
    missing = int(frames * share) - int(masked.sum())
    masked[rng.choice(np.flatnonzero(masked != (missing > 0)), abs(missing), replace=False)] = missing > 0
    return masked


def thin(positions: np.ndarray, keep: int, rng: np.random.Generator) -> np.ndarray:
    """Unmask random single positions until at most `keep` are left."""
    return positions if len(positions) <= keep else np.sort(rng.choice(positions, keep, replace=False))


@lru_cache
def slot_count(mask: SpanMask, frames: int) -> int:
    """Return a fixed capacity for a row's masked frames. Under one row in a million has more, and is thinned."""
    rng = generator(Stream.SLOT_COUNT)
    counts = np.array([len(mask.draw(frames, rng)) for _ in range(1000)])
    # One in a million is 4.75 deviations of a normal law. Fixed spans have a lighter upper tail, random ones a heavier.
    if mask.selection == "static":
        most_spans = max(mask.min_spans, math.ceil(mask.prob * frames / mask.length))
        enough = min(counts.mean() + 5 * counts.std(), most_spans * mask.length)
    else:
        enough = counts.mean() + 7 * counts.std()
    return min(frames, 8 * math.ceil(max(enough, 2) / 8))
