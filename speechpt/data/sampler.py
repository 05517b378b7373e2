"""Which clips make up each micro-batch. The choice does not depend on the number of devices or workers."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from speechpt.data.corpus import Bucket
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
    """A step has one micro-batch for each of the job's `devices`. This process takes `width` of them, from `first`."""

    devices: int = 1
    first: int = 0
    width: int = 1
    processes_here: int = 1  # that divide this machine's cores and shared memory

    def of_step(self, step: int) -> range:
        """Return the numbers of this process's micro-batches in a step."""
        return range(step * self.devices + self.first, step * self.devices + self.first + self.width)

    def steps(self, micro_batches: int) -> int:
        return math.ceil(micro_batches / self.devices)


class BatchSampler:
    """Draws each update from one bucket. Buckets take turns in proportion to their clips, and reshuffle each pass."""

    def __init__(self, buckets: list[Bucket], micro_batches: int, seed: int) -> None:
        self.buckets = buckets
        self.micro_batches = micro_batches
        self.seed = seed
        self.clips = sum(len(bucket.clips) for bucket in buckets)
        # Time is counted in whole numbers, so that no rounding decides an order: a bucket's turn comes every `period`.
        epoch = math.lcm(*(len(bucket.clips) for bucket in buckets))
        self._periods = [bucket.rows * epoch // len(bucket.clips) for bucket in buckets]
        self._turns_per_time = sum(Fraction(1, period) for period in self._periods)
        self._shuffled: dict[int, tuple[int, np.ndarray]] = {}  # by bucket: its latest pass and that pass's clips

    def micro_batch(self, update: int, index: int) -> MicroBatch:
        """Return micro-batch `index` of an update. Updates count from 1, and a surplus index gets dummy rows."""
        turns = self._turns_after(update - 1)
        which = self._next_bucket(turns)
        bucket = self.buckets[which]
        if index >= self.micro_batches:
            return MicroBatch(bucket)
        first = (turns[which] * self.micro_batches + index) * bucket.rows
        return MicroBatch(bucket, tuple(self._clip(which, first + row) for row in range(bucket.rows)), (update, index))

    def step(self, share: Share, step: int) -> list[MicroBatch]:
        """Return one process's micro-batches in a step. Steps are numbered through all updates."""
        update, step_in_update = divmod(step, share.steps(self.micro_batches))
        return [self.micro_batch(update, index) for index in share.of_step(step_in_update)]

    def clips_seen(self, updates: int) -> int:
        turns = self._turns_after(updates)
        return self.micro_batches * sum(taken * b.rows for taken, b in zip(turns, self.buckets, strict=True))

    def _next_bucket(self, turns: list[int]) -> int:
        """Return the bucket that is due first. A bucket's turn k is due after k + 1/2 of its periods."""
        return min(range(len(turns)), key=lambda which: (2 * turns[which] + 1) * self._periods[which])

    def _turns_after(self, updates: int) -> list[int]:
        """Return how many of the first `updates` each bucket has had."""
        # Jump to a time that is certainly earlier, then take the few remaining turns one by one.
        time = max(0, updates - len(self.buckets)) // self._turns_per_time
        turns = [(2 * time + period - 1) // (2 * period) for period in self._periods]
        while sum(turns) < updates:
            turns[self._next_bucket(turns)] += 1
        return turns

    def _clip(self, which: int, position: int) -> int:
        clips = self.buckets[which].clips
        number, offset = divmod(position, len(clips))
        if len(clips) > SHUFFLED_IN_MEMORY:
            return int(clips[place_in_shuffle(offset, len(clips), self.seed, which, number)])
        if which not in self._shuffled or self._shuffled[which][0] != number:
            self._shuffled[which] = number, generator(Stream.SHUFFLE, self.seed, which, number).permutation(clips)
        return int(self._shuffled[which][1][offset])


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
