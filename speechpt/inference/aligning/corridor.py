"""Narrow the search to a corridor around the places where the model has heard the text letter for letter."""

from bisect import bisect_left
from collections import defaultdict

import numpy as np

from speechpt.inference.aligning.viterbi import BLOCK, Graph

_FEW_CELLS = 5e7  # frames times tokens, which are searched whole
_COMMONEST = 32  # places in the text. A run of letters that has more says little.
# The corridor reaches this far around the pins, so that a wrong one does no harm.
_FRAMES, _TOKENS = 1500, 600


def corridor(heard: np.ndarray, at: np.ndarray, frames: int, graph: Graph) -> np.ndarray:
    """Return the first and last gap to search in each block. `heard` has the greedy path's letters, and `at` when."""
    blocks = np.arange(0, frames, BLOCK)
    tokens = len(graph.tokens)
    pins = _pins(heard, graph.tokens) if frames * tokens > _FEW_CELLS else np.zeros((0, 2), int)
    times, places = at[pins[:, 0]], np.concatenate([[0], pins[:, 1], [tokens]])
    low = places[np.searchsorted(times, blocks - _FRAMES)] - _TOKENS
    high = places[np.searchsorted(times, blocks + BLOCK + _FRAMES) + 1] + _TOKENS
    first = np.searchsorted(graph.gaps, low.clip(0), "right") - 1
    return np.stack([first, np.searchsorted(graph.gaps, high.clip(max=tokens))], axis=1)


def _pins(heard: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Return [pins, 2]: the longest chain, in order on both sides, of places where a run of letters is the same."""
    size = _telling_length(tokens)
    places = defaultdict(list)
    for place, key in enumerate(_keys(tokens, size)):
        places[key].append(place)
    # The longest increasing subsequence. `ends[n]` is the earliest place at which a chain of n + 1 pins ends.
    ends: list[int] = []
    last_pins: list[int] = []
    pins: list[tuple[int, int, int]] = []  # the place in `heard`, that in `tokens`, and the pin before
    for index, key in enumerate(_keys(heard, size)):
        for place in reversed(found) if len(found := places.get(key, ())) <= _COMMONEST else ():
            length = bisect_left(ends, place)
            if length == len(ends) or ends[length] > place:
                ends[length : length + 1], last_pins[length : length + 1] = [place], [len(pins)]
                pins.append((index, place, last_pins[length - 1] if length else -1))
    chain, pin = [], last_pins[-1] if last_pins else -1
    while pin >= 0:
        *where, pin = pins[pin]
        chain.append(where)
    return np.array(chain[::-1], int).reshape(-1, 2)


def _telling_length(tokens: np.ndarray) -> int:
    """Return how many letters in a row are unlikely to be anywhere in the text by chance."""
    shares = np.bincount(tokens) / len(tokens)
    same_by_chance = min(0.5, float(np.square(shares).sum()))
    return max(2, int(np.ceil(np.log(10 * len(tokens)) / -np.log(same_by_chance))))


def _keys(letters: np.ndarray, size: int) -> list[int]:
    """Return a hash of each run of `size` letters."""
    keys = np.zeros(max(0, len(letters) - size + 1), np.int64)
    for offset in range(size):
        keys = keys * 1_000_003 + letters[offset : offset + len(keys)]
    return keys.tolist()
