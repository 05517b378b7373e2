"""A split's labels, which match its manifest's rows by line number."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from speechpt.data.manifest import Manifest
from speechpt.errors import UserError
from speechpt.text.vocabulary import SPECIALS, WORD_END, Vocabulary, composed
from speechpt.util.console import count, say
from speechpt.util.paths import Place
from speechpt.util.text_files import read_lines, unquote

_COLUMN_NAME = re.compile(r"#.*|(text|transcript(ion)?|sentence|word|label|letter|ltr|wrd)s?", re.IGNORECASE)
_HEADERS = ("text", "transcript", "transcription", "sentence")  # unlikely to be a whole transcript
_SLIP_EVIDENCE = 6.0


@dataclass(frozen=True)
class Transcripts:
    """The transcript of each manifest row. The ids are in one array, which the loader's workers share."""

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
    warn_of_slip(file, np.array([len(row) for row in encoded]), manifest.lengths)
    if vocabulary.unknown is None:
        rows = [[index for index in row if index is not None] for row in encoded]
    else:
        rows = [[vocabulary.unknown if index is None else index for index in row] for row in encoded]
    return Transcripts(
        file,
        [vocabulary.join(line.split()) for line in lines],
        np.fromiter((index for row in rows for index in row), np.int32),
        np.cumsum([0, *map(len, rows)]),
    )


def vocabulary_of(manifest: Manifest, labels: str) -> Vocabulary:
    """Return a vocabulary of the symbols that a split's transcripts use."""
    _, lines = _spelled_lines(manifest, labels)
    symbols = {composed(symbol) for line in lines for symbol in line.split()}
    return Vocabulary((*SPECIALS, *sorted(symbols - set(SPECIALS))))


def _spelled_lines(manifest: Manifest, labels: str) -> tuple[Place, list[str]]:
    file = manifest.labels(labels)
    words = manifest.labels("wrd")
    if labels == "ltr" and not file.exists() and words.exists():
        return words, [spell(composed(line)) for line in _read_label_lines(words, manifest)]
    if not file.exists():
        raise UserError(
            f"there are no transcripts {file}. Write {words.name} beside {manifest.file.name}, with one line of words "
            "for each clip, in the same order. `speechpt manifest` does that for a corpus that has transcripts."
        )
    lines = _read_label_lines(file, manifest)
    if labels == "ltr" and words.exists():
        _warn_if_different(file, lines, words, manifest)
    return file, lines


def _warn_if_different(file: Place, lines: list[str], words: Place, manifest: Manifest) -> None:
    """Warn if the `.ltr` and `.wrd` files disagree, as when someone has corrected only one of them."""

    def letters(line: str) -> str:
        return composed("".join(line.replace(WORD_END, " ").split()))

    try:
        same = all(letters(x) == letters(y) for x, y in zip(lines, _read_label_lines(words, manifest), strict=True))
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
    number, first = found[0]
    tally = Counter(symbol for _, symbol in found)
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


def spell(words: str) -> str:
    """Spell words as fairseq's `.ltr` files do: `A CAT` becomes `A | C A T |`."""
    return " ".join(" ".join(word + "|") for word in words.split())


def _read_label_lines(file: Place, manifest: Manifest) -> list[str]:
    """Return one line for each clip. An empty line means silence, unless dropping them all makes the count right."""
    lines = _strip_csv_syntax(read_lines(file))
    clips = len(manifest)
    while len(lines) > clips and not lines[-1]:
        lines.pop()
    if len(lines) > clips and (above := _header_lines(lines)):
        say(f"{file}: taking {count(above, 'line')} at the top for a header.")
        lines = lines[above:]
        while len(lines) > clips and not lines[0]:
            lines.pop(0)
    elif len(lines) > 1 and lines[0].lower() in _HEADERS and sum(" " in line for line in lines) >= clips / 2:
        raise UserError(
            f"{file}, line 1: {lines[0]!r} looks like a header, and without it a clip has no transcript. Add the line "
            f"that is missing. If that is the first clip's transcript, put its row later in {manifest.file.name}."
        )
    filled = [line for line in lines if line]
    if len(lines) > clips and len(filled) == clips:
        say(f"{file}: passing over {count(len(lines) - clips, 'empty line')}, which leaves one for each clip.")
        return filled
    if len(lines) != clips:
        empty = f" Line {lines.index('') + 1} is empty, and may be a silent clip's." if "" in lines else ""
        raise UserError(
            f"{file} has {count(len(lines), 'line')}, but {manifest.file} has {count(clips, 'clip')}. Give each clip "
            f"one line, in the same order and with no title.{empty}"
        )
    return lines


def warn_of_slip(file: Place, symbols: np.ndarray, samples: np.ndarray) -> None:
    """Warn if the labels are off by one: a run of transcripts whose lengths fit the neighbouring rows far better."""
    text = np.log(symbols + 1.0)
    audio = np.log(samples + 1.0)
    text -= np.median(text - audio)
    own = np.minimum(np.abs(text - audio), 1)
    for shift, side in ((1, "before"), (-1, "after")):
        neighbours = np.minimum(np.abs(text - np.roll(audio, shift)), 1)
        evidence = np.cumsum(np.append(0, own - 2 * neighbours - 0.02))  # a CUSUM test
        gained = evidence - np.minimum.accumulate(evidence)
        if gained.max() > _SLIP_EVIDENCE:
            first = int(evidence[: gained.argmax()].argmin()) + 1
            say(
                f"Warning: {file}, from about line {first}: each transcript's length suits the row {side} its own. "
                "The labels have probably slipped. Look there for a line or a row that is missing."
            )


def _strip_csv_syntax(lines: Iterable[str]) -> list[str]:
    """Remove the trailing separators that a spreadsheet adds to every line, and its quotes."""
    lines = [line.strip() for line in lines]
    for separator in ",;":
        if len(lines) > 1 and all(line.endswith(separator) for line in lines if line):
            padding = min((len(line) - len(line.rstrip(separator)) for line in lines if line), default=0)
            lines = [line[: len(line) - padding].strip() if line.strip(separator) else "" for line in lines]
    # A quote that a space sets apart is one of the transcript's letters.
    return [line if line.startswith('" ') and line.endswith(' "') else unquote(line).strip() for line in lines]


def _header_lines(lines: list[str]) -> int:
    """Count the header's lines: up to a column's name or, in a file of letters, those that do not end in `|`."""
    top = lines[:5]
    body = lines[5:] or lines[-1:]
    if all(line.endswith("|") for line in body if line) and any("|" in line for line in lines):
        last = max((number for number, line in enumerate(top, 1) if line and not line.endswith("|")), default=0)
        return 0 if any("|" in line for line in top[:last]) else last
    return max((number for number, line in enumerate(top, 1) if _COLUMN_NAME.fullmatch(line)), default=0)
