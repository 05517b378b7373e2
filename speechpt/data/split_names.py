"""Recognise the names that corpora give their splits."""

import re

HELD_OUT = ("valid", "test")
UNASSIGNED = "unassigned"  # the split of a clip that has none, in a corpus whose other clips do
SPLITS = dict.fromkeys(("train", "training"), "train")
SPLITS |= dict.fromkeys(("valid", "validation", "val", "dev", "devel", "development"), "valid")
SPLITS |= dict.fromkeys(("test", "testing", "eval", "evaluation"), "test")


def split_named(name: str) -> str | None:
    """Return the split that `Test`, `dev-clean`, `train_nodup` or `eval2000` stands for. `train_dev` is valid."""
    words = re.findall("[a-z ]+", re.sub(r" ?(set|data)\b", "", name.lower()))
    return next((SPLITS[word.strip()] for word in reversed(words) if word.strip() in SPLITS), None)


def is_held_out(name: str) -> bool:
    return split_named(name) in HELD_OUT


def split_in_path(folders: list[str]) -> str | None:
    """Return the split that a file's folders name. A folder that is held out counts wherever it is."""
    splits = list(filter(None, map(split_named, folders)))
    return next((split for split in splits if split != "train"), splits[0] if splits else None)
