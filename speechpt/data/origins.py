"""Where each row's audio comes from: a stretch of a recording, which is known by digests of its path and its sound.

`speechpt manifest` stores them beside the manifests, so that they outlive packing and moving. They name no file.
"""

import hashlib
import io
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np

from speechpt.audio.clips import Clip
from speechpt.audio.identity import audio_id
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.data.manifest import Manifest, read_manifest
from speechpt.errors import UserError
from speechpt.util.paths import Place

ORIGINS = "origins.npy"
TOUCHING = SAMPLE_RATE // 10  # neighbouring annotations may overlap by this much, and share no word
_READERS = 8  # threads
_DTYPE = np.dtype([("path", "<u8"), ("audio", "<u8"), ("start", "<i8"), ("end", "<i8"), ("side", "u1"), ("row", "<u8")])
_SIDES = ("", "train", "valid", "test")  # by their stored numbers


class Origin(NamedTuple):
    path: int  # the digest of the recording's path; 0 if it is unknown
    audio: int  # its `audio_id`, or 0
    start: int  # samples at 16 kHz
    end: int
    side: str = ""  # train, valid or test, if the audio has been given to one
    row: int = 0  # the `row_key` under which a manifest lists it

    @property
    def samples(self) -> int:
        return self.end - self.start

    def shared_with(self, other: "Origin") -> int:
        """Return the samples that two stretches of one recording have in common."""
        return max(0, min(self.end, other.end) - max(self.start, other.start))


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), "little")


def row_key(root: str, name: str, samples: int) -> int:
    """Return the digest of a manifest's row. A packed row's does not depend on where its folder is."""
    return _digest(f"{'' if '.zip:' in name else root}\t{name}\t{samples}")


def located(clips: Iterable[Clip]) -> Iterator[Origin]:
    """Yield what the clips' paths say of their origins."""
    real = cache(lambda folder: folder if "://" in folder else os.path.realpath(folder))
    for clip in clips:
        folder, _, name = clip.recording.replace(os.sep, "/").rpartition("/")
        start = clip.start or 0
        yield Origin(_digest(f"{real(folder)}/{name}"), 0, start, start + (clip.samples or 0))


def identified(clips: Sequence[Clip]) -> list[Origin]:
    """Return the clips' origins, with an excerpt read from each recording."""
    recordings = {clip.recording: clip._replace(samples=None) for clip in clips}
    with ThreadPoolExecutor(_READERS) as threads:
        ids = dict(zip(recordings, threads.map(audio_id, recordings.values()), strict=True))
    return [x._replace(audio=ids[clip.recording]) for clip, x in zip(clips, located(clips), strict=True)]


def released_sources(file: Place) -> Manifest | None:
    """Return the clips that a split was packed from, if format 2 listed them beside its manifest."""
    sources = file.parent / f".{file.name.removesuffix('.tsv')}.sources"
    return read_manifest(sources, find_audio=False) if sources.exists() else None


class StoredOrigins:
    """A folder's `origins.npy`. A folder that another program or an earlier release wrote has none."""

    def __init__(self, folder: Place, name: str = ORIGINS) -> None:
        self._table = np.zeros(0, _DTYPE)
        if (file := folder / name).exists():
            try:
                self._table = np.load(io.BytesIO(file.read())).astype(_DTYPE, "C", "no", copy=False)
            except (ValueError, TypeError, EOFError):
                raise UserError(f"{file} is damaged. Restore it from a copy, or delete it.") from None
        self._keys = np.ascontiguousarray(self._table["row"])

    def __len__(self) -> int:
        return len(self._table)

    def all(self) -> list[Origin]:
        return _as_origins(self._table)

    def of_recordings(self, others: Iterable[Origin]) -> list[Origin]:
        """Return the origins that are in the same recordings as these, by path or by sound."""
        keys = np.fromiter((key for origin in others for key in origin[:2] if key), np.uint64)
        return _as_origins(self._table[np.isin(self._table["audio"], keys) | np.isin(self._table["path"], keys)])

    def of_rows(self, manifest: Manifest, rows: Sequence[int]) -> list[Origin | None]:
        if not len(self):
            return [None] * len(rows)
        names = list(manifest.names) if 10 * len(rows) > len(manifest) else manifest.names
        keys = [row_key(manifest.written_root, names[row], manifest.lengths[row]) for row in rows]
        places = np.searchsorted(self._keys, np.array(keys, np.uint64)).clip(max=len(self) - 1)
        return [x if x.row == key else None for x, key in zip(_as_origins(self._table[places]), keys, strict=True)]


def _as_origins(table: np.ndarray) -> list[Origin]:
    return [Origin(path, audio, start, end, _SIDES[side], row) for path, audio, start, end, side, row in table.tolist()]


def format_origins(origins: Iterable[Origin]) -> bytes:
    """Return the content of `origins.npy`, which is sorted by row and has each origin once."""
    table = np.fromiter(((*x[:4], _SIDES.index(x.side), x.row) for x in origins), _DTYPE)
    table = table[np.lexsort([table[name] for name in _DTYPE.names or ()])]
    np.save(content := io.BytesIO(), table[np.append(True, table[1:] != table[:-1])[: len(table)]])
    return content.getvalue()


class Timelines:
    """Finds the stretches that overlap a given one: in the same file, or in a copy of it."""

    def __init__(self, origins: Iterable[Origin]) -> None:
        self._by_recording: dict[int, list[Origin]] = defaultdict(list)
        self._longest: dict[int, int] = defaultdict(int)
        for origin in sorted(origins, key=_start):
            for key in filter(None, origin[:2]):
                self._by_recording[key].append(origin)
                self._longest[key] = max(self._longest[key], origin.samples)

    def overlapping(self, origin: Origin) -> list[Origin]:
        """Return those that do more than touch it. One that matches by both path and sound comes twice."""
        found = []
        for key in origin[:2]:
            if stretches := self._by_recording.get(key):
                first = bisect_left(stretches, origin.start - self._longest[key], key=_start)
                for other in stretches[first : bisect_left(stretches, origin.end, key=_start)]:
                    if origin.shared_with(other) > min(TOUCHING, origin.samples // 2, other.samples // 2):
                        found.append(other)
        return found


def _start(origin: Origin) -> int:
    return origin.start
