"""What a damaged or cut-off recording lacks, and whether that is enough to lose words."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

SHORT_WORD = 0.3  # seconds
_MOST_OF_A_CLIP = 0.25


class Hole(NamedTuple):
    """A stretch of a file that could not be decoded."""

    at: float  # seconds into the decoded audio
    seconds: float
    shifts: bool  # what follows comes early, as in MP3 and raw AAC, which have no timestamps. Otherwise it is silence.
    is_cut: bool = False  # the file ends here


def lost_between(holes: Iterable[Hole], start: float, end: float) -> float:
    """Return the seconds of audio that the holes take from a span."""
    return sum(
        hole.seconds * (start <= hole.at <= end)
        if hole.shifts
        else max(0.0, min(end, hole.at + hole.seconds) - max(start, hole.at))
        for hole in holes
    )


def early_by(holes: Iterable[Hole], time: float) -> float:
    """Return the seconds by which the audio at this time comes too early."""
    return sum(hole.seconds for hole in holes if hole.shifts and hole.at <= time)


def loses_words(missing: float, seconds: float) -> bool:
    """Return whether a clip of this length, which lacks `missing` seconds, no longer matches its transcript."""
    return missing > min(SHORT_WORD, _MOST_OF_A_CLIP * seconds)


def describe_holes(holes: Sequence[Hole]) -> str:
    if holes[0].is_cut:
        return f"it is cut off, and lacks {amount(holes[0].seconds)}"
    late = ", so later times are early" if any(hole.shifts for hole in holes) else ""
    return f"it is damaged at {holes[0].at:,.1f} s, and lacks {amount(sum(hole.seconds for hole in holes))}{late}"


def amount(seconds: float) -> str:
    """Format a missing stretch, as in `30 ms`. It is infinite where the file does not say how much it lacks."""
    if seconds == float("inf"):
        return "an unknown length"
    return f"{1000 * seconds:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"
