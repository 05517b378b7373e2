"""Tell a word's apostrophes, which may stand for a sound, from single quotation marks."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property

from speechpt.text.markup import BREAK

APOSTROPHES = "'\u2019\u2018`\u00b4\u2032\u055a"
_LOW_QUOTE = "\u201a"  # opens a quotation in German, Czech and other languages, and is never an apostrophe
_APOSTROPHE = re.compile(f"[{APOSTROPHES}]")
_MARK = re.compile(f"[{APOSTROPHES}{_LOW_QUOTE}]")
_AFTER_A_COMMA = re.compile(r"(?<!\S),\w[^\u2018]{0,200}(\u2018)(?!\w)")  # the low quote, typed as a comma
_LIBRISPEECH = re.compile("[A-Z' ]*")  # has 'TIS and BOYS', and no quotes
_SHORTEST_QUOTED = 3  # letters: 'n' is a word


def straightened(text: str, own: Collection[str] = ()) -> str:
    """Write every apostrophe as `'`, but for the shapes that have rules of their `own`."""
    return _APOSTROPHE.sub(lambda match: match[0] if match[0] in own else "'", text)


class Apostrophes:
    """Removes single quotes. The whole corpus is the evidence for a doubtful pair."""

    def __init__(self, lines: Sequence[str], in_words: Callable[[str], bool], letters: Collection[str] = ()) -> None:
        """The marks among the `letters` are never quotes."""
        self._lines = lines
        self._in_words = in_words
        self._letters = letters

    def without_quotes(self, line: str, removed: Counter[str]) -> str:
        if not _MARK.search(line) or _LIBRISPEECH.fullmatch(line):
            return line
        quotes = {at for at in self._marks(line) if not any(self._sides(line, at))}
        for pair in self._pairs(line):
            if self._are_quotes(line, *pair):
                quotes.update(pair)
        quotes.update(match.start(1) for match in _AFTER_A_COMMA.finditer(line))
        if self._quotes_with_low_marks:  # the quotation may have opened in an earlier line
            quotes.update(at for at in self._marks(line) if line[at] == "\u2018" and not self._sides(line, at)[1])
        removed.update(line[at] for at in quotes)
        return "".join(BREAK if at in quotes else x for at, x in enumerate(line))

    def _marks(self, line: str) -> list[int]:
        return [match.start() for match in _MARK.finditer(line) if match[0] not in self._letters]

    @cached_property
    def _quotes_with_low_marks(self) -> bool:
        return any(_LOW_QUOTE in line for line in self._lines)

    def _sides(self, line: str, at: int) -> tuple[bool, bool]:
        """Return whether a letter comes before the mark, and whether one comes after it."""
        return self._in_words(line[at - 1 : at]), self._in_words(line[at + 1 : at + 2])

    def _pairs(self, line: str) -> list[tuple[int, int]]:
        """Return the places of marks that could open and close a quotation."""
        pairs = []
        opened = None
        for at in self._marks(line):
            ends_word, begins_word = self._sides(line, at)
            if opened is not None and not begins_word:
                pairs.append((opened, at))
                opened = None
            elif opened is None and not ends_word and (begins_word or not line[at - 1 : at].strip()):
                opened = at
        return pairs

    def _are_quotes(self, line: str, opening: int, closing: int) -> bool:
        if line[opening] == _LOW_QUOTE:
            return True
        if not (self._sides(line, opening)[1] and self._sides(line, closing)[0]):  # as in 'No,' he said
            return True
        words = self._words(line[opening : closing + 1])
        if {words[0], words[-1]} & self._unpaired_words:
            return False
        if line[opening] != line[closing]:
            return True
        if len(words) == 1:
            return len(words[0].strip("'")) >= _SHORTEST_QUOTED
        return {words[0].strip("'"), words[-1].strip("'")} <= self._unpaired_words

    def _words(self, text: str) -> list[str]:
        letters = (x if x == "'" or self._in_words(x) else " " for x in straightened(text.lower()))
        return "".join(letters).split()

    @cached_property
    def _unpaired_words(self) -> set[str]:
        """The corpus's words, as they are spelled on the lines that have no pair of marks."""
        tokens = {token for line in self._lines if not self._pairs(line) for token in line.split()}
        return {word for token in tokens for word in self._words(token)}
