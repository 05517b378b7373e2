"""Load batches ahead of time in worker processes, which write them into shared memory.

The buffers are reused, because fresh memory for each batch would add half to the time that decoding takes.
"""

import multiprocessing
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import numpy as np

from speechpt.data.bad_files import Reads
from speechpt.data.batch import Batch, arrays_of, map_arrays
from speechpt.data.dataset import Dataset
from speechpt.data.sampler import MicroBatch
from speechpt.errors import JobError
from speechpt.util.workers import Workers

PREFETCH = 2  # batches that each worker keeps ready
GRACE_SECONDS = 3.0  # that a late batch still gets once the run has been told to stop
_ALIGNMENT = 64

Plan = Callable[[int], list[MicroBatch]]  # from a step's number to this process's micro-batches


class StepReader:
    """Builds the arrays of a step. It is pickled to the workers."""

    def __init__(self, dataset: Dataset, plan: Plan) -> None:
        self._dataset = dataset
        self._plan = plan
        self._dummies: dict[int, Batch] = {}  # by the bucket's length; never written, so they take no memory

    def load(self, step: int) -> tuple[Batch, Reads]:
        return self._dataset.load(self._plan(step))

    def dummy(self, step: int) -> Batch:
        planned = self._plan(step)
        bucket = planned[0].bucket
        if bucket.length not in self._dummies:
            self._dummies[bucket.length] = self._dataset.dummy(bucket, len(planned))
        return self._dummies[bucket.length]

    def load_into(self, job: tuple[int, int | None], memory: Any) -> tuple[Batch | None, Reads]:
        """Load a step at an offset of the shared memory. Without an offset, the arrays go back through the pipe."""
        step, offset = job
        if offset is None:
            return self.load(step)
        dummy = self.dummy(step)
        batch = _views(np.frombuffer(memory, np.uint8, offset=offset), dummy)
        for array, blank in zip(arrays_of(batch), arrays_of(dummy), strict=True):
            array[...] = blank
        _, reads = self._dataset.load(self._plan(step), into=batch)
        return None, reads


class Prefetcher:
    """Loads `steps` ahead of time, in order. Asking for a step a second time loads it again."""

    def __init__(self, reader: StepReader, steps: range, batch_bytes: int, workers: int, timeout: float) -> None:
        self._reader = reader
        self._steps = steps
        self._batch_bytes = batch_bytes
        self._depth = PREFETCH * workers
        buffers = self._depth + 3  # also the batch that is asked for, and two that are in use
        self._memory = multiprocessing.RawArray("B", buffers * batch_bytes)
        self._free = [index * batch_bytes for index in range(buffers)]
        self._workers = Workers(reader.load_into, workers, timeout, [self._memory])
        self._pending: dict[int, tuple[Future, np.ndarray | None]] = {}

    def load(self, step: int, interrupted: Callable[[], bool]) -> tuple[Batch, Reads]:
        for ahead in range(step, min(step + self._depth + 1, self._steps.stop)):
            if ahead not in self._pending:
                self._pending[ahead] = self._submit(ahead)
        future, buffer = self._pending.pop(step)
        while not wait([future], GRACE_SECONDS).done:
            if interrupted():
                raise JobError("a loader worker does not answer.")
        batch, reads = future.result()
        return (batch if buffer is None else _views(buffer, self._reader.dummy(step))), reads

    def close(self) -> None:
        self._workers.close()

    def _submit(self, step: int) -> tuple[Future, np.ndarray | None]:
        if not self._free:  # the caller still holds earlier batches
            return self._workers.submit((step, None)), None
        offset = self._free.pop()
        buffer = np.frombuffer(self._memory, np.uint8, self._batch_bytes, offset)
        # It is free again when the last array or tensor that points into it has gone, so no batch is overwritten.
        weakref.finalize(buffer, self._free.append, offset)
        return self._workers.submit((step, offset)), buffer


def buffer_bytes(batch: Batch) -> int:
    return sum(map(_aligned_bytes, arrays_of(batch)))


def _views(buffer: np.ndarray, like: Batch) -> Batch:
    """Lay out arrays with the shapes and types of `like` in the buffer, one after another."""
    end = 0

    def view(array: np.ndarray) -> np.ndarray:
        nonlocal end
        start = end
        end += _aligned_bytes(array)
        return np.ndarray(array.shape, array.dtype, buffer, start)

    return map_arrays(view, like)


def _aligned_bytes(array: np.ndarray) -> int:
    return array.nbytes + -array.nbytes % _ALIGNMENT
