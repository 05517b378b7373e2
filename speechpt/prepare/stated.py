"""Compare what a list says about a recording with the recording, so that no transcript gets other audio."""

import math

from speechpt.audio.clips import Clip
from speechpt.audio.reading import AudioInfo
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.errors import UserError
from speechpt.prepare.importers.listing import Entry, Listing
from speechpt.prepare.importers.notation import join_lines

OUTSIDE = "its times are not within the recording"
_SAME_LENGTH = 0.06  # seconds by which rounded times and a codec's padding can differ
_LONGEST_WHOLE = 30  # seconds
_MOST_OUTSIDE = 0.25  # of a table's files


class Contradicted(Exception):
    """The message says why an entry is left out."""


def fit_to_recording(entry: Entry, info: AudioInfo, alone: bool) -> Entry:
    """Return the entry with times that count in its own file. `alone` says that no other entry has that file."""
    length = info.samples / SAMPLE_RATE
    stated = entry.stated
    if stated.rate not in (None, info.rate) or stated.channels not in (None, info.channels):
        raise Contradicted("its pipe overrules the rate or the channels of the file's header")
    if stated.extent and entry.end and abs(stated.extent[1] - stated.extent[0] - length) <= _SAME_LENGTH:
        first = stated.extent[0]  # Praat keeps the times of a part that was extracted
        return entry._replace(start=max((entry.start or 0) - first, 0), end=entry.end - first)
    is_a_row = not entry.place or Clip.named(entry.path, 0).member  # of a table, and no annotation
    if alone and is_a_row and entry.start and entry.end and abs(entry.end - entry.start - length) <= _SAME_LENGTH:
        return entry._replace(start=None, end=None)  # already cut: the times are those of its source
    if not stated.seconds:
        return entry
    rounding = 1.0 if stated.seconds.is_integer() else 0.5
    per_second = (1, 1000, info.rate, SAMPLE_RATE)  # a duration may count milliseconds or samples
    if any(math.isclose(stated.seconds / unit, length, rel_tol=0.02, abs_tol=rounding) for unit in per_second):
        return entry
    if stated.may_be_longer and stated.seconds < length:
        return entry._replace(start=0.0, end=stated.seconds)
    raise Contradicted("its duration is not its file's. If each row is a whole file, add --columns duration=")


def as_one_if_short(entries: list[Entry], info: AudioInfo) -> list[Entry]:
    """Make the timed lines of a plain text one transcript, if they fill a recording that is short enough for a clip."""
    length = info.samples / SAMPLE_RATE
    if length > _LONGEST_WHOLE or not all(entry.stated.may_be_whole and not entry.doubt for entry in entries):
        return entries
    if sum((entry.end or 0) - (entry.start or 0) for entry in entries) < 0.75 * length:
        return entries
    text = join_lines(entry.text or "" for entry in sorted(entries, key=lambda entry: entry.start or 0))
    speaker = entries[0].speaker if len({entry.speaker for entry in entries}) == 1 else None
    return [entries[0]._replace(start=None, end=None, text=text, speaker=speaker)]


def refuse_times_of_another_recording(listing: Listing, outside: list[str]) -> None:
    """Refuse a table with a file for each row if many rows' times are outside their files: the rest fit by chance."""
    rows, files = len(listing.entries), len({entry.path for entry in listing.entries})
    if listing.from_table and len(outside) > _MOST_OUTSIDE * rows and rows in (files, len(outside)):
        raise UserError(
            f"the times of {len(outside):,} of the {rows:,} rows are not within their files, such as {outside[0]}. "
            "They may be places in the recordings that the files were cut from. If each row is a whole file, add "
            "--columns start=. If they are milliseconds, add --columns start=NAME:ms,end=NAME:ms."
        )
