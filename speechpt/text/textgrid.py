"""Write Praat's TextGrids, in the long text form."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

from speechpt.text.decoding import Word
from speechpt.text.drafts import CONFIDENCE, WORD_CONFIDENCE, WORDS, mark_of, marks_tier
from speechpt.text.timed import Line, TimedText


class Interval(NamedTuple):
    """A stretch of a tier, or with no `end` a point. Its text is as Praat stores it."""

    start: float  # seconds
    end: float | None
    text: str


class GridTier(NamedTuple):
    name: str
    start: float
    end: float
    items: list[Interval]
    has_points: bool = False


class Grid(NamedTuple):
    start: float
    end: float
    tiers: list[GridTier]


def textgrid(text: TimedText, tier: str) -> str:
    def tier_of(name: str, labels: Iterable[tuple[Line | Word, str]]) -> GridTier:
        spans = ((*text.milliseconds(item), label) for item, label in labels)
        intervals = (Interval(start / 1000, end / 1000, escaped(label)) for start, end, label in spans)
        return interval_tier(escaped(name), 0, duration, intervals)

    duration = max(round(text.duration, 3), 0.001)
    words = [word for line in text.lines for word in line.words]
    tiers = [
        tier_of(tier, ((line, line.text) for line in text.lines)),
        tier_of(WORDS, ((word, word.text) for word in words)),
        tier_of(CONFIDENCE, ((line, f"{line.score:.2f}") for line in text.lines if line.text)),
        tier_of(WORD_CONFIDENCE, ((word, f"{word.confidence:.2f}") for word in words)),
        tier_of(marks_tier(tier), ((line, mark_of(line.text)) for line in text.lines if line.is_draft)),
    ]
    return format_grid(Grid(0, duration, tiers))


def escaped(text: str) -> str:
    """Praat takes a backslash as the start of a special sign."""
    return text.replace("\\", "\\bs")


def interval_tier(name: str, start: float, end: float, intervals: Iterable[Interval]) -> GridTier:
    """Return a tier with these intervals, which are in order, and empty ones between them. None has no length."""
    items, time = [], start
    for first, last, label in intervals:
        first, last = max(first, time), min(last or 0, end)
        if first < last:
            items += [Interval(time, first, "")] * (time < first) + [Interval(first, last, label)]
            time = last
    return GridTier(name, start, end, items + [Interval(time, end, "")] * (time < end))


def format_grid(grid: Grid) -> str:
    return "".join(f"{line}\n" for line in _lines(grid))


def _lines(grid: Grid) -> Iterator[str]:
    yield from ('File type = "ooTextFile"', 'Object class = "TextGrid"', "")
    yield from (f"xmin = {_number(grid.start)} ", f"xmax = {_number(grid.end)} ")
    yield from ("tiers? <exists> ", f"size = {len(grid.tiers)} ", "item []: ")
    for number, tier in enumerate(grid.tiers, 1):
        kind, parts = ("TextTier", "points") if tier.has_points else ("IntervalTier", "intervals")
        yield f"    item [{number}]:"
        fields = {"class": _quoted(kind), "name": _quoted(tier.name), "xmin": _number(tier.start)}
        fields |= {"xmax": _number(tier.end), f"{parts}: size": str(len(tier.items))}
        yield from (f"        {name} = {value} " for name, value in fields.items())
        for index, (start, end, text) in enumerate(tier.items, 1):
            yield f"        {parts} [{index}]:"
            if end is None:
                fields = {"number": _number(start), "mark": _quoted(text)}
            else:
                fields = {"xmin": _number(start), "xmax": _number(end), "text": _quoted(text)}
            yield from (f"            {name} = {value} " for name, value in fields.items())


def _number(seconds: float) -> str:
    """Write all digits and no exponent, which some readers do not know."""
    return format(Decimal(repr(float(seconds))), "f").removesuffix(".0")


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
