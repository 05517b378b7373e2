"""A user's text as the search needs it: passages of written words, each with the symbols that a model would say."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import regex  # type: ignore[import-untyped]

from speechpt.inference.aligning.unspoken import spoken_words
from speechpt.text.letters import UNSPACED, is_letter
from speechpt.text.lm_text import orthography_for
from speechpt.text.normalise import normalise_words
from speechpt.text.orthography import Orthography
from speechpt.text.vocabulary import Vocabulary, composed

UNKNOWN = -1  # in place of a symbol's id: a number or sign that may be spoken in any way
_SHORTEST_SENTENCE, _LONGEST_PASSAGE = 15, 400  # symbols
_UNPUNCTUATED = 30  # symbols in each passage of a longer sentence
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…][\p{P}\s]*$")
# A character of a script without spaces, with its marks and the signs after it, or a run of anything else.
_PIECE = regex.compile(
    rf"[\p{{Ps}}\p{{Pi}}]*[{UNSPACED}][\p{{M}}\p{{P}}--\p{{Ps}}\p{{Pi}}]*|.+?(?=[{UNSPACED}]|$)", regex.V1
)
_UNSPACED = re.compile(f"[{UNSPACED}]")
_SPOKEN_SIGN = regex.compile(r"[\p{Sc}%‰&§°+@№]")
_ACCENT = re.compile("[\\u0300-\\u036f]")  # the marks of other scripts are for the romaniser to read
_TAG = re.compile(r"[<\[{(]")


class Written(NamedTuple):
    """A word as the user wrote it, with the punctuation and unspoken notes that follow it."""

    text: str
    spaces: int  # before it: 0 within a script that has none
    symbols: tuple[int, ...]  # at least one
    said: str  # without those notes


class Passage(NamedTuple):
    """A stretch of one line that is spoken or skipped as a whole: a sentence, or a part of a long one."""

    line: int  # from 1
    words: list[Written]
    ends_sentence: bool


class Script(NamedTuple):
    lines: Sequence[str]
    passages: list[Passage]
    romanised: set[str]  # the letters that the model lacks


def script_of(lines: Sequence[str], vocabulary: Vocabulary, orthography: Orthography) -> Script:
    """Normalise the lines and spell them. A line that has nothing to say gets no passage."""
    spoken = spoken_words(lines)
    orthography = orthography_for(lines, replace(vocabulary, orthography=orthography))  # with look-alike letters
    spell = _Speller(vocabulary)
    passages: list[Passage] = []
    normalised = normalise_words([" ".join(filter(None, x)) for x in spoken], vocabulary.case, orthography=orthography)
    for number, (line, said, pairs) in enumerate(zip(lines, spoken, normalised, strict=True), 1):
        forms = (form for _, form in pairs)
        triples = [(word, x, next(forms, "") if x else "") for word, x in zip(line.split(), said, strict=True)]
        passages += _passages(number, _words(triples, spell))
    return Script(lines, passages, spell.romanised)


def _words(triples: Sequence[tuple[str, str, str]], spell: Callable[[str], tuple[int, ...]]) -> list[Written]:
    """`triples` has each written word, the end of it that is spoken, and the normalised form of that."""
    words: list[Written] = []
    before = ""  # what is written before the first spoken word
    for whole, spoken, whole_form in triples:
        for index, (said, form) in enumerate(_pieces(spoken, whole_form)):
            symbols, spaces = spell(form), int(index == 0)
            text = said if index else whole.removesuffix(spoken) + said
            if _SPOKEN_SIGN.search(said) and not _SPOKEN_SIGN.search(form) and not _TAG.match(said):
                symbols += () if symbols[-1:] == (UNKNOWN,) else (UNKNOWN,)
            if symbols:
                words.append(Written((before + " " * spaces + text).lstrip(), spaces, symbols, said))
                before = ""
            elif words:
                words[-1] = words[-1]._replace(text=words[-1].text + " " * spaces + text)
            else:
                before += " " * spaces + text
    return words


def _pieces(text: str, form: str) -> list[tuple[str, str]]:
    """Split a word that is in a script without spaces into its characters, if its normalised form has the same."""
    written, forms = _PIECE.findall(text), _PIECE.findall(form)
    if not _UNSPACED.search(form) or len(written) == 1:
        return [(text, form)]
    # Pair the characters in order. What stands between two of them in the form goes with the first.
    starts = [[n for n, x in enumerate(side) if n == 0 or _UNSPACED.search(x)] for side in (written, forms)]
    if len(starts[0]) != len(starts[1]):
        return [(x, " ".join("".join(y if is_letter(y) else " " for y in x).split())) for x in written]
    cut = (
        ["".join(side[a:b]) for a, b in itertools.pairwise([*own, len(side)])]
        for side, own in zip((written, forms), starts, strict=True)
    )
    return list(zip(*cut, strict=True))


def _passages(line: int, words: list[Written]) -> Iterator[Passage]:
    for sentence in _runs(words, _SHORTEST_SENTENCE, lambda word: bool(_SENTENCE_END.search(word.text))):
        is_long = sum(len(word.symbols) for word in sentence) > _LONGEST_PASSAGE
        parts = _runs(sentence, _UNPUNCTUATED, lambda _: True) if is_long else [sentence]
        yield from (Passage(line, part, part is parts[-1]) for part in parts)


def _runs(words: list[Written], shortest: int, may_end: Callable[[Written], bool]) -> list[list[Written]]:
    """Divide the words into runs of at least `shortest` symbols."""
    runs: list[list[Written]] = []
    run: list[Written] = []
    size = 0
    for word in words:
        run.append(word)
        size += len(word.symbols)
        if size >= shortest and may_end(word):
            runs.append(run)
            run, size = [], 0
    if runs and size < shortest:
        runs[-1] += run
    elif run:
        runs.append(run)
    return runs


class _Speller:
    """Turns normalised words into a model's symbols. Letters that it lacks lose their marks, or are romanised."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._known: dict[str, tuple[int, ...]] = {}
        self.romanised: set[str] = set()

    def __call__(self, form: str) -> tuple[int, ...]:
        if form not in self._known:
            ids = [x for word in form.split() for x in self._spell(word)]
            self._known[form] = tuple(x for n, x in enumerate(ids) if not (n and x == ids[n - 1] == UNKNOWN))
        return self._known[form]

    def _spell(self, word: str) -> list[int]:
        ids = self._ids(word)
        if UNKNOWN in ids and (letters := self._lacking(word)):
            self.romanised.update(letters)
            word = self._substituted(word)
            if self._lacking(word) and (roman := self._substituted(_romaniser().romanize_string(word))):
                # A model of another script has no use for Latin letters.
                word = roman if len(self._lacking(roman)) < len(self._lacking(word)) else word
            ids = self._ids("".join(x for x in word if not unicodedata.combining(x) or x in self._vocabulary.letters))
        return ids or [UNKNOWN]

    def _lacking(self, word: str) -> list[str]:
        return [x for x in word if unicodedata.category(x)[0] in "LM" and x not in self._vocabulary.letters]

    def _substituted(self, word: str) -> str:
        """Give each lacking letter its other case, or take off its marks. Drop the signs that a model need not hear."""
        letters = self._vocabulary.letters
        kept = []
        for letter in word:
            bare = "".join(x for x in unicodedata.normalize("NFD", letter) if not _ACCENT.match(x))
            choices = (x for y in (letter, bare) for x in (y, y.lower(), y.upper()) if letters.issuperset(x))
            is_silent = not (letter.isalnum() or unicodedata.category(letter)[0] == "M")
            kept.append(next(choices, "" if is_silent else letter))
        return composed("".join(kept))

    def _ids(self, word: str) -> list[int]:
        vocabulary = self._vocabulary
        symbols = vocabulary.spell(word).split()
        if vocabulary.symbols_are_words and vocabulary.id_of(word) is None:  # phonemes, and a text in letters
            symbols = list(word)
        ids = []
        for symbol in symbols:
            parts = [symbol] if vocabulary.id_of(symbol) is not None else unicodedata.normalize("NFD", symbol)
            for part in parts:
                index = vocabulary.id_of(part)
                if index is None and (part.isalnum() or unicodedata.category(part[0])[0] == "M"):
                    ids.append(UNKNOWN)
                elif index is not None and index not in vocabulary.word_ends:
                    ids.append(index)
        return ids


@cache
def _romaniser() -> Any:
    import uroman  # type: ignore[import-untyped]

    return uroman.Uroman()
