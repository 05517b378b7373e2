"""Which clips make up each micro-batch. The choice does not depend on the number of devices or workers."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from speechpt.config.schema import Config
from speechpt.data.corpus import Bucket, Corpus
from speechpt.data.randomness import Stream, generator, place_in_shuffle

SHUFFLED_IN_MEMORY = 65_536  # clips. Each worker would hold its own copy of a larger bucket's order.


@dataclass(frozen=True)
class MicroBatch:
    """The clips to load into one micro-batch. Rows beyond `clips` are dummy rows."""

    bucket: Bucket
    clips: tuple[int, ...] = ()
    position: tuple[int, int] | None = None  # (update, micro-batch) in training, None in validation


@dataclass(frozen=True)
class Share:
    """The job's `devices` share each step's micro-batches. This process has `width` devices, from `first`."""

    devices: int = 1
    first: int = 0
    width: int = 1
    processes_here: int = 1  # that divide this machine's cores and shared memory
    side_by_side: int = 1  # micro-batches on one device at once

    def of_step(self, step: int) -> range:
        """Return the numbers of this process's micro-batches in a step."""
        first = step * self.devices + self.first
        return range(first * self.side_by_side, (first + self.width) * self.side_by_side)

    def steps(self, micro_batches: int) -> int:
        return math.ceil(micro_batches / (self.devices * self.side_by_side))


class WeightedRoundRobin:
    """An endless order in which each party's turn comes once in its period.

    Time is counted in whole numbers, so that no rounding decides the order.
    """

    def __init__(self, periods: list[int]) -> None:
        self._periods = periods
        self._per_time = sum(Fraction(1, period) for period in periods)

    @classmethod
    def at_rates(cls, rates: list[float]) -> "WeightedRoundRobin":
        return cls([round(2**20 * max(rates) / rate) for rate in rates])

    def taken(self, turns: int) -> list[int]:
        """Return how many of the first `turns` each party has had."""
        # Jump to a time that is certainly earlier, then take the few remaining turns one by one.
        time = max(0, turns - len(self._periods)) // self._per_time
        taken = [(2 * time + period - 1) // (2 * period) for period in self._periods]
        while sum(taken) < turns:
            taken[self._next(taken)] += 1
        return taken

    def at(self, turn: int) -> tuple[int, int]:
        """Return whose turn this is, counted from 0, and how many that party has had before."""
        taken = self.taken(turn)
        party = self._next(taken)
        return party, taken[party]

    def _next(self, taken: list[int]) -> int:
        """Return the party that is due first. Its turn k is due after k + 1/2 of its periods."""
        return min(range(len(taken)), key=lambda party: (2 * taken[party] + 1) * self._periods[party])


class BatchSampler:
    """Draws each update from one bucket, whose rows the corpora fill in turns. Each reshuffles for every pass.

    Buckets take turns in proportion to the clips that are wanted from them. `draws` are `Corpus.draws`.
    """

    def __init__(
        self,
        buckets: list[Bucket],
        micro_batches: int,
        seed: int,
        draws: list[list[tuple[float, np.ndarray]]] | None = None,
    ) -> None:
        self.buckets = buckets
        self.micro_batches = micro_batches
        self.seed = seed
        self.clips = sum(len(bucket.clips) for bucket in buckets)
        if draws and len(draws[0]) > 1:
            self._buckets = WeightedRoundRobin.at_rates(
                [sum(x for x, _ in own) / b.rows for own, b in zip(draws, buckets, strict=True)]
            )
        else:
            draws = [[(1.0, bucket.clips)] for bucket in buckets]
            epoch = math.lcm(*(len(bucket.clips) for bucket in buckets))
            self._buckets = WeightedRoundRobin([bucket.rows * epoch // len(bucket.clips) for bucket in buckets])
        self._clips = [[clips for _, clips in own] for own in draws]  # by bucket, then by source
        self._present = [[source for source, (rate, _) in enumerate(own) if rate] for own in draws]
        self._sources = [WeightedRoundRobin.at_rates([rate for rate, _ in own if rate]) for own in draws]
        self._shuffled: dict[int, tuple[int, np.ndarray]] = {}  # by stream: its latest pass and that pass's clips

    @classmethod
    def of(cls, corpus: Corpus, config: Config) -> "BatchSampler":
        return cls(corpus.buckets, config.optimization.micro_batches, config.common.seed, corpus.draws())

    def micro_batch(self, update: int, index: int) -> MicroBatch:
        """Return micro-batch `index` of an update. Updates count from 1, and a surplus index gets dummy rows."""
        which, earlier = self._buckets.at(update - 1)
        bucket = self.buckets[which]
        if index >= self.micro_batches:
            return MicroBatch(bucket)
        first = (earlier * self.micro_batches + index) * bucket.rows
        return MicroBatch(bucket, tuple(self._clip(which, first + row) for row in range(bucket.rows)), (update, index))

    def step(self, share: Share, step: int) -> list[MicroBatch]:
        """Return one process's micro-batches in a step. Steps are numbered through all updates."""
        update, step_in_update = divmod(step, share.steps(self.micro_batches))
        return [self.micro_batch(update, index) for index in share.of_step(step_in_update)]

    def clips_seen(self, updates: int) -> int:
        return sum(self._rows_seen(updates))

    def passes(self, updates: int) -> list[float]:
        """Return how often each corpus's clips are drawn in this many updates, on average."""
        seen = [0] * len(self._clips[0])
        for rows, present, sources in zip(self._rows_seen(updates), self._present, self._sources, strict=True):
            for source, taken in zip(present, sources.taken(rows), strict=True):
                seen[source] += taken
        return [taken / sum(len(own[source]) for own in self._clips) for source, taken in enumerate(seen)]

    def _rows_seen(self, updates: int) -> list[int]:
        turns = zip(self._buckets.taken(updates), self.buckets, strict=True)
        return [self.micro_batches * taken * bucket.rows for taken, bucket in turns]

    def _clip(self, which: int, row: int) -> int:
        party, position = self._sources[which].at(row)
        source = self._present[which][party]
        clips = self._clips[which][source]
        stream = source * len(self.buckets) + which
        number, offset = divmod(position, len(clips))
        if len(clips) > SHUFFLED_IN_MEMORY:
            return int(clips[place_in_shuffle(offset, len(clips), self.seed, stream, number)])
        if stream not in self._shuffled or self._shuffled[stream][0] != number:
            self._shuffled[stream] = number, generator(Stream.SHUFFLE, self.seed, stream, number).permutation(clips)
        return int(self._shuffled[stream][1][offset])


def validation_steps(buckets: list[Bucket], share: Share) -> list[list[MicroBatch]]:
    """Return this process's micro-batches in each step. Together the processes see every clip once, by length."""
    return [
        [
            MicroBatch(bucket, tuple(bucket.clips[index * bucket.rows : (index + 1) * bucket.rows].tolist()))
            for index in share.of_step(step)
        ]
        for bucket in buckets
        for step in range(share.steps(math.ceil(len(bucket.clips) / bucket.rows)))
    ]
