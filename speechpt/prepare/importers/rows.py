"""Turn a table's rows into entries, and say which of its columns were not used."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from speechpt.data.split_names import SPLITS, UNASSIGNED, split_named
from speechpt.errors import UserError
from speechpt.prepare.importers.columns import UNUSED, Cells, Chosen, columns
from speechpt.prepare.importers.listing import Entry, Listing, Stated
from speechpt.prepare.importers.locating import Finder
from speechpt.prepare.importers.times import seconds_or_none, span
from speechpt.prepare.importers.values import are_one_text, are_sentences, settle_columns, title
from speechpt.util.console import count, say

_SAMPLE = 200  # rows that show what a column holds
_SPLIT_FOLDER = re.compile(rf"(?:data[/\\])?({'|'.join(SPLITS)})[/\\]", re.IGNORECASE)
_NO_VALUE = re.compile(r"nan|NaN|NA|N/A|None|null|NULL|#[A-Z/0]+[!?]?")  # as pandas, R and spreadsheets write it
_SIDES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}


def listing_of_rows(
    path: Path | str, kind: str, names: Sequence[str], rows: Iterator[Cells], finder: Finder | None, chosen: Chosen
) -> Listing:
    """`names` are those of the columns. The paths stay as written; with no `finder`, they are known to be right."""
    listing = Listing(kind, from_table=True)
    if not (top := list(itertools.islice(rows, _SAMPLE))):
        return listing
    cells = {key: [row.get(key, "") for _, row in top] for key in dict.fromkeys(key for _, row in top for key in row)}
    keys = settle_columns(path, cells, finder, chosen)
    named = {meaning: names[at] for meaning, at in columns(tuple(names), chosen).items()}
    titles = {key: named.get(key, title(key)) for key in cells}
    file = re.sub(r"[\d-]*\d", "*", os.path.basename(path))
    source = file if kind.startswith("transcripts") else f"the column {titles.get(keys.get('text', ''))} of {file}"
    unused = [key for key in cells if key not in keys.values() and (key.startswith(UNUSED) or key == "text")]
    if unused or keys.get("speaker", "").startswith(UNUSED):
        used = ", ".join(f"{titles[key]} as the {meaning}" for meaning, key in keys.items() if meaning != "recording")
        others = f", and not {', '.join(titles[key] for key in unused)[:200]}" if unused else ""
        say(f"{path}: using the columns {used}{others}.")
    for key in unused:
        if are_sentences(cells[key]) and not ("text" in keys and are_one_text(cells[keys["text"]], cells[key])):
            reason = "the column was not taken for the spoken words (--columns text=NAME takes it)"
            listing.left_out[reason].append(f"{titles[key]} of {os.path.basename(path)}")

    has_sentences = are_sentences([x for x in cells.get(keys.get("text", ""), ()) if not _NO_VALUE.fullmatch(x)])
    entries, splits, channels, without_start = [], [], [], []
    for where, written in itertools.chain(top, rows):
        row = {meaning: written[key] for meaning, key in keys.items() if key in written}
        row |= {key: cell for key, cell in written.items() if key not in cells}  # only later JSON objects have these
        if has_sentences and _NO_VALUE.fullmatch(row.get("text", "")):
            row["text"] = ""
        if row.get("speaker") in ("None", "nan"):
            row["speaker"] = ""
        entries.append(_entry(where, row, source, as_nemo="audio_filepath" in names))
        splits.append(row.get("split", ""))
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
    for entry, split, channel in zip(entries, splits, _channels(path, channels), strict=True):
        if split and not known[split]:
            listing.left_out[f"its split, {split[:40].lower()!r}, is not train, valid or test"].append(entry.path)
        else:
            listing.entries.append(entry._replace(split=known[split] or blank, channel=channel))
    return listing


def _entry(where: str, row: dict[str, str], source: str, as_nemo: bool) -> Entry:
    """With `as_nemo`, a duration alone can select the start of a file."""
    if not row.get("path"):
        raise UserError(f"{where}: no audio path. Add it, or remove the line.")
    entry = Entry(row["path"], text=row.get("text") or None, speaker=row.get("speaker") or None, source=source)
    if row.get("start") or row.get("end"):
        start, end = span(where, row.get("start", ""), row.get("end", ""), row.get("duration", ""))
        return entry._replace(start=start, end=end)
    duration = seconds_or_none(row.get("duration", "")) if entry.text else None
    # A whole file may have been cut from the channel that its row names.
    return entry._replace(stated=Stated(duration, as_nemo and duration is not None, may_be_mono="channel" in row))


def _channels(path: Path | str, cells: list[str]) -> list[int | None]:
    """Parse a channel column. Numbers count from 1 unless one is 0. Other values, such as TV channels, give None."""
    names = set(cells) - {""}
    if names and all(re.fullmatch("[0-9]{1,2}", name) for name in names):
        first = min(1, *map(int, names))
        say(f"{path}: counting its channels from {first}.")
        return [int(cell) - first if cell else None for cell in cells]
    return [_SIDES.get(cell) if names <= _SIDES.keys() else None for cell in cells]
