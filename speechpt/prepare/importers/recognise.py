"""Tell from a source's files which kind of corpus it is."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from speechpt.audio.clips import mentions_audio
from speechpt.data.split_names import split_named
from speechpt.errors import UserError
from speechpt.prepare.importers.columns import Chosen, columns
from speechpt.prepare.importers.kaldi import read_kaldi
from speechpt.prepare.importers.layouts import list_header
from speechpt.prepare.importers.listing import Listing, without_repeats
from speechpt.prepare.importers.lists import read_list, read_workbook
from speechpt.prepare.importers.locating import AudioNotFound

_LIST_EXTENSIONS = (".csv", ".tsv", ".psv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".manifest")
_METADATA = ("metadata.csv", "metadata.tsv", "metadata.jsonl")


class _Hints(NamedTuple):
    audio_root: Path | None
    chosen: Chosen


def read_listing(source: Path, audio_root: Path | None = None, chosen: Chosen = ()) -> Listing | None:
    """Import the corpus at `source`. Return None for a plain folder, a recording or a file of annotations."""
    extension = Path(source.name.lower().removesuffix(".gz")).suffix
    hints = _Hints(audio_root, chosen)
    listing = None
    if os.path.isdir(source):
        listing = _common_voice(source, hints) or _folder(source, hints) or _split_lists(source, hints)
        listing = listing or _split_folders(source, hints) or _split_folders(source / "data", hints)
    elif extension == ".scp":
        listing = read_kaldi(source, audio_root)
    elif extension in (".xlsx", ".xlsm"):
        listing = read_workbook(source, audio_root, chosen)
    elif extension in (".xls", ".ods"):
        raise UserError(f"{source} is a kind of spreadsheet that is not read. Save it as xlsx, or as CSV in UTF-8.")
    elif extension in _LIST_EXTENSIONS or chosen or source.name == "text":
        listing = read_list(source, audio_root, chosen)
    if listing is None:
        return None
    if not listing.entries and not listing.left_out:
        raise UserError(f"{source} lists no audio. Add a row for each clip.")
    return without_repeats(listing)


def _children(folder: Path) -> dict[str, Path]:
    """Return the folder's files and subfolders that may describe a corpus, by lower-case name."""
    try:
        return {name.lower(): folder / name for name in sorted(os.listdir(folder)) if not mentions_audio(name)}
    except OSError:
        return {}  # the scan reports it


def _head(path: Path) -> str:
    """Read the start of a file, ignoring errors: it may have nothing to do with the corpus."""
    try:
        with path.open("rb") as file:
            data = file.read(1 << 16)
    except OSError:
        return ""
    return data.decode(json.detect_encoding(data), "ignore").replace("\0", "")


def _describes_clips(path: Path, hints: _Hints) -> bool:
    header = list_header(path, _head(path).splitlines(), *hints)
    meanings = columns(header.names, hints.chosen) if header else {}
    return not meanings.keys().isdisjoint({"text", "start", "speaker", "split"})


def _read_if_audio_is_listed(path: Path, hints: _Hints) -> Listing | None:
    try:
        return read_list(path, *hints)
    except AudioNotFound:
        if mentions_audio(_head(path)):
            raise
        return None


def _folder(folder: Path, hints: _Hints) -> Listing | None:
    """Read the folder's `wav.scp` or metadata file, if it has one."""
    files = _children(folder)
    if "wav.scp" in files:
        return read_kaldi(files["wav.scp"], hints.audio_root)
    lists = [files[name] for name in _METADATA if name in files and _describes_clips(files[name], hints)]
    if len(lists) > 1:
        raise UserError(f"both {lists[0]} and {lists[1].name} list clips. Give one of them as the source.")
    return _read_if_audio_is_listed(lists[0], hints) if lists else None


def _split_folders(folder: Path, hints: _Hints) -> Listing | None:
    folders = [path for path in _children(folder).values() if os.path.isdir(path)]
    parts = {path.name: _folder(path, hints) for path in folders if split_named(path.name)}
    if not (found := {name: part for name, part in parts.items() if part}):
        return None
    listing = _join("a folder for each split", found)
    for name in sorted(parts.keys() - found.keys()):
        listing.left_out["the other splits have a list, and this folder has none"].append(name)
    for path in folders:
        if path.name not in parts and not _children(path).keys().isdisjoint({"wav.scp", *_METADATA}):
            listing.left_out["its name is not that of a split. Give it as the source, with --split"].append(path.name)
    return listing


def _split_lists(folder: Path, hints: _Hints) -> Listing | None:
    """Read a list for each split, such as FLEURS's `train.tsv`, `dev.tsv` and `test.tsv`."""
    files = [path for path in _children(folder).values() if path.suffix.lower() in _LIST_EXTENSIONS]
    lists = [path for path in files if split_named(path.stem) and _describes_clips(path, hints)]
    splits = {split_named(path.stem) for path in lists}
    if "train" not in splits or len(splits) == 1:
        return None
    parts = {path.name: _read_if_audio_is_listed(path, hints) for path in lists}
    found = {name: part for name, part in parts.items() if part}
    return _join("a list for each split", found) if len(found) == len(parts) else None


def _common_voice(folder: Path, hints: _Hints) -> Listing | None:
    if not (hints.audio_root or os.path.isdir(folder / "clips")):
        return None
    for names in (("train", "dev", "test"), ("validated",)):
        files = {name: folder / f"{name}.tsv" for name in names}
        parts = {name: read_list(path, *hints) for name, path in files.items() if _describes_clips(path, hints)}
        if any(part.entries for part in parts.values()):
            return _join("Common Voice", parts)
    return None


def _join(kind: str, parts: dict[str, Listing]) -> Listing:
    listing = Listing(kind)
    for name, part in parts.items():
        listing.extend(part, split_named(name))
    return listing
