"""End a job that has stopped making progress, rather than let it hang on machines that are paid by the hour."""

import sys
import threading
import time
import traceback
from pathlib import Path

from speechpt.backend.ranks import Ranks
from speechpt.errors import JOB_FAILED
from speechpt.util.console import abort

START_UP_MINUTES = 60  # are allowed on top for each stage before the first update, such as one compilation
_PACKAGE = str(Path(__file__).parent.parent)


class Watchdog:
    def __init__(self, minutes: float, ranks: Ranks) -> None:
        self._minutes, self._ranks = minutes, ranks
        self.began = time.monotonic()
        self._watched = threading.get_ident()
        self._ended = threading.Event()
        self.beat(starting=True)

    def __enter__(self) -> "Watchdog":
        if self._minutes > 0:
            threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def beat(self, starting: bool = False) -> None:
        """There was progress."""
        self._seconds_left = 60 * (self._minutes + START_UP_MINUTES * starting)

    def _watch(self) -> None:
        while not self._ended.wait(1):  # counted, not read from a clock, so that Ctrl-Z is no stall
            self._seconds_left -= 1
            if self._seconds_left < -1:
                abort(self._message(), JOB_FAILED)

    def _message(self) -> str:
        frames = traceback.extract_stack(sys._current_frames()[self._watched])
        ours = [frame for frame in frames if frame.filename.startswith(_PACKAGE)] or list(frames)
        waiting = ours[-1].name in ("gather", "anyone", "sum_over_ranks")
        where = "waiting for another rank" if waiting else f"in {ours[-1].name} ({ours[-1].filename}:{ours[-1].lineno})"
        who = f"rank {self._ranks.index}" if self._ranks.count > 1 else "the run"
        return (
            f"Error: {who} has stalled {where}, so the job ends. The same command goes on from the last checkpoint. "
            f"If it was only slow, raise common.stall_minutes from {self._minutes:g}."
        )
