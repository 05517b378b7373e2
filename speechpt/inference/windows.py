"""Cut a long recording into overlapping windows, whose kept frames follow each other with no gap."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from speechpt.config.geometry import SAMPLE_RATE, Geometry

WHOLE = 40 * SAMPLE_RATE  # the longest recording that is not cut
WINDOW = 20 * SAMPLE_RATE
CONTEXT = 3 * SAMPLE_RATE  # at each cut end of a window, computed but not kept


class Window(NamedTuple):
    wave: np.ndarray
    kept: slice  # of its frames


def windows(blocks: Iterable[np.ndarray], geometry: Geometry) -> Iterator[Window]:
    """Yield a recording's windows, at least one. `blocks` are its samples, in pieces of any size."""
    context = CONTEXT // geometry.hop
    end = geometry.frames(WINDOW) - context
    held: list[np.ndarray] = [np.zeros(0, np.float32)]
    size = 0
    first = 0  # the next window's first kept frame
    limit = WHOLE
    for block in blocks:
        held.append(block)
        size += len(block)
        if size > limit:
            rest = np.concatenate(held)
            while len(rest) > WINDOW:
                yield Window(rest[:WINDOW], slice(first, end))
                rest = rest[(end - context) * geometry.hop :]
                first = context
            held = [rest]
            size = len(rest)
            limit = WINDOW
    yield Window(np.concatenate(held), slice(first, None))
