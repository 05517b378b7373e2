"""List a plain folder of recordings, with the transcripts, annotations and lists that it holds."""

import os
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from speechpt.audio.scan import extension, find_files
from speechpt.errors import UserError
from speechpt.prepare.importers.annotations import BETTER, Annotated, list_annotations
from speechpt.prepare.importers.columns import Chosen
from speechpt.prepare.importers.documents import Document
from speechpt.prepare.importers.hub import describe_configs
from speechpt.prepare.importers.leftovers import NO_RECORDING, UNUSABLE, account_for, is_list_like
from speechpt.prepare.importers.listing import Entry, Listing, without_repeats
from speechpt.prepare.importers.lists import WORKBOOKS, is_named_as_transcripts, meanings_in, read_list
from speechpt.prepare.importers.locating import AudioIndex, Finder, stem_of
from speechpt.prepare.importers.matching import Match, match_by_link, match_by_name, renamed
from speechpt.prepare.importers.names import OTHER, SPEECH, role_of
from speechpt.prepare.importers.tiers import is_of_words
from speechpt.prepare.importers.transcripts import FORMATS, NOT_READ, PLAIN, TABLES, TIMED, read_transcript
from speechpt.prepare.options import Options, absolute
from speechpt.util.console import count, say
from speechpt.util.ledger import RELEASED_SOURCES, Ledger
from speechpt.util.paths import Place

_USUAL_ENDING = re.compile(rf"(\.[\w-]+)*\.({'|'.join(TIMED)})|(\.normalized)?\.({'|'.join(PLAIN + TABLES)})", re.I)
_NAMES_A_SPEAKER = re.compile(r"([0-9]+)[-_]([0-9]+)[-_][0-9]{4,}\.\w+")  # then a chapter, as in LibriSpeech and MLS
_LONGEST_PLAIN = 40  # seconds. An aligner's words are worth cutting a longer recording by.


class _Plain(NamedTuple):
    """A transcript with no times."""

    path: str
    text: str
    ending: str
    rank: tuple[bool, bool]  # one beside its recording comes first, and then one in a folder of transcripts


def list_folder(source: Path, extensions: frozenset[str], options: Options, chosen: Chosen) -> tuple[Path, Listing]:
    """Return the root folder and its entries. `source` may also be one recording, or one file of annotations."""
    folder = _Folder(source, extensions, options, chosen)
    if not options.no_labels:
        folder.read_transcripts()
    listing = folder.listing
    labelled = {entry.path for entry in listing.entries}
    for path in folder.audio:
        if path in labelled:
            continue
        if path in folder.other_media or not labelled.isdisjoint(folder.index.formats_of(path)):
            listing.left_out["it is another take or format of a labelled recording"].append(folder.name(path))
        else:
            listing.entries.append(Entry(path))
    has_librispeech_lists = any(name.endswith(".trans.txt") for name in listing.files)
    listing.entries = [x if x.speaker else _with_speaker(x, has_librispeech_lists) for x in listing.entries]
    if unusable := listing.left_out.get(UNUSABLE):
        say(f"Warning: {count(len(unusable), 'transcript')} cannot be used. The first: {unusable[0]}")
    unread = list(folder.unread) if source.is_dir() or folder.is_asked else []
    account_for(listing, folder.root, unread, folder.index, len(folder.audio), options, folder.is_asked)
    root = os.path.commonpath([folder.root, *{os.path.dirname(path) for path in labelled}])
    return Path(root), without_repeats(listing) if labelled else listing


class _Folder:
    """Finds each recording's best transcript. All paths are absolute."""

    def __init__(self, source: Path, extensions: frozenset[str], options: Options, chosen: Chosen) -> None:
        self._options, self._chosen = options, chosen
        self.listing = Listing("")
        is_transcript = not source.is_dir() and extension(source.name) in (*FORMATS, *NOT_READ)
        self._only = str(source) if not source.is_dir() and not is_transcript else None  # a single recording
        self.root = source if source.is_dir() else source.parent
        if source.is_dir():
            audio, others, self.listing.left_out = find_files(source, extensions)
            known = audio
        else:
            neighbours = [name for name in sorted(os.listdir(self.root)) if not name.startswith(".")]
            audio = [] if is_transcript else [source.name]
            known = [name for name in neighbours if extension(name) in extensions] if is_transcript else audio
            others = [source.name] if is_transcript else [x for x in neighbours if extension(x) in (*TIMED, *PLAIN)]
        self.audio = [os.path.join(self.root, name) for name in audio]
        self.unread = dict.fromkeys(os.path.join(self.root, name) for name in others)  # neither used nor named yet
        paths = {os.path.join(self.root, name) for name in known}
        if options.audio_root and not self._only:
            elsewhere = absolute(options.audio_root)
            paths.update(os.path.join(elsewhere, name) for name in find_files(elsewhere, extensions).audio)
        self.index = AudioIndex(sorted(paths))
        self.other_media: set[str] = set()  # what ELAN files link besides the recording that is cut
        self.is_asked = is_transcript or bool(options.tier or options.text_ext)
        self._is_source = is_transcript
        self._ledger = cache(lambda folder: Ledger(Place(folder)))

    def name(self, path: str) -> str:
        return path.removeprefix(os.path.join(self.root, ""))

    def read_transcripts(self) -> None:
        """Timed annotations come before plain text, that before other lists, and all of a person's before a model's."""
        matches = {path: self._match(path) for path in self.unread}
        drafts = {path: x for path, x in matches.items() if x and self._is_draft(path)}
        peoples = {path: x for path, x in matches.items() if path not in drafts and (x or extension(path) == "eaf")}
        claimed = self._read_own_files(peoples, by_model=False)
        if not self._options.text_ext and not self._is_source:
            self._read_lists()
        claimed |= {entry.path for entry in self.listing.entries}
        for path in [path for path, match in drafts.items() if match.recording in claimed]:
            self._leave_out(path, BETTER)
        if recordings := self._read_own_files({x: drafts[x] for x in drafts if x in self.unread}, by_model=True):
            say(
                f"A model wrote the transcripts of {count(len(recordings), 'recording')}, so they are model-labelled, "
                f"and only for training. One that you change is yours; if {RELEASED_SOURCES} lists it, delete that too."
            )

    def _leave_out(self, path: str, reason: str, shown: str = "") -> None:
        self.unread.pop(path, None)
        if not self._only or reason == UNUSABLE:
            self.listing.left_out[reason].append(shown.replace(os.path.join(self.root, ""), "") or self.name(path))

    def _is_draft(self, path: str) -> bool:
        """Return whether `speechpt transcribe` wrote the file, and no person has changed it."""
        folder, name = os.path.split(os.path.realpath(path))
        return self._ledger(folder).is_by_model(name)

    def _match(self, path: str) -> Match | None:
        """Return the recording of a file that is named as its transcript."""
        wanted = self._options.text_ending
        if not path.lower().endswith(wanted) or not (wanted or extension(path) in FORMATS or self._is_source):
            return None
        if wanted and (match := match_by_name(path, self.index, wanted)):
            return match
        match = match_by_name(path, self.index)
        return match if match and (self._is_source or _USUAL_ENDING.fullmatch(match.ending)) else None

    def _read_own_files(self, matches: dict[str, Match | None], by_model: bool) -> set[str]:
        """List what the files for single recordings say. Return the recordings that have such a file."""
        timed, plain = [], defaultdict(list)
        claimed = set()
        by_name = {match.recording for match in matches.values() if match}
        for path, match in matches.items():
            kind = extension(path)
            if not path.lower().endswith(self._options.text_ending):
                continue
            if kind not in PLAIN and self._options.cuts and not self.is_asked:
                continue
            try:
                content = read_transcript(Path(path))
                if isinstance(content, Document) and kind == "eaf":
                    match = self._linked(path, content, match, by_name)
            except UserError as error:
                if match or not self._only:
                    self._leave_out(path, UNUSABLE, str(error))
                    claimed.add(match.recording if match else "")
                continue
            if not match or (self._only and match.recording != self._only):
                continue
            folders = sorted(set(self.name(path).split(os.sep)[:-1]) - set(match.recording.split(os.sep)))
            role = role_of(" ".join(folders), abbreviations=False)
            if role == OTHER and not by_model and kind not in ("eaf", "textgrid"):
                self._leave_out(path, "its folder is named as one of translations or notes")
            elif isinstance(content, Document):
                timed.append(Annotated(self.name(path), content, match))
                del self.unread[path]
            elif content and (kind not in TABLES or self.is_asked):
                rank = os.path.dirname(path) != os.path.dirname(match.recording), role != SPEECH
                plain[match.recording].append(_Plain(path, content, match.ending, rank))
            elif kind not in TABLES:
                self._leave_out(path, "it is empty")
        self._list(timed, plain, by_model)
        return (claimed - {""}) | plain.keys() | {file.match.recording for file in timed}

    def _linked(self, path: str, document: Document, by_name: Match | None, named: set[str]) -> Match | None:
        match = match_by_link(path, document.media, self.index, by_name)
        if match and by_name and stem_of(match.recording) != stem_of(by_name.recording):
            if match.recording in named:  # the file began as a copy of that recording's
                match = renamed(path, document.media, by_name)
            chosen, other = os.path.basename(match.recording), "another recording"
            say(f"Warning: the name and the link of {self.name(path)} disagree. Taking {chosen}, and not {other}.")
        elif not match and not self._only:
            links = [os.path.basename(link.paths[0]) for link in document.media if link.paths]
            self._leave_out(path, NO_RECORDING, f"{path} (which links {' and '.join(links) or 'nothing'})")
        for link in document.media if match else ():
            targets = (os.path.normpath(os.path.join(os.path.dirname(path), x)) for x in link.paths)
            self.other_media.update(x for x in map(self.index.at, targets) if x and match and x != match.recording)
        return match

    def _list(self, timed: list[Annotated], plain: dict[str, list[_Plain]], by_model: bool) -> None:
        kept = []
        for file in timed:  # an aligner's words and phones come from the plain transcript, which stays the better one
            if file.match.recording in plain and not self._options.tier and _is_alignment(file.document):
                self.listing.left_out[BETTER].append(file.name)
            else:
                kept.append(file)
        part = list_annotations(kept, self._options.tier, self._options.max_seconds)
        cut = {entry.path for entry in part.entries}
        if cut and not by_model:
            say(
                f"Listing the annotated parts of {count(len(cut), 'recording')}. To pretrain on all their speech, "
                "list it without labels in another folder: --segment --dest unlabelled."
            )
        for recording, texts in plain.items():
            best = [] if recording in cut else [x for x in texts if x.rank == min(y.rank for y in texts)]
            if len({tuple(x.text.split()) for x in best}) > 1:
                problem = f"{recording} has different transcripts in {' and '.join(x.path for x in best)}"
                self._leave_out(best[0].path, UNUSABLE, f"{problem}. Keep one of them, or choose with --text-ext.")
            elif best:
                part.entries.append(Entry(recording, text=best[0].text, source=f"{best[0].ending} files"))
            for text in texts:
                if text not in best:
                    self._leave_out(text.path, BETTER)
                self.unread.pop(text.path, None)
        part.entries = [entry._replace(by_model=by_model) for entry in part.entries]
        self.listing.extend(part)

    def _read_lists(self) -> None:
        """Read the files that have a line for each clip. Those that are named as transcripts come first."""
        paths = [path for path in self.unread if is_list_like(path) and role_of(os.path.basename(path)) != OTHER]
        named = [x for x in paths if is_named_as_transcripts(Path(x))]
        found = []
        for group in (named, [] if self._only else sorted(set(paths) - set(named))):
            known = {entry.path: entry for entry in self.listing.entries}
            if group is not named and known.keys() >= set(self.audio):
                break
            texts: dict[tuple, tuple[str, str]] = {}
            for path in group:
                for entry in self._read_list(path):
                    found.append(self.name(path))
                    first, text = texts.setdefault(entry[:4], (path, _letters(entry.text)))
                    if first != path and text != _letters(entry.text):
                        raise UserError(
                            f"{first} and {path} have different transcripts of {self.name(entry.path)}. Give the one "
                            "that has the spoken words as the source."
                        )
                    other = known.get(entry.path)
                    if other is None or (group is named and other.start is None and text != _letters(other.text)):
                        self.listing.entries.append(entry)  # two that differ are both left out later
                    elif other.start is not None or text != _letters(other.text):
                        self.listing.left_out[BETTER].append(f"{self.name(entry.path)} in {self.name(path)}")
        if configs := describe_configs({name for name in found if re.search("(?i)/(train|test)[^/]*/metadata", name)}):
            say(f"Warning: {self.root} {configs}")

    def _read_list(self, path: str) -> list[Entry]:
        """Return the labelled entries of a file that lists this folder's recordings."""
        finder = Finder(Path(path), None, self.index)
        is_workbook = extension(path) in WORKBOOKS
        if not is_workbook and "text" not in meanings_in(Path(path), finder, self._chosen):
            return []
        try:
            part = read_list(Path(path), finder, self._chosen)
        except UserError as error:
            if not is_workbook and not self._only and "that is not in" not in str(error):
                self._leave_out(path, UNUSABLE, str(error))
                self.listing.has_unread_list = True
            return []
        entries = [x for x in part.entries if x.text and (not self._only or x.path == self._only)]
        if entries:
            del self.unread[path]
            part.entries = []
            self.listing.extend(part)
        return entries


def _letters(text: str | None) -> str:
    return re.sub(r"[\W_]", "", (text or "").casefold())


def _is_alignment(document: Document) -> bool:
    """Return whether a document has only single words or phones, and these would not help to cut a long recording."""
    tiers = [tier for tier in document.tiers if tier.filled]
    if any(tier.name and tier.filled[-1].end > _LONGEST_PLAIN for tier in tiers):
        return False
    return all(is_of_words(tier) or all(re.fullmatch("[!-~]+", x.text) for x in tier.filled) for tier in tiers)


def _with_speaker(entry: Entry, has_librispeech_lists: bool) -> Entry:
    """Take the speaker that a file's name begins with, if its folders or LibriSpeech's lists bear that out."""
    match = _NAMES_A_SPEAKER.fullmatch(os.path.basename(entry.path))
    is_sure = match and (has_librispeech_lists or Path(entry.path).parts[-3:-1] == match.groups())
    return entry._replace(speaker=match[1]) if match and is_sure else entry
