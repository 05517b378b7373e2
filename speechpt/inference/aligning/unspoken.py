"""What a text has besides its speech: the numbers of lines and verses, a first column, and USFM's markers."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

_LEADING_NUMBER = re.compile(r"\s*[(\[]?\d[\d.:)\]]*\s+(?=\S)")
_FIRST_COLUMN = re.compile(r" *\S+(?: \S+){0,2} *\t\s*(?=\S)")  # a speaker or an id, of up to three words
_MARKER = re.compile(r"\\\+?[a-z]+\d?\*?")  # as in `\v 1` of USFM and `\tx` of Toolbox
_JOINED_NUMBER = re.compile(r"[\d⁰¹²³⁴-⁹]{1,3}(?=\W*[^\W\d⁰¹²³⁴-⁹])")
_FEWEST_VERSES = 3


def spoken_words(lines: Sequence[str]) -> list[list[str]]:
    """Return each word of each `line.split()` without what nobody says. That may leave it empty."""
    words = [["" if _MARKER.fullmatch(word) else word for word in line.split()] for line in lines]
    half = sum(map(bool, words)) / 2
    for prefix in (_LEADING_NUMBER, _FIRST_COLUMN):
        sizes = [len(match[0].split()) if (match := prefix.match(line)) else 0 for line in lines]
        if sum(map(bool, sizes)) > max(2, half):
            words = [[""] * size + own[size:] for size, own in zip(sizes, words, strict=True)]
    joined = [(own, n, match[0]) for own in words for n, x in enumerate(own) if (match := _JOINED_NUMBER.match(x))]
    if _count_up([int(unicodedata.normalize("NFKC", digits)) for *_, digits in joined]):
        for own, index, digits in joined:
            own[index] = own[index][len(digits) :]
    return words


def _count_up(numbers: list[int]) -> bool:
    """Tell verse numbers, as in `12And`, from digits that are letters or tones."""
    steps = [later - earlier for earlier, later in itertools.pairwise(numbers)]
    return len(set(numbers)) >= _FEWEST_VERSES and steps.count(1) >= 0.75 * len(steps)
