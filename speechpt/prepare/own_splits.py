"""Keep a corpus's own splits, so that its test data never reaches train unannounced."""

import os
from collections import Counter
from functools import cache
from pathlib import Path

from speechpt.data.split_names import HELD_OUT, UNASSIGNED, split_in_path, split_named
from speechpt.prepare.importers.listing import Listing
from speechpt.prepare.inputs import name_under
from speechpt.prepare.options import Options, absolute
from speechpt.util.console import count, say


def settle_own_splits(root: Path, listing: Listing, options: Options) -> None:
    """Take splits from the folders if the list gave none, and decide about the clips that have none."""
    if not any(entry.split for entry in listing.entries):
        _take_from_folders(root, listing, options)
    sizes = Counter(entry.split for entry in listing.entries)
    if options.split:
        if options.split.startswith("train") and (held := sum(sizes[split] for split in HELD_OUT)):
            say(
                f"Warning: --split {options.split} takes {count(held, 'clip')} of the corpus's valid and test data too."
            )
    elif sizes["train"] and any(sizes[split] for split in HELD_OUT):
        lacking = [name_under(root, entry.path) for entry in listing.entries if entry.split == UNASSIGNED]
        if lacking:
            listing.left_out["the corpus has splits, and it is in none of them"] += lacking
        listing.entries = [entry for entry in listing.entries if entry.split != UNASSIGNED]
    elif sizes[UNASSIGNED]:
        say(f"Putting {count(sizes[UNASSIGNED], 'clip')} with no split in train.")
        listing.entries = [x._replace(split="train") if x.split == UNASSIGNED else x for x in listing.entries]


def _take_from_folders(root: Path, listing: Listing, options: Options) -> None:
    split_of = cache(lambda folder: split_in_path(folder.split("/")))
    splits = [split_of(os.path.dirname(name_under(root, entry.path))) for entry in listing.entries]
    if len(set(splits)) > 1 and not set(splits).isdisjoint(HELD_OUT):
        say(f"Taking the splits from the names of the folders in {root}.")
        listing.entries = [x._replace(split=y or UNASSIGNED) for x, y in zip(listing.entries, splits, strict=True)]
    elif (
        not options.split
        and (named := next(iter(splits), None) or split_named(absolute(options.source).name)) in HELD_OUT
    ):
        say(f"Warning: {options.source} is named like {named} data, but goes into train. Did you mean --split {named}?")
