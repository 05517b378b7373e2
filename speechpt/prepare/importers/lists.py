"""Read lists with a row for each clip: NeMo, Common Voice, LJSpeech, transformers' metadata and people's own tables."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from speechpt.audio.clips import mentions_audio
from speechpt.errors import UserError
from speechpt.prepare.importers.listing import Entry, Listing, with_full_paths
from speechpt.prepare.importers.table import (
    HEADER_LINES,
    HEADER_WIDTH,
    Header,
    columns,
    find_header,
    read_rows,
    split_line,
)
from speechpt.prepare.importers.times import span
from speechpt.util.console import say
from speechpt.util.text_files import read_text

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test", "eval": "test"}
SPLITS |= dict.fromkeys(("valid", "validation", "val", "dev"), "valid")
_SPLIT_FOLDER = re.compile(rf"(?:data[/\\])?({'|'.join(SPLITS)})[/\\]", re.IGNORECASE)
_SIDES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}


def list_header(path: Path, lines: Sequence[str], audio_root: Path | None) -> Header | None:
    """Find the list's header, or infer it for a known layout that has none."""
    header = find_header(lines)
    named = columns(header.names) if header else {}
    if "path" in named:
        return header
    root = audio_root or path.parent
    folder = root if root.name == "wavs" else root / "wavs"
    if not os.path.isdir(folder):
        return _path_and_words(lines)
    if header and "recording" in named and "text" in named:  # LJSpeech's layout under a header
        index = named["recording"]
        return header._replace(names=(*header.names[:index], "path", *header.names[index + 1 :]))
    return _ljspeech_header(lines, folder)


def _path_and_words(lines: Sequence[str]) -> Header | None:
    """Recognise two columns with no header: a path, and a sentence rather than a manifest's length."""
    for separator in "\t|":
        rows = [line.split(separator) for line in lines[:HEADER_LINES] if line.strip()]
        if rows and all(len(row) == 2 and mentions_audio(row[0]) for row in rows):
            return Header(0, separator, ("path", "text")) if any(" " in row[1].strip() for row in rows) else None
    return None


def _ljspeech_header(lines: Sequence[str], folder: Path) -> Header | None:
    """Recognise LJSpeech's layout: no header, and a file's stem followed by `|` or a sentence."""
    for separator in "|\t;,":
        rows = [split_line(line[:HEADER_WIDTH], separator) for line in lines[:HEADER_LINES]]
        clips = [row for row in rows if any(row[1:]) and os.path.isfile(f"{folder}/{row[0]}.wav")]
        if clips and (separator == "|" or all(" " in row[1] for row in clips[:3])):
            # A third column that is far shorter than the second is a speaker, not the normalised text.
            second = sum(len(row[1]) for row in clips)
            third = sum(len(row[2]) for row in clips if len(row) > 2)
            names = ("path", "transcript", "text") if 2 * third >= second else ("path", "text", "speaker")
            body = next(index for index, row in enumerate(rows) if any(row[1:]))
            return Header(body, separator, names if third else ("path", "text"))
    return None


def read_list(path: Path, audio_root: Path | None) -> Listing:
    lines = read_text(path).split("\n")
    header = list_header(path, lines, audio_root)
    if header is None:
        raise UserError(
            f"{path}, line 1: no column of audio paths. Begin a table with a header such as `path,text`, "
            "or write one JSON object with an `audio_filepath` on each line."
        )
    listing = Listing("a JSON-lines list" if header.separator == "json" else "a table")
    used = {header.names[index] for index in columns(header.names).values()}
    if ignored := [name for name in header.names if name and name not in used]:
        say(f"{path}: using the columns {', '.join(sorted(used))}, and not {', '.join(ignored)[:200]}.")
    entries, splits, channels = [], [], []
    for where, row in read_rows(path, lines, header):
        if not row.get("path"):
            raise UserError(f"{where}: no audio path. Add it, or remove the line.")
        start = end = None
        if row.get("start") or row.get("end"):  # a duration alone describes the whole file
            start, end = span(where, row.get("start", ""), row.get("end", ""), row.get("duration", ""))
        entries.append(Entry(row["path"], start, end, None, row.get("text") or None, row.get("speaker") or None))
        splits.append(row.get("split", "").lower() or _split_in(row["path"]))
        channels.append(row.get("channel", "").lower())
    entries = with_full_paths(entries, path, audio_root)
    if not any(split in SPLITS for split in splits) or not all(splits):  # the column holds folds or subsets
        splits = [""] * len(splits)
    for entry, split, channel in zip(entries, splits, _channels(path, channels), strict=True):
        if split and split not in SPLITS:
            listing.left_out[f"its split, {split[:40]!r}, is not train, valid or test"].append(entry.path)
        else:
            listing.entries.append(entry._replace(split=SPLITS.get(split), channel=channel))
    return listing


def _split_in(path: str) -> str:
    """Return the split that a path begins with, as in transformers' `train/a.wav` and `data/test/a.wav`."""
    match = _SPLIT_FOLDER.match(path)
    return match[1].lower() if match else ""


def _channels(path: Path, cells: list[str]) -> list[int | None]:
    """Parse a channel column. Numbers count from 1 unless one is 0. Other values, such as TV channels, give None."""
    names = set(cells) - {""}
    if names and all(re.fullmatch("[0-9]{1,2}", name) for name in names):
        first = min(1, *map(int, names))
        say(f"{path}: counting its channels from {first}.")
        return [int(cell) - first if cell else None for cell in cells]
    return [_SIDES.get(cell) if names <= _SIDES.keys() else None for cell in cells]
