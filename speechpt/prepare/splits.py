"""Divide the rows into train and valid."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import TaskConfig
from speechpt.errors import UserError
from speechpt.prepare.options import UNITS, Options
from speechpt.prepare.survey import Row
from speechpt.util.console import count, say

SMALL_VALID = 300  # seconds


def choose_splits(
    rows: list[Row], options: Options, sides_of: Callable[[list[Row]], list[str | None]]
) -> dict[str, list[Row]]:
    """Return the rows by split. A corpus's own splits are kept, and a missing valid split is taken from train.

    `sides_of` gives the split that each row had in an earlier call, if it must stay there.
    """
    if options.split:
        return {options.split: rows}
    unit = options.valid_by
    splits: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        splits[row.split or "train"].append(row)
    if "valid" in splits:
        say("Keeping the corpus's own splits.")
        if unit != "clip":
            keys = list(zip(_keys(rows, unit), rows, strict=True))
            train, valid = ({key for key, row in keys if row.split == split} for split in ("train", "valid"))
            if shared := train & valid:
                say(f"Warning: its train and valid splits have {count(len(shared), unit)} in common.")
    elif "train" in splits and options.valid_percent:
        grown = _grown(splits["train"], sides_of(splits["train"]), options)
        splits |= grown or _train_and_valid(splits["train"], options.valid_percent, unit, options.seed)
    return dict(splits)


def warn_of_weak_splits(splits: dict[str, list[Row]], options: Options) -> None:
    if not options.split and "train" not in splits:
        say("Warning: this wrote no train split, because the corpus's own splits have none.")
    if "valid" not in splits:
        if not options.split:
            say("This wrote no valid split. Add one, or set dataset.disable_validation=true.")
    elif (seconds := sum(row.samples for row in splits["valid"]) / SAMPLE_RATE) < SMALL_VALID:
        say(
            f"Warning: valid has {count(len(splits['valid']), 'clip')} and {seconds:.0f} s, too little to choose a "
            f"checkpoint by. Hold out at least {SMALL_VALID // 60} minutes, for example with --valid-percent."
        )


def _grown(rows: list[Row], sides: list[str | None], options: Options) -> dict[str, list[Row]] | None:
    """Keep each earlier clip on its side, with the new clips of its group. Valid grows from new groups alone."""
    if not any(sides):
        return None
    keys = _keys(rows, options.valid_by)
    side_of = {key: side for key, side in zip(keys, sides, strict=True) if side}
    sizes = Counter(keys)
    lacking = max(1, round(options.valid_percent * len(rows))) - sum(sizes[x] for x in side_of if side_of[x] == "valid")
    new = [key for key in sizes if key not in side_of]
    has_valid = "valid" in sides
    for key in (new[index] for index in np.random.default_rng(options.seed).permutation(len(new))):
        side_of[key] = "train"
        if 2 * lacking >= sizes[key] or not has_valid:
            side_of[key] = "valid"
            lacking -= sizes[key]
            has_valid = True
    splits: dict[str, list[Row]] = {"train": [], "valid": []}
    for row, key, side in zip(rows, keys, sides, strict=True):
        splits[side or side_of[key]].append(row)
    if not all(splits.values()):
        return None
    say(f"Keeping {count(sum(map(bool, sides)), 'clip')} on the side that the destination already has them on.")
    return splits


def _train_and_valid(rows: list[Row], valid_share: float, unit: str, seed: int) -> dict[str, list[Row]]:
    """Hold out random groups of rows. Both splits keep the rows' order, and neither is empty."""
    if len(rows) == 1:
        say("Warning: the only file is in both splits, so validation will not measure unseen speech.")
        return {"train": rows, "valid": rows}
    groups = defaultdict(list)
    for index, key in enumerate(_keys(rows, unit)):
        groups[key].append(index)
    if len(groups) == 1:
        raise UserError(f"--valid-by {unit}: all the clips have one {unit}. Choose another of: {', '.join(UNITS)}.")
    members = list(groups.values())
    order = [members[index] for index in np.random.default_rng(seed).permutation(len(members))]
    wanted = max(1, round(valid_share * len(rows)))
    order.sort(key=lambda group: len(group) if len(group) > 2 * wanted else 0)  # large groups are held out last
    # Pretraining leaves short clips out, so give each split a group with a clip that is long enough.
    usable = [group for group in order if any(rows[index].samples >= TaskConfig.min_sample_size for index in group)]
    if len(usable) > 1:
        first, last = usable[0], usable[-1]
        order = [first, *(group for group in order if group is not first and group is not last), last]
    valid: set[int] = set()
    for group in order[:-1]:
        if len(valid) < wanted:
            valid.update(group)
    if unit in ("folder", "speaker"):
        held = sorted(key for key, group in groups.items() if group[0] in valid)
        names = ", ".join(held[:5]) + (", ..." if len(held) > 5 else "")
        share = len(valid) / len(rows)
        say(f"Holding out {count(len(held), unit)} of {len(groups):,}, {share:.0%} of the clips: {names}")
    return {
        "train": [row for index, row in enumerate(rows) if index not in valid],
        "valid": [rows[index] for index in sorted(valid)],
    }


def _keys(rows: list[Row], unit: str) -> list:
    """Return each row's group: rows with the same key stay in one split."""
    if unit == "clip":
        return list(range(len(rows)))
    if unit == "file":
        return [row.clip.recording for row in rows]
    if all(row.speaker for row in rows):  # a folder is only a stand-in for the speaker
        return [row.speaker for row in rows]
    if unit == "speaker":
        raise UserError("--valid-by speaker: the source does not name every clip's speaker. Try --valid-by folder.")
    # Take the highest folders that differ: a speaker's folder may have a subfolder for each chapter or day.
    folders = [posixpath.dirname(row.clip.file) for row in rows]
    depth = len(posixpath.commonpath([f"/{folder}" for folder in set(folders)]).rstrip("/").split("/"))
    return ["/".join(folder.split("/")[:depth]) or "." for folder in folders]
