"""Find the files under a folder."""

import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

LeftOut = dict[str, list[str]]  # names by reason


class Found(NamedTuple):
    """The files under a folder, as sorted relative paths."""

    audio: list[str]
    others: list[str]
    left_out: LeftOut


def find_files(root: Path, extensions: frozenset[str]) -> Found:
    """List every file that is not hidden. Follow links, except to a folder already listed or above `root`."""
    found = Found([], [], defaultdict(list))
    seen = {str(parent) for parent in root.resolve().parents}

    def note_error(error: OSError) -> None:
        found.left_out[f"the folder cannot be listed ({error.strerror})"].append(os.path.relpath(error.filename, root))

    tops = [str(root)]
    for top in tops:  # links come last, so that a folder is listed under its own name
        for folder, folders, files in os.walk(top, onerror=note_error):
            if (real := os.path.realpath(folder)) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
            tops += filter(os.path.islink, (os.path.join(folder, name) for name in folders))
            prefix = "" if folder == str(root) else f"{Path(folder).relative_to(root).as_posix()}/"
            for name in files:
                if not name.startswith("."):
                    (found.audio if extension(name) in extensions else found.others).append(prefix + name)
    found.audio.sort()
    found.others.sort()
    return found


def extension(name: str) -> str:
    return os.path.splitext(name)[1][1:].lower()
