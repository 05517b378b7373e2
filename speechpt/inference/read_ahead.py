"""Decode the coming recordings on every core while the device works, in bounded memory."""

import atexit
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

STOP_SECONDS = 5  # for the threads to finish their blocks, after which they count as stalled
_LONG_AT_ONCE = 4  # a recording takes at most this fraction of the budget, so that several long ones are under way


class _Buffer:
    """One recording's blocks, on their way from the thread that decodes them to the one that uses them."""

    def __init__(self, row: int, room: int) -> None:
        self.row = row
        self.room = room  # samples. Decoding pauses while more than these are waiting.
        self._items: deque[np.ndarray | Exception | None] = deque()  # None ends the recording
        self._samples = 0
        self._closed = False
        self._changed = threading.Condition()

    def fill(self, read: Callable[[int], Iterable[np.ndarray]]) -> None:
        try:
            for block in () if self._closed else read(self.row):
                with self._changed:
                    self._put(block)
                    self._samples += len(block)
                    self._changed.wait_for(lambda: self._samples <= self.room or self._closed)
                    if self._closed:
                        return
        except Exception as error:  # raised where the blocks are used, after those that came before it
            self._put(error)
        self._put(None)

    def blocks(self) -> Iterator[np.ndarray]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._items)
                item = self._items.popleft()
                if item is None:
                    return
                if isinstance(item, Exception):
                    raise item
                self._samples -= len(item)
                self._changed.notify_all()
            yield item

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._items.clear()
            self._put(RuntimeError("a recording must be read before the next one is taken"))

    def _put(self, item: np.ndarray | Exception | None) -> None:
        with self._changed:
            self._items.append(item)
            self._changed.notify_all()


@contextmanager
def read_ahead(
    read: Callable[[int], Iterable[np.ndarray]], rows: Sequence[int], samples: Sequence[int], threads: int, budget: int
) -> Iterator[Iterator[Iterator[np.ndarray]]]:
    """Yield the equal of `map(read, rows)`, with up to `budget` samples, and a block for each thread, read early.

    `samples` has the expected length of every row. Read each recording before taking the next.
    """
    unstarted: queue.SimpleQueue[_Buffer | None] = queue.SimpleQueue()
    buffers: deque[_Buffer] = deque()

    def serve() -> None:
        while buffer := unstarted.get():
            buffer.fill(read)

    def recordings() -> Iterator[Iterator[np.ndarray]]:
        reserved = 0
        coming = (_Buffer(row, min(samples[row], budget // _LONG_AT_ONCE)) for row in rows)
        following = next(coming, None)
        while following or buffers:
            while following and reserved + following.room <= budget:
                buffers.append(following)
                unstarted.put(following)
                reserved += following.room
                following = next(coming, None)
            yield buffers[0].blocks()
            reserved -= buffers[0].room
            buffers.popleft().close()

    def stop() -> None:
        """Wait for the threads: one that is still in a library such as soxr when Python shuts down crashes it."""
        for buffer in buffers:
            buffer.close()
        for _ in readers:
            unstarted.put(None)
        deadline = time.monotonic() + STOP_SECONDS
        for reader in readers:
            reader.join(max(0, deadline - time.monotonic()))

    # Daemons, so that a stalled disk, network or pipe cannot keep the command from ending.
    readers = [threading.Thread(target=serve, name="read-ahead", daemon=True) for _ in range(min(threads, len(rows)))]
    for reader in readers:
        reader.start()
    atexit.register(stop)  # for a program that ends without taking all of its results
    try:
        yield recordings()
    finally:
        atexit.unregister(stop)
        stop()
