"""The lines of a manifest, as programs, spreadsheets and people write them."""

import itertools
import re
from collections.abc import Iterable, Iterator

from speechpt.audio.clips import mentions_audio
from speechpt.errors import UserError
from speechpt.util.text_files import unquote

MOST_LINES_ABOVE = 20  # the first row
_SEPARATORS = "\t,;| \xa0"
_GROUPED = r"[1-9][0-9]{0,2}(?:(?:[,' \u2019\xa0\u202f][0-9]{3}){1,4}|(?:\.[0-9]{3}){2,4})"
# `32.000` is none of these: it could be seconds, or thousands.
_LENGTH = re.compile(
    rf"""([{_SEPARATORS}])"?(?:({_GROUPED})|([0-9]{{1,15}})|([0-9]{{4,15}})[.,]0+|([0-9]{{1,3}})\.00?
    |([1-9]\.[0-9]+[eE]\+?(?:0?[0-9]|1[0-4])))(?:\.00?)?"?$""",
    re.VERBOSE,
)
_FURTHER_COLUMN = re.compile(r"\.[a-z][a-z0-9]{1,4}\"?[,;|]", re.IGNORECASE)


def parse_manifest(lines: Iterable[str], origin: str) -> tuple[list[str] | None, Iterator[tuple[str, int]]]:
    """The lines that may be the root folder, or None if there is no line above the rows; and the rows."""
    numbered, above = enumerate(lines, 1), list[str]()
    for number, line in numbered:
        row = _row(line)
        # Neither a folder such as `/data/radio 2024`, nor a title such as `Corpus<TAB>2024`.
        if row and (mentions_audio(row[0]) or (row[2] == "\t" and above and not row[0].isdigit())):
            roots = [root for text in above for root in _as_root(text)]
            return roots if number > 1 else None, _rows(itertools.chain([(number, line)], numbered), origin)
        may_be_root = "\t" not in line.strip() and (not above or (_is_path(line) and not _is_path(above[-1])))
        if (mentions_audio(line) and not may_be_root) or len(above) == MOST_LINES_ABOVE:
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
            separator = row[2]
            if row[0].lower().rstrip(":") not in ("total", "sum"):  # a spreadsheet's last line
                yield row[:2]
        elif line.strip(_SEPARATORS + '"'):
            raise _bad_row(origin, number, line)


def _row(line: str) -> tuple[str, int, str] | None:
    """The name, the length, and the separator between them."""
    line = line.rstrip(_SEPARATORS + '"').lstrip("\t")
    match = _LENGTH.search(line, max(0, len(line) - 32))
    if not match:
        return None
    name, separator = line[: match.start()].rstrip(_SEPARATORS), match[1]
    if "\t" in line[len(name) :]:
        separator = "\t"
    name = unquote(name.lstrip(separator))
    if not name or "\t" in name or (separator != "\t" and not _ends_its_column(name)):
        return None
    digits = match[match.lastindex or 0]
    length = float(digits) if match[6] else int(re.sub("[^0-9]", "", digits) if match[2] else digits)
    return (name, int(length), separator) if length == int(length) else None


def _ends_its_column(name: str) -> bool:
    """`a.wav,3` is a name and another column, but `a.wav, copy.wav` is a name."""
    last = name.rpartition(".")[2]
    return not _FURTHER_COLUMN.match(f".{last}") and not (last[:1].isdigit() and _FURTHER_COLUMN.search(name))


def _is_path(line: str) -> bool:
    return bool(re.match(r'"?([/\\~.]|\w+:[/\\])', line))


def _as_root(line: str) -> list[str]:
    """Nothing for a row of column names."""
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
