"""The files that commands write, one for each recording, in folders that mirror the recordings'."""

import itertools
import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from speechpt.audio.clips import Clip
from speechpt.errors import without_secrets
from speechpt.inference.inputs import Inputs
from speechpt.util.console import say
from speechpt.util.ledger import Written, digest_of
from speechpt.util.outputs import Outputs, check_destination, fitted_name
from speechpt.util.paths import Place


class ResultFiles:
    """A result is `<stem><suffix>`, or `<stem>-2<suffix>` and so on if that is another recording's or a person's.

    Its name is chosen when it is whole, under the folder's lock, so several commands can share a destination.
    """

    def __init__(
        self, inputs: Inputs, audio: list[str], dest: Path, suffix: str, method: object, keep: Iterable[Path] = ()
    ) -> None:
        """`audio` has each row's digest, and `method` all else that a result depends on. Files in `keep` stay."""
        self._kept = set(map(os.path.realpath, keep))
        self._clips, self._audio, self._suffix = inputs.clips, audio, suffix
        self._method = digest_of(method)
        self._folders = [dest / _subfolder(clip, inputs.root) for clip in inputs.clips]
        self._outputs = cache(lambda folder: Outputs(Place(str(folder))))
        self._plain: dict[Path, set[str]] = defaultdict(set)  # so that no numbered name takes a recording's own
        self._owners: dict[tuple[Path, str], str] = {}  # the recording that this command has given each name to
        for folder, clip in zip(self._folders, inputs.clips, strict=True):
            self._plain[folder].add(fitted_name(_stem(clip), suffix).casefold())  # some disks ignore case
        for folder in self._plain:
            check_destination(Place(str(folder)), "--dest")
            if folder.exists():
                with self._outputs(folder).locked():  # which removes what a kill left
                    pass

    def folder(self, row: int) -> Path:
        return self._folders[row]

    def finished(self, row: int) -> Path | None:
        """Return the file that has this audio's result by this method, with any corrections that a person made."""
        wanted = self._facts(row, "")
        for name, written, _ in self._own_files(row):
            if (written.audio, written.method) == (wanted.audio, wanted.method):
                return self._take(row, name)
        return None

    def write(self, row: int, fill: Callable[[BinaryIO], bool]) -> Path:
        """Have `fill` write the result. If it returns False, for damaged audio, the next command makes it again."""
        outputs = self._outputs(self._folders[row])
        with outputs.staging() as staging:
            with (staged := staging / "result").open("wb") as file:
                is_intact = fill(file)
            with outputs.locked():
                name = next((name for name, _, untouched in self._own_files(row) if untouched), "") or self._free(row)
                facts = self._facts(row, name)
                outputs.put(staged, facts if is_intact else facts._replace(method=""))
        return self._take(row, name)

    def _facts(self, row: int, name: str) -> Written:
        clip = self._clips[row]
        path = {".json": clip.name, ".eaf": _source(clip)}.get(self._suffix)  # as these files have it
        method = digest_of(self._method, path) if path else self._method
        by_model = self._suffix not in (".npy", ".eaf", ".TextGrid")  # the last two mark each draft themselves
        return Written(name, "", digest_of(_source(clip)), self._audio[row], method, by_model)

    def _names(self, row: int) -> Iterator[str]:
        """Yield the names that the row may have."""
        folder, clip = self._folders[row], self._clips[row]
        for number in itertools.count(1):
            name = fitted_name(_stem(clip), self._suffix if number == 1 else f"-{number}{self._suffix}")
            is_reserved = number > 1 and name.casefold() in self._plain[folder]
            if not is_reserved and self._owners.get((folder, name.casefold()), _source(clip)) == _source(clip):
                yield name

    def _own_files(self, row: int) -> Iterator[tuple[str, Written, bool]]:
        """Yield the files that were made from this path or this audio, and whether each is as it was written."""
        folder, own = self._folders[row], self._facts(row, "")
        ledger = self._outputs(folder).ledger
        for name in itertools.takewhile(lambda x: ledger.latest(x) or ledger.is_taken(x), self._names(row)):
            latest = ledger.latest(name)
            if (
                latest
                and (latest.recording == own.recording or latest.audio == own.audio)
                and (folder / name).is_file()
                and not (self._kept and os.path.realpath(folder / name) in self._kept)
            ):
                untouched = ledger.untouched(name)
                yield name, untouched or latest, bool(untouched)

    def _free(self, row: int) -> str:
        """Return the first name that no file has. Format 2's result of this path gives way, and is kept as `.old1`."""
        folder, clip = self._folders[row], self._clips[row]
        ledger = self._outputs(folder).ledger

        def is_free(name: str) -> bool:
            is_released = ledger.released_sources.get(name) == _source(clip) and not ledger.latest(name)
            return is_released or not ledger.is_taken(name)

        name = next(filter(is_free, self._names(row)))
        if name != (plain := fitted_name(_stem(clip), self._suffix)):
            say(f"{folder / plain} is another recording's, or a person's work, so {clip.name} goes to {name}.")
        return name

    def _take(self, row: int, name: str) -> Path:
        self._owners[self._folders[row], name.casefold()] = _source(self._clips[row])
        return self._folders[row] / name


def _source(clip: Clip) -> str:
    return without_secrets(clip.name) if "://" in clip.file else os.path.abspath(clip.name)


def _subfolder(clip: Clip, root: str | None) -> str:
    folder = posixpath.dirname((clip.file if "://" in clip.file else os.path.abspath(clip.file)).replace(os.sep, "/"))
    root = (root if root is None or "://" in root else os.path.normpath(root or "/").replace(os.sep, "/")) or None
    if root is None or not f"{folder}/".startswith(f"{root.rstrip('/')}/"):
        return ""
    return "/".join(part for part in folder[len(root) :].split("/") if part not in ("", ".", ".."))


def _stem(clip: Clip) -> str:
    """Return the file's stem, with a packed clip's offset, a segment's first sample and a channel's number."""
    numbers = (clip.member and clip.member[0], clip.start, clip.channel)
    return "_".join([Path(without_secrets(clip.file)).stem, *(str(x) for x in numbers if x is not None)])


def write_features(out: BinaryIO, parts: Iterable[np.ndarray], width: int) -> None:
    """Write [frames, width]. The header is rewritten last: numpy pads it so that `frames` can grow."""
    header = {"descr": "<f4", "fortran_order": False}
    np.lib.format.write_array_header_1_0(out, header | {"shape": (0, width)})
    frames = 0
    for part in parts:
        out.write(part.astype("<f4", copy=False).tobytes())
        frames += len(part)
    out.seek(0)
    np.lib.format.write_array_header_1_0(out, header | {"shape": (frames, width)})
