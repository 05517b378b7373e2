"""Find the recording that a list, a transcript's name or a link stands for."""

import itertools
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from speechpt.audio.clips import EXTENSIONS, VIDEO_EXTENSIONS
from speechpt.audio.scan import extension, find_files
from speechpt.errors import UserError
from speechpt.prepare.importers.listing import Entry
from speechpt.util.console import say

MEDIA = EXTENSIONS | VIDEO_EXTENSIONS
_VIDEO = VIDEO_EXTENSIONS | {"mp4", "mov", "mkv", "webm"}
_SAMPLE = 50  # how many of a list's files to look for
_OPTIONAL = re.compile(r"^0+(?=\d+$)|_mic\d$")  # a spreadsheet drops leading zeros, and VCTK's texts the microphone
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class AudioNotFound(UserError):
    """No folder holds the files of a list."""


def stem_of(path: str) -> str:
    """Return a recording's name without its folders and extension, in one case and Unicode form."""
    name = os.path.basename(path)
    return folded(name.rpartition(".")[0] if extension(name) in MEDIA else name)


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


class AudioIndex:
    """Finds recordings by their names, in any case and format. All paths are absolute."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_stem: dict[str, dict[str, list[str]]] = defaultdict(dict)  # and then by folder
        folders = set()
        for path in paths:
            folders.add(folder := os.path.dirname(path))
            for name in {
                stem := stem_of(path),
                _OPTIONAL.sub("", stem),
                re.sub("[ .,()]", "_", stem),
            }:  # as Praat saves
                self._by_stem[name].setdefault(folder, []).append(path)
        self._folders_through: dict[str, list[str]] = defaultdict(list)  # by each name in their path
        for folder in folders:
            for name in folder.split(os.sep):
                self._folders_through[name].append(folder)

    def _namesakes(self, path: str) -> dict[str, list[str]]:
        return self._by_stem.get(stem_of(path)) or self._by_stem.get(folded(os.path.basename(path)), {})

    def formats_of(self, path: str) -> list[str]:
        """Return the recordings of this name in this folder."""
        return self._namesakes(path).get(os.path.dirname(path), [])

    def at(self, path: str) -> str | None:
        """Return the recording at this path, or else that of the same name there: a WAV first, and a video last."""

        def rank(x: str) -> tuple:
            return x != path, not x.startswith(f"{path}."), extension(x) != "wav", extension(x) in _VIDEO, x

        return min(self.formats_of(path), key=rank, default=None)

    def near(self, path: str) -> str | None:
        """Return the recording of this name in another folder, if just one fits the names of the path's folders.

        A path through `anna/` never finds `bo/1.wav` if `anna` is the name of a folder of recordings too.
        """
        if not (namesakes := self._namesakes(path)):
            return None
        folder, name = os.path.split(path)
        needed = self._folders_through.keys() & set(folder.split(os.sep))
        places: list[Collection[str]] = [namesakes, *(self._folders_through[x] for x in needed)]
        fitting = (x for x in min(places, key=len) if x in namesakes and needed <= set(x.split(os.sep)))
        found = list(itertools.islice(fitting, 2))
        return self.at(os.path.join(found[0], name)) if len(found) == 1 else None

    def find(self, path: str) -> str | None:
        return self.at(path) or self.near(path)


class Finder:
    """Finds the files that the list `source` names. With an `index`, it looks only there."""

    def __init__(self, source: Path, audio_root: Path | None, index: AudioIndex | None = None) -> None:
        self._source, self._audio_root, self._index = source, audio_root, index
        self._base = audio_root or source.parent
        self._folders: dict[str, AudioIndex] = {}

    def best(self, columns: Sequence[Sequence[str]]) -> list[int]:
        """Return the indices of the columns that name the most recordings. Several name different ones."""
        samples = [_sample([_as_posix(cell) for cell in cells if 0 < len(cell) < 1000]) for cells in columns]
        for find in (self._in_one_folder, self._anywhere):
            if not any(found := [find(names) for names in samples]):
                continue
            scores = [
                (len(set(paths.values())), any(extension(name) in MEDIA for name in paths), not _counts_rows(cells))
                for paths, cells in zip(found, columns, strict=True)
            ]
            ties = {tuple(found[n].values()): n for n in reversed(range(len(found))) if scores[n] == max(scores)}
            return sorted(ties.values())
        return []

    def found(self, cells: Sequence[str]) -> set[str]:
        """Return those of the cells that name a recording."""
        paths = self._paths([_as_posix(cell) for cell in cells if 0 < len(cell) < 1000])
        return {cell for cell in cells if _as_posix(cell) in paths}

    def with_full_paths(self, entries: list[Entry]) -> list[Entry]:
        """A file that is missing gets the path that it would have."""
        names = [_as_posix(entry.path) for entry in entries]
        distinct = list(dict.fromkeys(names))
        root, prefix = self._root(_sample(distinct))
        paths = self._paths(distinct)
        if not paths and distinct:  # they may have an extension that no recording usually has
            root = next((x for x in self._roots if any(os.path.isfile(x / name) for name in _sample(distinct))), root)
            if not any(os.path.isfile(root / name) for name in _sample(distinct)):
                raise AudioNotFound(
                    f"{self._source} lists audio, such as {distinct[0][:200]!r}, that is not in {self._base}. "
                    "Give the folder where its paths start with --audio-root."
                )
        if prefix:
            say(f"{self._source}: finding the files of {prefix} in {root}.")
        usual = os.path.splitext(next(iter(paths.values()), ""))[1]
        lost = {name: name.removeprefix(prefix) + usual * (extension(name) not in MEDIA) for name in distinct}
        full = {name: paths.get(name) or _under(root, lost[name]) for name in distinct}
        return [entry._replace(path=full[name]) for name, entry in zip(names, entries, strict=True)]

    def _paths(self, names: list[str]) -> dict[str, str]:
        paths = self._in_one_folder(names)
        if paths and not self._index and (2 * len(paths) > len(names) or any("/" in name for name in names)):
            return paths
        elsewhere = self._anywhere([name for name in names if name not in paths])
        claims = Counter(
            {folded(os.path.splitext(name)[0]): path for name, path in (elsewhere | paths).items()}.values()
        )
        return {name: path for name, path in elsewhere.items() if claims[path] == 1} | paths

    def _in_one_folder(self, names: list[str]) -> dict[str, str]:
        root, prefix = self._root(_sample(names))
        return {name: path for name in names if (path := self._at(_under(root, name.removeprefix(prefix))))}

    def _anywhere(self, names: list[str]) -> dict[str, str]:
        folder = self._source.parent if self._index else self._base
        return {name: path for name in names if (path := self._everything.near(_under(folder, name.lstrip("/"))))}

    @cached_property
    def _everything(self) -> AudioIndex:
        return self._index or AudioIndex(str(self._base / x) for x in find_files(self._base, EXTENSIONS).audio)

    @cached_property
    def _roots(self) -> list[Path]:
        base, source = self._base, self._source
        if self._index:
            return [source.parent]
        roots = [base, base / "clips", base / "wavs", base / "audio", base / "audio" / source.stem, base / source.stem]
        beside = [base.parent / name for name in ("clips", "wavs", "wav", "audio")]
        roots = (
            [base / source.parent.name, *roots] if self._audio_root else [*roots, *base.parents, Path.cwd(), *beside]
        )
        return list(filter(os.path.isdir, roots)) or [base]

    def _root(self, sample: list[str]) -> tuple[Path, str]:
        """Return the folder that holds the most of the files, and the start of their paths that it replaces."""
        moved = [(self._base, prefix)] if (prefix := self._old_root(sample)) else []
        ways = [(root, "") for root in self._roots]
        first = bool(self._audio_root) and any(map(_ABSOLUTE.match, sample))
        best, most = ways[0], 0
        for root, prefix in moved + ways if first else ways + moved:
            paths = [_under(root, name.removeprefix(prefix)) for name in sample]
            if (score := sum(1 + (found == path) for path in paths if (found := self._at(path)))) > most:
                best, most = (root, prefix), score
            if most == 2 * len(sample):
                break
        return best

    def _old_root(self, names: list[str]) -> str:
        """Return the start of the paths that stands for another machine's folder, or a placeholder."""
        for name in names:
            for end in (at + 1 for at, letter in enumerate(name[:1000]) if letter == "/"):
                if os.path.isfile(os.path.join(self._base, name[end:].lstrip("/"))):
                    return name[:end]
        return ""

    def _at(self, path: str) -> str | None:
        if self._index:
            return self._index.at(path)
        if extension(path) in MEDIA and os.path.isfile(path):
            return path
        if (folder := os.path.dirname(path)) not in self._folders:
            self._folders[folder] = AudioIndex(recordings_in(folder))
        return self._folders[folder].at(path)


def recordings_in(folder: str) -> list[str]:
    with suppress(OSError, ValueError):
        return [os.path.join(folder, name) for name in os.listdir(folder) if extension(name) in EXTENSIONS]
    return []


def _counts_rows(cells: Sequence[str]) -> bool:
    numbers = list(filter(str.isdecimal, cells))
    return any(numbers == [str(n + first) for n in range(len(numbers))] for first in (0, 1)) and bool(numbers)


def _as_posix(name: str) -> str:
    name = name.replace("\\", "/")
    return os.path.expanduser(name) if name.startswith("~/") else name


def _under(folder: Path, name: str) -> str:
    return os.path.abspath(os.path.join(folder, name))


def _sample(names: list[str]) -> list[str]:
    return names[:: len(names) // _SAMPLE + 1]
