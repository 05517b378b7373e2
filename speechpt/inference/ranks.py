"""Divide recordings among a job's ranks, so that each reads and decodes only its own."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from speechpt.backend.devices import Devices
from speechpt.config.geometry import SAMPLE_RATE

T = TypeVar("T")

ROUND_SAMPLES = 600 * SAMPLE_RATE  # for each device, between two exchanges of results


def on_all_ranks(
    backend: Devices, rows: Sequence[int], samples: Sequence[int], work: Callable[[Sequence[int]], Iterable[T]]
) -> Iterator[T]:
    """Yield a result for each of `rows`, in order and on every rank. `samples` has the length of every row.

    `work` yields the results of some rows. With several ranks they are pickled, and otherwise passed on as they come.
    """
    ranks = backend.ranks
    if ranks.count == 1:
        yield from work(rows)
        return
    for taken, own in _shares(backend, rows, samples):
        results: dict[int, T] = {}
        for theirs in ranks.gather(dict(zip(own, work(own), strict=True))):
            results |= theirs
        yield from (results[row] for row in taken)


def own_rows(backend: Devices, rows: Sequence[int], samples: Sequence[int]) -> Sequence[int]:
    """Return the rows that `on_all_ranks` will give this rank, in its order."""
    if backend.ranks.count == 1:
        return rows
    return [row for _, own in _shares(backend, rows, samples) for row in own]


def _shares(backend: Devices, rows: Sequence[int], samples: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the rows of each round, and this rank's among them."""
    ranks = backend.ranks
    for taken in _rounds(rows, samples, ROUND_SAMPLES * backend.devices):
        loads = [(0, rank) for rank in range(ranks.count)]
        own = []
        for row in sorted(taken, key=lambda row: -samples[row]):  # each to the rank that has the least so far
            load, rank = loads[0]
            heapq.heapreplace(loads, (load + samples[row], rank))
            if rank == ranks.index:
                own.append(row)
        yield taken, own


def _rounds(rows: Sequence[int], samples: Sequence[int], limit: int) -> Iterator[list[int]]:
    """Yield runs of rows that are long enough to be shared evenly."""
    taken: list[int] = []
    total = longest = 0
    for row in rows:
        taken.append(row)
        total += samples[row]
        longest = max(longest, samples[row])
        if total >= limit * max(1, longest / ROUND_SAMPLES):
            yield taken
            taken = []
            total = longest = 0
    if taken:
        yield taken
