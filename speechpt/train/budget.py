"""Time a few trial updates, to learn how many fit into `optimization.budget_hours`."""

import gc
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

from speechpt.backend.base import Backend
from speechpt.data.batch import Batch
from speechpt.data.corpus import Corpus
from speechpt.data.dataset import dummy_batch
from speechpt.data.loader import Loader, as_tensors
from speechpt.data.sampler import BatchSampler
from speechpt.errors import JobError
from speechpt.train.memory import accumulate_each, choose_side_by_side, until_it_fits
from speechpt.train.step import TrainStep
from speechpt.train.task import Task
from speechpt.train.watchdog import Watchdog
from speechpt.train.weights import should_shard
from speechpt.util.console import say

TIMED_SHARE = 0.015  # of the budget goes into each trial, within these seconds:
TIMED_SECONDS = (2.0, 30.0)
MOST_STEPS = 4  # of accumulation in a trial update; a larger update is timed in part
SAVED_BYTES_PER_SECOND = 4e8  # an estimate for copying, hashing and writing a checkpoint


class Pace(NamedTuple):
    """What a trial found."""

    flops_per_second: float  # on one device
    seconds_left: float  # of the budget, once the run has started
    pause_seconds: float  # that a validation costs beside its arithmetic: starting its loader, and saving


class Trial:
    """Trains a model of its own, which is thrown away, so the run's weights and moments stay untouched."""

    def __init__(self, task: Task, backend: Backend, watchdog: Watchdog) -> None:
        self._task, self._backend, self._watchdog = task, backend, watchdog
        self._step: TrainStep | None = None
        self._build_seconds = 0.0

    def __call__(self, corpus: Corpus) -> Pace:
        """Time updates of the config's present batch. Every rank gets the slowest one's answer."""
        task, backend, config = self._task, self._backend, self._task.config
        step, budget = self._model(), 3600 * config.optimization.budget_hours
        buckets = corpus.buckets
        compiles = backend.compiles_shapes or config.common.compile  # a run that chooses to compile gains by it
        if compiles:
            buckets = [max(buckets, key=lambda bucket: len(bucket.clips) * bucket.length)]
        targets = task.targets(corpus, training=True)
        dummies = [as_tensors(dummy_batch(config, targets, bucket, backend.share.width)) for bucket in buckets]
        step.side_by_side, step.programs[0].compiled_loss = 1, None
        choose_side_by_side(step, dummies)
        if backend.device.type == "cuda":
            until_it_fits(step, partial(accumulate_each, step, dummies + dummies[-1:]))
        if config.common.compile:
            step.compile(step.programs[0])
        steps = min(MOST_STEPS, step.share.steps(config.optimization.micro_batches))
        sampler = BatchSampler(buckets, steps * backend.devices * step.side_by_side, config.common.seed)
        loader = Loader.for_training(corpus, targets, config, sampler, step.share, range(1, 10**9))

        with closing(iter(loader)) as batches:
            began = time.monotonic()
            next(batches)
            loader_start = time.monotonic() - began
            first, _ = self._run(step, batches, 1, steps)  # compiles, and touches all the memory
            enough = min(max(TIMED_SHARE * budget, TIMED_SECONDS[0]), TIMED_SECONDS[1])
            seconds = flops = 0.0
            done = 0
            while backend.ranks.anyone(seconds < enough):  # in growing groups, so that the host can run ahead
                taken, computed = self._run(step, batches, 1 + done // 3, steps)
                seconds, flops, done = seconds + taken, flops + computed, done + 1 + done // 3
        with backend.ranks.sync_errors():
            if loader.failure:
                raise JobError(f"{loader.failure} Nothing was trained: run the same command again.")

        warm_ups = len(task.phases()) * (len(corpus.buckets) + 1) / 2 if compiles else 1
        start_up = self._build_seconds + loader_start + warm_ups * first
        left = budget - (time.monotonic() - self._watchdog.began) - start_up
        pause = loader_start + step.checkpoint_bytes() / SAVED_BYTES_PER_SECOND
        return min(backend.ranks.gather(Pace(flops / seconds, left, pause)))

    def close(self) -> None:
        """Give the devices' memory back."""
        if self._step:
            self._step = None
            gc.collect()  # the step's programs refer to the step

    def _model(self) -> TrainStep:
        if not self._step:
            say("Timing a few trial updates, to fit the run into optimization.budget_hours.")
            began, ranks = time.monotonic(), self._backend.ranks
            with ranks.sync_errors():
                sharded = should_shard(self._task, self._backend)
            sharded = ranks.anyone(sharded)
            with ranks.sync_errors():
                self._step = TrainStep(self._task, self._backend, sharded=sharded)
            self._build_seconds = time.monotonic() - began
        return self._step

    def _run(self, step: TrainStep, batches: Iterator[Batch], updates: int, steps: int) -> tuple[float, float]:
        """Return the seconds and one device's FLOPs of this many updates."""
        began, flops = time.monotonic(), 0.0
        for _ in range(updates):
            for _ in range(steps):
                batch = next(batches)
                step.accumulate(batch)
                _, rows, samples = batch.waveform.shape
                flops += step.side_by_side * rows * self._task.flops(samples, None, step.phase)
                self._watchdog.beat(starting=True)
            step.apply(lr=0.0)
        step.totals.drain()  # waits for the devices
        return time.monotonic() - began, flops
