"""Find the files that a list names."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from speechpt.audio.clips import EXTENSIONS
from speechpt.audio.scan import find_files
from speechpt.errors import UserError
from speechpt.prepare.importers.listing import Entry
from speechpt.util.console import say

_SAMPLE = 50  # how many of a list's files to look for
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class AudioNotFound(UserError):
    """No folder holds the files of a list."""


def with_full_paths(entries: list[Entry], source: Path, audio_root: Path | None) -> list[Entry]:
    """Make the paths of the list `source` absolute."""
    names = [entry.path.replace("\\", "/") for entry in entries]
    names = [os.path.expanduser(name) if name.startswith("~/") else name for name in names]
    base = audio_root or source.parent
    absolute = [name for name in names if _ABSOLUTE.match(name)]
    lost = bool(absolute) and not any(map(os.path.isfile, _sample(absolute)))
    if audio_root or lost:
        if prefix := _old_root(absolute, base):
            say(f"{source}: finding the files of {prefix} in {base}.")
            names = [name.removeprefix(prefix) for name in names]
        elif lost and len(absolute) == len(names):
            raise _not_found(source, absolute[0], base)
    relative = [name for name in names if not os.path.isabs(name)]
    paths = _locate(relative, source, audio_root) if relative else {}
    return [x._replace(path=os.path.abspath(paths.get(name, name))) for name, x in zip(names, entries, strict=True)]


def by_unique_id(names: Sequence[str]) -> dict[str, str]:
    """Map each file's name, with and without its extension, to its path. Ids that several files share are omitted."""
    pairs = [(x, name) for name in names for x in (posixpath.basename(name), Path(name).stem)]
    times = Counter(key for key, _ in pairs)
    return {key: name for key, name in pairs if times[key] == 1}


def _sample(names: list[str]) -> list[str]:
    return names[:: len(names) // _SAMPLE + 1]


def _old_root(names: list[str], root: Path) -> str:
    """Return the start of the paths that `root` replaces: another machine's folder, or a placeholder."""
    for name in _sample(names):
        for end in (at + 1 for at, letter in enumerate(name[:1000]) if letter == "/"):
            if os.path.isfile(os.path.join(root, name[end:].lstrip("/"))):
                return name[:end]
    return ""


def _locate(names: list[str], source: Path, audio_root: Path | None) -> dict[str, str]:
    """Return the path of each relative name. Use the folder that holds the most of a sample of the files."""
    sample = _sample(names)
    base = audio_root or source.parent
    roots = [base, base / "clips", base / "wavs", base / "audio", base / "audio" / source.stem, base / source.stem]
    roots = [base / source.parent.name, *roots] if audio_root else [*roots, *base.parents, Path.cwd()]
    for extension in ("", ".wav", ".flac", ".mp3"):
        found = [sum(os.path.isfile(os.path.join(root, name + extension)) for name in sample) for root in roots]
        if any(found):
            root = roots[found.index(max(found))]
            return {name: os.path.join(root, name + extension) for name in names}
    if audio_root and (prefix := _old_root(names, audio_root)):
        return {name: os.path.join(base, name.removeprefix(prefix)) for name in names}
    if not any("/" in name for name in sample):  # ids, whose files may be in any subfolder
        files = by_unique_id(find_files(base, EXTENSIONS).audio)
        if not files.keys().isdisjoint(sample):
            return {name: os.path.join(base, files.get(name, name)) for name in names}
    raise _not_found(source, sample[0], base)


def _not_found(source: Path, name: str, base: Path) -> AudioNotFound:
    return AudioNotFound(
        f"{source} lists audio, such as {name[:200]!r}, that is not in {base}. "
        "Give the folder where its paths start with --audio-root."
    )
