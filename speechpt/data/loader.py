"""Batches in their planned order, built ahead of time by worker processes."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial

import torch

from speechpt.config.schema import CommonConfig, Config
from speechpt.data.augment import open_noises
from speechpt.data.bad_files import BadFiles, Reads
from speechpt.data.batch import Batch, map_arrays
from speechpt.data.corpus import Corpus
from speechpt.data.dataset import Dataset, Targets
from speechpt.data.outage import OutageError, StorageProbe
from speechpt.data.prefetch import Plan, Prefetcher, StepReader, buffer_bytes
from speechpt.data.sampler import BatchSampler, Share, validation_steps
from speechpt.errors import JobError
from speechpt.util.console import say
from speechpt.util.process import usable_cores

WORKERS_PER_DEVICE = 2  # by default
MIN_WORKERS = 6  # by default
RETRY_SECONDS = 1.0  # in an outage
MIN_WORKER_TIMEOUT = 5.0  # seconds


class Loader:
    """Yields one batch for each of `steps`, and waits out an outage of the storage.

    If it has to give up, `failure` says why and the remaining batches hold dummy rows. That keeps the ranks in step
    until they have agreed to stop.
    """

    def __init__(self, corpus: Corpus, dataset: Dataset, share: Share, plan: Plan, steps: range) -> None:
        config = dataset.config
        self.corpus = corpus
        self.bad_files = BadFiles(corpus)
        self.failure = ""
        self.interrupted: Callable[[], bool] = lambda: False  # whether to stop waiting for a batch that is late
        wanted = config.dataset.num_workers
        if wanted is None:
            wanted = max(MIN_WORKERS, WORKERS_PER_DEVICE * share.width)
        self.workers = min(wanted, max(1, usable_cores() // share.processes_here), len(steps))
        self._dataset = dataset
        self._reader = StepReader(dataset, plan)
        self._steps = steps
        self._width = len(share.of_step(0))
        # The loader gives up well before the watchdog would end the job unsaved.
        self._outage_seconds = 60 * (config.common.stall_minutes or CommonConfig.stall_minutes) / 3

    @classmethod
    def for_training(
        cls, corpus: Corpus, targets: Targets, config: Config, sampler: BatchSampler, share: Share, updates: range
    ) -> "Loader":
        per_update = share.steps(sampler.micro_batches)
        steps = range(updates.start * per_update, updates.stop * per_update)
        probes = [StorageProbe(part) for part in corpus.manifest.parts]
        dataset = Dataset(corpus.manifest, targets, config, probes, open_noises(config.task))
        return cls(corpus, dataset, share, partial(sampler.step, share), steps)

    @classmethod
    def for_validation(cls, corpus: Corpus, targets: Targets, config: Config, share: Share) -> "Loader":
        """Return a loader that goes through one corpus after another."""
        steps = [step for own in corpus.by_source() for step in validation_steps(own.buckets, share)]
        return cls(corpus, Dataset(corpus.manifest, targets, config), share, steps.__getitem__, range(len(steps)))

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Generator[Batch, None, None]:
        """Start the workers. They end with the last batch, or when the generator is closed."""
        self.failure = ""
        with ExitStack() as stack:
            load: Callable[[int], tuple[Batch, Reads]] = self._reader.load
            if self.workers:
                size = max(buffer_bytes(self._dataset.dummy(bucket, self._width)) for bucket in self.corpus.buckets)
                timeout = max(MIN_WORKER_TIMEOUT, self._outage_seconds / 2)
                prefetcher = Prefetcher(self._reader, self._steps, size, self.workers, timeout)
                load = partial(stack.enter_context(closing(prefetcher)).load, interrupted=self.interrupted)
            for step in self._steps:
                yield as_tensors(self._load_or_give_up(load, step))

    def dummy_batches(self) -> Iterator[Batch]:
        """Yield one batch of dummy rows in each shape that this loader has, the longest first."""
        return (as_tensors(self._dataset.dummy(bucket, self._width)) for bucket in reversed(self.corpus.buckets))

    def _load_or_give_up(self, load: Callable[[int], tuple[Batch, Reads]], step: int) -> Batch:
        deadline = time.monotonic() + self._outage_seconds
        outages = 0
        while not self.failure:
            try:
                batch, reads = load(step)
                self.bad_files.record(reads)
                return batch
            except JobError as error:
                self.failure = str(error)
            except OutageError as outage:
                outages += 1
                if outages == 1:  # it may have been loaded ahead of time, in an outage that is over
                    continue
                if outages == 2:
                    say(f"Warning: {outage}. Waiting up to {self._outage_seconds:.0f} s for it.", on_any_rank=True)
                time.sleep(RETRY_SECONDS)
                if self.interrupted() or time.monotonic() > deadline:
                    self.failure = f"{outage}, and has not come back."
        return self._reader.dummy(step)


def as_tensors(batch: Batch) -> Batch:
    return map_arrays(torch.as_tensor, batch)
