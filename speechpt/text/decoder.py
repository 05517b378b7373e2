"""The decoder that a user chose: greedy, or a beam search with a language model or hotwords."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from speechpt.audio.clips import AudioError
from speechpt.errors import UserError
from speechpt.text.beam_search import LEAST_LOG_PROB, BeamSearch, Candidates, Path, in_chunks, words_of_chunks
from speechpt.text.decoding import Word, greedy
from speechpt.text.language_model import LanguageModel
from speechpt.text.lm_folder import read_folder
from speechpt.text.units import Weights
from speechpt.text.vocabulary import Vocabulary
from speechpt.util.console import say
from speechpt.util.paths import Place, locate
from speechpt.util.process import usable_cores
from speechpt.util.workers import MAX_WORKERS, Workers

LEAST_WITH_HOTWORDS = -12.0  # log-probability of a symbol that is tried. A model finds a new name's letters unlikely.
NO_MODEL = "none"  # as `--lm`
USUAL_WEIGHTS = Weights(lm_weight=0.5, word_score=1.5)


@dataclass(frozen=True)
class Decoding:
    """The options of `DECODING`. None stands for what the recogniser's folder has, or else for the usual value."""

    lm: str | None = None
    beam: int = 32
    lm_weight: float | None = None
    word_score: float | None = None
    hotwords: Sequence[str] = ()
    came_with_model: bool = field(default=False, compare=False)  # the language model did

    def __post_init__(self) -> None:
        if type(self.beam) is not int or self.beam < 1:
            raise UserError(f"a beam of {self.beam} holds no text. Give a whole number of 1 or more, such as 32.")
        lm_weight, word_score = self.weights
        if not 0 <= lm_weight <= 20 or not math.fabs(word_score) <= 20:
            raise UserError(
                f"a language model's weight of {lm_weight} with a word score of {word_score} is out of "
                "range. Give a weight from 0 to 20 and a score from -20 to 20; `speechpt evaluate --tune` finds some."
            )

    @property
    def weights(self) -> Weights:
        return USUAL_WEIGHTS._replace(**self._given_weights())

    def completed(self, own_language_model: Callable[[], Place | None]) -> "Decoding":
        """Return these options with a file as `lm`, or None, and with the weights that are stored beside that file."""
        if self.lm == NO_MODEL or not (place := locate(self.lm) if self.lm else own_language_model()):
            if unused := [*self._given_weights(), *["beam"] * (self.beam != Decoding.beam and not self.hotwords)]:
                say(f"Warning: --{unused[0].replace('_', '-')} has no effect without --lm.")
            return replace(self, lm=None)
        if not place.names():
            return self
        file, stored = read_folder(place)
        weights: dict[str, Any] = stored | self._given_weights()
        return replace(self, lm=str(file), came_with_model=not self.lm, **weights)

    def _given_weights(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in Weights._fields if getattr(self, name) is not None}


class Decoder:
    """Turns recordings' log-probabilities into words. Threads may share it, outside `on_every_core`."""

    def __init__(self, vocabulary: Vocabulary, options: Decoding) -> None:
        self.vocabulary = vocabulary
        self._options = options
        self.weights = options.weights if options.lm else Weights(0.0, 0.0)
        self.search = None
        if options.lm or options.hotwords:
            self.search = _search(vocabulary, options)
        self._least = LEAST_WITH_HOTWORDS if options.hotwords else LEAST_LOG_PROB
        self._submit: Callable[[tuple[Candidates, Weights]], Future] = self._search_here
        self._ahead = 0  # recordings that may be waiting for the search

    def method(self) -> dict[str, object] | None:
        """Return all that decides the search's result, wherever its files are kept."""
        if not self.search:
            return None
        model = self.search.model and self.search.model.digest()
        return {"lm": model, "beam": self._options.beam, "hotwords": self._options.hotwords, **self.weights._asdict()}

    @contextmanager
    def on_every_core(self, processes_here: int = 1) -> Iterator[None]:
        """Search in worker processes. They start as they are needed, and each holds the language model."""
        cores = min(usable_cores() // processes_here, MAX_WORKERS)
        if not self.search or cores < 2:
            yield
            return
        with closing(Workers(self.search, cores)) as workers:
            self._submit, self._ahead = workers.submit, 64 * cores
            try:
                yield
            finally:
                self._submit, self._ahead = self._search_here, 0

    def decode(self, recordings: Iterable[Iterable[np.ndarray]]) -> Iterator[list[Word] | AudioError]:
        """Yield each recording's words, or the error that reading it raised. A recording is [frames, symbols] parts."""
        if self.search:
            yield from self.search_all(map(self.chunks, recordings), self.weights)
            return
        for parts in recordings:
            try:
                yield greedy(parts, self.vocabulary)
            except AudioError as error:
                yield error

    def chunks(self, log_probs: Iterable[np.ndarray]) -> Iterator[Candidates]:
        """Return what the search needs of a recording, which is small enough to keep."""
        return in_chunks(log_probs, self.vocabulary, self._least)

    def search_all(
        self, recordings: Iterable[Iterable[Candidates]], weights: Weights
    ) -> Iterator[list[Word] | AudioError]:
        waiting: deque[list[Future] | AudioError] = deque()

        def is_done(searches: list[Future] | AudioError) -> bool:
            return isinstance(searches, AudioError) or all(search.done() for search in searches)

        for chunks in recordings:
            try:
                waiting.append([self._submit((chunk, weights)) for chunk in chunks])
            except AudioError as error:
                waiting.append(error)
            while waiting and (len(waiting) > self._ahead or is_done(waiting[0])):
                yield self._words(waiting.popleft())
        yield from map(self._words, waiting)

    def _words(self, searches: list[Future] | AudioError) -> list[Word] | AudioError:
        if isinstance(searches, AudioError):
            return searches
        return words_of_chunks((search.result() for search in searches), self.vocabulary)

    def _search_here(self, job: tuple[Candidates, Weights]) -> Future:
        assert self.search
        done: Future[Path] = Future()
        done.set_result(self.search(job))
        return done


def _search(vocabulary: Vocabulary, options: Decoding) -> BeamSearch:
    if options.came_with_model:
        say(f"Decoding with {options.lm}, which came with the model. `--lm {NO_MODEL}` turns that off.")
    try:
        return BeamSearch(vocabulary, LanguageModel(options.lm) if options.lm else None, options.hotwords, options.beam)
    except UserError as error:
        raise UserError(f"{error} Or give --lm {NO_MODEL}.") if options.came_with_model else error from None
