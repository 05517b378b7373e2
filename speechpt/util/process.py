"""This process's signals, cores and memory."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def on_stop_signals(request_stop: Callable[[int], None]) -> Iterator[None]:
    """Call `request_stop` on Ctrl-C, SIGTERM or a closed terminal. A second Ctrl-C interrupts at once."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle(number: int, _frame: object) -> None:
        request_stop(number)
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    handled = (number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN)  # respects nohup
    before = {number: signal.signal(number, handle) for number in handled}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def ask_for_huge_pages() -> None:
    """Have torch use transparent huge pages, for fewer page faults. Call it before the first large CPU tensor."""
    if os.path.isdir("/sys/kernel/mm/transparent_hugepage"):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def reuse_freed_memory() -> None:
    """Have glibc keep freed arrays for the next ones. Giving them back costs a page fault for every 4 KiB of a clip.

    Freeing one large block raises its thresholds to that size, up to 32 MiB: see M_MMAP_THRESHOLD in `man mallopt`.
    """
    block = bytes(16 << 20)
    del block


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
