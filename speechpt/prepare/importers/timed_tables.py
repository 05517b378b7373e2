"""Read one recording's timed rows: Audacity's labels, ELAN's and Praat's exports, and recognisers' tables and JSON.

The columns are known by their names, or else by their values. Each column of text becomes a tier.
"""

import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from speechpt.prepare.importers.columns import columns
from speechpt.prepare.importers.documents import Document, Tier, annotation
from speechpt.prepare.importers.names import SPEECH, role_of
from speechpt.prepare.importers.table import SEPARATORS, Header, find_header, split_line, split_table
from speechpt.prepare.importers.times import lengths_of, seconds_or_none
from speechpt.prepare.importers.values import are_sentences, repeats

_SAMPLE = 200  # rows that show what a column holds
_MOST_COLUMNS = 40
_FEWEST_MILLISECONDS, _MOST_MILLISECONDS = 100, 40_000  # the usual length of a row whose whole numbers count those
_TIME = r"\d+(?:[.,:]\d+)*"
_BRACKETED = re.compile(rf"^\[({_TIME}), ?({_TIME})\](?=\t)")
_SPACED = re.compile(rf"^(?:[^\W\d]\S*\d +)?(?=\d+(?: +\d+)?[.,]\d)({_TIME}) +({_TIME})(?: +|$)")  # perhaps after an id

_Row = tuple[int, list[str]]  # its line, and its cells


def read_timed_lines(lines: Sequence[str]) -> Document | None:
    """Return None if the lines are no table of times and text."""
    # Comments, and Audacity's frequency ranges.
    lines = ["" if x.startswith(("#", '"#', "\\\t")) else _BRACKETED.sub(r"\1\t\2", x) for x in lines]
    if sum(map(bool, lines[:_SAMPLE])) > 1:  # one line may as well begin with spoken numbers
        lines = [_SPACED.sub(r"\1\t\2\t", line) for line in lines]
    header = find_header(lines[:5])
    if not (header and header.separator != "json" and {"start", "text"} <= columns(header.names).keys()):
        header = next(filter(None, (_header(lines[:_SAMPLE], separator) for separator in SEPARATORS)), None)
    return header and _document(header.names, list(split_table(lines, header)))


def _header(lines: Sequence[str], separator: str) -> Header | None:
    """A header is the line above the first times. Without one, the names are empty."""
    rows = {n: split_line(line, separator) for n, line in enumerate(lines) if line.strip()}
    times = {n: sum(seconds_or_none(cell) is not None for cell in row) for n, row in rows.items()}
    timed = [n for n in rows if times[n] > 1]
    if 3 * len(timed) < len(rows) or not timed:
        return None
    if above := [n for n in rows if n < timed[0] and not times[n] and sum(x[:1].isalpha() for x in rows[n]) > 2]:
        return Header(above[-1] + 1, separator, tuple(rows[above[-1]]))
    width = statistics.mode(len(rows[n]) for n in timed)
    if separator in ",;":  # a sentence has a space after its commas
        if len(rows) == 1:
            return None
        unspaced = min(len(re.split(f"{separator}(?! )", lines[n])) for n in timed)
        width = min(width, max(unspaced, times[timed[0]] + 1))
    return Header(0, separator, ("",) * width, is_ragged=True)


def read_timed_json(content: Any) -> Document | None:
    """Read a list of objects with a start and a text. Of several, such as sentences and words, take the shortest."""
    values = [content]
    for _ in range(2):  # the list may be within an object's object
        values = [inner for x in values for inner in (x.values() if isinstance(x, dict) else [x])]
    for items in sorted((x for x in values if isinstance(x, list)), key=len):
        records = [_flattened(item) for item in items if isinstance(item, dict)]
        names = tuple(dict.fromkeys(key for record in records[:_SAMPLE] for key in record))
        if {"start", "text"} <= columns(names).keys():
            return _document(names, [(0, [record.get(name, "") for name in names]) for record in records])
    return None


def _flattened(item: dict[str, Any]) -> dict[str, str]:
    """The times may be a pair under `timestamp`, or an object of their own."""
    pair = zip(("start", "end"), item["timestamp"] if isinstance(item.get("timestamp"), list) else (), strict=False)
    inner = (x for value in item.values() if isinstance(value, dict) for x in value.items())
    return {key: value for key, value in (*pair, *inner, *item.items()) if isinstance(value, str)}


def _document(names: tuple[str, ...], rows: list[_Row]) -> Document | None:
    rows = [(line, cells + [""] * (len(names) - len(cells))) for line, cells in rows]
    sample = [[cells[n] for _, cells in rows[:_SAMPLE]] for n in range(min(len(names), _MOST_COLUMNS))]
    if not (at := _places(names, sample)) or not (texts := _text_columns(names, sample, at)):
        return None
    starts, ends = sample[at["start"]], sample[at["end"] if "end" in at else at["duration"]]
    usual = statistics.median(lengths_of(starts if "end" in at else ["0"] * len(ends), ends) or [0])
    per_second = 1000 if not _form(starts + ends) and usual >= _FEWEST_MILLISECONDS else 1
    if not (any(names) or _form(starts + ends) or (per_second > 1 and len(rows) > 1 and usual < _MOST_MILLISECONDS)):
        return None  # they number verses, or count samples
    tiers = defaultdict(list)
    for line, cells in rows:
        row = {meaning: cells[n] for meaning, n in at.items()}
        start, end, length = (seconds_or_none(row.get(key, "")) for key in ("start", "end", "duration"))
        if end is None and start is not None and length is not None:
            end = start + length
        start, end = (x and x / per_second for x in (start, end))
        for n in texts:
            made = annotation(start, end, cells[n], line, row.get("speaker") or None)
            if made.fault and not cells[n]:  # its cells may have moved
                made = made._replace(text=" ".join(x for x in cells if seconds_or_none(x) is None).strip())
            if any(cells[len(names) :]):
                made = made._replace(fault="its line has more fields than the table has columns")
            if len(texts) == 1:
                tiers[row.get("tier", "")].append(made)
            elif cells[n]:
                tiers[f"{row.get('tier', '')} {names[n] or f'column {n + 1}'}".strip()].append(made)
    return Document([Tier(name, annotations) for name, annotations in tiers.items()])


def _places(names: tuple[str, ...], sample: list[list[str]]) -> dict[str, int] | None:
    """Return the columns of the times, the tier and the speaker. A table with paths is a whole corpus's."""
    at = {meaning: n for meaning, n in columns(names).items() if n < len(sample)}
    at |= {name.lower(): n for n, name in enumerate(names) if name.lower() == "tier"}
    if "path" in at:
        return None
    if "start" not in at or at.keys().isdisjoint({"end", "duration"}):
        timed = [n for n, cells in enumerate(sample) if 3 * len(lengths_of(["0"] * len(cells), cells)) > len(cells)]
        pairs = [x for x in itertools.combinations(timed, 2) if _are_spans(sample[x[0]], sample[x[1]])]
        if not pairs:
            return None
        at["start"], at["end"] = min(pairs, key=lambda x: _form(sample[x[0]]) != _form(sample[x[1]]))
    if not any(names):  # ELAN puts a tier and its speaker before the times, and others a speaker after them
        before = [n for n in range(at["start"]) if not all(re.search(r"\d{3}|^\d*$", x) for x in sample[n])]
        after = [n for n in range(at["end"] + 1, len(sample) - 1) if n not in timed and not are_sentences(sample[n])]
        at |= zip(("tier", "speaker"), before, strict=False)
        if after:
            at.setdefault("speaker", after[0])
    return at


def _text_columns(names: tuple[str, ...], sample: list[list[str]], at: dict[str, int]) -> list[int]:
    free = [n for n in range(len(sample)) if n not in at.values() and any(sample[n]) and (names[n] or n > at["end"])]
    texts = [n for n in free if are_sentences(sample[n]) and not repeats(sample[n])]
    if "text" in at:
        return sorted([at["text"], *texts])
    # Under another name, single words may as well be classes of sounds.
    return texts or [n for n in free if not names[n] or role_of(names[n]) == SPEECH][-1:]


def _are_spans(starts: Sequence[str], ends: Sequence[str]) -> bool:
    """Each end is after its start, and there are about as many of one as of the other."""
    lengths = lengths_of(starts, ends)
    return 2 * sum(x > 0 for x in lengths) > len(lengths) and 2 * len(set(ends)) > len(set(starts))


def _form(cells: Sequence[str]) -> str:
    """Return `:` for a clock's times, `.` for seconds with fractions, and nothing for whole numbers."""
    times = "".join(x for x in cells if seconds_or_none(x) is not None)
    return ":" if ":" in times else "." * (not times.isdecimal())
