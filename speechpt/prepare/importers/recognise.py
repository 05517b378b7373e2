"""Tell from a source's files which kind of corpus it is."""

import os
from pathlib import Path
from typing import NamedTuple

from speechpt.audio.clips import mentions_audio
from speechpt.audio.scan import extension
from speechpt.data.split_names import split_named
from speechpt.errors import UserError
from speechpt.prepare.importers.columns import Chosen
from speechpt.prepare.importers.hub import refuse_pointer
from speechpt.prepare.importers.kaldi import read_kaldi
from speechpt.prepare.importers.leftovers import LIST_EXTENSIONS, is_list_like
from speechpt.prepare.importers.listing import Listing, without_repeats
from speechpt.prepare.importers.lists import head, meanings_in, read_list
from speechpt.prepare.importers.locating import AudioIndex, AudioNotFound, Finder, recordings_in
from speechpt.prepare.importers.transcripts import NOT_READ, TIMED

_METADATA = ("metadata.csv", "metadata.tsv", "metadata.jsonl")


class _Hints(NamedTuple):
    audio_root: Path | None
    chosen: Chosen

    def read(self, path: Path) -> Listing:
        return read_list(path, Finder(path, self.audio_root), self.chosen)

    def describes_clips(self, path: Path) -> bool:
        refuse_pointer(path)
        meanings = meanings_in(path, Finder(path, self.audio_root), self.chosen)
        return not meanings.isdisjoint({"text", "start", "speaker", "split"})


def read_listing(source: Path, audio_root: Path | None = None, chosen: Chosen = ()) -> Listing | None:
    """Import the corpus at `source`. Return None for a plain folder, a recording or one recording's transcript."""
    name = source.name.lower().removesuffix(".gz")
    hints = _Hints(audio_root, chosen)
    listing = None
    if os.path.isdir(source):
        listing = _common_voice(source, hints) or _folder(source, hints) or _split_lists(source, hints)
        listing = listing or _split_folders(source, hints) or _split_folders(source / "data", hints)
    elif name == "segments" and os.path.isfile(source.with_name("text")):
        listing = _folder(source.parent, hints) or hints.read(source.with_name("text"))
    elif extension(name) == "scp":
        listing = read_kaldi(source, audio_root)
    elif extension(name) in ("xls", "ods"):
        raise UserError(f"{source} is a kind of spreadsheet that is not read. Save it as xlsx, or as CSV in UTF-8.")
    elif extension(name) in (*TIMED, *NOT_READ) or _is_for_one_recording(source, hints):
        return None
    elif (is_list_like(name) and (extension(name) or hints.describes_clips(source))) or any(x for _, x in chosen):
        listing = hints.read(source)
    if listing is None:
        return None
    if not listing.entries and not listing.left_out:
        raise UserError(f"{source} lists no audio. Add a row for each clip.")
    return without_repeats(listing)


def _is_for_one_recording(source: Path, hints: _Hints) -> bool:
    """Return whether a file is named after a recording beside it, and does not list recordings."""
    if not is_list_like(source.name) or any(name for _, name in hints.chosen):
        return False
    has_namesake = AudioIndex(recordings_in(str(source.parent))).at(str(source.with_suffix("")))
    return bool(has_namesake) and not meanings_in(source, Finder(source, hints.audio_root), ())


def _children(folder: Path) -> dict[str, Path]:
    """Return the folder's files and subfolders that may describe a corpus, by lower-case name."""
    try:
        return {name.lower(): folder / name for name in sorted(os.listdir(folder)) if not mentions_audio(name)}
    except OSError:
        return {}  # the scan reports it


def _read_if_audio_is_listed(path: Path, hints: _Hints) -> Listing | None:
    try:
        return hints.read(path)
    except AudioNotFound:
        if any(map(mentions_audio, head(path))):
            raise
        return None


def _folder(folder: Path, hints: _Hints) -> Listing | None:
    """Read the folder's `wav.scp` or metadata file, if it has one."""
    files = _children(folder)
    if "wav.scp" in files:
        return read_kaldi(files["wav.scp"], hints.audio_root)
    lists = [files[name] for name in _METADATA if name in files and hints.describes_clips(files[name])]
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
    files = [path for path in _children(folder).values() if extension(path.name) in LIST_EXTENSIONS]
    lists = [path for path in files if split_named(path.stem) and hints.describes_clips(path)]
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
        parts = {name: hints.read(path) for name, path in files.items() if hints.describes_clips(path)}
        if any(part.entries for part in parts.values()):
            return _join("Common Voice", parts)
    return None


def _join(kind: str, parts: dict[str, Listing]) -> Listing:
    listing = Listing(kind)
    for name, part in parts.items():
        listing.extend(part, split_named(name))
    return listing
