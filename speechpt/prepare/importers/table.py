"""Read rows of CSV, TSV and JSON-lines files, under our own names for their columns."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from speechpt.audio.clips import mentions_audio
from speechpt.errors import UserError

HEADER_LINES, HEADER_WIDTH = 50, 20_000  # the lines and characters in which a header is looked for
_CELL_LINES = 100  # the most lines that a quoted cell may span
_ALIASES = {  # the earlier name wins
    "path": "audiofilepath filename path audiopath filepath wavfilename wavpath audiofile wavfile wav audio file",
    "recording": "recordingid recording recoid fileid audioid uri id",
    "text": "text sentence transcription transcript normalizedtext normalisedtext wrd words rawtranscription utterance",
    "speaker": "speaker speakerid clientid spkid spk speakername",
    "start": "start starttime begin begintime offset onset tbeg from",
    "end": "end endtime stop stoptime to",
    "duration": "duration dur tdur",
    "split": "split",
    "channel": "channel",
}

Cells = tuple[str, dict[str, str]]  # the file and line, for messages, and the cells by column


class Header(NamedTuple):
    body: int  # the index of the first line after it
    separator: str
    names: tuple[str, ...]


@lru_cache(maxsize=64)
def columns(names: tuple[str, ...]) -> dict[str, int]:
    """Return the index of each known column, whatever the case, spacing and unit of seconds in its name."""
    plain = [_plain(name) for name in names]
    found = {
        column: [plain.index(alias) for alias in aliases.split() if alias in plain]
        for column, aliases in _ALIASES.items()
    }
    if "onset" in plain and "offset" in plain:  # phoneticians' names for the start and the end
        found |= {"start": [plain.index("onset")], "end": [plain.index("offset")]}
    return {column: indices[0] for column, indices in found.items() if indices}


def _plain(name: str) -> str:
    return re.sub(r"([\W_]in)?[\W_](s|secs?|seconds)\W?$|[\W_]", "", name.strip().lower())


def find_header(lines: Sequence[str]) -> Header | None:
    """Return the first line that names the most known columns, or the keys of the first JSON object."""
    candidates = []
    for index, line in enumerate(lines[:HEADER_LINES]):
        if line.lstrip().startswith("{"):
            return Header(0, "json", tuple(re.findall(r'"([^"]{1,40})"\s*:', line)))
        for separator in "\t|;,":
            names = split_line(line[:HEADER_WIDTH], separator)
            if len(found := columns(tuple(names))):
                score = (len(found), -index, len(names))
                while not names[-1]:
                    names.pop()
                candidates.append((score, Header(index + 1, separator, tuple(names))))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def split_line(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in _unquote([line], separator) or line.split(separator)]


def read_rows(path: Path, lines: Sequence[str], header: Header) -> Iterator[Cells]:
    if header.separator == "json":
        yield from _json_rows(path, lines)
        return
    _check_names(f"{path}, line {header.body}", header.names)
    indices = columns(header.names)
    width = len(header.names)
    index = header.body
    while index < len(lines):
        where = f"{path}, line {index + 1}"
        cells, taken = _record(lines, index, header)
        index += taken
        cells = [cell.strip() for cell in cells]
        if not any(cells) or tuple(cells[:width]) == header.names:  # files joined with `cat` repeat their header
            continue
        if cells[0].lower() in ("total", "total:") and not any(map(mentions_audio, cells)):  # a spreadsheet's sums
            continue
        cut_short = len(cells) <= max(indices.values()) and not any(map(mentions_audio, cells))
        if cut_short or any(cells[width:]):
            raise UserError(
                f"{where}: {len(cells)} fields, where the table has {width} columns. Give each column one field, "
                f"with double quotes around any that holds {header.separator!r} or a line break."
            )
        yield where, {column: cells[at] if at < len(cells) else "" for column, at in indices.items()}


@lru_cache(maxsize=64)
def _ambiguity(names: tuple[str, ...]) -> str | None:
    """Return a message if the columns' names are ambiguous."""
    plain = [_plain(name) for name in names]
    indices = columns(names)
    for at in indices.values():
        if plain.count(plain[at]) > 1:
            return f"two columns are named {names[at]!r}. Rename one."
    for name, key in zip(names, plain, strict=True):
        if "start" not in indices and key.startswith(("start", "begin", "offset")):
            return f"{name!r} is not known to be in seconds. Give the times in seconds, in columns named start and end."
    return None


def _check_names(where: str, names: tuple[str, ...]) -> None:
    if problem := _ambiguity(names):
        raise UserError(f"{where}: {problem}")


def _record(lines: Sequence[str], index: int, header: Header) -> tuple[list[str], int]:
    """Return a row's cells and its number of lines. Quotes that break CSV's rules are kept as text."""
    line = lines[index]
    separator = header.separator
    width = len(header.names)
    bare = line.split(separator)
    if '"' not in line:
        return bare, 1
    if cells := _unquote([line], separator):
        quotes_are_text = separator in "\t|" and len(cells) < width == len(bare)
        return (bare if quotes_are_text else cells), 1
    for last in range(index + 1, min(index + _CELL_LINES, len(lines))):
        # A quoted cell never extends over a line that could be a row.
        is_row = mentions_audio(lines[last]) if mentions_audio(line) else lines[last].count(separator) >= width - 1
        if is_row:
            break
        if '"' in lines[last] and (cells := _unquote(lines[index : last + 1], separator)):
            return cells, last + 1 - index
    return [(_unquote([cell], separator) or [cell])[0] for cell in bare], 1


def _unquote(lines: Sequence[str], separator: str) -> list[str] | None:
    try:
        text = "\n".join(lines).rstrip(" ")
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return None


def _json_rows(path: Path, lines: Sequence[str]) -> Iterator[Cells]:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            record = decoder.decode(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(f"{where}: this is not a JSON object. Write one whole object on each line.")
        names, values = tuple(record), list(record.values())
        _check_names(where, names)
        row = {column: "" if values[at] is None else values[at] for column, at in columns(names).items()}
        if isinstance(audio := row.get("path"), dict):  # as transformers' datasets write it
            row["path"] = audio.get("path", "")
        for column, value in row.items():
            if not isinstance(value, str) or re.search("[\0\ud800-\udfff]", value):
                raise UserError(f"{where}: the {column} is neither valid text nor a number. Correct it.")
        yield where, {column: value.strip() for column, value in row.items()}
