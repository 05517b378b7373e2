"""Read rows of CSV, TSV, JSON and Excel files, under our own names for their columns."""

import csv
import datetime
import io
import json
import math
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from speechpt.audio.clips import mentions_audio
from speechpt.errors import UserError
from speechpt.prepare.importers.columns import UNUSED, Cells, Chosen, by_meaning, columns
from speechpt.util.extras import import_extra

HEADER_LINES, HEADER_WIDTH = 50, 20_000  # the lines and characters in which a header is looked for
SEPARATORS = "\t|;,"
_CELL_LINES = 100  # the most lines that a quoted cell may span


class Header(NamedTuple):
    body: int  # the index of the first line after it
    separator: str
    names: tuple[str, ...]
    is_ragged: bool = False  # the list has no header, and its last column may hold the separator without quotes


def regular_lines(lines: list[str]) -> list[str]:
    """Rewrite what would be split wrongly: Whisper's `<|0.00|>` as `<0.00>`, and the tables of R's `write.table`.

    R separates quoted cells by spaces, and its header has no cell above the rows' numbers.
    """
    if not lines or lines[0].lstrip().startswith(("{", "[{")) or is_json_array(lines):
        return lines
    lines = [re.sub(r"<\|([\w.]{1,30})\|>", r"<\1>", line) if "<|" in line else line for line in lines]
    if re.fullmatch(r'"[^"\s]+"( "[^"\s]+")+', lines[0]) and columns(tuple(lines[0].replace('"', "").split())):
        lines = ["\t".join(re.findall(r'"(?:[^"\\]|\\.|"")*"|\S+', x)).replace('\\"', '""') for x in lines]
    for separator in (x for x in SEPARATORS if x in lines[0]):
        names, *rows = (
            split_line(x[:HEADER_WIDTH], separator) for x in lines[:HEADER_LINES] if x.strip() or x is lines[0]
        )
        are_numbered = all(len(row) == len(names) + 1 and row[0].isdecimal() for row in rows)
        has_spaced_comma = any(f"{separator} " in re.sub('"[^"]*"', "", x) for x in lines[1:HEADER_LINES])
        if rows and are_numbered and not has_spaced_comma and columns(tuple(names)):
            return [separator + lines[0], *lines[1:]]
    return lines


def find_header(lines: Sequence[str], chosen: Chosen = ()) -> Header | None:
    """Return the first line that names the most known columns, or the keys of the first JSON object."""
    if is_json_array(lines):
        return Header(0, "json", _json_keys(lines))
    candidates = []
    named = tuple((meaning, name) for meaning, name in chosen if not name.removesuffix(":ms").isdecimal())
    for index, line in enumerate(lines[:HEADER_LINES]):
        if line.lstrip().startswith("{"):
            return Header(0, "json", _json_keys([line] if line.rstrip().endswith("}") else lines))
        for separator in SEPARATORS:
            names = split_line(line[:HEADER_WIDTH], separator)
            if len(found := columns(tuple(names), named)):
                score = (len(found), -index, len(names))
                while not names[-1]:
                    names.pop()
                candidates.append((score, Header(index + 1, separator, tuple(names))))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _json_keys(lines: Sequence[str]) -> tuple[str, ...]:
    text = "".join(lines[:HEADER_LINES])[:HEADER_WIDTH]
    return tuple(dict.fromkeys(re.findall(r'"([^"]{1,40})"\s*:', text)))


def numbered_header(lines: Sequence[str]) -> Header:
    """Name the columns 1, 2, 3 and so on. A first line that names no audio, where the second does, is passed over."""
    top = [line[:HEADER_WIDTH] for line in lines[:HEADER_LINES] if line.strip()] or [""]
    separator = next((x for x in SEPARATORS if all(x in line for line in top)), "\t")
    width = max(len(split_line(line, separator)) for line in top)
    titled = len(top) > 1 and mentions_audio(top[1]) and not mentions_audio(top[0])
    return Header(int(titled), separator, tuple(str(number) for number in range(1, width + 1)))


def split_line(line: str, separator: str) -> list[str]:
    """A space as the separator divides an id from the rest of the line."""
    if separator == " ":
        return re.split(r"(?<=\w\w)[:=]\s*|(?<=\d)[.):]\s+|\s+", line.strip(), maxsplit=1)
    return [cell.strip() for cell in _unquote([line], separator) or line.split(separator)]


def read_rows(path: Path | str, lines: Sequence[str], header: Header, chosen: Chosen = ()) -> Iterator[Cells]:
    if header.separator == "json":
        yield from (record_cells(where, record, chosen) for where, record in json_records(path, lines))
        return
    by_meaning(f"{path}, line {header.body}", header.names, [], chosen)  # checks the names
    indices = columns(header.names, chosen)
    width = len(header.names)
    for number, cells in split_table(lines, header):
        where = f"{path}, line {number}"
        if cells[0].lower() in ("total", "total:") and not any(map(mentions_audio, cells)):  # a spreadsheet's sums
            continue
        cut_short = len(cells) <= max(indices.values(), default=0) and not any(map(mentions_audio, cells))
        cut_short &= not header.is_ragged
        if cut_short or any(cells[width:]):
            raise UserError(
                f"{where}: {len(cells)} fields, where the table has {width} columns. Give each column one field, "
                f"with double quotes around any that holds {header.separator!r} or a line break."
            )
        yield where, by_meaning(where, header.names, cells, chosen)


def split_table(lines: Sequence[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """Yield the line and the cells of each row that is not empty."""
    index = header.body
    while index < len(lines):
        cells, taken = _record(lines, index, header)
        cells = [cell.strip() for cell in cells]
        if any(cells) and tuple(cells[: len(header.names)]) != header.names:  # `cat` repeats the header
            yield index + 1, cells
        index += taken


def _record(lines: Sequence[str], index: int, header: Header) -> tuple[list[str], int]:
    """Return a row's cells and its number of lines. Quotes that break CSV's rules are kept as text."""
    line = lines[index]
    separator = header.separator
    width = len(header.names)
    if separator == " ":
        return split_line(line, separator), 1
    bare = line.rstrip(f"{separator} ").split(separator, width - 1) if header.is_ragged else line.split(separator)
    if '"' not in line:
        return bare, 1
    if cells := _unquote([line], separator):
        quotes_are_text = separator in "\t|" and len(cells) < width == len(bare)
        return (bare if quotes_are_text or (header.is_ragged and any(cells[width:])) else cells), 1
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


def json_records(path: Path | str, lines: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each object and its place, from JSON lines or a JSON array. Numbers stay text."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)

    def decode(text: str) -> Any:
        try:
            return decoder.decode(text)
        except (ValueError, RecursionError):
            return None

    is_one_object = not is_json_array(lines) and sum(line.startswith("{") for line in lines[:HEADER_LINES]) == 1
    whole = decode("\n".join(lines)) if is_one_object else None
    if isinstance(whole, dict) and not columns(tuple(whole)).keys() & {"path", "text", "recording"}:
        records = ((f"{path}, key {key}", item) for key, value in whole.items() for item in _records_in(key, value))
    elif is_json_array(lines):
        if not isinstance(items := decode("\n".join(lines)), list):
            raise UserError(f"{path} begins as a JSON array, but is not valid JSON. Check that it is whole.")
        records = ((f"{path}, item {number}", item) for number, item in enumerate(items, 1))
    else:
        records = ((f"{path}, line {number}", decode(line)) for number, line in enumerate(lines, 1) if line.strip())
    for where, record in records:
        if not isinstance(record, dict):
            raise UserError(f"{where}: this is not a JSON object. Write one whole object on each line.")
        yield where, record


def _records_in(key: str, value: Any) -> list[Any]:
    """Return the records under a key of a JSON object: its list of them, or one whose id is that key."""
    if isinstance(value, list):
        return value
    return [{"id": key} | (value if isinstance(value, dict) else {"text": value})]


def is_json_array(lines: Sequence[str]) -> bool:
    return re.match(r"\s*\[\s*\{", "".join(line[:100] for line in lines[:HEADER_LINES])) is not None


def record_cells(where: str, record: dict[str, Any], chosen: Chosen) -> Cells:
    """Key the values of a JSON object, or of a parquet row, by their meaning."""
    # Label Studio puts one text in a list, and transformers' datasets write audio as an object with a path.
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, dict) and "path" not in value:  # such as WebDataset's `json`
            flat |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            value = value[0] if isinstance(value, list) and len(value) == 1 else value
            flat[name] = value.get("path", value) if isinstance(value, dict) else value
    if (at := columns(tuple(flat), chosen).get("text")) is not None and (name := list(flat)[at]).lower() == "words":
        flat[name] = _joined_words(flat[name])
    row = by_meaning(where, tuple(flat), list(map(_as_cell, flat.values())), chosen)
    for column, value in row.items():
        if not isinstance(value, str) or re.search("[\0\ud800-\udfff]", value):
            if not column.startswith(UNUSED):
                raise UserError(f"{where}: the {column} is neither valid text nor a number. Correct it.")
            row[column] = ""
    return where, {column: value.strip() for column, value in row.items()}


def _joined_words(value: Any) -> Any:
    """Join a list of words, each of which may be an object with its times."""
    items = value if isinstance(value, list) else [value]
    words = [x.get("word", x.get("text")) if isinstance(x, dict) else x for x in items]
    return " ".join(map(str, words)) if all(isinstance(word, str) for word in words) else value


def _as_cell(value: Any) -> Any:
    if isinstance(value, bytes):  # parquet's older writers do not mark their strings
        with suppress(UnicodeDecodeError):
            return value.decode()
    if isinstance(value, int | float):
        return "" if math.isnan(value) else str(value)
    return "" if value is None else value


def read_sheets(path: Path) -> dict[str, list[str]]:
    """Return an Excel workbook's rows as tab-separated lines, by sheet. Empty sheets are omitted."""
    openpyxl = import_extra("openpyxl", "corpora", f"Reading {path.name}")
    sheets = {}
    try:
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # some programs state too few rows
                rows = (map(_as_text, row) for row in sheet.iter_rows(values_only=True))
                csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(rows)
                if text.getvalue().strip():
                    sheets[sheet.title] = text.getvalue().split("\n")
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise UserError(f"{path} cannot be read as a workbook ({error}). Save it again, as xlsx or CSV.") from None
    return sheets


def _as_text(cell: object) -> str:
    if isinstance(cell, datetime.timedelta):
        return str(cell.total_seconds())
    return "" if cell is None else " ".join(str(cell).splitlines())
