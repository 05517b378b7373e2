"""The `.npy` files of `speechpt extract`: their names, and writing one without holding it in memory."""

import itertools
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from speechpt.errors import UserError
from speechpt.util.console import count, say
from speechpt.util.paths import Place
from speechpt.util.text_files import read_text

SOURCES = ".sources.json"  # the recording behind each file, so that a later command does not reuse its name


def claim_names(paths: Sequence[str], folder: Path) -> list[Path]:
    """Return `<stem>.npy` for each recording, or `<stem>-2.npy` and so on if another recording has that name."""
    names = {source: name for name, source in _earlier_sources(folder).items() if (folder / name).exists()}
    taken = {name.casefold() for name in names.values()}  # some disks ignore case
    sources = [os.path.abspath(path) for path in paths]

    def assign(source: str, name: str) -> None:
        if source not in names and name.casefold() not in taken:
            names[source] = name
            taken.add(name.casefold())

    for source in sources:  # plain names first, so that a numbered one never takes a recording's own
        assign(source, f"{Path(source).stem}.npy")
    for source in sources:
        numbers = itertools.count(2)
        while source not in names:
            assign(source, f"{Path(source).stem}-{next(numbers)}.npy")
    if renamed := [source for source in sources if names[source] != f"{Path(source).stem}.npy"]:
        say(
            f"Warning: numbering the result of {count(len(renamed), 'recording')} whose name another one has. "
            f"{renamed[0]} goes to {names[renamed[0]]}."
        )
    Place(str(folder / SOURCES)).write(json.dumps({name: source for source, name in names.items()}, indent=0).encode())
    return [folder / names[source] for source in sources]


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
