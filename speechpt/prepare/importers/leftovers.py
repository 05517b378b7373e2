"""Name each file of a source that gave no clip, with its true reason and the option that reads it."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from speechpt.audio.clips import EXTENSIONS, VIDEO_EXTENSIONS
from speechpt.audio.scan import Found, LeftOut, extension
from speechpt.errors import UserError
from speechpt.prepare.importers.documents import Document
from speechpt.prepare.importers.hub import POINTER, is_pointer
from speechpt.prepare.importers.kaldi import beside
from speechpt.prepare.importers.listing import Listing
from speechpt.prepare.importers.lists import WORKBOOKS
from speechpt.prepare.importers.locating import AudioIndex
from speechpt.prepare.importers.matching import match_by_name
from speechpt.prepare.importers.names import OTHER, role_of
from speechpt.prepare.importers.transcripts import NOT_READ, PLAIN, TIMED, read_transcript
from speechpt.prepare.options import Options
from speechpt.util.console import count, say, some
from speechpt.util.text_files import open_unpacked

OTHER_EXTENSION = "it has another extension than --ext names"
UNUSABLE = "its transcript or its annotations cannot be used"
UNUSABLE_LIST = "it lists transcripts, and cannot be read as it is"
_PASSED_OVER = "it looks like a transcript"
NO_RECORDING = f"{_PASSED_OVER}, but no one recording has its name. Rename it, or give --audio-root"
LIST_EXTENSIONS = ("csv", "tsv", "psv", "tab", "txt", "json", "jsonl", "ndjson", "manifest")
_TABLE = "it is not known to list these recordings' transcripts. If it does, give it as the source, with --columns"
_DATA_SET = "it is a data set of its own. Give it as the source"
_LABELLED_SET = f"{_PASSED_OVER}, in a data set of its own. Give it as the source"
_ARCHIVES = ("tar", "tgz", "zip", "gz", "bz2", "xz", "7z", "rar")
_SCHEMA = 1 << 16  # bytes in which a data set names its columns
_LARGEST_TRANSCRIPT = 10_000_000  # bytes


def is_list_like(path: str) -> bool:
    return extension(path) in (*LIST_EXTENSIONS, *WORKBOOKS, "", "list", "lst", "data", "trn", "transcription", "stm")


def reason_for(path: str, otherwise: str = "it is neither a recording nor known to be a transcript") -> str:
    """Return why a file is not read, as far as its name and first bytes say."""
    kind = extension(path)
    if kind in EXTENSIONS:
        return OTHER_EXTENSION
    if kind in VIDEO_EXTENSIONS:
        return f"it is a video, whose sound --ext {kind} takes"
    if kind in (*_ARCHIVES, "parquet", "arrow", *LIST_EXTENSIONS) and is_pointer(Path(path)):
        return f"it is {POINTER}"
    if re.search(r"(\.parquet|\.arrow|wav\.scp|\.(jsonl?|[ct]sv)\.gz)$", path):
        return _DATA_SET
    return "it is an archive. Unpack it, if it holds recordings or transcripts" if kind in _ARCHIVES else otherwise


def name_unread_files(listing: Listing, root: Path, unread: Iterable[str], index: AudioIndex, options: Options) -> None:
    """Name the files of a plain folder that were neither read nor named."""
    by_ending: dict[str, list[str]] = defaultdict(list)
    reasons: LeftOut = defaultdict(list)
    for path in unread:
        kind, name = extension(path), os.path.basename(path)
        match = None if kind in (*EXTENSIONS, "stm") else match_by_name(path, index)
        if options.no_labels and kind in (*TIMED, *PLAIN):
            reasons["--no-labels reads no transcript"].append(path)
        elif kind in NOT_READ and (match or not kind.startswith(("doc", "odt", "rtf"))):
            reasons[f"{_PASSED_OVER}, in a format that is not read ({NOT_READ[kind]})"].append(path)
        elif options.cuts and kind in TIMED and not options.tier:
            reasons["all the speech is cut, unlabelled, unless --tier names annotations"].append(path)
        elif reason_for(path) == _DATA_SET and _has_transcripts(path):
            reasons[f"{_LABELLED_SET}: speechpt manifest {shlex.quote(path)}"].append(path)
        elif match:
            by_ending[match.ending].append(path)
        elif kind in (*TIMED, "lab", "stm") or (options.text_ending and name.lower().endswith(options.text_ending)):
            reasons[NO_RECORDING].append(path)
        elif (is_list_like(path) or kind in ("xls", "ods")) and not re.match("(?i)readme|licen[cs]e|copying", name):
            words = _first_words(path) if kind == "txt" and role_of(name) != OTHER else ""
            reasons[reason_for(path, NO_RECORDING if words and "\n" not in words else _TABLE)].append(path)
        else:
            reasons[reason_for(path)].append(path)
    for ending, paths in sorted(by_ending.items()):
        samples = paths[:3] if role_of(ending, abbreviations=False) != OTHER else []
        words, option = next(filter(None, map(_first_words, samples)), ""), shlex.quote(ending.lstrip("."))
        advice = f"{_PASSED_OVER} ({words[:40]!r}), which --text-ext {option} reads"
        for path in paths:
            reasons[advice if words else reason_for(path)].append(path)
    for reason, paths in reasons.items():
        listing.left_out[reason] += (path.removeprefix(os.path.join(root, "")) for path in paths)


def name_unlisted_files(listing: Listing, source: Path, files: Found, must_contain: str) -> None:
    """Name the files of a folder that its lists do not lead to."""
    real = cache(os.path.realpath)
    named = (name for names in listing.left_out.values() for name in names if os.path.isabs(name))
    used = {(real(x), y) for x, y in map(os.path.split, (*listing.files, *(x.path for x in listing.entries), *named))}
    listing.left_out |= files.left_out
    for name in (*files.audio, *files.others):
        folder, file = os.path.split(path := os.path.join(source, name))
        if (real(folder), file) in used:
            continue
        if extension(name) in EXTENSIONS:
            reason = "no list of the corpus names it. To take all recordings, give their own folder"
        elif must_contain not in path and extension(name) in ("parquet", "arrow"):
            reason = f"its path lacks {must_contain!r}"
        else:
            reason = reason_for(path, f"the source is read as {listing.kind}, which does not use it")
        listing.left_out[reason].append(name)


def insist_on_labels(listing: Listing, recordings: int, annotated: int, options: Options, is_asked: bool) -> None:
    """Stop, rather than write no labels, if a tenth of the recordings seem to have a transcript. Otherwise warn."""
    left_out = listing.left_out
    unusable = left_out.get(UNUSABLE, []) + left_out.get(UNUSABLE_LIST, [])
    unread = {x: names for x, names in left_out.items() if x.startswith(_PASSED_OVER) or x in (UNUSABLE, UNUSABLE_LIST)}
    is_labelled = any(entry.text for entry in listing.entries)
    stray = sum(name.lower().endswith(".txt") for name in left_out.get(NO_RECORDING, ()))  # notes, if there are few
    files = annotated + sum(map(len, unread.values())) - (stray if stray < max(2, recordings / 2) else 0)
    has_list = any(reason.startswith((UNUSABLE_LIST, _LABELLED_SET)) for reason in unread)
    are_many = bool(recordings) and not options.cuts and (has_list or 10 * files >= recordings)
    if not is_labelled and (is_asked or are_many):
        shown = left_out if annotated or not unread else unread
        lines = [f"\nLeft out because {reason}: {some(names, 3)}" for reason, names in shown.items()]
        asked = f" with --text-ext {options.text_ext}" if options.text_ext else " for --tier" if options.tier else ""
        advice = "--no-labels lists the recordings alone."
        raise UserError(f"no transcript in {options.source} was read{asked}. {advice}{''.join(lines)}")
    if unusable:
        say(f"Warning: {count(len(unusable), 'transcript')} cannot be used. The first: {unusable[0]}")
    elif (
        not is_labelled
        and not options.cuts
        and (names := [x for y in (_DATA_SET, _TABLE, *unread) for x in left_out.get(y, ())])
    ):
        say(f"No transcript was read, so this writes no labels. The summary says how to read {some(names, 3)}.")


def _has_transcripts(path: str) -> bool:
    """Return whether Kaldi's `text` is beside a `wav.scp`, or the names of a data set's columns include a text's."""
    if path.endswith(".scp"):
        return os.path.isfile(beside(Path(path), "text"))
    with suppress(UserError, OSError), open_unpacked(Path(path)) as file:
        if extension(path) == "parquet":  # its schema is at its end
            file.seek(max(0, os.path.getsize(path) - _SCHEMA))
        return re.search(rb"(?i)(?<![a-z])(text|sentence|transcript)", file.read(_SCHEMA)) is not None
    return False


def _first_words(path: str) -> str:
    """Return the start of a file that reads as speech, and nothing for settings, numbers or bytes."""
    text = ""
    with suppress(UserError, OSError):
        if os.path.isfile(path) and os.path.getsize(path) < _LARGEST_TRANSCRIPT:
            content = read_transcript(Path(path))
            if isinstance(content, Document):
                return next((x.text for tier in content.tiers for x in tier.filled), "")
            text = content[:1000]
    is_mostly_letters = 5 * len(re.findall(r"[\d={}<>/\\_\x00-\x08]", text)) < len(text)
    has_words = re.search(r"[^\W\d_]{2}", text) and not re.match(r"[a-z_]+: .*\n[a-z_]+: ", text)
    return text if is_mostly_letters and has_words else ""
