"""List a plain folder of recordings, with the transcripts and annotations that lie beside them."""

import os
import posixpath
from collections import defaultdict
from pathlib import Path

from speechpt.audio.scan import extension, find_files
from speechpt.errors import UserError
from speechpt.prepare.importers.annotations import READERS, read_annotations
from speechpt.prepare.importers.beside import is_keyed, transcripts_beside
from speechpt.prepare.importers.listing import Entry, Listing, without_repeats
from speechpt.util.console import count, say

OTHER_EXTENSION = "it has another extension"


def list_folder(source: Path, extensions: frozenset[str], tier: str | None, annotated: bool) -> tuple[Path, Listing]:
    """Return the root folder and its entries. `source` may also be one recording, or one file of annotations.

    Without `annotated`, annotations are read only if `tier` or `source` asks for them.
    """
    listing = Listing("")
    if source.is_dir():
        root = source
        audio, others, listing.left_out = find_files(source, extensions)
    else:
        root = source.parent
        audio, others = _file_and_neighbours(source, extensions)
    asked = bool(tier) or extension(source.name) in READERS
    texts = transcripts_beside(root, audio, others)
    annotations = _annotation_files(audio, others, tier) if annotated or asked else {}
    used, errors = set(), []
    for name in audio:
        entries = [Entry(os.path.join(root, name), text=texts.get(name))]
        if (file := annotations.get(name)) and (asked or name not in texts):
            try:
                entries = _annotated_entries(root, name, file, tier, listing)
                used.add(file)
            except UserError as error:
                errors.append(error)
        listing.entries += entries
    if asked and not used:
        raise errors[0] if errors else UserError(f"no recording in {source} has an .eaf or .TextGrid file for --tier.")
    if errors:
        say(f"Warning: {count(len(errors), 'file')} of annotations cannot be used. The first: {errors[0]}")
    if used:
        say(f"Listing the annotated parts of {count(len(used), 'recording')}. For all their speech, add --segment.")
    tables = [name for name in others if "/" not in name and extension(name) in ("csv", "tsv", "jsonl", "xlsx")]
    if tables and source.is_dir() and not (texts or used):
        say(f"If {tables[0]} lists these recordings with their transcripts, give that file as the source.")
    if texts:
        used.update(name for name in others if extension(name) in ("txt", "lab") or is_keyed(name))
    if source.is_dir() and (unused := [name for name in others if name not in used]):
        listing.left_out[OTHER_EXTENSION] = unused
    return root, without_repeats(listing) if annotations else listing


def _file_and_neighbours(source: Path, extensions: frozenset[str]) -> tuple[list[str], list[str]]:
    names = sorted(os.listdir(source.parent))
    if extension(source.name) not in READERS:
        return [source.name], [name for name in names if extension(name) in ("txt", "lab", *READERS)]
    audio = list(_annotation_files([name for name in names if extension(name) in extensions], [source.name], None))
    if not audio:
        raise UserError(f"{source} has no recording beside it. Put one there with the same name, as {source.stem}.wav.")
    return audio, [source.name]


def _annotation_files(audio: list[str], others: list[str], tier: str | None) -> dict[str, str]:
    """Return the file for each recording that has one: `a.eaf`, `a.wav.srt`, or `a.en.vtt` in a single language."""
    exact, in_language = defaultdict(list), defaultdict(list)
    for kind in READERS:
        for name in (name for name in others if extension(name) == kind):
            exact[stem := posixpath.splitext(name)[0]].append(name)
            if kind in ("srt", "vtt") and extension(stem) and tier in (None, posixpath.splitext(stem)[1][1:]):
                in_language[posixpath.splitext(stem)[0]].append(name)
    found: dict[str, str] = {}  # recordings by their files
    for name in sorted(audio, key=lambda name: extension(name) != "wav"):  # not the video too
        stem = posixpath.splitext(name)[0]
        if files := exact[name] or exact[stem] or (in_language[stem] if len(in_language[stem]) == 1 else []):
            found.setdefault(files[0], name)
        elif in_language[stem]:
            say(f"Warning: {name} has subtitles in several languages. Choose the spoken one, as in --tier en.")
    return {name: file for file, name in found.items()}


def _annotated_entries(root: Path, name: str, file: str, tier: str | None, listing: Listing) -> list[Entry]:
    entries = []
    for start, end, text, speaker in read_annotations(root / file, tier):
        if start is None or end is None or start < 0:
            listing.left_out["its annotation is not aligned in time"].append(f"{file}: {text[:40]!r}")
        else:
            entries.append(Entry(os.path.join(root, name), start, end, text=text, speaker=speaker))
    return entries
