"""Decode a CTC model's scores into words."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from speechpt.text.vocabulary import WORD_END, Vocabulary


class Word(NamedTuple):
    text: str
    start: int  # its first frame
    end: int  # the frame after its last
    spaces: int = 1  # spaces before it: one for each `|` that the model emits, as in transformers and fairseq


def text_of(words: Iterable[Word]) -> str:
    return "".join(" " * word.spaces + word.text for word in words).lstrip(" ")


def greedy(log_probs: Iterable[np.ndarray], vocabulary: Vocabulary) -> list[Word]:
    """Decode by each frame's likeliest symbol. `log_probs` are a recording's [frames, symbols] scores, in parts."""
    return words_of_path((index for part in log_probs for index in part.argmax(-1).tolist()), vocabulary)


def words_of_path(path: Iterable[int], vocabulary: Vocabulary) -> list[Word]:
    """Turn one symbol id for each frame into words: merge repeats, drop blanks, and split at the ends of words."""
    words: list[Word] = []
    end = spaces = 0
    in_word = False
    for index, run in itertools.groupby(path):
        start = end
        end += len(list(run))
        symbol = vocabulary.symbols[index]
        if index == vocabulary.blank:
            continue
        if symbol == WORD_END or not symbol.strip():
            in_word = False
            spaces += 1
        elif in_word:
            words[-1] = words[-1]._replace(text=words[-1].text + symbol, end=end)
        else:
            words.append(Word(symbol, start, end, max(1, spaces)))
            in_word = not vocabulary.symbols_are_words
            spaces = 0
    return words
