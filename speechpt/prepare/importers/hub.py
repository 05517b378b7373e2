"""Recognise what a clone of a Hugging Face repository holds: pointers in place of files, and folders of configs."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from speechpt.data.split_names import split_named
from speechpt.errors import UserError
from speechpt.util.console import some

POINTER = "a Git LFS pointer, and not the file itself. Run `git lfs install` and `git lfs pull` in its repository"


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
    folders = [name.split("/")[:-1] for name in names]
    folders = [[x for x in parts if x != "data" and not re.match(r"\d+$|(?!language=)\w+=", x)] for parts in folders]
    while len({tuple(parts[:1]) for parts in folders}) == 1 and folders[0]:
        folders = [parts[1:] for parts in folders]
    configs = sorted({parts[0] for parts in folders if parts})
    if len(configs) < 2 or any(map(split_named, configs)):
        return ""
    return (
        f"has a folder for each of {len(configs)} configs or languages: {some(configs, 10)}. To take one, add "
        f"--path-must-contain /{configs[0]}/."
    )
