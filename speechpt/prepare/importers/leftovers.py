"""Name each file of a source that gave no clip, with its true reason and the option that reads it."""

import os
import re
import shlex
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from speechpt.audio.clips import EXTENSIONS, VIDEO_EXTENSIONS
from speechpt.audio.scan import LeftOut, extension
from speechpt.errors import UserError
from speechpt.prepare.importers.documents import Document
from speechpt.prepare.importers.hub import POINTER, is_pointer
from speechpt.prepare.importers.listing import Listing
from speechpt.prepare.importers.lists import WORKBOOKS
from speechpt.prepare.importers.locating import AudioIndex
from speechpt.prepare.importers.matching import match_by_name
from speechpt.prepare.importers.names import OTHER, role_of
from speechpt.prepare.importers.transcripts import NOT_READ, PLAIN, TIMED, read_transcript
from speechpt.prepare.options import Options
from speechpt.util.console import say, some

OTHER_EXTENSION = "it has another extension than --ext names"
UNUSABLE = "its transcript or its annotations cannot be used"
NO_RECORDING = "it looks like a transcript, but no one recording has its name. Rename it, or give --audio-root"
LIST_EXTENSIONS = ("csv", "tsv", "psv", "tab", "txt", "json", "jsonl", "ndjson", "manifest")
_TABLE = "it is not known to list transcripts. If it does, give it as the source"
_ARCHIVES = ("tar", "tgz", "zip", "gz", "bz2", "xz", "7z", "rar")
_LARGEST_TRANSCRIPT = 10_000_000  # bytes


def is_list_like(path: str) -> bool:
    others = ("", "list", "lst", "data", "trn", "transcription", *WORKBOOKS)
    return extension(path) in LIST_EXTENSIONS or extension(path) in others


def reason_for(path: str, otherwise: str = "it is neither a recording nor a transcript") -> str:
    """Return why a file is not read, as far as its name and first bytes say."""
    kind = extension(path)
    if kind in EXTENSIONS:
        return OTHER_EXTENSION
    if kind in VIDEO_EXTENSIONS:
        return f"it is a video, whose sound --ext {kind} takes"
    if kind in (*_ARCHIVES, "parquet", "arrow", *LIST_EXTENSIONS) and is_pointer(Path(path)):
        return f"it is {POINTER}"
    if kind in _ARCHIVES:
        return "it is an archive. Unpack it, if it holds recordings or transcripts"
    return "it is a data set of its own. Give it as the source" if kind in ("parquet", "arrow") else otherwise


def account_for(
    listing: Listing,
    root: Path,
    unread: list[str],
    index: AudioIndex,
    recordings: int,
    options: Options,
    is_asked: bool,
) -> None:
    """Name the files that were not read. Stop, rather than write no labels, if the recordings seem to have some."""
    by_ending: dict[str, list[str]] = defaultdict(list)
    reasons: LeftOut = defaultdict(list)
    for path in unread:
        kind, name = extension(path), os.path.basename(path)
        match = None if kind in EXTENSIONS or options.no_labels else match_by_name(path, index)
        if options.no_labels and kind in (*TIMED, *PLAIN):
            reasons["--no-labels reads no transcript"].append(path)
        elif match and kind in NOT_READ:
            reasons[f"it looks like a transcript, in a format that is not read: {NOT_READ[kind]}"].append(path)
        elif options.cuts and kind in TIMED and not is_asked:
            reasons["all the speech is cut, unlabelled, unless --tier names annotations"].append(path)
        elif match:
            by_ending[match.ending].append(path)
        elif kind in (*TIMED, "lab") or (options.text_ending and name.lower().endswith(options.text_ending)):
            reasons[NO_RECORDING].append(path)
        elif kind in (*LIST_EXTENSIONS, *WORKBOOKS, "xls", "ods") and not re.match("(?i)readme|licen[cs]e", name):
            is_text = kind == "txt" and role_of(name) != OTHER and "\n" not in _first_words(path)
            reasons[reason_for(path, NO_RECORDING if is_text else _TABLE)].append(path)
        else:
            reasons[reason_for(path)].append(path)
    for ending, paths in sorted(by_ending.items()):
        words = (
            next(filter(None, map(_first_words, paths[:3])), "")
            if role_of(ending, abbreviations=False) != OTHER
            else ""
        )
        advice = (
            f"it looks like a transcript ({words[:40]!r}), which --text-ext {shlex.quote(ending.lstrip('.'))} reads"
        )
        for path in paths:
            reasons[advice if words else reason_for(path)].append(path)
    for reason, paths in reasons.items():
        listing.left_out[reason] += (path.removeprefix(os.path.join(root, "")) for path in paths)
    if not options.no_labels and not any(entry.text for entry in listing.entries):
        _refuse_to_end_unlabelled(listing, recordings, options, is_asked)


def _refuse_to_end_unlabelled(listing: Listing, recordings: int, options: Options, is_asked: bool) -> None:
    left_out = listing.left_out
    passed_over = {
        x: names for x, names in left_out.items() if x.startswith("it looks like a transcript") or x == UNUSABLE
    }
    files = sum(map(len, passed_over.values())) - sum(
        x.lower().endswith(".txt") for x in left_out.get(NO_RECORDING, ())
    )
    if is_asked or (recordings and not options.cuts and (listing.has_unread_list or 10 * files >= recordings)):
        lines = [f"\n  {some(names, 3)}: {reason}" for reason, names in (passed_over or left_out).items()]
        asked = f" with --text-ext {options.text_ext}" if options.text_ext else " for --tier" if options.tier else ""
        advice = "--no-labels lists the recordings alone."
        raise UserError(f"no transcript in {options.source} was read{asked}. {advice}{''.join(lines)}")
    if recordings and not options.cuts and (names := next(iter(passed_over.values()), left_out.get(_TABLE))):
        say(f"No transcript was read, so this writes no labels. The summary says what would read {names[0]}.")


def _first_words(path: str) -> str:
    """Return the start of a file that reads as speech, and nothing for settings, numbers or bytes."""
    text = ""
    with suppress(UserError, OSError):
        if os.path.isfile(path) and os.path.getsize(path) < _LARGEST_TRANSCRIPT:
            content = read_transcript(Path(path))
            if isinstance(content, Document):
                return next((x.text for tier in content.tiers for x in tier.filled), "")
            text = content[:1000]
    signs = len(re.findall(r"[\d={}<>/\\_\x00-\x08]", text))
    return (
        text
        if re.search(r"[^\W\d_]{2}", text) and 5 * signs < len(text) and not re.match(r"\w+: .*\n\w+: ", text)
        else ""
    )
