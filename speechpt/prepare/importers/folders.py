"""List a plain folder of recordings, with the transcripts, annotations and lists that it holds."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from speechpt.audio.clips import EXTENSIONS
from speechpt.audio.scan import Found, extension, find_files
from speechpt.errors import UserError
from speechpt.prepare.importers.annotations import BETTER, CHOOSE_A_FOLDER, Annotated, list_annotations
from speechpt.prepare.importers.columns import Chosen
from speechpt.prepare.importers.documents import Document
from speechpt.prepare.importers.found_lists import add_lists
from speechpt.prepare.importers.leftovers import (
    NO_RECORDING,
    UNUSABLE,
    insist_on_labels,
    is_list_like,
    name_unread_files,
)
from speechpt.prepare.importers.listing import Entry, Listing, without_repeats
from speechpt.prepare.importers.lists import is_named_as_transcripts, meanings_in
from speechpt.prepare.importers.locating import AudioIndex, Finder, recordings_in, stem_of
from speechpt.prepare.importers.matching import (
    Match,
    match_by_link,
    match_by_name,
    microphones_of,
    named_after,
    renamed,
)
from speechpt.prepare.importers.names import OTHER, SPEECH, role_of
from speechpt.prepare.importers.tiers import is_of_words, voice_of
from speechpt.prepare.importers.transcripts import FORMATS, NOT_READ, PLAIN, TABLES, TIMED, read_transcript
from speechpt.prepare.options import Options, absolute
from speechpt.util.console import count, say
from speechpt.util.ledger import RELEASED_SOURCES, Ledger
from speechpt.util.paths import Place

_USUAL_ENDING = re.compile(rf"(\.[\w-]+)*\.({'|'.join(TIMED)})|(\.normalized)?\.({'|'.join(PLAIN + TABLES)})", re.I)
_NAMES_A_SPEAKER = re.compile(
    r"([0-9]+)[-_]([0-9]+)[-_][0-9]{4,}(?:_[0-9]+)?\.\w+"
)  # then a chapter, as in LibriSpeech and MLS
_ANY_TRANSCRIPT = re.compile("transcript(ion)?|text|subtitles?|captions?|annotations?|labels?( track)?", re.IGNORECASE)
_LONGEST_PLAIN = 40  # seconds. An aligner's words are worth cutting a longer recording by.


class _Plain(NamedTuple):
    """A transcript with no times."""

    path: str
    text: str
    ending: str
    rank: tuple[bool, bool]  # one beside its recording comes first, and then one in a folder of transcripts


def list_folder(source: Path, files: Found | None, options: Options, chosen: Chosen) -> tuple[Path, Listing]:
    """Return the root folder and its entries. With no `files`, the source is one recording or one transcript."""
    folder = _Folder(source, files, options, chosen)
    if not options.no_labels:
        folder.read_transcripts()
    listing = folder.listing
    labelled = {entry.path for entry in listing.entries}
    for path in (path for path in folder.audio if path not in labelled):
        if labelled and not labelled.isdisjoint([folder.linked_with.get(path), *folder.index.formats_of(path)]):
            listing.left_out["it is another take or format of a labelled recording"].append(folder.name(path))
        else:
            listing.entries.append(Entry(path))
    has_librispeech_lists = any(name.endswith(".trans.txt") for name in listing.files)
    listing.entries = [x if x.speaker else _with_speaker(x, has_librispeech_lists) for x in listing.entries]
    name_unread_files(listing, folder.root, folder.unread if files or folder.is_asked else (), folder.index, options)
    if not options.no_labels:
        insist_on_labels(listing, len(folder.audio), folder.annotated, options, folder.is_asked)
    root = os.path.commonpath([folder.root, *{os.path.dirname(path) for path in labelled}])
    return Path(root), without_repeats(listing) if labelled else listing


class _Folder:
    """Finds each recording's best transcript. All paths are absolute."""

    def __init__(self, source: Path, files: Found | None, options: Options, chosen: Chosen) -> None:
        self._options, self._chosen = options, chosen
        self.listing = Listing("")
        self.root = source if files else source.parent
        self._is_source = not files and extension(source.name) in (*FORMATS, *NOT_READ)  # a transcript was named
        self._only = None if files or self._is_source else str(source)  # a single recording was named
        self.is_asked = self._is_source or bool(options.tier or options.text_ext)
        if files:
            audio, others, self.listing.left_out = files
        elif self._is_source:
            audio, others = [], [source.name]
        else:
            neighbours = sorted(name for name in os.listdir(self.root) if not name.startswith("."))
            audio, others = [source.name], [name for name in neighbours if extension(name) in (*TIMED, *PLAIN)]
        self.audio = [os.path.join(self.root, name) for name in audio]
        self.unread = dict.fromkeys(os.path.join(self.root, name) for name in others)  # neither used nor named yet
        if options.spans:
            self.unread.pop(str(absolute(options.spans)), None)
        known = {*self.audio, *(() if files else recordings_in(str(self.root)))}
        if options.audio_root and not self._only:
            elsewhere = absolute(options.audio_root)
            known |= {str(elsewhere / x) for x in find_files(elsewhere, options.extensions or EXTENSIONS).audio}
        self.index = AudioIndex(sorted(known))
        self.linked_with: dict[str, str] = {}  # for the other recordings that an ELAN file links, the one that is cut
        self.annotated = 0  # files of timed text that were read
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

    def _is_wanted(self, recording: str) -> bool:
        return self._only in (None, recording) and self._options.path_must_contain in recording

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
        if not (match := match_by_name(path, self.index)) and (copy := self._filled_copy(path)):
            return copy
        match = match or self._only_recording_beside(path)
        return match if match and (self._is_source or _USUAL_ENDING.fullmatch(match.ending)) else None

    def _filled_copy(self, path: str) -> Match | None:
        """Match `story-2.TextGrid`, which has no link, to `story.wav` if it has the marks that `--fill` writes."""
        ending = re.search(r"-\d+\.textgrid$", path, re.IGNORECASE)
        if ending and (recording := self.index.at(path[: ending.start()])):
            with suppress(UserError):
                if isinstance(content := read_transcript(Path(path)), Document) and content.has_marks:
                    return Match(recording, ending[0])
        return None

    def _only_recording_beside(self, path: str) -> Match | None:
        """Match a file such as `transcript.txt`, unless it is a list, to the only recording of its folder."""
        stem, ending = os.path.splitext(os.path.basename(path))
        if not _ANY_TRANSCRIPT.fullmatch(stem) or len(beside := recordings_in(os.path.dirname(path))) != 1:
            return None
        return None if meanings_in(Path(path), Finder(Path(path), None, self.index), ()) else Match(beside[0], ending)

    def _read_own_files(self, matches: dict[str, Match | None], by_model: bool) -> set[str]:
        """List what the files for single recordings say. Return the recordings that have such a file."""
        timed, plain = [], defaultdict(list)
        claimed = set()
        by_name = {match.recording for match in matches.values() if match}
        reads_times = self.is_asked or not self._options.cuts
        for path, match in matches.items():
            kind = extension(path)
            if not path.lower().endswith(self._options.text_ending) or not (reads_times or kind in PLAIN):
                continue
            try:
                content = read_transcript(Path(path))
                microphones: list[Match] = []
                if isinstance(content, Document) and kind == "eaf":
                    match = self._linked(path, content, match, by_name)
                    microphones = microphones_of(path, content.media, self.index)
                    if len(wanted := [x for x in microphones if self._is_wanted(x.recording)]) == 1:
                        match = wanted[0]
                        if not any(named_after(voice_of(x) or x.name, microphones) for x in content.tiers):
                            microphones = []
            except UserError as error:
                if self._only in (None, match and match.recording):
                    self._leave_out(path, UNUSABLE, str(error))
                    claimed.add(match.recording if match else "")
                continue
            if not match or self._only not in (None, match.recording):
                continue
            folders = sorted(set(self.name(path).split(os.sep)[:-1]) - set(match.recording.split(os.sep)))
            role = role_of(" ".join(folders), abbreviations=False)
            if self._options.path_must_contain not in match.recording:
                self._leave_out(path, f"its recording's path lacks {self._options.path_must_contain!r}")
            elif role == OTHER and not by_model and kind not in ("eaf", "textgrid"):
                self._leave_out(path, "its folder is named as one of translations or notes")
            elif isinstance(content, Document):
                if reads_times:
                    timed.append(Annotated(self.name(path), content, match, microphones))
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
            taken = self.name(match.recording)
            say(f"Warning: the name and the link of {self.name(path)} lead to two recordings. Taking {taken}.")
        elif not match and not self._only:
            links = [os.path.basename(link.paths[0]) for link in document.media if link.paths]
            self._leave_out(path, NO_RECORDING, f"{path} (which links {' and '.join(links) or 'nothing'})")
        for target in (os.path.join(os.path.dirname(path), x) for link in document.media for x in link.paths):
            if match and (other := self.index.at(os.path.normpath(target))):
                self.linked_with[other] = match.recording
        return match

    def _list(self, timed: list[Annotated], plain: dict[str, list[_Plain]], by_model: bool) -> None:
        tier, longest = self._options.tier, self._options.max_seconds
        # An aligner's words and phones come from the plain transcript, which stays the better one.
        has_text = set() if tier or not timed else plain.keys() | self._in_lists()
        kept = [x for x in timed if not (x.match.recording in has_text and _is_alignment(x.document))]
        try:
            part = list_annotations(kept, tier, longest)
        except UserError:
            if not has_text.issuperset(file.match.recording for file in kept):
                raise
            part, kept = Listing(""), []  # no tier has to be chosen, since each recording has a plain transcript
        for name in sorted({file.name for file in timed} - {file.name for file in kept}):
            part.left_out[BETTER].append(name)
        self.annotated += sum(any(x.text for tier in file.document.tiers for x in tier.annotations) for file in kept)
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
                if len({os.path.dirname(x.path) for x in best}) > 1:
                    raise UserError(f"{problem}. {CHOOSE_A_FOLDER}")
                self._leave_out(best[0].path, UNUSABLE, f"{problem}. Keep one of them, or choose with --text-ext.")
            elif best:
                part.entries.append(Entry(recording, text=best[0].text, source=f"{best[0].ending} files"))
            for text in texts:
                if text not in best:
                    self._leave_out(text.path, BETTER)
                self.unread.pop(text.path, None)
        part.entries = [entry._replace(by_model=by_model) for entry in part.entries]
        self.listing.extend(part)

    def _in_lists(self) -> set[str]:
        """Return the recordings that LibriSpeech's lists, which aligners start from, have a line for."""
        lists = Listing("")
        if not (self._options.text_ext or self._is_source):
            paths = [path for path in self.unread if path.endswith(".trans.txt")]
            add_lists(lists, self.root, paths, self.index, (), agree=True)
        return {entry.path for entry in lists.entries}

    def _read_lists(self) -> None:
        """Read the files that have a line for each clip. Those that are named as transcripts come first."""
        paths = [path for path in self.unread if is_list_like(path)]
        paths = [path for path in paths if extension(path) == "stm" or role_of(os.path.basename(path)) != OTHER]
        named = {path for path in paths if is_named_as_transcripts(Path(path))}
        listing = self.listing
        add_lists(listing, self.root, sorted(named), self.index, self._chosen, agree=True)
        if not (self._only or self._options.cuts or {entry.path for entry in listing.entries} >= set(self.audio)):
            add_lists(listing, self.root, sorted(set(paths) - named), self.index, self._chosen, agree=False)
        listing.entries = [entry for entry in listing.entries if self._only in (None, entry.path)]
        self.unread = {path: None for path in self.unread if path not in listing.files}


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
