"""The leader's saving: copy to the host, write in the background, and keep the last few checkpoints and the best."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from speechpt.checkpoint.run_folder import RunFolder
from speechpt.checkpoint.format import Progress, Snapshot
from speechpt.config.schema import Config
from speechpt.util.console import say
from speechpt.errors import error_with, status_of
from speechpt.train.health import is_blank, is_collapsed
from speechpt.train.log import RunLog
from speechpt.train.metrics import Values

RETRY_SECONDS, MOST_FAILURES_IN_A_ROW = 60.0, 3


class Saver:
    """Only the training thread may touch the model, and only the writing thread the run folder."""

    def __init__(
        self, config: Config, run: RunFolder, log: RunLog, progress: Progress, snapshot: Callable[[], Snapshot]
    ) -> None:
        self.config, self.run, self.log, self._snapshot = config, run, log, snapshot
        self._writer = ThreadPoolExecutor(1, "saver")
        self._jobs: list[Future] = []
        self._failures: list[str] = []  # since the last save that worked
        self._status = 0  # that the last of them deserves
        self._latest: int | None = progress.update
        self._lost: set[int] = set()  # updates whose save failed
        self._untidy = True
        self._restart_timer()

        saved = run.checkpoints()
        self._keys = ("wer", "cer", "loss", "blank_share") if config.model.is_ctc else ("loss",)
        ranked = [update for update in saved if update >= progress.ranked_from]
        recorded = run.best()
        self._scores = {update: x for update, x in recorded.items() if update in ranked and x.keys() == {*self._keys}}
        if any(update < progress.ranked_from for update in recorded):
            run.forget_best()
        for update, line in run.validations().items():  # a kill may have come before the record
            if update in ranked and update <= progress.update:
                self.note_validation(line)

    def overdue(self) -> bool:
        """Whether the clock asks for a save."""
        return time.monotonic() >= self._next_save and all(job.done() for job in self._jobs)

    def save(self, update: int) -> None:
        if update != self._latest:
            self._wait()  # so that one copy at most is in memory
            self._latest, self._untidy = update, True
            self._restart_timer()
            self._submit(partial(self._write, self._snapshot()))

    def note_validation(self, line: Values) -> bool:
        """Returns whether this update is the best so far, and so worth a save."""
        model, scores = self.config.model, {key: line.get(key, math.nan) for key in self._keys}
        if line.get("partial"):
            return False
        if not all(map(math.isfinite, scores.values())) or (not model.is_ctc and is_collapsed(line, model)):
            return False
        if any(_rank(x) <= _rank(scores) for update, x in self._scores.items() if update not in self._lost):
            return False
        self._scores[int(line["num_updates"])] = scores
        self._untidy = True
        return True

    def tidy(self, wait: bool = False) -> None:
        """Record the best checkpoint, and delete those that are no longer kept."""
        if self._untidy:
            self._untidy = False
            self._submit(partial(self._tidy, dict(self._scores)))
        if wait:
            self._wait()

    def reason_to_give_up(self) -> str:
        return "saving kept failing" if len(self._failures) >= MOST_FAILURES_IN_A_ROW else ""

    def finish(self, update: int) -> None:
        """Wait for the last save. It has no later one to make up for it, so it gets a second try."""
        self._wait()
        if update in self._lost:
            self._latest = None
            self.save(update)
            self._wait()
        if self._failures:
            advice = "make room or repair the storage, and run the same command again"
            raise error_with(self._status, f"{self._failures[-1]}. Earlier checkpoints are whole: {advice}.")

    def close(self) -> None:
        self._writer.shutdown()

    def _submit(self, job: Callable[[], None]) -> None:
        self._jobs.append(self._writer.submit(job))

    def _wait(self) -> None:
        while self._jobs:
            self._jobs.pop(0).result()

    def _write(self, snapshot: Snapshot) -> None:
        try:
            self.log.flush(durably=True)  # first, so that the log always reaches the newest checkpoint
            say(f"Saved {self.run.add(snapshot)}.")
            self._failures = []
            self._lost.discard(snapshot.update)
        except OSError as error:
            self._failures = [*self._failures, f"cannot save update {snapshot.update} in {self.run.place}: {error}"]
            self._lost.add(snapshot.update)
            self._status = status_of(error)
            self._next_save = time.monotonic() + RETRY_SECONDS
            say(f"Warning: {self._failures[-1]}. Earlier checkpoints are whole.")

    def _tidy(self, scores: dict[int, Values]) -> None:
        try:
            best = min(scores.keys() & self.run.checkpoints().keys(), key=lambda x: _rank(scores[x]), default=None)
            if best is not None and self.run.best() != {best: scores[best]}:
                self.run.record_best(best, scores[best])
            self.run.retire(self.config.checkpoint.keep_interval_updates, spare=[best])
        except OSError as error:
            say(f"Warning: cannot tidy {self.run.place}: {error}.")

    def _restart_timer(self) -> None:
        self._next_save = time.monotonic() + (60 * self.config.checkpoint.save_interval_minutes or math.inf)


def _rank(scores: Values) -> tuple[float, ...]:
    """Lower is better. Saying nothing has a WER of 100, which would beat a model's first attempts at words."""
    return (is_blank(scores), scores["wer"], scores["cer"], scores["loss"]) if "wer" in scores else (scores["loss"],)
