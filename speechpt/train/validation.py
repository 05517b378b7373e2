"""Score a split with its fixed crops, masks and negatives."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from speechpt.backend.base import Backend, Program, parameters_of
from speechpt.util.console import say
from speechpt.data.batch import AnyBatch
from speechpt.data.loader import Loader
from speechpt.train.metrics import Tally, Values
from speechpt.train.step import Criterion
from speechpt.train.sums import Sums

TOLERATED_SHARE = 0.01  # of the clips may be newly unreadable


class Validator:
    def __init__(
        self, model: nn.Module, criterion: Criterion, loader: Loader, backend: Backend, *outputs: dict[str, Tensor]
    ) -> None:
        """`outputs` are what a subclass's `_score` writes beside the sums."""
        self.model, self.criterion, self.loader, self.backend = model, criterion, loader, backend
        self.examples: list[str] = []  # lines for people, from the last run
        self._first_run = True
        self._sums = Sums(criterion.statistics, backend)
        self._run = backend.load(
            Program("validate", self._score, reads=parameters_of(model), writes=[self._sums.state, *outputs])
        )

    def warm_up(self, dummy_batches: Iterable[AnyBatch]) -> None:
        for batch in dummy_batches:
            self._take(batch)
        self._sums.drain()

    def run(self, advance: Callable[[], None] = lambda: None) -> Values:
        """`advance` is called after each batch."""
        tally, bad_files = Tally(), self.loader.bad_files
        known = set(bad_files.skipped)
        for batch in self.loader:
            self._take(batch)
            tally.add(batch)
            advance()
        ours = (tally, bad_files.take_unsynced(), self.loader.failure)
        tallies, reads, failures = zip(*self.backend.ranks.gather(ours), strict=True)
        for theirs in reads:
            bad_files.merge(theirs)
        self.backend.sum_over_ranks(list(self._sums.state.values()))
        tally = tally.with_counts_of(tallies)
        partial = any(failures) or self._lacks_clips(known)
        if partial:
            cause = max(failures) or "The rest could not be read."
            say(
                f"Warning: this validation is partial, with {tally.clips:,} of {self.loader.corpus.size:,} clips, so "
                f"it chooses no best checkpoint. {cause[0].upper()}{cause[1:]}"
            )
        self._first_run = False
        return self._report() | tally.validation_values() | {"partial": partial}

    def _lacks_clips(self, known: set[int]) -> bool:
        """Whether the score cannot be compared with the others. Files that were `known` to be bad do not count."""
        bad_files, size = self.loader.bad_files, self.loader.corpus.size
        new = [
            row for row, read in bad_files.skipped.items() if row not in known and not bad_files.is_listed(read.clip)
        ]
        tolerated = max(TOLERATED_SHARE * size, 1 if self._first_run else 0)
        return len(new) > tolerated or len(bad_files.skipped) > size / 2

    def _take(self, batch: Any) -> None:
        self._run(self.backend.put(batch))

    def _report(self) -> Values:
        return self.criterion.report(self._sums.drain())

    @torch.no_grad()
    def _score(self, batch: Any) -> None:
        self._sums.add(self.criterion(self.model(batch), batch))
