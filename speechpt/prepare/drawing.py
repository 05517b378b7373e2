"""Draw the valid and test splits from the clips that have no side yet."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import TaskConfig
from speechpt.prepare.groups import groups_of, keys_of
from speechpt.prepare.survey import Row
from speechpt.util.console import count, say, some

LEAST_SECONDS = {"valid": 300, "test": 600}  # by default
DEFAULT_SHARE = 0.01
MOST_SHARE = 0.25  # of a small corpus, for each split
FEWEST_GROUPS = {"speaker": 4, "folder": 4, "file": 2, "clip": 2}  # for `auto` to take a unit
# What whole groups may hold out beyond the wanted size: twice that size or this amount, but at most this share.
SPARE = 0.25, 2 * 3600  # seconds
SPARE_IF_ASKED = 0.1, 1000  # clips


class Draw(NamedTuple):
    sides: list[str]  # of each row
    unit: str
    drawn: dict[str, list[int]]  # by split: the rows of its new groups
    lacking: list[str]  # the splits that are smaller than wanted
    fits: bool  # the groups are small and many enough for the wanted sizes


def draw(
    rows: Sequence[Row], earlier: Sequence[str | None], shares: dict[str, float | None], units: Sequence[str], seed: int
) -> Draw:
    """Give every row a side, by the first of `units` that fits. A share of None stands for the default size."""
    for unit in units:
        if len(groups := groups_of(rows, unit)) == 1 and unit == units[-1]:
            groups = groups_of(rows, unit, joined=False)  # what then overlaps is left out of train
        result = _draw(rows, earlier, shares, unit, groups, seed)
        if result.fits:
            break
    return result


def describe(rows: Sequence[Row], result: Draw) -> None:
    """Say which groups were held out."""
    by_speaker = result.unit == "folder" and all(row.speaker for row in rows)
    noun = "speaker" if by_speaker else {"file": "recording"}.get(result.unit, result.unit)
    keys = keys_of(rows, result.unit)
    for split, drawn in result.drawn.items():
        held = sorted({str(keys[index]) for index in drawn})
        minutes = sum(rows[index].samples for index in drawn) / SAMPLE_RATE / 60
        names = f": {some(held)}" if noun in ("speaker", "folder") else ""
        say(f"Holding out {count(len(held), noun)} of {len(set(keys)):,} for {split}, {minutes:,.1f} minutes{names}.")
    if result.drawn and noun in ("recording", "clip"):
        say("Their speakers may be in train too, so the scores are for known voices.")


def _draw(
    rows: Sequence[Row],
    earlier: Sequence[str | None],
    shares: dict[str, float | None],
    unit: str,
    groups: list[list[int]],
    seed: int,
) -> Draw:
    sides = [side or "train" for side in earlier]
    new = []
    fits = len(groups) >= FEWEST_GROUPS[unit]
    for group in groups:
        known = {earlier[index] for index in group} - {None}
        fits &= len(known) < 2  # a narrower unit tells the side of this group's new clips
        if len(known) == 1:  # new clips join their group
            for index in group:
                sides[index] = str(next(iter(known)))
        elif not known and not all(rows[index].by_model for index in group):
            new.append(group)
    new = [new[index] for index in np.random.default_rng(seed).permutation(len(new))]
    in_train = sides.count("train")
    drawn: dict[str, list[int]] = {}
    lacking = []
    excess = 0.0  # of the spare share that has been used
    for split, share in shares.items():
        # A share that the user gives counts clips, and the default one seconds. A model's transcripts count nothing.
        sizes = [0 if row.by_model else 1 if share is not None else row.samples / SAMPLE_RATE for row in rows]
        total = sum(sizes)
        wanted = _default_size(split, total) if share is None else max(1, round(share * total))
        most, always = SPARE if share is None else SPARE_IF_ASKED
        spare = min(most * total, max(always, 2 * wanted))
        held: float = sum(size for size, side in zip(sizes, sides, strict=True) if side == split)
        before = held
        for group in _in_order(new, rows, sizes, wanted):
            size = sum(sizes[index] for index in group)
            if held >= wanted or (before and held + size > wanted + spare):
                break
            if len(group) < in_train:
                drawn.setdefault(split, []).extend(group)
                held += size
                in_train -= len(group)
                for index in group:
                    sides[index] = split
        new = [group for group in new if sides[group[0]] == "train"]
        excess += max(0, held - max(wanted, before)) / max(spare, 1e-9)
        if held < wanted:
            lacking.append(split)
    return Draw(sides, unit, drawn, lacking, fits and not lacking and excess <= 1)


def _default_size(split: str, seconds: float) -> float:
    return max(DEFAULT_SHARE * seconds, min(LEAST_SECONDS[split], MOST_SHARE * seconds))


def _in_order(groups: list[list[int]], rows: Sequence[Row], sizes: Sequence[float], wanted: float) -> list[list[int]]:
    """Return the groups in the order in which to hold them out: the large ones last."""
    size = {group[0]: sum(sizes[index] for index in group) for group in groups}
    order = sorted(groups, key=lambda group: size[group[0]] if size[group[0]] > 2 * wanted else 0)
    # Pretraining leaves short clips out, so give each split a group with a clip that is long enough.
    usable = [group for group in order if any(rows[index].samples >= TaskConfig.min_sample_size for index in group)]
    if len(usable) < 2:
        return order
    first, last = usable[0], usable[-1]
    return [first, *(group for group in order if group is not first and group is not last), last]
