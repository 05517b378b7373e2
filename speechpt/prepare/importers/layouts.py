"""Find a list's header, or for a list that has none, its separator: the one that leaves a column of recordings."""

import itertools
import re
from collections.abc import Sequence

from speechpt.audio.clips import mentions_audio
from speechpt.prepare.importers.columns import Chosen, columns
from speechpt.prepare.importers.locating import Finder
from speechpt.prepare.importers.table import (
    HEADER_LINES,
    HEADER_WIDTH,
    SEPARATORS,
    Header,
    find_header,
    numbered_header,
    regular_lines,
    split_line,
)

KEYED_FORMS = (
    re.compile(r'\(\s*(?P<id>\S+)\s+"(?P<text>.*)"\s*\)'),  # Festival's
    re.compile(r"(?P<text>[^\t|]*)\s\((?P<id>[^\s()]*\d[^\s()]*)(?: -?\d+)?\)"),  # Sphinx's and sclite's
)
_CODE = re.compile(r"(?!\d+$)[\w./-]*[\d/][\w./-]*", re.ASCII)  # an id, a path or a time, and no spoken number
_MOST_COLUMNS = 40


def as_keyed(lines: list[str]) -> list[str]:
    """Rewrite `( id "words" )` and `words (id)` as `id words`, and put tabs after the codes of `id path 3.5 words`."""
    lines = regular_lines(lines)
    top = [line.strip() for line in lines[:HEADER_LINES] if line.strip()]
    for form in KEYED_FORMS:
        if top and all(map(form.fullmatch, top)):
            return [f"{x['id']} {x['text']}" if (x := form.fullmatch(line.strip())) else line for line in lines]
    codes = min((len(list(itertools.takewhile(_CODE.fullmatch, line.split()))) for line in top), default=0)
    are_toned = all(re.search(r"\d", line.split()[-1]) for line in top)
    if codes > 1 and not are_toned and not any("\t" in line for line in top):
        return ["\t".join(line.split(None, codes)) for line in lines]
    return lines


def list_header(lines: Sequence[str], finder: Finder, chosen: Chosen = ()) -> Header | None:
    """Return None if no column names recordings. Where there is no header, the columns' names are their numbers."""
    header = find_header(lines, chosen)
    named = columns(header.names, chosen) if header else {}
    if header and header.separator == "json":
        return header
    if header and mentions_audio(lines[header.body - 1]):  # a cell of a row happens to be a column's name
        header, named = None, {}
    if dict(chosen).get("path", "").isdecimal():
        if header and header.body <= 1 and len(columns(header.names)) > 1:
            return header
        return _by_values(lines, finder, None) or numbered_header(lines)
    if header and (dict(chosen).get("path") or ("path" in named and (header.body == 1 or len(named) > 1))):
        return header
    fallback = header if "path" in named or {"recording", "text"} <= named.keys() else None
    return _by_values(lines, finder, header) or fallback


def _by_values(lines: Sequence[str], finder: Finder, header: Header | None) -> Header | None:
    top = [line[:HEADER_WIDTH] for line in lines[: 4 * HEADER_LINES]]
    tables = {x: [split_line(line, x) for line in top] for x in (*SEPARATORS, " ") if x == " " or x in "".join(top)}
    cells = {
        (separator, n): [row[n] if n < len(row) and len(row) > 1 else "" for row in rows]
        for separator, rows in tables.items()
        for n in range(1 if separator == " " else min(max(map(len, rows)), _MOST_COLUMNS))
    }
    if best := finder.best(list(cells.values())):
        separator, column = list(cells)[best[0]]
        found = finder.found(cells[separator, column])
    elif place := next((x for x, own in cells.items() if 2 * sum(map(_is_audio, own)) > sum(map(bool, own))), None):
        (separator, column), found = place, set(filter(_is_audio, cells[place]))  # so that the error says what is lost
    else:
        return None
    rows, names = tables[separator], cells[separator, column]
    clips = [n for n, name in enumerate(names) if name in found]
    if not clips:
        return None
    fits = header and header.separator == separator and header.body <= clips[0] and len(header.names) > column
    if header and fits and not re.search(r"\d", header.names[column]):
        return header
    widths = [len(rows[n]) for n in clips]
    if separator in ",;" and not any(f"{names[n]}{separator} " in top[n] or '"' in top[n] for n in clips[:5]):
        widths = [len(re.split(f"{separator}(?! )", top[n])) for n in clips]  # a sentence has a space after its commas
    width = max(min(widths) if separator in ",; " else max(widths), column + 1)
    first = clips[0]
    for n in reversed(range(first)):  # the rows above may have lost their audio, and above those may be a header
        if top[n].strip() and len(rows[n]) < min(width, *widths):
            break
        if re.fullmatch(r"\D+", names[n]) and not mentions_audio(names[n]) and all(map(_is_title, rows[n])):
            return Header(n + 1, separator, tuple(rows[n]))
        first = n
    return Header(first, separator, tuple(str(n + 1) for n in range(width)), is_ragged=True)


def _is_audio(cell: str) -> bool:
    return mentions_audio(cell[-6:])


def _is_title(cell: str) -> bool:
    return len(cell.split()) <= 3 and not cell.endswith((".", "?", "!", "\u3002"))
