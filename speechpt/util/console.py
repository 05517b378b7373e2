"""Messages and progress bars. They go to stderr, so that stdout holds results alone."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

_muted = False


def mute() -> None:
    """For every rank of a job but its leader, which would say the same."""
    global _muted
    _muted = True


def say(message: str, on_any_rank: bool = False) -> None:
    if _muted and not on_any_rank:
        return
    with suppress(OSError):  # a closed terminal or a full disk must not keep a run from saving
        print(f"{message}\n", end="", file=sys.stderr, flush=True)  # in one piece, among other threads and ranks


def abort(message: str, status: int) -> NoReturn:
    """End the process from any thread, even if the main one is stuck. It is as safe for a run as a kill."""
    threading.Timer(5, os._exit, [status]).start()  # stderr may be what is stuck
    say(message, on_any_rank=True)
    os._exit(status)


@contextmanager
def without_output(descriptor: int) -> Iterator[None]:
    """For a library that prints from C."""
    sys.stdout.flush()
    kept = os.dup(descriptor)
    discard_output(descriptor)
    try:
        yield
    finally:
        os.dup2(kept, descriptor)
        os.close(kept)


def discard_output(descriptor: int) -> None:
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('ch') else 's'}"


@contextmanager
def progress_bar(label: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
    """Yield a function that marks one more item as done. The bar is drawn only on a terminal."""
    if _muted or not sys.stderr.isatty():
        yield lambda: None
        return

    from rich import progress
    from rich.console import Console

    columns = (label, progress.BarColumn(), progress.MofNCompleteColumn(), "ETA", progress.TimeRemainingColumn())
    # The estimate looks ten minutes back, because one update can take longer than rich's default window.
    with progress.Progress(
        *columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=2, speed_estimate_period=600
    ) as bar:
        task = bar.add_task(label, total=total, completed=done)
        yield lambda: bar.advance(task)
