"""The saving policy: when to save, which checkpoint is the best, and which to keep. Only the leader has a saver."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from speechpt.checkpoint.format import Progress, Snapshot
from speechpt.checkpoint.run_folder import RunFolder
from speechpt.errors import error_with, status_of
from speechpt.train.cadence import every
from speechpt.train.health import defects
from speechpt.train.log import RunLog
from speechpt.train.ranking import scores_of
from speechpt.train.task import Task, Values
from speechpt.util.console import say

RETRY_SECONDS = 60.0
MOST_FAILURES_IN_A_ROW = 3
SUSPECT_SKIPS = 2  # in a row suggest bad weights, which a rerun should not resume from


class Saver:
    """The training thread copies the state to the host. Another thread writes it, and alone touches the run folder."""

    def __init__(
        self, task: Task, run: RunFolder, log: RunLog, progress: Progress, snapshot: Callable[[], Snapshot]
    ) -> None:
        self.task = task
        self.config = task.config
        self.run = run
        self.log = log
        self._snapshot = snapshot
        self._writer = ThreadPoolExecutor(1, "saver")
        self._jobs: list[Future] = []
        self._failures: list[str] = []  # since the last save that worked
        self._status = 0  # the exit status for the last of them
        self._latest = progress.update
        self._lost: set[int] = set()  # updates whose save failed
        self._skips_in_a_row = 0
        self._first: int | None = None  # the update that `checkpoint.keep_first` keeps
        self._untidy = True
        self._places = max(1, self.config.checkpoint.average_best)  # how many of the best checkpoints are kept
        self._restart_timer()

        ranked = [update for update in run.checkpoints() if update >= progress.ranked_from]
        recorded = run.best()
        if run.best_is_average():  # of an earlier end, which this run goes beyond or has to score again
            run.forget_best()
            recorded = {}
        self._scores = {at: x for at, x in recorded.items() if at in ranked and x.keys() == set(task.ranked_by)}
        if any(update < progress.ranked_from for update in recorded):
            run.forget_best()
        for update, line in run.validations().items():  # a kill may have come before the record
            if update in ranked and update <= progress.update:
                self._rank(line)
                self._note_first(line)
        self._record_best(self._scores)

    def is_due(self, update: int) -> bool:
        """Return whether the number of this update, or the clock, asks for a save."""
        by_clock = time.monotonic() >= self._next_save and all(job.done() for job in self._jobs)
        by_number = every(self.config.checkpoint.save_interval_updates, self.config, update)
        return by_clock or by_number or self._is_milestone(update)

    def note_training(self, skips_in_a_row: int) -> None:
        """Take note of a training line. Old checkpoints go only once the newest has been seen to train."""
        self._skips_in_a_row = skips_in_a_row
        if not skips_in_a_row:
            self._tidy_later()

    def note_validation(self, line: Values) -> None:
        """Rank a validation, and save its update if it is among the best so far, or the first to keep."""
        if self._rank(line) | self._note_first(line):
            self._save(int(line["num_updates"]))

    def save(self, update: int, last: bool = False) -> None:
        """Start to save, unless the weights are suspect and the run could still recover."""
        if self._skips_in_a_row < SUSPECT_SKIPS or last or update == self.config.optimization.max_update:
            self._save(update)

    def reason_to_give_up(self) -> str:
        return "saving kept failing" if len(self._failures) >= MOST_FAILURES_IN_A_ROW else ""

    def finish(self, update: int, goes_on: bool) -> None:
        """Wait for the last save, and tidy. No later save can make up for this one, so it gets a second try."""
        self._wait()
        if update in self._lost:
            self._untidy = True
            self._write(self._snapshot())
        if self._failures:
            advice = "make room or repair the storage, and run the same command again"
            raise error_with(self._status, f"{self._failures[-1]}. Earlier checkpoints are whole: {advice}.")
        would_keep_only_untried = goes_on and self.config.checkpoint.keep_interval_updates == 1
        if not self._skips_in_a_row and not would_keep_only_untried:
            self._tidy_later()
            self._wait()

    def close(self) -> None:
        self._writer.shutdown()

    def _is_milestone(self, update: int) -> bool:
        interval = self.config.checkpoint.keep_every
        return interval > 0 and update % interval == 0

    def _save(self, update: int) -> None:
        if update != self._latest:
            self._wait()  # so that one copy at most is in memory
            self._latest = update
            self._untidy = True
            self._restart_timer()
            self._jobs.append(self._writer.submit(self._write, self._snapshot()))

    def _rank(self, line: Values) -> bool:
        """Record a validation's scores if they are among the best so far, and return whether they are."""
        update, key = int(line["num_updates"]), self.task.sort_key
        if not (scores := scores_of(self.task, line)):
            return False
        others = [x for at, x in self._scores.items() if at != update and at not in self._lost]
        if sum(key(x) <= key(scores) for x in others) >= self._places:
            return False
        self._scores[update] = scores
        self._untidy = True
        return True

    def _note_first(self, line: Values) -> bool:
        """Return whether this is the first validation that shows learning, and is to be kept for that."""
        if self._first or not self.config.checkpoint.keep_first or not scores_of(self.task, line):
            return False
        self._first = None if self.task.is_starting(line) else int(line["num_updates"])
        return bool(self._first)

    def _tidy_later(self) -> None:
        if self._untidy:
            self._untidy = False
            self._jobs.append(self._writer.submit(self._tidy, dict(self._scores)))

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
        """Record the best checkpoint, and delete those that are no longer kept."""
        try:
            kept = self._record_best(scores)
            if not kept:  # the run then stands for its newest checkpoint that has not collapsed
                kept = [update for update, defect in defects(self.task, self.run).items() if not defect][-1:]
            milestones = filter(self._is_milestone, self.run.checkpoints())
            self.run.retire(self.config.checkpoint.keep_interval_updates, spare=[*kept, *milestones, self._first])
        except OSError as error:
            say(f"Warning: cannot tidy {self.run.place}: {error}.")

    def _record_best(self, scores: dict[int, Values]) -> list[int]:
        """Name the best checkpoint in `best.json`, and return the updates of those to keep for their scores."""
        saved = scores.keys() & self.run.checkpoints().keys()
        ranked = sorted(saved, key=lambda update: (self.task.sort_key(scores[update]), update))
        if ranked and self.run.best() != {ranked[0]: scores[ranked[0]]}:
            self.run.record_best(ranked[0], scores[ranked[0]])
        return ranked[: self._places]

    def _restart_timer(self) -> None:
        self._next_save = time.monotonic() + (60 * self.config.checkpoint.save_interval_minutes or math.inf)
