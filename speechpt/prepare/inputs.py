"""List the command's SOURCE as entries, then filter them and apply --spans."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from speechpt.audio.clips import EXTENSIONS, Clip
from speechpt.audio.scan import Found, extension, find_files
from speechpt.errors import UserError
from speechpt.prepare.importers.columns import parse_columns
from speechpt.prepare.importers.folders import list_folder
from speechpt.prepare.importers.hub import describe_configs
from speechpt.prepare.importers.kaldi import NO_AUDIO
from speechpt.prepare.importers.leftovers import OTHER_EXTENSION, name_unlisted_files
from speechpt.prepare.importers.listing import Listing, without_repeats
from speechpt.prepare.importers.locating import MEDIA, folded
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
    extensions = options.extensions
    files = find_files(source, extensions or EXTENSIONS) if source.is_dir() else None
    audio_root = absolute(options.audio_root) if options.audio_root else None
    chosen = parse_columns(options.columns)
    hints = (*(x for x in chosen if x[0] != "text"), ("text", "")) if options.no_labels else chosen
    listing: Listing | None = None
    if options.text_ext:
        if not files:
            raise UserError(f"--text-ext is for a folder of recordings, and {source} is none. Give their folder.")
    elif parquet := _parquet_files(source, files, options):
        listing = without_repeats(read_parquet(source, parquet, shards, audio_root, hints))
    else:
        listing = read_listing(source, audio_root, hints)
    if listing:
        say(f"Reading {source} as {listing.kind}.")
        root = Path(os.path.commonpath({os.path.dirname(entry.path) for entry in listing.entries} or [source]))
        if files:
            name_unlisted_files(listing, source, files, options.path_must_contain)
    else:
        root, listing = list_folder(source, files, options, chosen)
    if (ids := listing.left_out.get(NO_AUDIO)) and not (options.no_labels or any(x.text for x in listing.entries)):
        raise UserError(
            f"no id in the `text` of {source}, such as {ids[0][:200]!r}, is that of a recording or a segment. Correct "
            "the ids, or add the file `segments`. --no-labels lists the recordings alone."
        )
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
    listing.entries = [entry._replace(text=None) for entry in kept] if options.no_labels else kept
    if options.spans:
        _cut_to_spans(listing, root, read_spans(absolute(options.spans)))
    return root, listing


def name_under(root: Path, path: str) -> str:
    return path[len(str(root)) :].lstrip(os.sep).replace(os.sep, "/")


def _parquet_files(source: Path, found: Found | None, options: Options) -> list[Path]:
    """Return the source if it is a parquet or Arrow file, or such files of a folder whose corpus they are."""
    if not found:
        return [source] if extension(source.name) in ("parquet", "arrow") else []
    tables = [name for name in found.others if extension(name) in ("parquet", "arrow")]
    names = [name for name in tables if extension(name) == "parquet"] or tables
    names = [name for name in names if not os.path.basename(name).startswith("cache-")]  # what `map` computed
    recordings = len(found.audio)
    if recordings:  # a few of them are a repository's samples
        as_the_hub_writes = r"(^|/)metadata\.parquet$" + r"|\d-of-\d" * (recordings < 10)
        names = [name for name in names if re.search(as_the_hub_writes, name)]
    if not options.path_must_contain and not options.no_labels and (configs := describe_configs(names)):
        raise UserError(f"{source} {configs} To take them all, add --path-must-contain /.")
    files = [source / name for name in names if options.path_must_contain in str(source / name)]
    if names and not files and not recordings:
        raise UserError(f"the path of no file in {source} has {options.path_must_contain!r}. One is {names[0]}.")
    return files


def _cut_to_spans(listing: Listing, root: Path, spans: dict[str, list[tuple[float, float]]]) -> None:
    """Replace the entries with spans, which name a recording by the end of its path, with or without extension."""
    recordings = {(entry.path, entry.channel): entry for entry in listing.entries}
    by_name: dict[str, set[tuple]] = defaultdict(set)
    for key in recordings:
        for name in _suffixes(key[0]):
            by_name[name].add(key)
    found: dict[tuple, list[tuple[float, float]]] = defaultdict(list)
    for name, times in spans.items():
        matches = next((by_name[tail] for tail in _suffixes(name) if tail in by_name), set())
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


def _suffixes(path: str) -> Iterator[str]:
    """Yield `a/b/c.wav`, `a/b/c`, `b/c.wav` and so on, in one case, and with `_` for a space, as RTTM needs."""
    parts = re.split(r"[/\\]", folded(path).replace(" ", "_"))[-32:]
    for first in range(len(parts)):
        yield (tail := "/".join(parts[first:]))
        if extension(tail) in MEDIA:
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
