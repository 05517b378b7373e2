"""Read a TextGrid with all that it holds, so that it can be written again. `textgrid.py` reads only labels."""

from collections import deque
from pathlib import Path

from speechpt.errors import UserError
from speechpt.prepare.importers.textgrid import INTERVALS, POINTS, read_items
from speechpt.text.textgrid import Grid, GridTier, Interval


def read_grid(path: Path) -> Grid:
    """Refuse a file of which a copy could lose anything."""
    items = read_items(path)
    if items and "chronological" in items[0].text:
        raise UserError(
            f"{path} is a chronological TextGrid, which cannot be filled. Open it in Praat, and choose Save as text "
            "file."
        )
    problem = UserError(f"{path} is not a whole TextGrid. Open it in Praat, and choose Save as text file.")
    tokens: deque[float | str] = deque()
    for item in items:
        is_end = item is items[-1] and not item.text  # numbers with no string after them, as of an empty tier
        if not (item.is_whole or is_end):
            raise problem
        if tokens or item.numbers:  # after the header
            tokens += [*item.numbers, *[item.text] * item.is_whole]

    def number() -> float:
        if not tokens or isinstance(value := tokens.popleft(), str):
            raise problem
        return value

    def string() -> str:
        if not tokens or not isinstance(value := tokens.popleft(), str):
            raise problem
        return value

    grid = Grid(number(), number(), [])
    size = number() if tokens and not isinstance(tokens[0], str) else None  # a binary file's is not passed on
    while tokens:
        if (kind := string()) not in (INTERVALS, POINTS):
            raise problem
        tier = GridTier(string(), number(), number(), [], kind == POINTS)
        for _ in range(int(min(number(), len(tokens) + 1))):
            tier.items.append(Interval(number(), None if tier.has_points else number(), string()))
        grid.tiers.append(tier)
    if size not in (None, len(grid.tiers)):
        raise problem
    return grid
