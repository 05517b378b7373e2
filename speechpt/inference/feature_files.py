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

SOURCES = ".sources.json"  # by file name, the recording behind it; so that a later command does not take its name


def claim_names(paths: Sequence[str], folder: Path) -> list[Path]:
    """`<stem>.npy` for each recording, or `<stem>-2.npy` and so on where that is another recording's."""
    names = {source: name for name, source in _earlier_sources(folder).items() if (folder / name).exists()}
    taken = {name.casefold() for name in names.values()}  # some disks ignore case
    sources = [os.path.abspath(path) for path in paths]
    for numbered in (False, True):  # so that a number never displaces a recording's own stem
        for source in sources:
            endings = (f"-{number}" for number in itertools.count(2)) if numbered else [""]
            choices = (f"{Path(source).stem}{ending}.npy" for ending in endings)
            if source not in names and (name := next((x for x in choices if x.casefold() not in taken), None)):
                names[source] = name
                taken.add(name.casefold())
    if renamed := [source for source in sources if names[source] != f"{Path(source).stem}.npy"]:
        say(
            f"Warning: numbering the result of {count(len(renamed), 'recording')} whose name another one has. "
            f"{renamed[0]} goes to {names[renamed[0]]}."
        )
    Place(str(folder / SOURCES)).write(json.dumps({name: source for source, name in names.items()}, indent=0).encode())
    return [folder / names[source] for source in sources]


def write_features(file: Path, parts: Iterable[np.ndarray], width: int) -> None:
    """Replace the file in one step. numpy leaves room in its header for the first axis to grow."""
    partial, frames = file.with_name(f".{os.getpid()}.partial"), 0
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
    try:
        return (
            {Path(name).name: str(source) for name, source in json.loads(read_text(file)).items()}
            if file.exists()
            else {}
        )
    except (ValueError, AttributeError):
        raise UserError(f"{file} is damaged. Delete it, or choose another --dest.") from None
