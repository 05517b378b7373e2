"""Messages and progress bars. They go to stderr, so that stdout holds results alone."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from speechpt.errors import without_secrets

_muted = False
_bars: list[Any] = []  # the progress bars that are on the screen


def mute() -> None:
    """Silence this process. A job's ranks would all print the same, so only rank 0 does."""
    global _muted
    _muted = True


def say(message: str, on_any_rank: bool = False) -> None:
    if _muted and not on_any_rank:
        return
    message = without_secrets(message)
    with suppress(OSError):  # a closed terminal or a full disk must not keep a run from saving
        if bars := _bars[-1:]:
            bars[0].console.out(message, highlight=False)  # above the bar
        else:
            print(f"{message}\n", end="", file=sys.stderr, flush=True)  # one write, so that lines do not interleave


def abort(message: str, status: int) -> NoReturn:
    """End the process from any thread, even if the main one is stuck. Checkpoints survive it, as they do a kill."""
    threading.Timer(5, os._exit, [status]).start()  # in case writing to stderr blocks
    say(message, on_any_rank=True)
    os._exit(status)


def count(number: int, noun: str) -> str:
    """Format a number with its noun, as in `1 clip` and `2,000 batches`."""
    plural = f"{noun}es" if noun.endswith("ch") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def some(names: Sequence[str], most: int = 5) -> str:
    """Format the first few names, as in `a, b and 7 more`."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


@contextmanager
def progress_bar(
    label: str, total: int, done: int = 0, status: Callable[[float | None], str] | None = None
) -> Iterator[Callable[[], None]]:
    """Yield a function that marks one more item as done. The bar is drawn only on a terminal.

    `status` returns the text beside the bar. It is given the items per second, once they are known.
    """
    if _muted or not sys.stderr.isatty():
        yield lambda: None
        return

    from rich import progress
    from rich.console import Console
    from rich.table import Column
    from rich.text import Text

    class StatusColumn(progress.ProgressColumn):
        def render(self, task: progress.Task) -> Text:
            return Text(status(task.speed) if status else "")

    columns: list[str | progress.ProgressColumn] = [label, progress.BarColumn(), progress.MofNCompleteColumn()]
    if status:
        columns.append(StatusColumn(Column(no_wrap=True)))
    columns += ["ETA", progress.TimeRemainingColumn()]
    # The estimate looks ten minutes back, because one update can take longer than rich's default window.
    with progress.Progress(
        *columns,
        console=Console(stderr=True),
        redirect_stdout=False,
        redirect_stderr=False,
        refresh_per_second=2,
        speed_estimate_period=600,
    ) as bar:
        task = bar.add_task(label, total=total, completed=done)
        _bars.append(bar)
        try:
            yield lambda: bar.advance(task)
        finally:
            _bars.remove(bar)
