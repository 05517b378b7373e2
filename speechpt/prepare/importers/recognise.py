"""Tell from a source's files which kind of corpus it is."""

import json
import os
from pathlib import Path

from speechpt.audio.clips import mentions_audio
from speechpt.errors import UserError
from speechpt.prepare.importers.kaldi import read_kaldi
from speechpt.prepare.importers.listing import AudioNotFound, Entry, Listing
from speechpt.prepare.importers.lists import SPLITS, list_header, read_list
from speechpt.prepare.importers.table import columns

_LIST_EXTENSIONS = (".csv", ".tsv", ".psv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".manifest")
_METADATA = ("metadata.csv", "metadata.tsv", "metadata.jsonl")


def read_listing(source: Path, audio_root: Path | None = None) -> Listing | None:
    """Import the corpus at `source`. Return None for a plain folder of recordings, or an audio file."""
    extension = source.suffix.lower()
    listing = None
    if os.path.isdir(source):
        listing = _common_voice(source, audio_root) or _folder(source, audio_root)
        listing = listing or _split_folders(source, audio_root) or _split_folders(source / "data", audio_root)
    elif extension == ".scp":
        listing = read_kaldi(source, audio_root)
    elif extension in _LIST_EXTENSIONS:
        listing = read_list(source, audio_root)
    elif extension in (".xlsx", ".xls", ".ods", ".parquet"):
        raise UserError(f"{source} is not a text table. Save it as CSV, in UTF-8.")
    if listing is None:
        return None
    if not listing.entries and not listing.left_out:
        raise UserError(f"{source} lists no audio. Add a row for each clip.")
    return _without_repeats(listing)


def _children(folder: Path) -> dict[str, Path]:
    """Return the folder's files and subfolders that may describe a corpus, by lower-case name."""
    try:
        names = sorted(name for name in os.listdir(folder) if name.lower() in {*_METADATA, *SPLITS, "wav.scp"})
    except OSError:
        return {}  # the scan reports it
    return {name.lower(): folder / name for name in names}


def _head(path: Path) -> str:
    """Read the start of a file, ignoring errors: it may have nothing to do with the corpus."""
    try:
        with path.open("rb") as file:
            data = file.read(1 << 16)
    except OSError:
        return ""
    return data.decode(json.detect_encoding(data), "ignore").replace("\0", "")


def _describes_clips(path: Path, audio_root: Path | None) -> bool:
    header = list_header(path, _head(path).splitlines(), audio_root)
    return header is not None and not columns(header.names).keys().isdisjoint({"text", "start", "speaker", "split"})


def _folder(folder: Path, audio_root: Path | None) -> Listing | None:
    """Read the folder's `wav.scp` or metadata file, if it has one."""
    files = _children(folder)
    if "wav.scp" in files:
        return read_kaldi(files["wav.scp"], audio_root)
    lists = [files[name] for name in _METADATA if name in files and _describes_clips(files[name], audio_root)]
    if len(lists) > 1:
        raise UserError(f"both {lists[0]} and {lists[1].name} list clips. Give one of them as the source.")
    try:
        return read_list(lists[0], audio_root) if lists else None
    except AudioNotFound:
        if mentions_audio(_head(lists[0])):
            raise
        return None


def _split_folders(folder: Path, audio_root: Path | None) -> Listing | None:
    folders = [path for name, path in _children(folder).items() if name in SPLITS and os.path.isdir(path)]
    parts = {path.name: _folder(path, audio_root) for path in folders}
    if not (found := {name: part for name, part in parts.items() if part}):
        return None
    listing = _join("a folder for each split", found)
    for name in sorted(parts.keys() - found.keys()):
        listing.left_out["the other splits have a list, and this folder has none"].append(name)
    return listing


def _common_voice(folder: Path, audio_root: Path | None) -> Listing | None:
    if not (audio_root or os.path.isdir(folder / "clips")):
        return None
    for names in (("train", "dev", "test"), ("validated",)):
        files = {name: folder / f"{name}.tsv" for name in names}
        parts = {name: read_list(path, audio_root) for name, path in files.items() if _describes_clips(path, None)}
        if any(part.entries for part in parts.values()):
            return _join("Common Voice", parts)
    return None


def _join(kind: str, parts: dict[str, Listing]) -> Listing:
    listing = Listing(kind)
    for name, part in parts.items():
        listing.entries += (entry._replace(split=SPLITS.get(name.lower())) for entry in part.entries)
        for reason, names in part.left_out.items():
            listing.left_out[reason] += names
    return listing


def _without_repeats(listing: Listing) -> Listing:
    """Keep one entry for each stretch of audio, and none if its rows have different transcripts."""
    first: dict[tuple[object, ...], Entry] = {}
    conflicting = set()
    for entry in listing.entries:
        if entry.end is not None and entry.end <= (entry.start or 0):
            listing.left_out["its span has no length"].append(entry.path)
        elif (key := (entry.path, entry.start, entry.end, entry.channel, entry.split)) not in first:
            first[key] = entry
        elif first[key].text == entry.text:
            listing.left_out["it repeats an earlier row"].append(entry.path)
        elif key not in conflicting:
            conflicting.add(key)
            listing.left_out["it is listed again with another transcript"].append(entry.path)
    listing.entries = [entry for key, entry in first.items() if key not in conflicting]
    return listing
