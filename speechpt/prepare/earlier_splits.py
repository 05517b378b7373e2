"""Find the side on which the destination already lists each clip, so that a growing corpus keeps its splits."""

import json
import os
from pathlib import Path

from speechpt.data.manifest import format_manifest, read_manifest
from speechpt.errors import UserError
from speechpt.prepare.options import Options
from speechpt.prepare.survey import Row
from speechpt.util.paths import Place

RECORD = ".split_options.json"
SIDES = ("train", "valid")


def earlier_sides(dest: Place, root: Path, rows: list[Row], options: Options) -> list[str | None]:
    """Return each row's side, or None for a new clip. With other split options than before, every clip is new."""
    unknown: list[str | None] = [None] * len(rows)
    record = dest / RECORD
    if record.exists() and record.read() != _record(options):
        return unknown
    by_path, by_name = {}, {}  # a name still holds if the corpus has moved, and a path if its root has
    for side in SIDES:
        try:
            manifest = read_manifest(
                next(filter(Place.exists, (_sources(dest, side), dest / f"{side}.tsv"))), None, False
            )
        except (StopIteration, UserError):
            return unknown
        for index in range(len(manifest)):
            by_name[manifest.names[index]] = by_path[os.path.join(manifest.root, manifest.names[index])] = side
    sides = [by_path.get(os.path.join(root, row.clip.name)) for row in rows]
    if not any(sides):
        sides = [by_name.get(row.clip.name) for row in rows]
    # With no record, the same clips are drawn again: that gives the same splits unless the options have changed.
    unchanged = all(sides) and len(rows) == len(by_name)
    return unknown if unchanged and not record.exists() else sides


def remember_sides(dest: Place, root: Path, splits: dict[str, list[Row]], options: Options, packed: bool) -> None:
    """Record the options, and for shards, the clips that they were made from."""
    if not options.split:
        (dest / RECORD).write(_record(options))
    for side in splits.keys() & SIDES:
        if packed:
            _sources(dest, side).write(format_manifest(str(root), (row.clip for row in splits[side])).encode())
        elif _sources(dest, side).exists():
            _sources(dest, side).remove()


def _sources(dest: Place, side: str) -> Place:
    return dest / f".{side}.sources"


def _record(options: Options) -> bytes:
    return json.dumps({name: getattr(options, name) for name in ("valid_percent", "valid_by", "seed")}).encode()
