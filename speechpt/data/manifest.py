"""fairseq's manifest: the root folder on line 1, then `path<TAB>samples`."""

import hashlib
import itertools
import os
import re
import unicodedata
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from speechpt.audio.clips import Clip
from speechpt.audio.opening import place_of
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.data.manifest_text import parse_manifest
from speechpt.errors import UserError
from speechpt.util.paths import Place
from speechpt.util.text_files import read_lines

_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]|[A-Za-z0-9]+://")
_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
MODEL_LABELLED = "model_labelled.json"  # ends the name of the file that marks a split's transcripts as a model's
_TRIED = 32  # rows, spread over the manifest, that show whether a folder is the root


class Names:
    """The clips' names, compressed into one array that the loader's workers share. A list would be copied to each."""

    BLOCK = 128  # names that are compressed together

    def __init__(self, names: Iterator[str]) -> None:
        data = bytearray()
        ends = [0]
        digest = hashlib.sha256()
        while block := list(itertools.islice(names, self.BLOCK)):
            text = "\n".join([*block, ""]).encode()
            digest.update(text.replace(b"\\", b"/"))
            data += zlib.compress(text, 1)
            ends.append(len(data))
        self._data = np.frombuffer(data, np.uint8)
        self._ends = np.array(ends)
        self.digest = digest.digest()

    def __getitem__(self, index: int) -> str:
        block, row = divmod(int(index), self.BLOCK)
        compressed = self._data[self._ends[block] : self._ends[block + 1]]
        return zlib.decompress(compressed.data).split(b"\n")[row].decode()

    def __iter__(self) -> Iterator[str]:
        for start, end in itertools.pairwise(self._ends):
            yield from zlib.decompress(self._data[start:end].data).decode().split("\n")[:-1]


@dataclass(frozen=True)
class Manifest:
    file: Place
    names: Names
    lengths: np.ndarray  # [clip] samples
    root: str = ""
    written_root: str = ""  # differs from `root` if the audio has moved
    corpus: str = ""  # its folder, as `task.data` names it
    excluded: np.ndarray | None = None  # [clip] in train, it overlaps held-out audio; in valid, it was trained on

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def parts(self) -> Sequence["Manifest"]:
        """The manifest of each corpus that this one is made of."""
        return [self]

    @property
    def included(self) -> np.ndarray:
        return np.ones(len(self), bool) if self.excluded is None else ~self.excluded

    @property
    def is_model_labelled(self) -> bool:
        return any(part.labels(MODEL_LABELLED).exists() for part in self.parts)

    def part_of(self, rows: Any) -> Any:
        """Return the index in `parts` of a row, or of each in an array."""
        return np.searchsorted(np.cumsum([len(part) for part in self.parts]), rows, side="right")

    def clip(self, index: int) -> Clip:
        clip = Clip.named(self.names[index], int(self.lengths[index]))
        return clip._replace(file=self._locate(clip.file))

    def clips(self) -> Iterator[Clip]:
        """Yield every row's clip, faster than `clip` gives them."""
        for part in self.parts:
            for clip in map(Clip.named, part.names, part.lengths.tolist()):
                yield Clip(part._locate(clip.file), *clip[1:])

    def beside(self, name: str) -> Place:
        return self.file.parent / name

    def labels(self, suffix: str) -> Place:
        return self.beside(f"{self.file.name.removesuffix('.tsv')}.{suffix}")

    def spread(self, most: int) -> list[int]:
        """Return at most `most` evenly spaced rows."""
        return np.linspace(0, len(self) - 1, min(most, len(self))).round().astype(int).tolist()

    def audio_is_there(self) -> bool:
        return any(place_of(self.clip(index)).exists() for index in self.spread(_TRIED))

    def fingerprint(self) -> str:
        """Return a summary that changes with any row, but not when the audio's root folder moves."""
        digest = hashlib.sha256(self.names.digest)
        digest.update(self.lengths.astype("<i8", copy=False).data)
        hours = self.lengths.sum() / SAMPLE_RATE / 3600
        return f"{len(self):,} rows of {hours:,.2f} hours ({digest.hexdigest()[:12]})"

    def _locate(self, name: str) -> str:
        written = self.written_root.rstrip("/\\")
        if written and name.startswith((f"{written}/", f"{written}\\")) and _ABSOLUTE.match(name):
            name = name[len(written) + 1 :]
        path = name if _ABSOLUTE.match(name) or not self.root else f"{self.root.rstrip('/')}/{name}"
        if (path.isascii() and "\\" not in path) or os.path.exists(path):
            return path
        # Windows writes backslashes, and systems differ in whether an accent is a character of its own.
        path = path.replace("\\", "/")
        return next(filter(os.path.exists, (unicodedata.normalize(form, path) for form in _FORMS)), path)


@dataclass(frozen=True)
class JoinedManifest(Manifest):
    """The rows of several corpora, one after another. Its `file` only names them in messages."""

    joined: Sequence[Manifest] = ()

    @classmethod
    def of(cls, parts: Sequence[Manifest]) -> "JoinedManifest":
        file = Place(" + ".join(str(part.file) for part in parts))
        return cls(file, Names(iter(())), np.concatenate([part.lengths for part in parts]), joined=parts)

    @property
    def parts(self) -> Sequence[Manifest]:
        return self.joined

    def clip(self, index: int) -> Clip:
        part = self.part_of(index)
        return self.joined[part].clip(index - sum(map(len, self.joined[:part])))

    def fingerprint(self) -> str:
        return " + ".join(part.fingerprint() for part in self.joined)


def format_manifest(root: str, clips: Iterable[Clip]) -> str:
    return f"{root}\n" + "".join(f"{clip.name}\t{clip.samples}\n" for clip in clips)


def read_manifest(file: Place, audio_root: str | None = None, find_audio: bool = True) -> Manifest:
    """Read a manifest, whose audio may be missing. `audio_root` replaces the root folder that the file names."""
    roots, rows = parse_manifest(read_lines(file), str(file))
    lengths = array("q")

    def names() -> Iterator[str]:
        for name, length in rows:
            lengths.append(length)
            yield name

    manifest = Manifest(file, Names(names()), np.frombuffer(lengths, np.int64))
    choices = [
        replace(manifest, root=root, written_root=written)
        for written in sorted(roots or [""], key=lambda text: not _ABSOLUTE.match(text))
        for root in _candidate_roots(manifest, written, audio_root)
    ]
    if find_audio:
        if found := next(filter(Manifest.audio_is_there, choices), None):
            return found
        if roots is None and not audio_root and not _ABSOLUTE.match(manifest.names[0]):
            raise UserError(f"{file}, line 1: this is a clip's row. Put the audio's root folder on a line above it.")
    is_packed = Clip.named(manifest.names[0], 0).member and choices[0].written_root == "."
    return choices[0] if is_packed else replace(choices[0], root=audio_root or choices[0].written_root)


def _candidate_roots(manifest: Manifest, written: str, audio_root: str | None) -> list[str]:
    """Return the folders where the audio may be, the likeliest first."""
    if audio_root:  # splits can have roots of their own, under the one that is given
        parts = [part for part in re.split(r"[/\\]", written) if part][-8:]
        base = _absolute(audio_root).rstrip("/")
        return ["/".join([base, *parts[first:]]) or "/" for first in range(len(parts) + 1)]
    here = _absolute(str(manifest.file.parent))
    # As in fairseq, a relative root starts at the working folder. Failing that, it starts at the manifest's.
    places = [written if _ABSOLUTE.match(written) else _absolute(written)]
    if not _ABSOLUTE.match(os.path.expanduser(written)):
        places.append(here if written in ("", ".") else f"{here}/{written.removeprefix('./')}")
    return [here, *places] if Clip.named(manifest.names[0], 0).member else places  # shards are usually beside it


def _absolute(folder: str) -> str:
    return folder if "://" in folder else os.path.abspath(os.path.expanduser(folder))
