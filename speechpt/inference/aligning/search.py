"""Find where each passage of a text is spoken, with costs that follow how well the model fits the text.

A symbol's score in a frame is its log-probability less the best one's, but no lower than a floor, so that one wrong
word cannot sink its passage. Between two passages there may be other speech, which has a cost for each frame, and a
passage may be skipped, at a cost for each symbol. A first pass, which skips little, shows what the model hears for each
letter, and what the text costs beside a decoy. The second pass takes its floors and costs from those.
"""

from typing import NamedTuple

import numpy as np

from speechpt.errors import UserError
from speechpt.inference.aligning import viterbi
from speechpt.inference.aligning.corridor import corridor
from speechpt.inference.aligning.frames import Frames
from speechpt.inference.aligning.script import UNKNOWN, Passage
from speechpt.inference.aligning.viterbi import Column, Emissions, Graph, Path, Quiet
from speechpt.text.vocabulary import Vocabulary

# Scores are in nats, and lengths in frames of 20 ms. All were chosen as `benchmarks/aligning.py` says.
_FLOOR, _LOWEST_FLOOR = -6.0, -9.0
_BLANK_PENALTY = 3.0
_FLOOR_WEIGHT = 20  # frames of evidence that the first floor counts for
_FIRST_SPEECH, _FIRST_SKIP = -1.0, -3.0  # for a frame of other speech, and a skipped symbol
_TOWARDS_DECOY = 0.7  # a passage is skipped where it costs more than this part of the way from the text to a decoy
_SPEECH_SHARE = 0.18  # of that cost, which falls on the speech that is then left over
_OPENING = -12.0  # for each stretch of other speech, so that a line does not shed a word
_WILDCARD = 0.8  # of other speech's cost, so that a number takes the speech beside its line
_NEAR, _FAR = 8, 25  # frames from any letter, between which a frame is in a pause that costs
_SAMPLED = 150  # passages that are compared with decoys
_FEWEST_WORDS = 20  # different ones, from which decoys can be made
_USUAL_DECOY = -3.0  # for each symbol
_MOST_TOKENS, _MOST_CELLS = 200_000, 10**10  # in the corridor's widest block, and in all, for under 1 GiB

# What stands between two passages: other speech, with a pause on each side.
_BETWEEN = (Column.PAUSE, Column.OTHER_SPEECH, Column.PAUSE)


class Fit(NamedTuple):
    """The median score of a symbol."""

    text: float
    decoy: float  # of other words of the text, at the same times


class Words(NamedTuple):
    """Where a path has put words."""

    spans: np.ndarray  # [words, 2] frames. Both are the same for a skipped word.
    scores: np.ndarray  # [words], with half of the frames between it and its neighbours
    sizes: np.ndarray  # [words] symbols


class Search:
    """One recording and its text. Make it, then call `run`."""

    def __init__(self, frames: Frames, passages: list[Passage], vocabulary: Vocabulary) -> None:
        used = sorted({x for passage in passages for word in passage.words for x in word.symbols} - {UNKNOWN})
        column_of = np.full(len(vocabulary) + 1, -1, np.int32)
        column_of[used] = len(Column) + np.arange(len(used))
        column_of[list(vocabulary.silent)] = Column.BLANK
        column_of[list(vocabulary.word_ends)] = Column.WORD_END
        column_of[UNKNOWN] = Column.WILDCARD
        self._passages = [[column_of[list(word.symbols)] for word in passage.words] for passage in passages]
        self._graph, self._first_tokens = _graph(self._passages)
        self._sizes = np.array([len(word) for words in self._passages for word in words])
        self.first_words = np.cumsum([0, *map(len, self._passages)])  # of each passage, and the number of words

        frames = _with_faint_letters(frames, vocabulary.blank)
        columns = column_of[frames.ids]
        symbols, heard = np.unique(frames.ids[:, 0], return_inverse=True)
        self.is_letter = (columns[:, 0] != Column.BLANK) & (columns[:, 0] != Column.WORD_END)  # [T]
        floors = np.full((len(symbols), len(Column) + len(used)), _FLOOR, np.float32)
        self._emissions = Emissions(columns, frames.scores, heard.astype(np.int32), _quiet(self.is_letter), floors)
        self.onsets = np.flatnonzero(self.is_letter & (np.diff(heard, prepend=-1) != 0))  # of the letters heard
        self._corridor = corridor(columns[self.onsets, 0], self.onsets, len(heard), self._graph)
        widths = np.ptp(self._graph.gaps[self._corridor], axis=1)
        if widths.max() > _MOST_TOKENS or widths.sum() * viterbi.BLOCK > _MOST_CELLS:
            raise UserError(
                "the model hears nothing of the text for hours of it. Give only this recording's text, or a model "
                "that is nearer to its language"
            )

    def run(self) -> tuple[Words, np.ndarray, Fit]:
        """Return the words, the [stretches, 2] frames of other speech, and the fit."""
        path, words = self._pass(_FIRST_SPEECH, _FIRST_SKIP)
        self._learn_floors(path)
        fit = self._fit(words)
        if len(placed := np.flatnonzero(np.ptp(words.spans, axis=1))):
            cost = fit.text + _TOWARDS_DECOY * (fit.decoy - fit.text)
            letter_frames = np.diff(np.append(0, self.is_letter.cumsum())[words.spans[placed]]).sum()
            frames_per_symbol = max(0.5, letter_frames / words.sizes[placed].sum())
            path, words = self._pass(_SPEECH_SHARE * cost / frames_per_symbol, (1 - _SPEECH_SHARE) * cost)
            fit = self._fit(words)
        other = np.searchsorted(path.states, 2 * self._graph.gaps.reshape(-1, 2) + [1, 0])
        return words, other[other[:, 0] < other[:, 1]], fit

    def wrong_words(self, words: Words) -> Words:
        """Return how wrong words score here: each is put among the right ones of a spoken passage."""
        found = [Words(np.zeros((0, 2), int), np.zeros(0), np.zeros(0, int))]
        for passage, span, decoys in self._samples(words) if self._has_decoys else ():
            chosen = np.arange(len(passage)) % 3 == span[0] % 3
            mixed = [decoys[n % len(decoys)] if chosen[n] else word for n, word in enumerate(passage)]
            found.append(Words(*(x[chosen] for x in self._forced(mixed, span))))
        return Words(*map(np.concatenate, zip(*found, strict=True)))

    def _pass(self, speech: float, skip: float) -> tuple[Path, Words]:
        self._emissions.floors[:, Column.OTHER_SPEECH] = speech
        self._emissions.floors[:, Column.WILDCARD] = _WILDCARD * speech
        self._graph.skips[:] = skip * np.diff(self._graph.gaps)
        self._graph.skips[::2] = -_OPENING  # a reward for jumping over other speech is a cost of entering it
        path = viterbi.best_path(self._emissions, self._graph, self._corridor)
        return path, _words(path, self._emissions, self._first_tokens, self._sizes, self.first_words)

    def _learn_floors(self, path: Path) -> None:
        """Set each floor by how often the text has that symbol where the model hears this one."""
        emissions, graph = self._emissions, self._graph
        said = np.where(
            path.states % 2, graph.tokens.take(path.states // 2, mode="clip"), graph.blanks[path.states // 2]
        )
        said[(said == Column.BETWEEN_WORDS) & (emissions.columns[:, 0] == Column.WORD_END)] = Column.WORD_END
        said[(said == Column.IN_WORD) | (said == Column.BETWEEN_WORDS)] = Column.BLANK
        counted = ((said <= Column.WORD_END) | (said >= len(Column))) & (emissions.quiet == Quiet.SPEECH)
        counts = np.zeros(emissions.floors.shape, np.float32)
        np.add.at(counts, (emissions.heard[counted], said[counted]), 1)
        shares = (counts + _FLOOR_WEIGHT * np.exp(_FLOOR)) / (counts.max(1, keepdims=True) + _FLOOR_WEIGHT)
        learnt = [Column.BLANK, Column.WORD_END, *range(len(Column), len(counts[0]))]
        emissions.floors[:, learnt] = np.log(shares[:, learnt]).clip(_LOWEST_FLOOR)

    def _fit(self, words: Words) -> Fit:
        rates = []
        for passage, span, decoys in self._samples(words):
            both = self._forced(passage, span), self._forced(decoys, span)
            rates.append([x.scores.sum() / x.sizes.sum() for x in both])
        text, decoy = np.median(rates, axis=0).tolist() if rates else (_USUAL_DECOY, _USUAL_DECOY)
        return Fit(text, min(decoy, -0.1) if self._has_decoys else _USUAL_DECOY)

    @property
    def _has_decoys(self) -> bool:
        return len({word.tobytes() for words in self._passages[:1000] for word in words}) >= _FEWEST_WORDS

    def _samples(self, words: Words) -> list[tuple[list[np.ndarray], np.ndarray, list[np.ndarray]]]:
        """Return some spoken passages, each with its frames and as many symbols of words from anywhere in the text."""
        spans = np.stack([words.spans[self.first_words[:-1], 0], words.spans[self.first_words[1:] - 1, 1]], axis=1)
        spoken = np.flatnonzero(spans[:, 0] < spans[:, 1])
        everywhere = [word for passage in self._passages for word in passage]
        rng, samples = np.random.default_rng(0), []
        for index in rng.permutation(spoken)[:_SAMPLED]:
            decoys, room = [], sum(map(len, self._passages[index]))
            while room > 0:
                decoys.append(everywhere[rng.integers(len(everywhere))][:room])
                room -= len(decoys[-1])
            samples.append((self._passages[index], spans[index], decoys))
        return samples

    def _forced(self, passage: list[np.ndarray], span: np.ndarray) -> Words:
        """Align words with the frames of a span. If they are too many for it, each symbol gets the floor."""
        sizes = np.array(list(map(len, passage)))
        tokens, firsts = np.concatenate(passage), np.cumsum(sizes) - sizes
        blanks = np.full(len(tokens) + 1, Column.IN_WORD, np.int32)
        blanks[[*firsts, -1]] = Column.BETWEEN_WORDS
        blanks[[0, -1]] = Column.GAP
        graph = Graph(tokens, blanks, np.array([0, len(tokens)]), np.array([-1e6], np.float32))
        emissions = self._emissions.between(max(0, span[0] - 3), span[1] + 3)
        words = _words(viterbi.best_path(emissions, graph), emissions, firsts, sizes, np.array([0, len(sizes)]))
        return words if np.ptp(words.spans) else words._replace(scores=_FLOOR * sizes)


def _with_faint_letters(frames: Frames, blank: int) -> Frames:
    """Make the blank less likely. In noise a model drops letters, and their lines would seem not to be spoken."""
    scores = frames.scores.astype(np.float32)
    scores[frames.ids == blank] -= _BLANK_PENALTY
    ids, rows, best = frames.ids.copy(), np.arange(len(scores)), scores.argmax(1)
    for array in (ids, scores):
        array[rows, 0], array[rows, best] = array[rows, best], array[rows, 0]
    return Frames(ids, scores - scores[:, :1])


def _graph(passages: list[list[np.ndarray]]) -> tuple[Graph, np.ndarray]:
    """Return the graph, in which `_BETWEEN` and the passages take turns, and each word's first token."""
    tokens: list[int] = []
    blanks: list[int] = []
    gaps, first_tokens = [], []
    for words in [*passages, []]:
        gaps += [len(tokens), len(tokens) + len(_BETWEEN)]
        tokens += _BETWEEN
        blanks += [Column.GAP] * len(_BETWEEN)
        for word in words:
            first_tokens.append(len(tokens))
            blanks += [Column.GAP if len(tokens) == gaps[-1] else Column.BETWEEN_WORDS]
            blanks += [Column.IN_WORD] * (len(word) - 1)
            tokens += word.tolist()
    arrays = np.array(tokens, np.int32), np.array([*blanks, Column.GAP], np.int32), np.array(gaps)
    return Graph(*arrays, np.zeros(len(gaps) - 1, np.float32)), np.array(first_tokens)


def _quiet(is_letter: np.ndarray) -> np.ndarray:
    """Return each frame's `Quiet`. Only the start and end of a long pause cost, so that any length costs the same."""
    letters = np.concatenate([[-_FAR - 1], np.flatnonzero(is_letter), [len(is_letter) + _FAR]])
    frames = np.arange(len(is_letter))
    following = np.searchsorted(letters, frames)
    distance = np.minimum(letters[following] - frames, frames - letters[following - 1])
    return np.select([distance <= _NEAR, distance <= _FAR], [Quiet.SPEECH, Quiet.PAUSE], Quiet.SILENCE).astype(np.int8)


def _words(path: Path, emissions: Emissions, firsts: np.ndarray, sizes: np.ndarray, first_words: np.ndarray) -> Words:
    """`firsts` has each word's first token, and `first_words` each passage's first word. Pauses are not scored."""
    starts, ends = np.searchsorted(path.states, 2 * firsts + 1), np.searchsorted(path.states, 2 * (firsts + sizes))
    low, high = (starts + np.roll(ends, 1)) // 2, (ends + np.roll(starts, -1)) // 2
    low[first_words[:-1]], high[first_words[1:] - 1] = starts[first_words[:-1]], ends[first_words[1:] - 1]
    is_pause = (emissions.quiet == Quiet.PAUSE) & (path.states % 2 == 0)
    sums = np.append(0, np.where(is_pause, 0, path.scores).cumsum(dtype=np.float64))
    return Words(np.stack([starts, ends], axis=1), sums[high] - sums[low], sizes)
