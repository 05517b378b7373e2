"""Worker processes that start clean: they inherit no connection, thread or device from the process that uses them.

A plain fork would copy a store's client or a rank's sockets in mid-use, after which the child hangs or crashes.
"""

import atexit
import itertools
import multiprocessing
import os
import pickle
import queue
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any, TypeVar

import fsspec.config

from speechpt.errors import JobError
from speechpt.util.console import progress_bar, say
from speechpt.util.process import STOP_SIGNALS, reuse_freed_memory, usable_cores

Job = TypeVar("Job")
Result = TypeVar("Result")

ATTEMPTS = 3  # tries of one job, each in a new process
START_SECONDS = 30  # added to a new process's timeout, for its imports
MAX_WORKERS = 32
SHARED_BYTES = 1 << 16  # an array of at least this size is shared by the workers, not copied to each

_CONTEXT: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
_starting = threading.Lock()


class Workers:
    """A pool of processes that call `function(job, *memory)`. One that dies, or outlasts `timeout`, is replaced.

    `memory` holds arrays from `multiprocessing.RawArray`, in which the workers can leave large results.
    """

    def __init__(self, function: Callable, count: int, timeout: float | None = None, memory: Sequence = ()) -> None:
        self._arguments = (*_pickle_with_shared_arrays(function), memory, dict(os.environ), fsspec.config.conf)
        self._timeout = timeout
        self._threads = ThreadPoolExecutor(count, "worker")  # each waits for one process
        self._idle: queue.SimpleQueue[Connection] = queue.SimpleQueue()
        self._processes: dict[Connection, multiprocessing.Process] = {}
        self._closed = False
        atexit.register(self.close)

    def submit(self, job: object) -> Future:
        return self._threads.submit(self._run, job)

    def close(self) -> None:
        with _starting:
            self._closed = True
            for process in self._processes.values():
                process.kill()
        self._threads.shutdown(wait=False, cancel_futures=True)
        atexit.unregister(self.close)

    def _run(self, job: object) -> Any:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                result, error = self._call(job)
            except (EOFError, OSError) as failure:
                fault = "hung" if isinstance(failure, TimeoutError) else "was killed or crashed"
                if attempt < ATTEMPTS and not self._closed:
                    say(f"Warning: a worker process {fault}. Starting it again.", on_any_rank=True)
                continue
            if error:
                raise error
            return result
        raise JobError(f"a worker process {fault} {ATTEMPTS} times in a row. Check the free memory and the storage.")

    def _call(self, job: object) -> tuple[Any, Exception | None]:
        timeout = self._timeout
        try:
            connection = self._idle.get_nowait()
        except queue.Empty:
            connection = self._start()
            if timeout:
                timeout += START_SECONDS
        try:
            connection.send(job)
            if not connection.poll(timeout):
                raise TimeoutError
            reply = connection.recv()
        except BaseException:
            with _starting:
                self._processes.pop(connection).kill()
            raise
        self._idle.put(connection)
        return reply

    def _start(self) -> Connection:
        ours, theirs = _CONTEXT.Pipe()
        process = _CONTEXT.Process(target=_serve, args=(theirs, *self._arguments), daemon=True)
        with _starting, theirs:
            if self._closed:
                raise EOFError
            _CONTEXT.set_forkserver_preload([name for name in ("numpy", "soundfile", "torch") if name in sys.modules])
            # multiprocessing would run the user's script again in the worker, which starts a second training run.
            script = sys.modules["__main__"]
            sys.modules["__main__"] = ModuleType("__main__")
            try:
                process.start()
            finally:
                sys.modules["__main__"] = script
            self._processes[ours] = process
        return ours


def _pickle_with_shared_arrays(value: object) -> tuple[bytes, list]:
    """Return the pickle, and a copy in shared memory of each large numpy array that it leaves out."""
    arrays = []

    def keep_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        if len(buffer.raw()) < SHARED_BYTES:
            return True
        arrays.append(multiprocessing.RawArray("B", len(buffer.raw())))
        memoryview(arrays[-1]).cast("B")[:] = buffer.raw()
        return False

    return pickle.dumps(value, protocol=5, buffer_callback=keep_in_pickle), arrays


def _serve(parent: Connection, pickled: bytes, arrays: list, memory: Sequence, environment: dict, stores: dict) -> None:
    """Run in a worker: answer each job with its result or its error."""
    for number in STOP_SIGNALS:  # sent to the whole process group, but training needs its workers until it has saved
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_the_parent, daemon=True).start()
    reuse_freed_memory()
    os.environ.clear()
    os.environ.update(environment)
    fsspec.config.conf.update(stores)
    function = pickle.loads(pickled, buffers=arrays)
    try:
        while True:
            job = parent.recv()
            try:
                result = function(job, *memory)
            except Exception as error:
                parent.send((None, error))
            else:
                parent.send((result, None))
    except (EOFError, OSError):  # the parent has gone
        return


def _exit_with_the_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def in_parallel(work: Callable[[Job], Result], jobs: Sequence[Job], label: str, chunk: int = 32) -> Iterator[Result]:
    """Yield `work(job)` for each job in order, using every core and showing a progress bar."""
    count = max(1, min(usable_cores(), MAX_WORKERS, len(jobs)))
    chunk = max(1, min(chunk, len(jobs) // (8 * count)))
    with closing(Workers(partial(_each, work), count)) as workers, progress_bar(label, len(jobs)) as advance:
        chunks = (workers.submit(jobs[first : first + chunk]) for first in range(0, len(jobs), chunk))
        ahead = deque(itertools.islice(chunks, 8 * count))
        while ahead:
            for result in ahead.popleft().result():
                yield result
                advance()
            ahead.extend(itertools.islice(chunks, 1))


def _each(work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    return [work(job) for job in jobs]
