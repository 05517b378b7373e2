"""Files with one line for each row of a manifest, and fairseq's spelling of words as letters."""

import re

import numpy as np

from speechpt.data.manifest import Manifest
from speechpt.errors import UserError
from speechpt.util.console import count, say
from speechpt.util.paths import Place
from speechpt.util.text_files import read_lines, unquote

_COLUMN_NAME = re.compile(r"#.*|(text|transcript(ion)?|sentence|word|label|letter|ltr|wrd)s?", re.IGNORECASE)
_SURE_NAMES = ("text", "transcript", "transcription", "sentence")
_SLIP_EVIDENCE = 6.0


def spell(words: str) -> str:
    """`A CAT` becomes `A | C A T |`."""
    return " ".join(" ".join(word + "|") for word in words.split())


def read_label_lines(file: Place, manifest: Manifest) -> list[str]:
    """An empty line is a silent clip's transcript, unless the rows and the lines match only without them all."""
    lines, clips = _without_cell_marks(list(read_lines(file))), len(manifest)
    while len(lines) > clips and not lines[-1]:
        lines.pop()
    if len(lines) > clips and (above := _lines_above(lines)):
        say(f"{file}: taking {count(above, 'line')} at the top for a header.")
        lines = lines[above:]
        while len(lines) > clips and not lines[0]:
            lines.pop(0)
    elif len(lines) > 1 and lines[0].lower() in _SURE_NAMES and sum(" " in line for line in lines) >= clips / 2:
        raise UserError(
            f"{file}, line 1: {lines[0]!r} looks like a header, and without it a clip has no transcript. Add the line "
            f"that is missing. If that is the first clip's transcript, put its row later in {manifest.file.name}."
        )
    filled = [line for line in lines if line]
    if len(lines) > clips == len(filled):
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
    """Longer clips have longer transcripts. Look for a run of lines that fit their neighbours' audio far better."""
    said, heard = np.log(symbols + 1.0), np.log(samples + 1.0)
    said -= np.median(said - heard)
    own = np.minimum(np.abs(said - heard), 1)
    for shift, side in ((1, "before"), (-1, "after")):
        neighbours = np.minimum(np.abs(said - np.roll(heard, shift)), 1)
        evidence = np.cumsum(np.append(0, own - 2 * neighbours - 0.02))
        gained = evidence - np.minimum.accumulate(evidence)
        if gained.max() > _SLIP_EVIDENCE:
            first = int(evidence[: gained.argmax()].argmin()) + 1
            say(
                f"Warning: {file}, from about line {first}: each transcript's length suits the row {side} its own. "
                "The labels have probably slipped. Look there for a line or a row that is missing."
            )


def _without_cell_marks(lines: list[str]) -> list[str]:
    """A spreadsheet pads every line with the same separators, and quotes all cells or those that need it."""
    lines = [line.strip() for line in lines]
    for separator in ",;":
        if len(lines) > 1 and all(line.endswith(separator) for line in lines if line):
            padding = min((len(line) - len(line.rstrip(separator)) for line in lines if line), default=0)
            lines = [line[: len(line) - padding].strip() if line.strip(separator) else "" for line in lines]
    spelled = (line.startswith('" ') and line.endswith(' "') for line in lines)
    return [line if own else unquote(line).strip() for line, own in zip(lines, spelled, strict=True)]


def _lines_above(lines: list[str]) -> int:
    """Up to a column's name; or among letters, up to the first line that ends a word."""
    top = lines[:5]
    if all(line.endswith("|") for line in lines[len(top) :] or lines[-1:] if line) and any("|" in x for x in lines):
        last = max((number for number, line in enumerate(top, 1) if line and not line.endswith("|")), default=0)
        return 0 if any("|" in line for line in top[:last]) else last
    return max((number for number, line in enumerate(top, 1) if _COLUMN_NAME.fullmatch(line)), default=0)
