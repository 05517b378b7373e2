"""List the command's SOURCE as entries, then filter them and apply --spans."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from speechpt.audio.clips import EXTENSIONS, Clip
from speechpt.audio.scan import extension, find_files
from speechpt.errors import UserError
from speechpt.prepare.importers.columns import parse_columns
from speechpt.prepare.importers.folders import OTHER_EXTENSION, list_folder
from speechpt.prepare.importers.listing import Listing, without_repeats
from speechpt.prepare.importers.parquet import read_parquet
from speechpt.prepare.importers.recognise import read_listing
from speechpt.prepare.importers.spans import read_spans
from speechpt.prepare.options import Options, absolute
from speechpt.util.console import say

_UNWRITABLE = re.compile("[\t\r\n\0\ud800-\udfff]")


def list_source(options: Options, shards: Path) -> tuple[Path, Listing]:
    """Return the audio's root folder and its entries. The listing of a plain folder has no `kind`.

    Audio that is inside parquet files is copied to the folder `shards`.
    """
    source = absolute(options.source)
    extensions = frozenset(ext.strip(" *.").lower() for ext in options.ext.split(",")) if options.ext else None
    audio_root = absolute(options.audio_root) if options.audio_root else None
    chosen = parse_columns(options.columns)
    if parquet := _parquet_files(source, options.path_must_contain):
        listing: Listing | None = without_repeats(read_parquet(source, parquet, shards, audio_root, chosen))
    else:
        listing = read_listing(source, audio_root, chosen)
    if listing:
        say(f"Reading {source} as {listing.kind}.")
        root = Path(os.path.commonpath({os.path.dirname(entry.path) for entry in listing.entries} or [source]))
    else:
        root, listing = list_folder(source, extensions or EXTENSIONS, options.tier, annotated=not options.cuts)
    if chosen and not listing.from_table:
        raise UserError(f"--columns is for a table, and {source} is none. Give the table as the source.")
    if _UNWRITABLE.search(str(root)):
        raise UserError(f"{str(root)!a} has a tab, a line break or bytes that are not UTF-8. Rename it or link to it.")
    kept = []
    for entry in listing.entries:
        name = name_under(root, entry.path)
        if listing.packed:
            kept.append(entry)
        elif extensions and extension(name) not in extensions:
            listing.left_out[OTHER_EXTENSION].append(name)
        elif options.path_must_contain not in entry.path:
            listing.left_out[f"its path lacks {options.path_must_contain!r}"].append(name)
        elif _UNWRITABLE.search(name) or Clip.named(name, 0).file != name:
            listing.left_out["a manifest cannot hold its name, as with a tab or a line break"].append(ascii(name))
        else:
            kept.append(entry)
    listing.entries = kept
    if options.spans:
        _cut_to_spans(listing, root, read_spans(absolute(options.spans)))
    return root, listing


def name_under(root: Path, path: str) -> str:
    return path[len(str(root)) :].lstrip(os.sep).replace(os.sep, "/")


def _parquet_files(source: Path, must_contain: str) -> list[Path]:
    """Return the source if it is a parquet file, or the parquet files of a folder that holds no recordings."""
    if not source.is_dir():
        return [source] if extension(source.name) == "parquet" else []
    if any(extension(name) in EXTENSIONS for _, _, names in os.walk(source) for name in names):
        return []
    files = (source / name for name in find_files(source, frozenset({"parquet"})).audio)
    return [file for file in files if must_contain in str(file)]


def _cut_to_spans(listing: Listing, root: Path, spans: dict[str, list[tuple[float, float]]]) -> None:
    """Replace the entries with spans, which name a recording by the end of its path, with or without extension."""
    recordings = {(entry.path, entry.channel): entry for entry in listing.entries}
    by_name: dict[str, set[tuple]] = defaultdict(set)
    for key in recordings:
        for name in _suffixes(key[0]):
            by_name[name].add(key)
    found: dict[tuple, list[tuple[float, float]]] = defaultdict(list)
    for name, times in spans.items():
        matches = next((by_name[tail] for tail in _suffixes(name, stems=False) if tail in by_name), set())
        if len(paths := sorted({path for path, _ in matches})) > 1:
            raise UserError(f"--spans: {name} could be {paths[0]} or {paths[1]}. Give more of its path there.")
        if not matches:
            listing.left_out["--spans names it, but there is no such recording"].append(name)
        for key in matches:
            found[key] += times
    listing.entries = []
    for key, entry in recordings.items():
        if not found[key]:
            listing.left_out["--spans has no span in it"].append(name_under(root, entry.path))
        listing.entries += (entry._replace(start=start, end=end, text=None) for start, end in _merged(found[key]))


def _suffixes(path: str, stems: bool = True) -> Iterator[str]:
    """Yield `a/b/c.wav`, `b/c.wav` and `c.wav`, and with `stems` each without its extension too."""
    parts = re.split(r"[/\\]", path)[-32:]
    for first in range(len(parts)):
        yield (tail := "/".join(parts[first:]))
        if stems:
            yield os.path.splitext(tail)[0]


def _merged(spans: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Merge overlapping spans, so that no audio is listed twice."""
    merged: list[tuple[float, float]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1] + 1e-6:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
