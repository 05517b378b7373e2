"""The one loop over recordings, which every command that runs a model shares."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from speechpt.audio.clips import AudioError
from speechpt.backend.devices import Devices
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.inference.inputs import Flaw, Inputs, audio_progress, is_intact
from speechpt.inference.opening import open_engine
from speechpt.inference.ranks import on_all_ranks, own_rows
from speechpt.inference.result_files import ResultFiles
from speechpt.inference.silences import SilenceSkipper, only_speech
from speechpt.inference.windows import OnProgress, Recordings, Results
from speechpt.util.console import count, say
from speechpt.util.ledger import digest_of
from speechpt.util.process import usable_cores
from speechpt.util.workers import MAX_WORKERS

if TYPE_CHECKING:
    from speechpt.inference.opening import AnyEngine, AnyModel

T = TypeVar("T")
# From some rows and the network's output for each, to a result for each, or the error that reading it raised.
Work = Callable[[Sequence[int], Results], Iterable[T | AudioError]]

# Samples that are decoded ahead. An hour takes 230 MB.
AHEAD_OF_A_CPU = 120 * SAMPLE_RATE
AHEAD_FOR_EACH_CORE, MOST_AHEAD = 1800 * SAMPLE_RATE, 4 * 3600 * SAMPLE_RATE


class Job:
    """A model, the devices that it runs on, and the recordings that it runs over. Every rank makes the same calls."""

    def __init__(
        self, model: "AnyModel", backend: Devices, inputs: Inputs, precision: str = "fp32", kernels: str = "auto"
    ) -> None:
        self.model = model
        self.backend = backend
        self.ranks = backend.ranks
        self.inputs = inputs
        self.rows = list(range(len(inputs.clips)))  # those that are still to do
        self.only_speech = False  # have a detector silence all else
        self._precision = precision
        self._kernels = kernels

    @cached_property
    def engine(self) -> "AnyEngine":
        return open_engine(self.model, self.backend, self._precision, self._kernels)

    @cached_property
    def scores(self) -> SilenceSkipper:
        """The source of a recogniser's scores of symbols."""
        return SilenceSkipper(self.engine, self.model)

    @property
    def frame_seconds(self) -> float:
        return self.model.geometry.frame_seconds

    @cached_property
    def digests(self) -> list[str]:
        """A digest of each row's audio. The ranks make them together, so first ask outside `sync_errors`."""
        return self.inputs.digests(self.ranks)

    def method(self, *options: object) -> tuple[object, ...]:
        """Return all that decides a result, apart from the audio."""
        return self.model.digest(), self._precision, *options, *["vad"] * self.only_speech

    def leave_out(self, rows: Iterable[int]) -> None:
        """Leave out the rows that the leader names, which alone knows what is finished."""
        unwanted = self.ranks.gather(set(rows))[0]
        self.rows = [row for row in self.rows if row not in unwanted]

    def result_files(
        self, dest: Path, suffix: str, *options: object, besides_audio: Sequence[object] = (), keep: Iterable[Path] = ()
    ) -> tuple[ResultFiles | None, dict[int, Path]]:
        """Leave out the rows whose file is in `dest`. Return, on the leader, the writer of files and the finished ones.

        `besides_audio` has what else each row's result is made from, such as its text. No file in `keep` is replaced.
        """
        audio = self.digests
        if besides_audio:
            audio = [digest_of(*both) for both in zip(audio, besides_audio, strict=True)]
        files, finished = None, {}
        with self.ranks.sync_errors():
            if self.ranks.leader:
                files = ResultFiles(self.inputs, audio, dest, suffix, self.method(*options), keep)
                finished = {row: file for row in self.rows if (file := files.finished(row))}
        self.leave_out(finished)
        return files, finished

    def own_rows(self) -> Sequence[int]:
        """Return the rows that this rank will work on, in its order."""
        return own_rows(self.backend, self.rows, self.inputs.lengths)

    def announce(self, doing: str, noun: str = "file") -> None:
        say(f"{doing} {count(len(self.rows), noun)} with {self.model.source} on {self.backend.name}.")

    def for_each_recording(
        self,
        work: Work[T],
        network: Callable[[Recordings, OnProgress], Results] | None = None,
        needs_whole: bool = False,
        on_unusable: Callable[[int, Flaw], None] | None = None,
    ) -> Iterator[tuple[int, T]]:
        """Yield each of `rows` with its result, in order and on every rank. The ranks divide the work, and pickle it.

        `network` is by default the log-probabilities of `scores`. A recording with a flaw is named, and the flaw is in
        `inputs.flaws`. One that cannot be read, or with `needs_whole` one that lacks words, is not yielded: it goes to
        `on_unusable`, which by default names it and counts a failure.
        """
        inputs, rows = self.inputs, self.rows
        network = network or self.scores.log_probs
        cores = max(1, min(usable_cores() // self.backend.share.processes_here, MAX_WORKERS))
        ahead = AHEAD_OF_A_CPU if self.backend.is_cpu else min(cores * AHEAD_FOR_EACH_CORE, MOST_AHEAD)
        with ExitStack() as stack:
            progress = stack.enter_context(audio_progress(sum(inputs.lengths[row] for row in rows), self.ranks.count))
            change = only_speech if self.only_speech else iter
            audio = stack.enter_context(inputs.read_ahead(self.own_rows(), cores, ahead, change))

            def on_this_rank(own: Sequence[int]) -> Iterator[tuple[T | AudioError, Flaw | None]]:
                outputs = network(itertools.islice(audio, len(own)), progress)
                for row, result in zip(own, work(own, outputs), strict=True):
                    yield result, inputs.flaws.get(row)

            results = on_all_ranks(self.backend, rows, inputs.lengths, on_this_rank)
            for row, (result, flaw) in zip(rows, results, strict=True):
                if isinstance(result, AudioError):
                    flaw = Flaw(str(result), loses_words=True)
                if flaw:
                    inputs.flaws[row] = flaw
                if isinstance(result, AudioError) or (needs_whole and not is_intact(flaw)):
                    (on_unusable or inputs.skip)(row, inputs.flaws[row])
                else:
                    inputs.report(row, flaw)
                    yield row, result


def one_by_one(function: Callable[[int, Iterator[np.ndarray]], T]) -> Work[T]:
    """Return the work that calls `function` with each row and its frames, which come in parts."""

    def work(rows: Sequence[int], outputs: Results) -> Iterator[T | AudioError]:
        for row, parts in zip(rows, outputs, strict=True):
            try:
                yield function(row, parts)
            except AudioError as error:
                yield error

    return work
