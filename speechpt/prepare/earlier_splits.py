"""What a destination already says of each clip's side, so that a clip keeps it however the corpus changes."""

import json
import os
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from speechpt.audio.clips import AudioError, Clip
from speechpt.audio.identity import as_pcm16
from speechpt.audio.reading import read_crop
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.data.manifest import Manifest, read_manifest
from speechpt.data.origins import Origin, StoredOrigins, Timelines, identified, released_sources
from speechpt.errors import UserError
from speechpt.prepare.survey import Row, Survey
from speechpt.util.paths import Place

SETTINGS = ".split_options.json"
SIDES = ("train", "valid", "test")
BOTH = "both"  # the side of a clip that joins audio from two
MOVED = SAMPLE_RATE  # a boundary may move this far into what the other side had
_EXCERPT = 4000  # samples that match a packed segment with its source
_ROUNDING = 200  # of an excerpt's summed magnitudes, in steps of 16 bits


class EarlierSplits:
    """The manifests decide, so a row that was moved by hand stays. `origins.npy` adds the clips that they have lost."""

    def __init__(self, dest: Place, survey: Survey) -> None:
        self.dest = dest
        self.settings: dict[str, Any] = {}
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            self.settings = dict(json.loads((dest / SETTINGS).read()))
        stored = StoredOrigins(dest)
        self.listed = [x._replace(side=side) for side in SIDES for x in _listed(dest / f"{side}.tsv", stored, survey)]
        stretches = {origin[:4] for origin in self.listed}
        if len(stretches) == 1 and len({origin.side for origin in self.listed}) > 1:  # format 2's single clip, in both
            self.listed = []
        rows = {origin.row for origin in self.listed} - {0}
        self._unlisted = [origin for origin in stored.all() if origin.row not in rows]

    def sides_of(self, rows: Sequence[Row]) -> list[str | None]:
        """Return each row's side: None for new audio, and `BOTH` if it has much of two sides'."""
        listed = set(self.listed)
        timelines = Timelines([*listed, *(origin for origin in self._unlisted if origin.side)])
        return [_side_of(row.origin, timelines.overlapping(row.origin), listed) for row in rows]

    def forget(self) -> None:
        self.listed, self._unlisted = (
            [origin._replace(side="") for origin in origins] for origins in (self.listed, self._unlisted)
        )

    def updated(self, origins: list[Origin]) -> list[Origin]:
        """Return what to store: these origins, and the earlier ones of other audio.

        The manifests' present rows stay too, with no side where it is replaced, in case the write is cut off.
        """
        new, rows = Timelines(origins), {origin.row for origin in origins} - {0}

        def is_replaced(old: Origin) -> bool:
            return any(2 * old.shared_with(origin) > old.samples for origin in new.overlapping(old))

        listed = (x._replace(side="") if is_replaced(x) else x for x in self.listed if x.row not in rows)
        unlisted = (x for x in self._unlisted if x.row not in rows and not (is_replaced(x) and x.side))
        return [*origins, *(x for x in (*listed, *unlisted) if x.side or x.row)]


def _side_of(origin: Origin, earlier: list[Origin], listed: set[Origin]) -> str | None:
    def likeness(other: Origin) -> tuple:
        common = origin.shared_with(other) / max(origin.samples, other.samples, 1)
        same_sound = other.audio in (0, origin.audio)
        return common > 0.5, same_sound, other.path == origin.path, common, other in listed, other.side != "train"

    if not earlier:
        return None
    own = max(earlier, key=likeness)
    added = origin._replace(end=own.start), origin._replace(start=own.end)
    others = {other[2:4]: other for other in earlier if other.side != own.side}.values()
    return BOTH if sum(part.shared_with(other) for part in added for other in others) > MOVED else own.side


def _listed(file: Place, stored: StoredOrigins, survey: Survey) -> list[Origin]:
    """Return the origins of a manifest's rows. Those that are not stored are found from their audio."""
    try:
        manifest = read_manifest(file, find_audio=False)
        origins = stored.of_rows(manifest, range(len(manifest)))
        unknown = [row for row, origin in enumerate(origins) if not origin]
        if unknown and (sources := released_sources(file)):
            manifest, unknown = sources, list(range(len(sources)))
        elif unknown:
            manifest = read_manifest(file)
    except UserError:
        return []
    clips = [_where_it_is(manifest, row, survey) for row in unknown]
    return [*filter(None, origins), *identified(clips), *_packed_segments([x for x in clips if x.member], survey.rows)]


def _where_it_is(manifest: Manifest, row: int, survey: Survey) -> Clip:
    """Return the row's clip. If its file has gone, the corpus may have moved to the present source."""
    clip = manifest.clip(row)
    if clip.member or os.path.exists(clip.file):
        return clip
    moved = os.path.join(survey.root, Clip.named(manifest.names[row], 0).file)
    return clip._replace(file=moved) if os.path.exists(moved) else clip


def _packed_segments(members: list[Clip], rows: list[Row]) -> list[Origin]:
    """Return the origins of the rows whose segment or channel is among these members of shards."""
    lengths = {clip.samples for clip in members}
    parts = [row for row in rows if row.samples in lengths and (row.clip.start, row.clip.channel) != (None, None)]
    lengths = {row.samples for row in parts}
    packed = sorted((x for clip in members if clip.samples in lengths and (x := _excerpt(clip))), key=lambda x: x[:2])
    found = []
    for row in parts:
        if not (own := _excerpt(row.located)):
            continue
        first, end = (bisect_left(packed, (own[0], own[1] + x), key=lambda x: x[:2]) for x in (-_ROUNDING, _ROUNDING))
        if any(np.abs(samples - own[2]).max() <= 2 for _, _, samples in packed[first:end]):
            found.append(row.origin)
    return found


def _excerpt(clip: Clip) -> tuple[int, int, np.ndarray] | None:
    """Return a clip's length, and the summed magnitudes of its middle, with some of those samples."""
    with suppress(AudioError):
        wave = as_pcm16(read_crop(clip, _EXCERPT, 0.5, normalize=False).wave).astype(np.int32)
        return clip.samples or 0, int(np.abs(wave).sum()), wave[:: _EXCERPT // 50].copy()
    return None
