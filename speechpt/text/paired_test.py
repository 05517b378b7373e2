"""Whether two recognisers' errors on the same clips differ by more than chance.

If the two are equally good, it is chance which of them gets which of a clip's two results. The test swaps the results
of a random half of the clips many times, and sees how often the difference is then as large as the real one. A swap
makes it smaller exactly when that half's own difference has the real one's sign, so the differences within random
halves give both the p-value and an interval that agrees with it. Neither needs many clips.
"""

from typing import NamedTuple

import numpy as np

HALVES = 4000
LEVEL = 0.05
FEWEST = 6  # clips. With fewer, even one system's winning on all of them has a chance of over 5%.
_AT_ONCE = 1 << 22  # random numbers


class Difference(NamedTuple):
    interval: list[float] | None  # at 95%, of the first error rate less the second, in points
    p_value: float


def paired_test(ours: np.ndarray, theirs: np.ndarray, seed: int = 0) -> Difference:
    """Compare two [clips, 2] arrays, which have each clip's errors and the length of its reference."""
    counts = np.hstack([ours, theirs]).astype(np.float64)
    clips = len(counts)
    if clips < FEWEST:
        halves = iter([(np.arange(2**clips)[:, None] >> np.arange(clips)) & 1])
    else:
        rng = np.random.default_rng(seed)
        sizes = map(len, np.array_split(range(HALVES), min(HALVES, 1 + HALVES * clips // _AT_ONCE)))
        halves = (rng.integers(2, size=(size, clips), dtype=np.uint8) for size in sizes)
    sums = np.concatenate([chosen @ counts for chosen in halves])
    rates = 100 * sums[:, ::2] / np.maximum(1, sums[:, 1::2])
    differences = rates[:, 0] - rates[:, 1]  # 0 for a half with no clip, which so counts against both sides

    as_extreme = min((differences <= 0).sum(), (differences >= 0).sum())
    if clips < FEWEST:
        return Difference(None, min(1.0, 2 * int(as_extreme) / len(sums)))
    p_value = min(1.0, 2 * (int(as_extreme) + 1) / (HALVES + 1))
    is_empty, rank = ~sums.any(1), int(LEVEL / 2 * (HALVES + 1)) - 1
    low = np.sort(np.where(is_empty, -np.inf, differences))[rank]
    high = np.sort(np.where(is_empty, np.inf, differences))[-1 - rank]
    return Difference([float(low), float(high)] if np.isfinite([low, high]).all() else None, p_value)
