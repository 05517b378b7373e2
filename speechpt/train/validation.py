"""Score a split, with the same crops, masks and targets every time."""

import itertools
from collections.abc import Callable, Iterable
from contextlib import closing

import torch
from torch import Tensor, nn

from speechpt.backend.base import Backend, Program, state_of
from speechpt.data.batch import Batch
from speechpt.data.corpus import Corpus
from speechpt.data.loader import Loader
from speechpt.data.manifest import JoinedManifest
from speechpt.data.sampler import validation_steps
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
        self.by_corpus: list[Values] = []  # each corpus's own line in the last run, if there are several
        self._first_run = True
        self._sums = Sums({**task.statistics, **task.validation_statistics}, backend)
        self._needs_labels = task.evaluator(corpus) is not None
        self._run = backend.load(Program("validate", self._score, state_of(model), [self._sums.state]))

    def warm_up(self, dummy_batches: Iterable[Batch], after_each: Callable[[], None] = lambda: None) -> None:
        for batch in dummy_batches:
            self._run(self.backend.put(batch))
            after_each()
        self._sums.drain()

    def run(self, after_batch: Callable[[], None] = lambda: None) -> Values:
        """Return the values of a `valid` log line, over all corpora."""
        corpus, ranks = self.loader.corpus, self.backend.ranks
        several = isinstance(corpus.manifest, JoinedManifest)
        known_bad = set(self.loader.bad_files.skipped)
        pooled, evaluator = Tally(), self.task.evaluator(corpus)
        totals: Tensors = {}
        self.by_corpus = []
        with closing(iter(self.loader)) as batches:
            for manifest, own in zip(corpus.manifest.parts, corpus.by_source(), strict=True):
                tally, own_evaluator = Tally(), self.task.evaluator(corpus) if several else None
                for batch in itertools.islice(batches, len(validation_steps(own.buckets, self.backend.share))):
                    labels = self._run(self.backend.put(batch))
                    if evaluator:
                        self._evaluate([evaluator, own_evaluator] if own_evaluator else [evaluator], batch, *labels)
                    tally.add(batch)
                    after_batch()
                tally = tally.with_counts_of(ranks.gather(tally))
                pooled.add_counts_of(tally)
                self.backend.sum_over_ranks(list(self._sums.state.values()))
                sums = self._sums.drain()
                totals = {name: totals.get(name, 0) + value for name, value in sums.items()}
                if several and own.size:
                    scores = self.task.report(sums) | (own_evaluator.finish(ranks)[0] if own_evaluator else {})
                    self.by_corpus.append({"corpus": manifest.corpus} | scores | tally.validation_values())

        reads, failures = zip(*ranks.gather((self.loader.bad_files.take_unsynced(), self.loader.failure)), strict=True)
        for theirs in reads:
            self.loader.bad_files.merge(theirs)
        values = self.task.report(totals)
        if evaluator:
            scores, self.examples = evaluator.finish(ranks)
            values |= scores

        partial = any(failures) or self._lacks_clips(known_bad)
        if partial:
            cause = max(failures) or "The rest could not be read."
            say(
                f"Warning: this validation is partial, with {pooled.clips:,} of {self.loader.corpus.size:,} clips, so "
                f"it chooses no best checkpoint. {cause[0].upper()}{cause[1:]}"
            )
        self._first_run = False
        self.by_corpus = [line | {"partial": partial} for line in self.by_corpus]
        return values | pooled.validation_values() | {"partial": partial}

    def _lacks_clips(self, known_bad: set[int]) -> bool:
        """Return whether so many clips are newly unreadable that the score cannot be compared with the others."""
        bad_files, size = self.loader.bad_files, self.loader.corpus.size
        new = [
            row for row, read in bad_files.skipped.items() if not (row in known_bad or bad_files.is_listed(read.clip))
        ]
        tolerated = max(TOLERATED_SHARE * size, 1 if self._first_run else 0)
        return len(new) > tolerated or len(bad_files.skipped) > size / 2

    @torch.no_grad()
    def _score(self, batch: Batch) -> list[Tensor]:
        statistics = self.task.loss(self.model, batch, {}, None)
        self._sums.add(statistics)
        return [statistics[FRAME_LABELS].int().unflatten(0, batch.lengths.shape)] if self._needs_labels else []

    def _evaluate(self, evaluators: list[Evaluator], batch: Batch, labels: Tensor) -> None:
        rows = self.backend.own_part(labels).flatten(0, 1).tolist()
        for clip, row in zip(batch.clips.flatten().tolist(), rows, strict=True):
            for evaluator in evaluators if clip else ():
                evaluator.add(clip - 1, row)
