"""Turn the search's result into the user's lines, each with its times, its score, and any reason to doubt it."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from speechpt.errors import UserError
from speechpt.inference.aligning.frames import Frames
from speechpt.inference.aligning.script import UNKNOWN, Script, Written
from speechpt.inference.aligning.search import Fit, Search, Words
from speechpt.inference.windows import runs
from speechpt.text.decoding import Word, text_of, words_of_path
from speechpt.text.timed import utterances
from speechpt.text.vocabulary import Vocabulary

_WORD_MARGIN = 0.06  # seconds. A CTC model's letters begin later than their word, and end earlier.
_LONGEST_LINE = 600  # symbols, or about 40 s. A longer line is given in parts.
_FEWEST_LETTERS = 2  # heard, for other speech to be named
_OWN_TEXT = 0.2  # the least score of a recording's own text
_LEAST_PLACED = 0.2  # of the text's symbols or the letters heard, whichever are fewer
_FEWEST_WRONG = 12  # made-up wrong words from which their scores can be told
_USUAL_LIMIT = 6.0  # of a word's misfit
_LEAST_LIMIT = 1.0
_LEAST_WRONG = 0.003  # of any text's words
_WRONG_WORD_COST = 9  # right words that may be doubted to find one more wrong one
_SENTENCE_PAUSE = 0.1  # seconds
_SHORT_WORD = re.compile(r"\W*[^\W\d]{1,3}\.")
_HYPHENATED = re.compile(r"\w[\u0300-\u036f]*[-\xad\u2010]$")


class Aligned(NamedTuple):
    """A line or a part of one, or speech that has no text."""

    number: int | None  # of the line, from 1
    text: str
    span: tuple[int, int] | None = None  # frames; None if nobody says it
    score: float = 0.0  # 1 if the model hears just this, and 0 if any other words would fit as well
    words: Sequence[Word] = ()
    said: Sequence[str] = ()  # each word without the notes, names and numbers that are not spoken
    doubt: str = ""
    heard: str = ""  # by the model, in speech that has no text

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Aligned":
        line = cls(*fields)
        return line._replace(span=line.span and (line.span[0], line.span[1]), words=[Word(*x) for x in line.words])


class _Placed(NamedTuple):
    written: Written
    word: Word
    score: float
    doubt: str


def align(frames: Frames, script: Script, vocabulary: Vocabulary, frame_seconds: float) -> list[Aligned]:
    """Return the lines and the other speech, in order. Raise `UserError` if the text is not this recording's."""
    if not len(frames.ids):
        raise UserError("it is too short to hold a word")
    if not script.passages:
        raise UserError("the text has no word that the model can spell")
    search = Search(frames, script.passages, vocabulary)
    words, other, fit = search.run()
    _refuse_another_text(words, len(search.onsets), fit)
    written = [word for passage in script.passages for word in passage.words]
    other = np.array([_trimmed(span, search.is_letter) for span in other], int).reshape(-1, 2)
    other = other[np.diff(np.searchsorted(search.onsets, other))[:, 0] >= _FEWEST_LETTERS]
    placed = _placed(written, words, other, search, fit, round(_WORD_MARGIN / frame_seconds))
    for index in _halves_of_words(script):
        placed[index] = placed[index]._replace(doubt="may be half of a word that a line break divides")

    lines = []
    by_number = itertools.groupby(enumerate(script.passages), lambda x: x[1].line)
    own_passages = {number: [index for index, _ in group] for number, group in by_number}
    for number, text in enumerate(script.lines, 1):
        if number not in own_passages:
            lines += [Aligned(number, text.strip())] * bool(text.strip())
            continue
        indices = own_passages[number]
        passages = [(script.passages[x], placed[search.first_words[x] : search.first_words[x + 1]]) for x in indices]
        is_long = len(own_passages) == 1 or sum(len(x.written.symbols) for _, y in passages for x in y) > _LONGEST_LINE
        parts = list(_parts([(x.ends_sentence, y) for x, y in passages], other[:, 0], is_long, frame_seconds))
        lines += (_line(number, part, text.strip() if len(parts) == 1 else "", fit) for part in parts)

    def untranscribed(start: int, end: int) -> Aligned:
        heard = " ".join(text_of(words_of_path(frames.ids[start:end, 0].tolist(), vocabulary)).split())
        return Aligned(None, "", (start, end), heard=heard)

    # A line that nobody says keeps its place in the text.
    times = itertools.accumulate((line.span[0] if line.span else -1 for line in lines), max)
    timed = [*zip(times, lines, strict=True), *((start, untranscribed(start, end)) for start, end in other.tolist())]
    return [line for _, line in sorted(timed, key=lambda x: x[0])]


def _refuse_another_text(words: Words, letters_heard: int, fit: Fit) -> None:
    """Another text fits by luck the better, the shorter it is and the more speech it has to choose from."""
    placed = max(1, words.sizes[np.ptp(words.spans, axis=1) > 0].sum())
    luck = (1.5 + np.log(max(1, letters_heard / placed)) / 2) / np.sqrt(placed)
    if placed < _LEAST_PLACED * min(words.sizes.sum(), letters_heard) or _score(fit.text, fit) < _OWN_TEXT + luck:
        raise UserError(
            "the text fits it little better than other words would. Check that it is this recording's text, in the "
            "order in which it is spoken; if so, use a model that is nearer to its language"
        )


def _halves_of_words(script: Script) -> Iterator[int]:
    """Yield the indices of `morn-` and `ing` around a line break. Only a person can tell them from `well-` `known`."""
    index = 0
    for one, other in itertools.pairwise(script.passages):
        index += len(one.words)
        if one.line != other.line and _HYPHENATED.search(one.words[-1].text) and not other.words[0].text[0].isupper():
            yield from (index - 1, index)


def _score(rate: float, fit: Fit) -> float:
    return float(min(1, max(0, 1 - rate / fit.decoy)))


def _trimmed(span: np.ndarray, is_letter: np.ndarray) -> np.ndarray:
    """Return the span from its first letter that the model hears to its last, or else its first frame."""
    found = runs(is_letter[span[0] : span[1]])
    return span[0] + (np.array([found[0, 0], found[-1, 1]]) if len(found) else np.array([0, min(1, np.ptp(span))]))


def _placed(
    written: list[Written], words: Words, other: np.ndarray, search: Search, fit: Fit, margin: int
) -> list[_Placed]:
    """Give each word its frames and any doubt. A word that nobody says has no frames."""
    spans = words.spans.copy()
    misfits = _misfits(words, fit)
    is_spoken = spans[:, 0] < spans[:, 1]
    limit = _limit(misfits[is_spoken], _misfits(search.wrong_words(words), fit))
    doubts = np.where(misfits > limit, "does not fit the speech", "").astype(object)
    has_unknown = np.array([UNKNOWN in word.symbols for word in written]) & is_spoken
    doubts[has_unknown] = "is not written in letters"
    for first, end in itertools.pairwise(search.first_words):
        is_wild = is_spoken[first:end] & [word.symbols == (UNKNOWN,) for word in written[first:end]]
        for low, high in first + runs(is_wild) if is_wild.any() else ():
            span = np.array([spans[low, 0], spans[high - 1, 1]])
            if np.ptp(np.searchsorted(search.onsets, span)):
                start, stop = _trimmed(span, search.is_letter)
            else:  # nobody says it, as with a verse's number
                doubts[low:high] = ""
                written[low:high] = [word._replace(said="") for word in written[low:high]]
                start = stop = spans[high, 0] if low == first and high < end else span[0]
            start = max(span[0], min(start, min(stop, span[1]) - (high - low)))  # a frame for each
            edges = np.linspace(start, max(stop, start + high - low), high - low + 1).astype(int)
            spans[low:high] = np.stack([edges[:-1], edges[1:]], axis=1)
    # Widen each word, up to the middle between it and what is next to it.
    every = np.concatenate([spans[is_spoken], other])
    starts, ends = np.sort(every[:, 0]), np.sort(every[:, 1])
    middles = np.concatenate([[0], (ends[:-1] + starts[1:]) // 2, [len(search.is_letter)]])
    ranks = np.searchsorted(starts, spans[is_spoken, 0])
    wider = spans[is_spoken] + [-margin, margin]
    spans[is_spoken] = wider.clip(middles[ranks, None], middles[ranks + 1, None])
    rows = zip(written, spans.tolist(), words.scores.tolist(), words.sizes.tolist(), doubts, strict=True)
    return [
        _Placed(word, Word(word.text, start, end, word.spaces, _score(score / size, fit)), score, doubt)
        for word, (start, end), score, size, doubt in rows
    ]


def _misfits(words: Words, fit: Fit) -> np.ndarray:
    """Return how far each word's score is below the usual one, on a scale that is the same for short and long words."""
    return (fit.text * words.sizes - words.scores) / np.sqrt(words.sizes)


def _limit(misfits: np.ndarray, wrong: np.ndarray) -> float:
    """Return the misfit above which a word is doubted. It is lower in a text that has many wrong words.

    Hardly any right word is above the median or the upper quartile of the made-up `wrong` ones. That shows
    how many of the text's words are wrong, and so, for any limit, how many wrong and right ones are above it.
    """
    if len(wrong) < _FEWEST_WRONG:
        return _USUAL_LIMIT

    def share_above(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
        return 1 - np.searchsorted(np.sort(values), limits, "right") / len(values)

    tails = np.array([0.5, 0.25])
    share = (share_above(misfits, np.quantile(wrong, 1 - tails).clip(_LEAST_LIMIT)) / tails).mean()
    wrong = np.concatenate([wrong, wrong, wrong / 2])  # some real mistakes are only a letter or two
    limits = np.quantile(wrong, np.linspace(0.75, 0, 76)).clip(_LEAST_LIMIT)
    found = max(_LEAST_WRONG, share) * share_above(wrong, limits)
    return float(limits[np.argmax(_WRONG_WORD_COST * found - (share_above(misfits, limits) - found))])


def _parts(
    passages: list[tuple[bool, list[_Placed]]], other_starts: np.ndarray, is_long: bool, frame_seconds: float
) -> Iterator[list[_Placed]]:
    """Join a line's passages, except where other speech or a skip divides them. Each comes with `ends_sentence`."""
    parts: list[list[_Placed]] = []
    ends_sentence = True
    whole: list[bool] = []  # whether each part is one passage
    for ends, words in passages:
        before, first = parts[-1][-1].word if parts else None, words[0].word
        if before and _is_abbreviation(before, first, frame_seconds):
            ends_sentence = False
        is_apart = (
            not before
            or (before.start < before.end) != (first.start < first.end)
            or (first.start < first.end and np.ptp(np.searchsorted(other_starts, [before.start, first.start])))
            or (is_long and ends_sentence)
        )
        if is_apart:
            parts.append([])
            whole.append(ends_sentence and ends)
        parts[-1] += words
        ends_sentence = ends
    for part, is_sentence in zip(parts, whole, strict=True):
        if is_long and not is_sentence and part[0].word.start < part[0].word.end:
            remaining = iter(part)
            for utterance in utterances([x.word for x in part], frame_seconds):
                yield list(itertools.islice(remaining, len(utterance)))
        else:
            yield part


def _is_abbreviation(word: Word, following: Word, frame_seconds: float) -> bool:
    """Return whether a word such as `Mr.` or `J.` runs on into the next without a pause, so that it ends nothing."""
    is_short = bool(_SHORT_WORD.fullmatch(word.text)) and word.text.istitle()
    return is_short and (following.start - word.end) * frame_seconds < _SENTENCE_PAUSE


def _line(number: int, part: list[_Placed], text: str, fit: Fit) -> Aligned:
    """`text` is the line as it is written, if the part is all of it."""
    words = [x.word for x in part]
    text = text or text_of(words)
    if words[0].start == words[0].end or not any(x.written.said for x in part):
        return Aligned(number, text)
    score = _score(sum(x.score for x in part) / sum(len(x.written.symbols) for x in part), fit)
    doubts = [f"`{x.written.said}` {x.doubt}" for x in part if x.doubt]
    if not doubts and score < max(_OWN_TEXT, _score(fit.text, fit) / 2):
        doubts = ["it fits the speech poorly"]
    said = [x.written.said for x in part]
    doubt = "; ".join(dict.fromkeys(doubts))
    return Aligned(number, text, (words[0].start, words[-1].end), score, words, said, doubt)
