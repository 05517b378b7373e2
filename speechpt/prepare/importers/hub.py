"""Recognise what a clone of a Hugging Face repository holds: pointers in place of files, and configs."""

import itertools
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from speechpt.data.split_names import SPLITS
from speechpt.errors import UserError
from speechpt.util.console import some

POINTER = "a Git LFS pointer, and not the file itself. Run `git lfs install` and `git lfs pull` in its repository"
# What a path has before the name of its split, or else before its number among the shards, or else its folder.
_BEFORE_THE_SPLIT = re.compile(rf"(.*?)(?<![a-z])(?:{'|'.join(SPLITS)})(?![a-z])|(.*-)\d+-of-\d|(.*/)?", re.IGNORECASE)


def is_pointer(path: Path) -> bool:
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size < 1024:
            return path.read_bytes().startswith(b"version https://git-lfs")
    return False


def refuse_pointer(path: Path) -> None:
    if is_pointer(path):
        raise UserError(f"{path} is {POINTER}.")


def describe_configs(names: Iterable[str]) -> str:
    """Say so if these files, by their paths from the source, belong to several configs, such as languages."""
    matches = [match for name in names if (match := _BEFORE_THE_SPLIT.match(name))]
    starts = [x[1] for x in matches if x[1] is not None] or [x[2] or x[3] or "" for x in matches]
    paths = [
        [x for x in re.findall("[^/]+/?", start) if not re.match(r"\d+/|(?!language=)\w+=", x)] for start in starts
    ]
    levels = (sorted(set(level) - {""}) for level in itertools.zip_longest(*paths, fillvalue=""))
    if not (configs := next((level for level in levels if len(level) > 1), None)):
        return ""
    return (
        f"has {len(configs)} configs or languages: {some([x.strip('/_-.') for x in configs], 10)}. To take one, add "
        f"--path-must-contain /{configs[0]}."
    )
