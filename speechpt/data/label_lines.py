"""The lines of a file of labels: one for each clip, without a header or a spreadsheet's marks."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from speechpt.data.manifest import Manifest
from speechpt.errors import UserError
from speechpt.util.console import count, say
from speechpt.util.paths import Place
from speechpt.util.text_files import read_lines, unquote

_COLUMN_NAME = re.compile(r"#.*|(text|transcript(ion)?|sentence|word|label|letter|ltr|wrd)s?", re.IGNORECASE)
_HEADERS = ("text", "transcript", "transcription", "sentence")  # unlikely to be a whole transcript
_TOP = 5  # lines that a header may take


class LabelLines:
    """Reads the file again for each pass, so that a large one is never in memory.

    An empty line means silence, unless dropping them all makes the count right.
    """

    def __init__(self, file: Place, manifest: Manifest) -> None:
        self.file = file
        self._paddings: list[tuple[str, int]] = []  # separators that a spreadsheet added to every line, and how many
        for separator in ",;":
            self._find_padding(separator)
        self._kept = self._choose_lines(manifest).tolist()

    def __iter__(self) -> Iterator[str]:
        return itertools.compress(self._all(), self._kept)

    def _unpadded(self) -> Iterator[str]:
        for line in read_lines(self.file):
            line = line.strip()
            for separator, padding in self._paddings:
                line = line[: len(line) - padding].strip() if line.strip(separator) else ""
            yield line

    def _all(self) -> Iterator[str]:
        for line in self._unpadded():  # a quote that a space sets apart is one of the transcript's letters
            yield line if line.startswith('" ') and line.endswith(' "') else unquote(line).strip()

    def _find_padding(self, separator: str) -> None:
        paddings, lines = set(), 0
        for line in self._unpadded():
            lines += 1
            if line and not line.endswith(separator):
                return
            if line:
                paddings.add(len(line) - len(line.rstrip(separator)))
        if lines > 1:
            self._paddings.append((separator, min(paddings, default=0)))

    def _choose_lines(self, manifest: Manifest) -> np.ndarray:
        """Return which of the file's lines are the clips'."""
        file, clips = self.file, len(manifest)
        kinds = ((bool(line), " " in line, "|" in line, line.endswith("|")) for line in self._all())
        filled, has_space, has_bar, ends_in_bar = np.fromiter(kinds, np.dtype((bool, 4))).T
        first, end = 0, len(filled)
        while end > clips and not filled[end - 1]:
            end -= 1
        top = list(itertools.islice(self._all(), min(_TOP, end)))
        body = slice(min(_TOP, max(0, end - 1)), end)
        in_letters = bool((ends_in_bar | ~filled)[body].all() and has_bar.any())
        if end > clips and (first := _header_lines(top, in_letters)):
            say(f"{file}: taking {count(first, 'line')} at the top for a header.")
            while end - first > clips and not filled[first]:
                first += 1
        elif end > 1 and top[0].lower() in _HEADERS and has_space.sum() >= clips / 2:
            raise UserError(
                f"{file}, line 1: {top[0]!r} looks like a header, and without it a clip has no transcript. Add the "
                f"line that is missing. If that is the first clip's transcript, put its row later in "
                f"{manifest.file.name}."
            )
        kept = np.zeros(len(filled), bool)
        kept[first:end] = True
        if end - first > clips and (kept & filled).sum() == clips:
            say(f"{file}: passing over {count(end - first - clips, 'empty line')}, which leaves one for each clip.")
            return kept & filled
        if end - first != clips:
            empty = np.flatnonzero(kept & ~filled)
            hint = f" Line {empty[0] + 1} is empty, and may be a silent clip's." if len(empty) else ""
            raise UserError(
                f"{file} has {count(end - first, 'line')}, but {manifest.file} has {count(clips, 'clip')}. Give each "
                f"clip one line, in the same order and with no title.{hint}"
            )
        return kept


def _header_lines(top: list[str], in_letters: bool) -> int:
    """Count the header's lines: up to a column's name or, in a file of letters, those that do not end in `|`."""
    if in_letters:
        last = max((number for number, line in enumerate(top, 1) if line and not line.endswith("|")), default=0)
        return 0 if any("|" in line for line in top[:last]) else last
    return max((number for number, line in enumerate(top, 1) if _COLUMN_NAME.fullmatch(line)), default=0)
