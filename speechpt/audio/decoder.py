"""The interface that the soundfile and av decoders share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from speechpt.audio.clips import AudioError
from speechpt.audio.damage import Hole

MAX_CHANNELS = 256
MIN_RATE, MAX_RATE = 1000, 768_000
BLOCK_VALUES = 1 << 21  # frames times channels
LEAD_IN = 0.5  # seconds to decode and drop after a seek, while a lossy decoder warms up
_LOUDEST = 2.0**32  # floats at the scale of 32-bit integers are still audio


class OpenAudio(ABC):
    """An open file, for one call of `blocks` or `count`. A frame is one sample per channel, at the file's rate."""

    seeks_by_time = False  # if so, a seek is exact only where the timestamps are even
    even = True  # the timestamps so far agree with the count of samples
    damaged = False  # some of the audio so far could not be decoded
    holes: Sequence[Hole] = ()  # where that lost audio. An unreadable tag is no hole.

    def __init__(self, rate: int, channels: int, frames: int | None, cut: float) -> None:
        if not MIN_RATE <= rate <= MAX_RATE:
            raise AudioError(f"its sample rate, {rate:,} Hz, is outside {MIN_RATE:,} to {MAX_RATE:,}")
        if channels > MAX_CHANNELS:
            raise AudioError(f"it has {channels:,} channels, and the limit is {MAX_CHANNELS}")
        self.rate = rate
        self.channels = channels
        self.frames = frames  # None if the header gives no length
        self.cut = cut  # as in `Header`

    @abstractmethod
    def blocks(self, first: int = 0, frames: int | None = None, seek: bool = True) -> Iterator[np.ndarray]:
        """Yield float32 blocks, [frames, channels], from frame `first` on, up to `frames` in all."""

    def count(self) -> int:
        return self.frames or sum(map(len, self.blocks()))


def check_values(block: np.ndarray) -> np.ndarray:
    if not -_LOUDEST < block.min(initial=0) <= block.max(initial=0) < _LOUDEST:
        raise AudioError("it holds NaN, infinite or absurdly large samples")
    return block


def part_of(blocks: Iterator[np.ndarray], skip: int, size: int | None) -> Iterator[np.ndarray]:
    """Slice a stream of blocks: drop `skip` rows, then yield `size` rows, or with None all the rest."""
    for block in blocks:
        part = block[skip:][:size]
        skip = max(0, skip - len(block))
        if len(part):
            yield part
        if size is not None:
            size -= len(part)
        if size == 0:
            return
