"""Score a split, with the same crops, masks and targets every time."""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import nn

from speechpt.backend.base import Backend, Program, state_of
from speechpt.data.batch import Batch
from speechpt.data.corpus import Corpus
from speechpt.data.loader import Loader
from speechpt.train.metrics import Tally
from speechpt.train.sums import Sums
from speechpt.train.task import FRAME_LABELS, Evaluator, Task, Tensors, Values
from speechpt.util.console import say

TOLERATED_SHARE = 0.01  # of the clips may be newly unreadable


class Validator:
    def __init__(self, task: Task, model: nn.Module, corpus: Corpus, backend: Backend) -> None:
        self.task = task
        self.model = model
        self.backend = backend
        self.loader = Loader.for_validation(corpus, task.targets(corpus, training=False), task.config, backend.share)
        self.examples: list[str] = []  # lines for people, from the last run
        self._first_run = True
        self._sums = Sums({**task.statistics, **getattr(task, "validation_statistics", {})}, backend)
        self._labels: Tensors = {}
        if task.evaluator(corpus):
            # One buffer serves every shape.
            frames = max(batch.time_mask[0].numel() for batch in self.loader.dummy_batches())
            self._labels[FRAME_LABELS] = backend.zeros((backend.program_width, frames))
        self._run = backend.load(Program("validate", self._score, state_of(model), [self._sums.state, self._labels]))

    def warm_up(self, dummy_batches: Iterable[Batch]) -> None:
        for batch in dummy_batches:
            self._run(self.backend.put(batch))
        self._sums.drain()

    def run(self, after_batch: Callable[[], None] = lambda: None) -> Values:
        """Return the values of a `valid` log line."""
        tally, evaluator = Tally(), self.task.evaluator(self.loader.corpus)
        known_bad = set(self.loader.bad_files.skipped)
        for batch in self.loader:
            self._run(self.backend.put(batch))
            if evaluator:
                self._evaluate(evaluator, batch)
            tally.add(batch)
            after_batch()

        ours = (tally, self.loader.bad_files.take_unsynced(), self.loader.failure)
        tallies, reads, failures = zip(*self.backend.ranks.gather(ours), strict=True)
        for theirs in reads:
            self.loader.bad_files.merge(theirs)
        tally = tally.with_counts_of(tallies)
        self.backend.sum_over_ranks(list(self._sums.state.values()))
        values = self.task.report(self._sums.drain())
        if evaluator:
            scores, self.examples = evaluator.finish(self.backend.ranks)
            values |= scores

        partial = any(failures) or self._lacks_clips(known_bad)
        if partial:
            cause = max(failures) or "The rest could not be read."
            say(
                f"Warning: this validation is partial, with {tally.clips:,} of {self.loader.corpus.size:,} clips, so "
                f"it chooses no best checkpoint. {cause[0].upper()}{cause[1:]}"
            )
        self._first_run = False
        return values | tally.validation_values() | {"partial": partial}

    def _lacks_clips(self, known_bad: set[int]) -> bool:
        """Return whether so many clips are newly unreadable that the score cannot be compared with the others."""
        bad_files, size = self.loader.bad_files, self.loader.corpus.size
        new = [
            row for row, read in bad_files.skipped.items() if not (row in known_bad or bad_files.is_listed(read.clip))
        ]
        tolerated = max(TOLERATED_SHARE * size, 1 if self._first_run else 0)
        return len(new) > tolerated or len(bad_files.skipped) > size / 2

    @torch.no_grad()
    def _score(self, batch: Batch) -> None:
        statistics = self.task.loss(self.model, batch, {}, None)
        self._sums.add(statistics)
        for name, buffer in self._labels.items():
            labels = statistics[name].float().reshape(len(batch.lengths), -1)
            buffer.copy_(F.pad(labels, (0, buffer.shape[1] - labels.shape[1])))

    def _evaluate(self, evaluator: Evaluator, batch: Batch) -> None:
        _, rows, frames = batch.time_mask.shape
        labels = self.backend.own_part(self._labels[FRAME_LABELS])[:, : rows * frames].reshape(-1, frames)
        for clip, row in zip(batch.clips.flatten().tolist(), labels.int().tolist(), strict=True):
            if clip:
                evaluator.add(clip - 1, row)
