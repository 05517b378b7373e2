"""A split's labels, which match its manifest's rows by line number."""

import hashlib
from collections import Counter
from dataclasses import dataclass

import numpy as np

from speechpt.data.label_files import read_label_lines, spell, warn_of_slip
from speechpt.data.manifest import Manifest
from speechpt.errors import UserError
from speechpt.text.vocabulary import SPECIALS, WORD_END, Vocabulary, composed
from speechpt.util.console import count, say
from speechpt.util.paths import Place


@dataclass(frozen=True)
class Transcripts:
    """By manifest row. Ids are kept in one array, which the loader's workers share."""

    file: Place
    texts: list[str]  # the words, for error rates
    ids: np.ndarray  # int32
    offsets: np.ndarray  # [clip + 1] into ids

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.offsets)

    def fingerprint(self) -> str:
        return hashlib.sha256(self.ids.astype("<i4").tobytes() + self.offsets.astype("<i8").tobytes()).hexdigest()[:12]

    def targets(self, index: int) -> np.ndarray:
        return self.ids[self.offsets[index] : self.offsets[index + 1]]


def read_transcripts(
    manifest: Manifest,
    vocabulary: Vocabulary,
    labels: str = "ltr",
    allow_unknown: bool = False,
    fix: str = "use a vocabulary that has these symbols",
) -> Transcripts:
    """Read `<split>.<labels>`; `.wrd` stands in for a missing `.ltr`.

    With `allow_unknown`, symbols that the vocabulary lacks get a warning and its `<unk>`, and stay in the texts.
    Without it they are an error, whose advice ends with `fix`.
    """
    file, lines = _spelled_lines(manifest, labels)
    if empty := [number for number, line in enumerate(lines, 1) if not line.strip()]:
        say(f"Warning: {file} has {count(len(empty), 'empty line')}, such as line {empty[0]}. Each means silence.")
    encoded = [vocabulary.encode(line) for line in lines]
    if problem := _unknown_symbols(file, lines, encoded, vocabulary):
        if not allow_unknown:
            raise UserError(f"{problem} Correct the transcripts, or {fix}.")
        say(f"Warning: {problem} They count as errors.")
    rows = [
        [x for index in row if (x := vocabulary.unknown if index is None else index) is not None] for row in encoded
    ]
    warn_of_slip(file, np.array([len(row) for row in encoded]), manifest.lengths)
    return Transcripts(
        file,
        [vocabulary.join(line.split()) for line in lines],
        np.fromiter((index for row in rows for index in row), np.int32),
        np.cumsum([0, *map(len, rows)]),
    )


def vocabulary_of(manifest: Manifest, labels: str) -> Vocabulary:
    """The symbols that a split's transcripts use."""
    symbols = {composed(symbol) for line in _spelled_lines(manifest, labels)[1] for symbol in line.split()}
    return Vocabulary((*SPECIALS, *sorted(symbols - set(SPECIALS))))


def _spelled_lines(manifest: Manifest, labels: str) -> tuple[Place, list[str]]:
    file, words = manifest.labels(labels), manifest.labels("wrd")
    if labels == "ltr" and not file.exists() and words.exists():
        return words, [spell(composed(line)) for line in read_label_lines(words, manifest)]
    if not file.exists():
        raise UserError(
            f"there are no transcripts {file}. Write {words.name} beside {manifest.file.name}, with one line of words "
            "for each clip, in the same order. `speechpt manifest` does that for a corpus that has transcripts."
        )
    lines = read_label_lines(file, manifest)
    if labels == "ltr" and words.exists():
        _compare(file, lines, words, manifest)
    return file, lines


def _compare(file: Place, lines: list[str], words: Place, manifest: Manifest) -> None:
    """Whoever has corrected one of the two files must learn which one counts."""

    def letters(line: str) -> str:
        return composed("".join(line.replace(WORD_END, " ").split()))

    try:
        same = all(letters(x) == letters(y) for x, y in zip(lines, read_label_lines(words, manifest), strict=True))
    except UserError:
        same = False
    if not same:
        say(f"Warning: {words} and {file.name} hold different transcripts. Using {file.name}.")


def _unknown_symbols(file: Place, lines: list[str], encoded: list[list[int | None]], vocabulary: Vocabulary) -> str:
    found = [
        (number, symbol)
        for number, (line, row) in enumerate(zip(lines, encoded, strict=True), 1)
        if None in row
        for symbol, index in zip(line.split(), row, strict=True)
        if index is None
    ]
    if not found:
        return ""
    (number, first), tally = found[0], Counter(symbol for _, symbol in found)
    commonest = ", ".join(f"{symbol!r} ({times:,})" for symbol, times in tally.most_common(8))
    hint = ""
    if first.swapcase() in vocabulary.ids:
        hint = f" It has {first.swapcase()!r}, so the case differs."
    elif len(first) > 1 and all(letter in vocabulary.ids for letter in first):
        hint = f" Put a space between letters and {WORD_END} after each word, as in `A {WORD_END} C A T {WORD_END}`."
    return (
        f"{file}, line {number}: the vocabulary has no {first!r}.{hint} "
        f"It lacks {count(len(tally), 'symbol')} of this file; the commonest: {commonest}."
    )
