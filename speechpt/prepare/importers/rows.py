"""Turn a table's rows into entries, and refuse a table whose unused columns would change their meaning."""

import itertools
import re
import statistics
from collections.abc import Iterator
from pathlib import Path

from speechpt.data.split_names import SPLITS, UNASSIGNED, split_named
from speechpt.errors import UserError
from speechpt.prepare.importers.columns import UNUSED, Cells, Chosen, times_advice
from speechpt.prepare.importers.listing import Entry, Listing, Stated
from speechpt.prepare.importers.times import seconds, span
from speechpt.util.console import count, say

_SAMPLE = 200  # rows that show what an unused column holds
_SPLIT_FOLDER = re.compile(rf"(?:data[/\\])?({'|'.join(SPLITS)})[/\\]", re.IGNORECASE)
_SIDES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_LIKE_A_START = re.compile(r"start|begin|onset|\b(xmin|tmin|t[01]|from|in)\b", re.IGNORECASE)
_SHORTEST_UTTERANCE = 0.5  # seconds


def listing_of_rows(
    path: Path | str, kind: str, rows: Iterator[Cells], chosen: Chosen, as_nemo: bool = False
) -> Listing:
    """The paths stay as written. With `as_nemo`, a duration alone can select the start of a file."""
    top = list(itertools.islice(rows, _SAMPLE))
    sample = [row for _, row in top]
    unused = {key: [row.get(key, "") for row in sample] for key in sample[0] if key.startswith(UNUSED)} if top else {}
    settled = dict(chosen)
    split_key = "split"
    if "split" not in settled and not any(split_named(row.get("split", "")) for row in sample):
        split_key = next((key for key, cells in unused.items() if _are_splits(cells)), "split")
        unused.pop(split_key, None)
    if "start" not in settled and any(row.get("text") for row in sample) and not any("start" in row for row in sample):
        _refuse_unused_times(path, unused)
    if unused:
        used = sorted(key.removeprefix(UNUSED) for key in sample[0] if key not in unused)
        ignored = ", ".join(key.removeprefix(UNUSED) for key in unused)
        say(f"{path}: using the columns {', '.join(used)}, and not {ignored[:200]}.")

    entries, splits, channels, without_start = [], [], [], []
    for where, row in itertools.chain(top, rows):
        entries.append(_entry(where, row, as_nemo))
        splits.append(row.get(split_key, ""))
        channels.append(row.get("channel", "").lower())
        if row.get("end") and row.get("start") == "":
            without_start.append(where)
    if without_start:
        say(f"Warning: taking 0 for the empty start of {count(len(without_start), 'row')}, such as {without_start[0]}.")
    if not any(map(split_named, set(splits))):
        if any(splits):
            say(f"{path}: passing over the split column, in which no cell is train, valid or test.")
        matches = [_SPLIT_FOLDER.match(entry.path) for entry in entries]  # as in transformers' `train/a.wav`
        splits = [match[1] for match in matches if match] if all(matches) else [""] * len(entries)
    known = {name: split_named(name) for name in set(splits)}
    blank = UNASSIGNED if any(known.values()) else None
    listing = Listing(kind, from_table=True)
    for entry, split, channel in zip(entries, splits, _channels(path, channels), strict=True):
        if split and not known[split]:
            listing.left_out[f"its split, {split[:40].lower()!r}, is not train, valid or test"].append(entry.path)
        else:
            listing.entries.append(entry._replace(split=known[split] or blank, channel=channel))
    return listing


def _entry(where: str, row: dict[str, str], as_nemo: bool) -> Entry:
    if not row.get("path"):
        raise UserError(f"{where}: no audio path. Add it, or remove the line.")
    entry = Entry(row["path"], text=row.get("text") or None, speaker=row.get("speaker") or None)
    if row.get("start") or row.get("end"):
        start, end = span(where, row.get("start", ""), row.get("end", ""), row.get("duration", ""))
        return entry._replace(start=start, end=end)
    if entry.text and (durations := _as_times([row.get("duration", "")])):
        return entry._replace(stated=Stated(durations[0], may_be_longer=as_nemo))
    return entry


def _are_splits(cells: list[str]) -> bool:
    return any(cells) and all(split_named(cell) and "/" not in cell and len(cell) < 20 for cell in cells if cell)


def _as_times(cells: list[str]) -> list[float]:
    """Return the cells in seconds, or nothing if any is no time."""
    try:
        return [seconds(cell, "") for cell in cells]
    except UserError:
        return []


def _refuse_unused_times(path: Path | str, unused: dict[str, list[str]]) -> None:
    """Look for a start and an end: neighbouring columns of times, of which the second is always later."""
    for first, second in itertools.pairwise(unused):
        starts, ends = _as_times(unused[first]), _as_times(unused[second])
        lengths = [end - start for start, end in zip(starts, ends, strict=False)]
        if not lengths or min(lengths) <= 0:
            continue
        start, end = first.removeprefix(UNUSED), second.removeprefix(UNUSED)
        whole_numbers = all(cell.isdecimal() for cell in unused[first] + unused[second])
        like_seconds = not whole_numbers and statistics.median(lengths) >= _SHORTEST_UTTERANCE
        if like_seconds or _LIKE_A_START.search(start.replace("_", " ")):
            raise UserError(f"{path}: the columns {start} and {end} look like times. {times_advice(start, end)}")


def _channels(path: Path | str, cells: list[str]) -> list[int | None]:
    """Parse a channel column. Numbers count from 1 unless one is 0. Other values, such as TV channels, give None."""
    names = set(cells) - {""}
    if names and all(re.fullmatch("[0-9]{1,2}", name) for name in names):
        first = min(1, *map(int, names))
        say(f"{path}: counting its channels from {first}.")
        return [int(cell) - first if cell else None for cell in cells]
    return [_SIDES.get(cell) if names <= _SIDES.keys() else None for cell in cells]
