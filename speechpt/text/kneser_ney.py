"""Estimate an interpolated modified Kneser-Ney model (Chen and Goodman, 1998), and write it as ARPA.

With c an n-gram's count, D its order's discount for that count, and h its history:

    p(w | h) = (c(h w) - D) / c(h *) + backoff(h) * p(w | h without its first word)
    backoff(h) = the sum of the discounts after h, over c(h *)

Below the top order, c counts an n-gram's distinct left neighbours, unless it begins a line. The lowest order backs off
to a uniform distribution. The choices are those of KenLM's `lmplz`.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

UNKNOWN, BEGIN, END = "<unk>", "<s>", "</s>"
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)  # where a text is too small to estimate them
_BEGIN_ID, _END_ID = 1, 2
_WRITTEN_AT_ONCE = 100_000  # n-grams


@dataclass
class Order:
    """The distinct n-grams of one length. `history` and `suffix` are places in the order below."""

    history: np.ndarray  # without the last word
    suffix: np.ndarray  # without the first word
    word: np.ndarray  # the last
    counts: np.ndarray
    begins_line: np.ndarray
    probability: np.ndarray = field(init=False)
    backoff: np.ndarray | None = None  # the top order has none


class Model(NamedTuple):
    words: list[str]  # by id
    orders: list[Order]


def estimate(lines: Iterable[Sequence[str]], order: int) -> Model:
    """Estimate from lines of words. A text with no n-gram of this order gets the longest that it has."""
    ids = {UNKNOWN: 0, BEGIN: _BEGIN_ID, END: _END_ID}
    text = array("i")
    for line in lines:
        text.fromlist([_BEGIN_ID, *(ids.setdefault(word, len(ids)) for word in line), _END_ID])
    orders = _count(np.asarray(text), len(ids), order)
    for lower, higher in pairwise(orders):
        neighbours = np.bincount(higher.suffix, minlength=len(lower.counts))
        lower.counts = np.where(lower.begins_line, lower.counts, neighbours)
    orders[0].counts[_BEGIN_ID] = 0  # it is never predicted

    below = np.array([1 / (len(ids) - 1)])
    for index, grams in enumerate(orders):
        discount = np.array([0, *_discounts(grams.counts)])[np.minimum(grams.counts, 3)]
        total = np.bincount(grams.history, grams.counts, len(below))
        freed = np.bincount(grams.history, discount, len(below))
        backoff = np.divide(freed, total, out=np.ones(len(below)), where=total > 0)
        grams.probability = (grams.counts - discount) / total[grams.history] + backoff[grams.history] * below[
            grams.suffix
        ]
        if index:
            orders[index - 1].backoff = backoff
        below = grams.probability
    orders[0].probability[_BEGIN_ID] = 1  # as lmplz writes it
    return Model(list(ids), orders)


def _count(text: np.ndarray, words: int, order: int) -> list[Order]:
    none, every = np.zeros(words, np.int32), np.arange(words, dtype=np.int32)
    orders = [Order(none, none, every, np.bincount(text, minlength=words), every == _BEGIN_ID)]
    ending_at = text  # the n-gram that ends at each place of the text, or -1 if its line is too short
    while len(orders) < order and len(places := np.flatnonzero((ending_at[:-1] >= 0) & (text[1:] != _BEGIN_ID)) + 1):
        keys = ending_at[places - 1].astype(np.int64) * words + text[places]
        _, first, found, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        first = places[first]
        history = ending_at[first - 1]
        orders.append(Order(history, ending_at[first], text[first], counts, orders[-1].begins_line[history]))
        ending_at = np.full(len(text), -1, np.int32)
        ending_at[places] = found
    return orders


def _discounts(counts: np.ndarray) -> Sequence[float]:
    """Return the discounts for counts of 1, 2, and 3 or more, from how many n-grams have each count."""
    having = np.bincount(np.minimum(counts, 5), minlength=6)
    if not having[1:4].all():
        return FALLBACK_DISCOUNTS
    ratio = having[1] / (having[1] + 2 * having[2])
    discounts = [count - (count + 1) * ratio * having[count + 1] / having[count] for count in (1, 2, 3)]
    return discounts if min(discounts) > 0 else FALLBACK_DISCOUNTS


def arpa(model: Model) -> Iterator[str]:
    """Yield the model's ARPA file, in pieces."""
    words = np.array(model.words, object)
    yield "\\data\\\n" + "".join(f"ngram {n}={len(grams.word)}\n" for n, grams in enumerate(model.orders, 1))
    for length, grams in enumerate(model.orders, 1):
        yield f"\n\\{length}-grams:\n"
        for first in range(0, len(grams.word), _WRITTEN_AT_ONCE):
            chosen = places = np.arange(first, min(first + _WRITTEN_AT_ONCE, len(grams.word)))
            columns: list[np.ndarray] = []
            for lower in reversed(model.orders[:length]):
                columns.insert(0, words[lower.word[places]])
                places = lower.history[places]
            fields = [_logarithms(grams.probability[chosen]), map(" ".join, zip(*columns, strict=True))]
            if grams.backoff is not None:
                fields.append(_logarithms(grams.backoff[chosen]))
            yield "".join("\t".join(line) + "\n" for line in zip(*fields, strict=True))
    yield "\n\\end\\\n"


def _logarithms(values: np.ndarray) -> Iterator[str]:
    return map("{:.8g}".format, np.log10(values).tolist())
