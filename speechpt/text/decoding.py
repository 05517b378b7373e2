"""Decode a CTC model's scores into words."""

import itertools
import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from speechpt.text.vocabulary import Vocabulary, is_unspaced

LONGEST_RUN = 50  # frames. Text without spaces is timed in pieces of about this length, in place of words.


class Word(NamedTuple):
    text: str
    start: int  # its first frame
    end: int  # the frame after its last
    spaces: int = 1  # spaces before it: one for each `|` that the model emits, as in transformers and fairseq
    confidence: float = 1.0  # the product of its symbols' probabilities, each in its best frame


def text_of(words: Iterable[Word]) -> str:
    return "".join(" " * word.spaces + word.text for word in words).lstrip(" ")


def timed(words: Iterable[Word], frame_seconds: float) -> list[dict[str, str | float]]:
    """Return the words as users see them, with times in seconds."""
    return [
        {
            "word": word.text,
            "start": round(word.start * frame_seconds, 6),
            "end": round(word.end * frame_seconds, 6),
            "confidence": round(word.confidence, 4),
        }
        for word in words
    ]


def likeliest_of(log_probs: np.ndarray, symbols: int) -> np.ndarray:
    """Return [frames, 2, symbols]: the ids of each frame's likeliest symbols, and their log-probabilities."""
    if symbols == 1:
        ids = log_probs.argmax(1, keepdims=True)
    else:
        ids = np.sort(np.argpartition(-log_probs, symbols - 1, axis=1)[:, :symbols], axis=1)
        ids = np.take_along_axis(ids, np.argsort(-np.take_along_axis(log_probs, ids, 1), axis=1, kind="stable"), 1)
    return np.stack([ids.astype(np.float32), np.take_along_axis(log_probs, ids, 1)], axis=1)


def greedy(log_probs: Iterable[np.ndarray], vocabulary: Vocabulary) -> list[Word]:
    """Decode by each frame's likeliest symbol. `log_probs` are a recording's [frames, symbols] scores, in parts."""
    path, scores = [], []
    for part in log_probs:
        path += part.argmax(-1).tolist()
        scores += part.max(-1).tolist()
    return words_of_path(path, vocabulary, scores)


def words_of_path(path: Iterable[int], vocabulary: Vocabulary, log_probs: Sequence[float] = ()) -> list[Word]:
    """Turn one symbol id for each frame into words: merge repeats, drop blanks, and split at the ends of words.

    `log_probs` are those of the path's symbols, for the words' confidences.
    """
    words: list[Word] = []
    end = spaces = 0
    in_word = False
    for index, run in itertools.groupby(path):
        start = end
        end += len(list(run))
        symbol = vocabulary.symbols[index]
        if index in vocabulary.silent:
            continue
        if index in vocabulary.word_ends:
            in_word = False
            spaces += 1
            continue
        probability = min(1.0, math.exp(max(log_probs[start:end], default=0.0)))
        if not in_word:
            words.append(Word(symbol, start, end, 1 if vocabulary.symbols_are_words else max(1, spaces), probability))
        elif end - words[-1].start > LONGEST_RUN and _may_break_before(symbol, vocabulary):
            words.append(Word(symbol, start, end, 0, probability))
        else:
            word = words[-1]
            words[-1] = word._replace(text=word.text + symbol, end=end, confidence=word.confidence * probability)
        in_word = not vocabulary.symbols_are_words
        spaces = 0
    return words


def _may_break_before(symbol: str, vocabulary: Vocabulary) -> bool:
    return (is_unspaced(symbol) or not vocabulary.word_ends) and unicodedata.category(symbol[0])[0] != "M"
