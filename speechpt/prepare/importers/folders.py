"""List a plain folder of recordings, with the transcripts and annotations that lie beside them."""

import os
import posixpath
import re
import statistics
from collections import defaultdict
from functools import cache
from pathlib import Path

from speechpt.audio.scan import extension, find_files
from speechpt.errors import UserError
from speechpt.prepare.importers.annotations import READERS, read_annotations
from speechpt.prepare.importers.beside import is_keyed, transcripts_beside
from speechpt.prepare.importers.listing import Entry, Listing, without_repeats
from speechpt.text.vocabulary import split_unspaced
from speechpt.util.console import count, say
from speechpt.util.ledger import RELEASED_SOURCES, Ledger
from speechpt.util.paths import Place

OTHER_EXTENSION = "it has another extension"
_TRANSCRIPTS = ("txt", "lab", *READERS)
_NAMES_A_SPEAKER = re.compile(r"([0-9]+)[-_]([0-9]+)[-_][0-9]{4,}\.\w+")  # then a chapter, as in LibriSpeech and MLS


def list_folder(source: Path, extensions: frozenset[str], tier: str | None, annotated: bool) -> tuple[Path, Listing]:
    """Return the root folder and its entries. `source` may also be one recording, or one file of annotations.

    Without `annotated`, annotations are read only if `tier` or `source` asks for them. A model's transcripts are read
    only for the recordings that have none of a person's.
    """
    listing = Listing("")
    if source.is_dir():
        root = source
        audio, others, listing.left_out = find_files(source, extensions)
    else:
        root = source.parent
        audio, others = _file_and_neighbours(source, extensions)
    reader = _Reader(root, tier, bool(tier) or extension(source.name) in READERS, annotated, listing)
    drafts = _drafts(root, others)
    entries = reader.read(audio, [name for name in others if name not in drafts])
    by_model = reader.read([name for name in audio if name not in entries], sorted(drafts))
    for name in audio:
        own = entries.get(name) or [entry._replace(by_model=True) for entry in by_model.get(name, ())]
        speaker = _speaker_in(root, name, reader.has_librispeech_lists)
        listing.entries += (x._replace(speaker=x.speaker or speaker) for x in own or [Entry(os.path.join(root, name))])

    errors = list(reader.errors.values())
    if reader.asked and not reader.timed:
        raise errors[0] if errors else UserError(f"no recording in {source} has an .eaf or .TextGrid file for --tier.")
    if errors:
        say(f"Warning: {count(len(errors), 'file')} of annotations cannot be used. The first: {errors[0]}")
    if reader.timed:
        say(
            f"Listing the annotated parts of {count(reader.timed, 'recording')}. To pretrain on all their speech, "
            "list it without labels in another folder: --segment --dest unlabelled."
        )
    if by_model:
        say(
            f"A model wrote the transcripts of {count(len(by_model), 'recording')}, so they are model-labelled, and "
            f"only for training. One that you change is yours; if {RELEASED_SOURCES} lists it, delete that file too."
        )
    tables = [name for name in others if "/" not in name and extension(name) in ("csv", "tsv", "jsonl", "xlsx")]
    if tables and source.is_dir() and not (entries or by_model):
        say(f"If {tables[0]} lists these recordings with their transcripts, give that file as the source.")
    for name in others if source.is_dir() else ():
        if name in reader.errors:
            listing.left_out["its annotations cannot be used"].append(name)
        elif name not in reader.used:
            is_transcript = name in drafts or (extension(name) in READERS and name in reader.matched)
            listing.left_out["its recording has a better transcript" if is_transcript else OTHER_EXTENSION].append(name)
    return root, without_repeats(listing) if reader.timed else listing


class _Reader:
    """Reads transcripts, and notes what became of each file."""

    def __init__(self, root: Path, tier: str | None, asked: bool, annotated: bool, listing: Listing) -> None:
        self._root, self._tier, self._listing = root, tier, listing
        self.asked = asked
        self._annotated = annotated or asked
        self.used: set[str] = set()
        self.matched: set[str] = set()  # the files of annotations that belong to a recording
        self.errors: dict[str, UserError] = {}
        self.timed = 0  # recordings whose annotations were taken
        self.has_librispeech_lists = False

    def read(self, audio: list[str], files: list[str]) -> dict[str, list[Entry]]:
        """Return the entries of each recording that these files are about. Timed annotations beat a plain text."""
        texts = transcripts_beside(self._root, audio, files)
        found = {name: [Entry(os.path.join(self._root, name), text=text)] for name, text in texts.items()}
        if texts:
            self.used.update(name for name in files if extension(name) in ("txt", "lab") or is_keyed(name))
            self.has_librispeech_lists |= any(name.endswith(".trans.txt") for name in files)
        for name, file in _annotation_files(audio, files, self._tier).items() if self._annotated else ():
            self.matched.add(file)
            try:
                entries = self._annotated_entries(name, file)
            except UserError as error:
                if self.asked or name not in texts:
                    self.errors[file] = error
                    found.setdefault(name, [])
                continue
            # An aligner's output has an annotation for each word, which is too short a clip.
            if self.asked or name not in texts or (entries and _median_words(entries) > 1):
                found[name] = entries
                self.used.add(file)
                self.timed += 1
        return found

    def _annotated_entries(self, name: str, file: str) -> list[Entry]:
        entries = []
        for start, end, text, speaker in read_annotations(self._root / file, self._tier):
            if start is None or end is None or start < 0:
                self._listing.left_out["its annotation is not aligned in time"].append(f"{file}: {text[:40]!r}")
            else:
                entries.append(Entry(os.path.join(self._root, name), start, end, text=text, speaker=speaker))
        return entries


def _median_words(entries: list[Entry]) -> float:
    return statistics.median(len(split_unspaced(entry.text or "")) for entry in entries)


def _drafts(root: Path, names: list[str]) -> set[str]:
    """Return the files that `speechpt transcribe` wrote, and that no person has changed."""
    ledger = cache(lambda folder: Ledger(Place(folder)))
    paths = {name: os.path.split(os.path.realpath(root / name)) for name in names if extension(name) in _TRANSCRIPTS}
    return {name for name, (folder, file) in paths.items() if ledger(folder).is_by_model(file)}


def _speaker_in(root: Path, name: str, has_librispeech_lists: bool) -> str | None:
    """Return the speaker that a file's name begins with, if its folders or LibriSpeech's lists bear that out."""
    match = _NAMES_A_SPEAKER.fullmatch(posixpath.basename(name))
    return match[1] if match and (has_librispeech_lists or (root / name).parts[-3:-1] == match.groups()) else None


def _file_and_neighbours(source: Path, extensions: frozenset[str]) -> tuple[list[str], list[str]]:
    names = sorted(os.listdir(source.parent))
    if extension(source.name) not in READERS:
        return [source.name], [name for name in names if extension(name) in _TRANSCRIPTS]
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
