"""The entries that an importer returns, and the search for their files. No importer opens the audio."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from speechpt.errors import UserError

_SAMPLE = 50  # how many of a list's files to look for


class Entry(NamedTuple):
    path: str  # absolute
    start: float | None = None  # seconds; None is the whole file
    end: float | None = None  # seconds; None is the file's end
    channel: int | None = None  # counted from 0; None mixes them down
    text: str | None = None  # as written
    speaker: str | None = None
    split: str | None = None  # the corpus's own: train, valid or test


@dataclass
class Listing:
    kind: str  # for messages, such as "a Kaldi folder"
    entries: list[Entry] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # names by reason


class AudioNotFound(UserError):
    """No folder holds the files of a list."""


def with_full_paths(entries: list[Entry], source: Path, audio_root: Path | None) -> list[Entry]:
    """Make the paths of the list `source` absolute."""
    names = [entry.path.replace("\\", "/") for entry in entries]
    names = [os.path.expanduser(name) if name.startswith("~/") else name for name in names]
    if audio_root:
        names = _strip_old_root(names, audio_root)
    relative = [name for name in names if not os.path.isabs(name)]
    root, extension = _best_root(relative, source, audio_root) if relative else ("", "")
    paths = (name if os.path.isabs(name) else os.path.join(root, name + extension) for name in names)
    return [entry._replace(path=os.path.abspath(path)) for path, entry in zip(paths, entries, strict=True)]


def _strip_old_root(names: list[str], root: Path) -> list[str]:
    """Make another machine's absolute paths relative, by removing the prefix that `root` replaces."""
    absolute = [name for name in names if name.startswith("/") or name[1:3] == ":/"]
    for name in absolute[:: len(absolute) // _SAMPLE + 1]:
        for end in (at + 1 for at, letter in enumerate(name[:1000]) if letter == "/"):
            if os.path.isfile(os.path.join(root, name[end:].lstrip("/"))):
                return [other.removeprefix(name[:end]) for other in names]
    return names


def _best_root(names: list[str], source: Path, audio_root: Path | None) -> tuple[str, str]:
    """Return the folder that holds the most of a sample of the files, and any extension that the list omits."""
    sample = names[:: len(names) // _SAMPLE + 1]
    base = audio_root or source.parent
    roots = [base, base / "clips", base / "wavs", base / "audio"]
    roots = [base / source.parent.name, *roots] if audio_root else [*roots, *base.parents, Path.cwd()]
    for extension in ("", ".wav", ".flac", ".mp3"):
        found = [sum(os.path.isfile(os.path.join(root, name + extension)) for name in sample) for root in roots]
        if any(found):
            return str(roots[found.index(max(found))]), extension
    raise AudioNotFound(
        f"{source} lists audio, such as {sample[0][:200]!r}, that is not in {base}. "
        "Give the folder where its paths start with --audio-root."
    )
