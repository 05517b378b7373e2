"""Parse times as people write them."""

import re
from collections.abc import Sequence

from speechpt.errors import UserError

MAX_SECONDS = 1e7  # 115 days
_TIME = re.compile(
    r"(?:\+|-(?=0\.0+$))?"  # rounding leaves -0.000
    r"(?:(?:(\d{1,4}):)?(\d{1,4}):)?((?:\d{1,20}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE][-+]?\d{1,3})?)"
)


def seconds_or_none(text: str) -> float | None:
    """Parse `62.5`, `62,5`, `1:02.5` or `0:01:02.5`."""
    if match := _TIME.fullmatch(text.replace(",", ".").replace("\uff0e", ".")):
        hours, minutes, rest = (float(part or 0) for part in match.groups())
        total = 3600 * hours + 60 * minutes + rest
        if total <= MAX_SECONDS and (match[2] is None or rest < 60):
            return total
    return None


def lengths_of(starts: Sequence[str], ends: Sequence[str]) -> list[float]:
    """Return the seconds from each start to its end, where both can be read."""
    times = zip(map(seconds_or_none, starts), map(seconds_or_none, ends), strict=True)
    return [end - start for start, end in times if start is not None and end is not None]


def seconds(text: str, where: str) -> float:
    if (total := seconds_or_none(text)) is not None:
        return total
    raise UserError(
        f"{where}: {text[:40]!r} is not a time. Write seconds from 0 to {MAX_SECONDS:.0f}, with no thousands "
        "separator, or h:mm:ss.s."
    )


def span(where: str, start: str, end: str, duration: str = "") -> tuple[float, float | None]:
    """Parse a start and an end. An empty start is 0. The end is None if it is -1, or if nothing gives it."""
    first = seconds(start or "0", where)
    length = seconds(duration, where) if duration else None
    if not end or re.fullmatch(r"-1([.,]0*)?", end):
        return first, None if length is None else round(first + length, 9)
    last = seconds(end, where)
    if last < first:
        raise UserError(f"{where}: the end, {end}, is before the start, {start}. Correct the times.")
    if length is not None and last - first > length + 1:  # SpeechBrain counts its start and stop in samples
        raise UserError(f"{where}: {start} to {end} is more than the duration, {duration}. Give all times in seconds.")
    return first, last
