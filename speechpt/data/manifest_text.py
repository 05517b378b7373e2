"""Parse the lines of a manifest, as programs, spreadsheets and people write them."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from speechpt.audio.clips import mentions_audio
from speechpt.errors import UserError
from speechpt.util.text_files import unquote

MAX_HEADER_LINES = 20
_SEPARATORS = "\t,;| \xa0"
_GROUPED = r"[1-9][0-9]{0,2}(?:(?:[,' \u2019\xa0\u202f][0-9]{3}){1,4}|(?:\.[0-9]{3}){2,4})"
# A length at the end of a line: `32,000`, `32000`, `32000.0`, `320.0` or `3.2e4`. Not `32.000`, which may be seconds.
_LENGTH = re.compile(
    rf"""(?P<separator>[{_SEPARATORS}])"?(?:({_GROUPED})|([0-9]{{1,15}})|([0-9]{{4,15}})[.,]0+|([0-9]{{1,3}})\.00?
    |(?P<scientific>[1-9]\.[0-9]+[eE]\+?(?:0?[0-9]|1[0-4])))(?:\.00?)?"?$""",
    re.VERBOSE,
)
_FURTHER_COLUMN = re.compile(r"\.[a-z][a-z0-9]{1,4}\"?[,;|]", re.IGNORECASE)


class _Row(NamedTuple):
    name: str
    length: int
    separator: str


def parse_manifest(lines: Iterable[str], origin: str) -> tuple[list[str] | None, Iterator[tuple[str, int]]]:
    """Return the lines that may name the root folder (None if the rows start on line 1), and the rows."""
    numbered = enumerate(lines, 1)
    above: list[str] = []
    for number, line in numbered:
        row = _row(line)
        # A folder such as `/data/radio 2024` and a title such as `Corpus<TAB>2024` also parse as rows.
        if row and (mentions_audio(row.name) or (row.separator == "\t" and above and not row.name.isdigit())):
            roots = [root for text in above for root in _as_root(text)]
            return roots if number > 1 else None, _rows(itertools.chain([(number, line)], numbered), origin)
        may_be_root = "\t" not in line.strip() and (not above or (_is_path(line) and not _is_path(above[-1])))
        if (mentions_audio(line) and not may_be_root) or len(above) == MAX_HEADER_LINES:
            raise _bad_row(origin, number, line)
        if line.strip(_SEPARATORS + '"'):
            above.append(line)
    raise UserError(
        f"{origin} lists no clips: no line has a path, a tab and a whole number of samples. Write it again with "
        "`speechpt manifest`."
    )


def _rows(lines: Iterator[tuple[int, str]], origin: str) -> Iterator[tuple[str, int]]:
    separator = "\t"
    for number, line in lines:
        name, _, length = line.rpartition(separator)
        # The plain case needs no pattern. A thousands separator leaves only three digits.
        plain = 3 < len(length) < 16 and length.isascii() and length.isdigit() and length[0] != "0"
        if (
            plain
            and "." in name
            and name[-1].isalnum()
            and name[0] not in ' ",;'
            and "\t" not in name
            and separator not in name
        ):
            yield name, int(length)
        elif row := _row(line):
            separator = row.separator
            if row.name.lower().rstrip(":") not in ("total", "sum"):  # a spreadsheet's last line
                yield row.name, row.length
        elif line.strip(_SEPARATORS + '"'):
            raise _bad_row(origin, number, line)


def _row(line: str) -> _Row | None:
    line = line.rstrip(_SEPARATORS + '"').lstrip("\t")
    match = _LENGTH.search(line, max(0, len(line) - 32))
    if not match:
        return None
    name = line[: match.start()].rstrip(_SEPARATORS)
    separator = "\t" if "\t" in line[len(name) :] else match["separator"]
    name = unquote(name.lstrip(separator))
    if not name or "\t" in name or (separator != "\t" and not _ends_its_column(name)):
        return None
    digits = match[match.lastindex or 0]
    length = float(digits) if match["scientific"] else int(re.sub("[^0-9]", "", digits))
    return _Row(name, int(length), separator) if length == int(length) else None


def _ends_its_column(name: str) -> bool:
    """Return whether no further column follows the name. One does in `a.wav,3`, but not in `a.wav, copy.wav`."""
    last = name.rpartition(".")[2]
    return not _FURTHER_COLUMN.match(f".{last}") and not (last[:1].isdigit() and _FURTHER_COLUMN.search(name))


def _is_path(line: str) -> bool:
    return bool(re.match(r'"?([/\\~.]|\w+:[/\\])', line))


def _as_root(line: str) -> list[str]:
    """Return the ways to read a line as the root folder. A row of column names gives none."""
    text = unquote(line.strip("\t").rstrip(",;|").strip())
    text = text.partition("\t")[0] if _is_path(text) else text
    if "\t" in text or re.fullmatch(r'"?[\w ]+"?([,;|] ?"?[\w ()]+"?)+', text[:200]):
        return []
    return [text] if line == line.strip() else [text, line.strip("\t")]


def _bad_row(origin: str, number: int, line: str) -> UserError:
    return UserError(
        f"{origin}, line {number}: expected a path, a tab and a whole number of samples, such as 32000, but found "
        f"{line[:200]!r}. Correct the line, or write the manifest again with `speechpt manifest`."
    )
