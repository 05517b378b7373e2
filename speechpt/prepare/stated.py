"""Compare what a list says about a recording with the recording, so that no transcript gets other audio."""

import math

from speechpt.audio.reading import AudioInfo
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.errors import UserError
from speechpt.prepare.importers.listing import Entry, Listing

OUTSIDE = "its times are not within the recording"
_SAME_LENGTH = 0.06  # seconds by which rounded times and a codec's padding can differ
_MOST_OUTSIDE = 0.25  # of a table's files


class Contradicted(Exception):
    """The message says why an entry is left out."""


def fit_to_recording(entry: Entry, info: AudioInfo, alone: bool) -> Entry:
    """Return the entry with times that count in its own file. `alone` says that no other entry has that file."""
    length = info.samples / SAMPLE_RATE
    stated = entry.stated
    if stated.rate not in (None, info.rate) or stated.channels not in (None, info.channels):
        raise Contradicted("its pipe overrules the rate or the channels of the file's header")
    if alone and entry.end and abs(entry.end - (entry.start or 0) - length) <= _SAME_LENGTH and entry.start:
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


def refuse_times_of_another_recording(listing: Listing, outside: list[str]) -> None:
    """Refuse a table with a file for each row if many rows' times are outside their files: the rest fit by chance."""
    files = len({entry.path for entry in listing.entries})
    if listing.from_table and files == len(listing.entries) and len(outside) > _MOST_OUTSIDE * files:
        raise UserError(
            f"the times of {len(outside):,} of the {files:,} rows are not within their files, such as {outside[0]}. "
            "They may be places in the recordings that the files were cut from. If each row is a whole file, add "
            "--columns start=. If they are milliseconds, add --columns start=NAME:ms,end=NAME:ms."
        )
