"""CTC prefix beam search (Hannun and others, 2014). It looks for the text with the highest

    log p(text | audio) + lm_weight * (log p(text) + UNKNOWN_COST * unknown words) + word_score * words + hotwords

where p(text | audio) adds up every path that spells the text. Any word is possible, whether the language model has it
or not. `units.py` has the language model's part.
"""

import math
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from speechpt.text.decoding import Word, words_of_path
from speechpt.text.hotwords import Hotwords
from speechpt.text.language_model import LanguageModel
from speechpt.text.units import Weights, units_for
from speechpt.text.vocabulary import Vocabulary

LEAST_LOG_PROB = -5.0  # of a symbol that is tried
MOST_SYMBOLS = 12  # tried in one frame
MARGIN = 14.0  # nats below the best text, beyond which one leaves the beam
CHUNK_FRAMES = 3000  # a longer recording is cut at pauses, so that many cores can share it


class Candidates(NamedTuple):
    """The symbols worth trying in each frame, the likeliest first. They take little memory, whatever the vocabulary."""

    ids: np.ndarray  # [frames, MOST_SYMBOLS]
    log_probs: np.ndarray  # the same, with -inf in the spare places

    @classmethod
    def of(cls, log_probs: np.ndarray, vocabulary: Vocabulary, least: float = LEAST_LOG_PROB) -> "Candidates":
        """Prune [frames, symbols]. All silent symbols count as the blank, and all spaces as one."""
        log_probs = np.nan_to_num(log_probs, nan=-1e9) if np.isnan(log_probs[:, 0]).any() else log_probs.copy()
        for kept, same in (
            (vocabulary.blank, vocabulary.silent),
            (min(vocabulary.word_ends, default=0), vocabulary.word_ends),
        ):
            if len(same) > 1:
                merged = np.logaddexp.reduce(log_probs[:, sorted(same)], 1)
                log_probs[:, sorted(same)] = -np.inf
                log_probs[:, kept] = merged
        tried = log_probs >= least
        tried[np.arange(len(tried)), log_probs.argmax(1)] = True
        frames, ids = np.divmod(np.flatnonzero(tried), tried.shape[1])
        ids = ids[np.lexsort((-log_probs[frames, ids], frames))]
        ranks = np.arange(len(frames)) - np.searchsorted(frames, frames)
        frames, ids, ranks = (x[ranks < MOST_SYMBOLS] for x in (frames, ids, ranks))
        shape = (len(log_probs), MOST_SYMBOLS)
        result = cls(np.zeros(shape, np.int32), np.full(shape, -np.inf, np.float32))
        result.ids[frames, ranks] = ids
        result.log_probs[frames, ranks] = log_probs[frames, ids]
        return result

    def between(self, first: int, end: int | None) -> "Candidates":
        return Candidates(self.ids[first:end], self.log_probs[first:end])


def in_chunks(
    log_probs: Iterable[np.ndarray], vocabulary: Vocabulary, least: float = LEAST_LOG_PROB
) -> Iterator[Candidates]:
    """Prune a recording's parts, and yield them in chunks that end between words. There is at least one."""
    held = Candidates.of(np.zeros((0, len(vocabulary)), np.float32), vocabulary)
    for part in log_probs:
        held = Candidates(*map(np.concatenate, zip(held, Candidates.of(part, vocabulary, least), strict=True)))
        if len(held.ids) > CHUNK_FRAMES and (cut := _longest_pause(held.ids[:, 0], vocabulary)):
            yield held.between(0, cut)
            held = held.between(cut, None)
    yield held


def _longest_pause(path: np.ndarray, vocabulary: Vocabulary) -> int:
    """Return the middle of the longest gap between two words in the second half of a path, or 0 if there is none."""
    is_space = np.isin(path, list(vocabulary.word_ends))
    letters = np.flatnonzero((path != vocabulary.blank) & ~is_space)
    before, after = letters[:-1], letters[1:]
    gaps = np.where(after > len(path) // 2, after - before - 1, 0)
    if not gaps.any():
        return 0
    spaces = np.cumsum(is_space)
    best = np.lexsort((gaps, (spaces[after] > spaces[before]) & (gaps > 0)))[-1]
    if inside := np.flatnonzero(is_space[before[best] : after[best]]).tolist():
        return int(before[best]) + inside[-1] + 1  # after the space, which the text then keeps
    return int(before[best] + after[best] + 1) // 2


class Path(NamedTuple):
    """One symbol for each frame, and its log-probability."""

    ids: list[int]
    log_probs: list[float]


def words_of_chunks(paths: Iterable[Path], vocabulary: Vocabulary) -> list[Word]:
    whole = Path([], [])
    for path in paths:
        whole.ids.extend(path.ids)
        whole.log_probs.extend(path.log_probs)
    return words_of_path(whole.ids, vocabulary, whole.log_probs)


class _Text:
    """The beginning of a text, and all of its score that does not come from the audio."""

    __slots__ = ("children", "context", "last", "match", "score", "settled")

    def __init__(self, last: int, context: Hashable, match: str, settled: float, provisional: float) -> None:
        self.last = last  # the id of its last symbol
        self.context = context  # of the language model
        self.match = match
        self.settled = settled  # the score of its finished words
        self.score = settled + provisional
        self.children: dict[int, _Text] = {}


# For each text: the probability of its paths that end in a blank, and of the others, then the likeliest path of each
# kind. A path is linked backwards, and leaves blanks out: (earlier path, frame, id, log-probability).
_Beam = dict[_Text, list[Any]]


class BeamSearch:
    """It never changes after it is made, so threads may share it."""

    def __init__(self, vocabulary: Vocabulary, model: LanguageModel | None, hotwords: Iterable[str], beam: int) -> None:
        self.vocabulary = vocabulary
        self.model = model
        self.hotwords = Hotwords(hotwords, vocabulary)
        self.beam = beam
        self.units = units_for(vocabulary, model, self.hotwords.words)
        self._space = min(vocabulary.word_ends, default=-1)

    def __call__(self, job: tuple[Candidates, Weights]) -> Path:
        """Return the likeliest path of the best text."""
        candidates, weights = job
        blank = self.vocabulary.blank
        start = _Text(self._space, self.units.start(), self.hotwords.follow("", " ")[0], 0.0, 0.0)
        beam: _Beam = {start: [1.0, 0.0, None, None]}
        del start  # a text holds its children, so the first would keep all others in memory
        counts = np.isfinite(candidates.log_probs).sum(1).tolist()
        was_silent = False
        for frame, (ids, log_probs) in enumerate(
            zip(candidates.ids.tolist(), candidates.log_probs.tolist(), strict=True)
        ):
            is_silent = counts[frame] == 1 and ids[0] == blank
            if not (is_silent and was_silent):  # which would change no text's rank
                symbols = [
                    (index, x, math.exp(x - log_probs[0]))
                    for index, x in zip(ids, log_probs[: counts[frame]], strict=False)
                ]
                beam = self._pruned(self._advanced(beam, frame, symbols, weights))
            was_silent = is_silent

        path = Path([blank] * len(counts), [0.0] * len(counts))
        link = self._best_path(beam, weights)
        while link:
            link, frame, index, log_prob = link
            path.ids[frame], path.log_probs[frame] = index, log_prob
        return path

    def _advanced(self, beam: _Beam, frame: int, symbols: list[tuple[int, float, float]], weights: Weights) -> _Beam:
        """Extend each text by each of the frame's symbols."""
        blank = self.vocabulary.blank
        after: _Beam = {}

        def add(text: _Text, kind: int, probability: float, path: Any) -> None:
            entry = after.get(text) or after.setdefault(text, [0.0, 0.0, None, None])
            if probability > entry[kind]:
                entry[kind + 2] = path
            entry[kind] += probability

        for text, (in_blank, in_symbol, blank_path, symbol_path) in beam.items():
            total = in_blank + in_symbol
            path = blank_path if in_blank >= in_symbol else symbol_path
            for index, log_prob, probability in symbols:
                if index == blank:
                    add(text, 0, total * probability, path)
                elif index != text.last:
                    add(self._child(text, index, weights), 1, total * probability, (path, frame, index, log_prob))
                else:  # a repeat, unless a blank came between
                    add(text, 1, in_symbol * probability, (symbol_path, frame, index, log_prob))
                    if in_blank:
                        add(
                            self._child(text, index, weights),
                            1,
                            in_blank * probability,
                            (blank_path, frame, index, log_prob),
                        )
        return after

    def _pruned(self, beam: _Beam) -> _Beam:
        """Keep the best texts, and rescale their probabilities so that they never underflow."""
        scores = {text: math.log(total) + text.score for text, x in beam.items() if (total := x[0] + x[1]) > 0}
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)
        ranked = [text for text in ranked if scores[text] >= scores[ranked[0]] - MARGIN]
        if len(ranked) > self.beam:  # of texts that differ only long ago, the worse cannot catch up
            futures: dict[tuple, _Text] = {}
            for text in ranked:
                futures.setdefault((text.context, text.last, text.match), text)
            ranked = list(futures.values())[: self.beam]
        scale = 1 / (beam[ranked[0]][0] + beam[ranked[0]][1])
        for text in ranked:
            beam[text][0] *= scale
            beam[text][1] *= scale
        return {text: beam[text] for text in ranked}

    def _best_path(self, beam: _Beam, weights: Weights) -> Any:
        """End each text. One that ends with a space is the same as one that does not."""
        ended: dict[_Text, list[tuple[float, Any]]] = {}
        for text, (in_blank, in_symbol, blank_path, symbol_path) in beam.items():
            ended.setdefault(self._child(text, self._space, weights), []).extend(
                [(in_blank, blank_path), (in_symbol, symbol_path)]
            )

        def score(text: _Text) -> float:
            end = self.units.end(text.context, weights)
            return math.log(sum(probability for probability, _ in ended[text])) + text.settled + end

        return max(ended[max(ended, key=score)], key=lambda way: way[0])[1]

    def _child(self, text: _Text, index: int, weights: Weights) -> _Text:
        """Return the text with one more symbol. A second space changes nothing."""
        if index == self._space == text.last:
            return text
        if child := text.children.get(index):
            return child
        is_space = index == self._space
        letters = " " if is_space else self.vocabulary.symbols[index] + " " * self.vocabulary.symbols_are_words
        match, bonus = self.hotwords.follow(text.match, letters)
        context, gained, provisional = self.units.extend(text.context, None if is_space else index, weights)
        settled = text.settled + bonus + gained
        text.children[index] = _Text(index, context, match, settled, provisional + self.hotwords.advance(match))
        return text.children[index]
