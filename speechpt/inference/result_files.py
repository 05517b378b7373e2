"""The files that `extract` and `transcribe` write, one for each recording."""

import itertools
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from speechpt.audio.clips import Clip
from speechpt.errors import UserError
from speechpt.util.console import count, say
from speechpt.util.paths import Place
from speechpt.util.text_files import read_text

SOURCES = ".sources.json"  # the recording behind each file, so that a later command does not reuse its name


def claim_names(clips: Sequence[Clip], folder: Path, suffix: str) -> list[Path]:
    """Return `<stem><suffix>` for each recording, or `<stem>-2<suffix>` and so on if another has that name."""
    earlier = {name: source for name, source in _earlier_sources(folder).items() if (folder / name).exists()}
    names = {source: name for name, source in earlier.items() if name.endswith(suffix)}
    taken = {name.casefold() for name in names.values()}  # some disks ignore case
    sources = [clip.name if "://" in clip.file else os.path.abspath(clip.name) for clip in clips]
    stems = dict(zip(sources, map(_stem, clips), strict=True))

    def assign(source: str, name: str) -> None:
        if source not in names and name.casefold() not in taken:
            names[source] = name
            taken.add(name.casefold())

    for source, stem in stems.items():  # plain names first, so that a numbered one never takes a recording's own
        assign(source, f"{stem}{suffix}")
    for source, stem in stems.items():
        numbers = itertools.count(2)
        while source not in names:
            assign(source, f"{stem}-{next(numbers)}{suffix}")
    if renamed := [source for source, stem in stems.items() if names[source] != f"{stem}{suffix}"]:
        say(
            f"Warning: numbering the result of {count(len(renamed), 'recording')} whose name another one has. "
            f"{renamed[0]} goes to {names[renamed[0]]}."
        )
    claimed = earlier | {name: source for source, name in names.items()}
    Place(str(folder / SOURCES)).write(json.dumps(claimed, indent=0).encode())
    return [folder / names[source] for source in sources]


def _stem(clip: Clip) -> str:
    """Return the file's stem, with a packed clip's offset, a segment's first sample and a channel's number."""
    numbers = (clip.member and clip.member[0], clip.start, clip.channel)
    return "_".join([Path(clip.file).stem, *(str(number) for number in numbers if number is not None)])


def write_features(file: Path, parts: Iterable[np.ndarray], width: int) -> None:
    """Write [frames, width] atomically. The header is rewritten last: numpy pads it so that `frames` can grow."""
    partial = file.with_name(f".{os.getpid()}.partial")
    frames = 0
    try:
        with partial.open("wb") as out:
            header = {"descr": "<f4", "fortran_order": False}
            np.lib.format.write_array_header_1_0(out, header | {"shape": (0, width)})
            for part in parts:
                out.write(part.astype("<f4", copy=False).tobytes())
                frames += len(part)
            out.seek(0)
            np.lib.format.write_array_header_1_0(out, header | {"shape": (frames, width)})
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def _earlier_sources(folder: Path) -> dict[str, str]:
    file = folder / SOURCES
    if not file.exists():
        return {}
    try:
        return {Path(name).name: str(source) for name, source in json.loads(read_text(file)).items()}
    except (ValueError, AttributeError):
        raise UserError(f"{file} is damaged. Delete it, or choose another --dest.") from None
