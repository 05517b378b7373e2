"""Cut a long recording at its pauses, into windows whose kept frames follow each other with no gap.

A model normalises over its whole window, so much silence beside an utterance garbles the text. A long silence
therefore gets windows of its own.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from speechpt.config.geometry import SAMPLE_RATE, Geometry

Recordings = Iterable[Iterable[np.ndarray]]  # each one's samples at 16 kHz, in blocks
Results = Iterator[Iterator[np.ndarray]]  # each recording's [frames, width], in parts
OnProgress = Callable[[float], None]  # called with the seconds of audio that have just been done

WHOLE = 40 * SAMPLE_RATE  # the longest recording that is not cut
WINDOW = 20 * SAMPLE_RATE
CONTEXT = 2 * SAMPLE_RATE  # at each end of a window that is cut out of speech, computed but not kept
LONG_SILENCE = 2 * SAMPLE_RATE
_MARGIN = SAMPLE_RATE // 2  # of a long silence, which stays with the speech beside it
_SOUGHT = 5 * SAMPLE_RATE  # the end of a window in which its quietest moment is sought
_PAUSE = SAMPLE_RATE // 5  # the length of that moment
_NO_SOUND = 10 ** (-85 / 10)  # a frame's power. No speech is this quiet.
_BELOW_SPEECH = 10 ** (-50 / 10)  # of the power of the loudest frame nearby


class Window(NamedTuple):
    wave: np.ndarray
    kept: slice  # of its frames
    is_empty: bool = False  # it is near-digital silence, in which there is nothing to recognise


def windows(blocks: Iterable[np.ndarray], geometry: Geometry, short_too: bool = False) -> Iterator[Window]:
    """Yield a recording's windows, at least one. `blocks` are its samples, in pieces of any size.

    A recording of up to `WHOLE` is one window, unless `short_too` has its long silences cut off.
    """
    hop, blocks = geometry.hop, iter(blocks)
    context, longest = CONTEXT // hop, geometry.frames(WINDOW)
    wave = _extended(np.zeros(0, np.float32), blocks)
    if len(wave) <= WHOLE:
        longest = geometry.frames(WHOLE)
        if not short_too or len(wave) < LONG_SILENCE:
            yield Window(wave, slice(0, None))
            return
    first = 0  # the next window's first kept frame
    at_silence = False  # a long silence has begun before this frame
    while True:
        frames, is_last = geometry.frames(len(wave[:WHOLE])), len(wave) <= WHOLE
        heard = wave[: frames * hop]  # which falls short where frames are further apart than they are wide
        power = np.pad(heard, (0, frames * hop - len(heard))).reshape(frames, hop).var(axis=1)
        start, end = _next_silence(power, first, hop, at_silence)
        if start <= first:
            stop = min(end, first + longest)
            is_empty = bool(power[first:stop].max() < _NO_SOUND)
            window = Window(wave[first * hop : geometry.samples(stop)], slice(0, None), is_empty)
            first, at_silence = 0, stop < end
        elif start <= longest:
            stop = start
            window = Window(wave if is_last and stop == frames else wave[: geometry.samples(stop)], slice(first, None))
            first, at_silence = 0, True
        else:
            cut = _quietest(power, longest - context - _SOUGHT // hop, longest - context, _PAUSE // hop)
            window = Window(wave[: geometry.samples(cut + context)], slice(first, cut))
            stop, first, at_silence = cut - context, context, False
        yield window
        if is_last and stop == frames:
            return
        wave = _extended(wave[stop * hop :], blocks)


def runs(flags: np.ndarray) -> np.ndarray:
    """Return [runs, 2]: the first index of each run of true values, and the one after its last."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def _extended(wave: np.ndarray, blocks: Iterator[np.ndarray]) -> np.ndarray:
    """Add blocks until there are more than `WHOLE` samples, or none is left."""
    parts, size = [wave], len(wave)
    while size <= WHOLE and (block := next(blocks, None)) is not None:
        parts.append(block)
        size += len(block)
    return np.concatenate(parts) if len(parts) > 1 else wave


def _next_silence(power: np.ndarray, first: int, hop: int, at_silence: bool) -> tuple[int, int]:
    """Return the frames of the first long silence that goes on after `first`, without its margins, or else the end."""
    margin = _MARGIN // hop
    for start, end in runs(power < max(_NO_SOUND, _BELOW_SPEECH * power.max())).tolist():
        if (end - start) * hop >= LONG_SILENCE or (at_silence and start == 0):
            start, end = start and start + margin, end if end == len(power) else end - margin
            if end > max(start, first):
                return start, end
    return len(power), len(power)


def _quietest(power: np.ndarray, first: int, last: int, width: int) -> int:
    """Return the middle of the quietest `width` frames, between two frames."""
    width = max(1, width)
    return first + width // 2 + int(np.convolve(power[first:last], np.ones(width), "valid").argmin())
