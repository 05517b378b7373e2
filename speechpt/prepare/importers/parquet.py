"""Read Hugging Face's and Omnilingual's parquet and Arrow files. A clip is no byte range there, so each is copied."""

import errno
import hashlib
import io
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from speechpt.data.split_names import UNASSIGNED, split_in_path
from speechpt.errors import UserError
from speechpt.prepare.importers.columns import Cells, Chosen, check_chosen, columns
from speechpt.prepare.importers.hub import refuse_pointer
from speechpt.prepare.importers.listing import Listing
from speechpt.prepare.importers.locating import Finder
from speechpt.prepare.importers.rows import listing_of_rows
from speechpt.prepare.importers.table import record_cells
from speechpt.util.extras import import_extra
from speechpt.util.outputs import Outputs
from speechpt.util.paths import Place
from speechpt.util.text_files import flush_to_disk
from speechpt.util.workers import in_parallel

_BATCH = 8  # rows in memory at once
_BUFFER = 1 << 20  # bytes. Without a buffer, pyarrow reads a whole row group.
_RATE = re.compile(r"(audio_?)?(sampl(e|ing)_?(rate|frequency)|sr|fs|rate)", re.IGNORECASE)
_FEWEST_SAMPLES = 400  # a shorter list of numbers is no recording


class _Table(NamedTuple):
    names: list[str]
    batches: Callable[[], Iterator[Any]]


def read_parquet(source: Path, files: list[Path], shards: Path, audio_root: Path | None, chosen: Chosen) -> Listing:
    """Copy each file's audio to a shard of its own in `shards`. Folders' and files' names may give the splits."""
    for file in files:
        refuse_pointer(file)
    import_extra("pyarrow", "corpora", f"Reading {files[0].name}")
    splits = [split_in_path(list(file.relative_to(source).parts)) for file in files]
    listing = Listing("Arrow" if files[0].suffix == ".arrow" else "parquet", files=set(map(str, files)))
    parts = in_parallel(partial(_read_file, shards, audio_root, chosen), files, "Copying", 1)
    for part, split in zip(parts, splits, strict=True):
        has_own = any(entry.split for entry in part.entries)
        listing.extend(part, None if has_own or not any(splits) else split or UNASSIGNED)
        listing.packed |= part.packed
    return listing


def text_columns_of(path: Path) -> dict[str, list[str]]:
    """Return the columns of strings in a parquet or Arrow file."""
    pyarrow = import_extra("pyarrow", "corpora", f"Reading {path.name}")
    found: dict[str, list[str]] = {}
    try:
        with ExitStack() as stack:
            for batch in _open(path, stack).batches():
                for field in (x for x in batch.schema if str(x.type).endswith("string")):
                    found.setdefault(field.name, []).extend(x or "" for x in batch[field.name].to_pylist())
    except (pyarrow.ArrowException, OSError):
        raise UserError(f"{path} is missing, cut off or not {path.suffix[1:]}. Fetch it again.") from None
    return found


def _read_file(shards: Path, audio_root: Path | None, chosen: Chosen, path: Path) -> Listing:
    import pyarrow

    try:
        with ExitStack() as stack:
            table = _open(path, stack)
            check_chosen(str(path), table.names, chosen)
            if (audio := _audio_column(path, table, chosen)) is None:
                finder = Finder(path, audio_root)
                listing = listing_of_rows(path, "parquet", table.names, _rows(path, table, chosen), finder, chosen)
                listing.entries = finder.with_full_paths(listing.entries)
                return listing
            if "start" not in columns(tuple(table.names), chosen) and "start" not in dict(chosen):
                chosen = (*chosen, ("start", ""))  # a row that holds its audio is a clip, wherever that was cut from
            return _copy_audio(path, table, audio, shards, (*(x for x in chosen if x[0] != "path"), ("path", audio)))
    except (pyarrow.ArrowException, OSError) as error:
        is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if is_full or isinstance(error, PermissionError):
            fix = "Make room, or choose" if is_full else "Choose"
            raise UserError(f"cannot copy {path} to {shards}: {error.strerror}. {fix} another --dest.") from None
        raise UserError(f"{path} is cut off, damaged or not {path.suffix[1:]}. Fetch it again.") from None


def _open(path: Path, stack: ExitStack) -> _Table:
    import pyarrow.ipc
    import pyarrow.parquet

    if path.suffix.lower() != ".arrow":
        file = stack.enter_context(pyarrow.parquet.ParquetFile(path, buffer_size=_BUFFER, pre_buffer=False))
        return _Table(file.schema_arrow.names, partial(file.iter_batches, _BATCH, use_threads=False))

    def stream() -> Any:
        data = stack.enter_context(pyarrow.memory_map(str(path)))
        data.seek(8 if data.read(6) == b"ARROW1" else 0)  # Arrow's file format wraps the stream that `datasets` saves
        return pyarrow.ipc.open_stream(data)

    return _Table(stream().schema.names, stream)


def _audio_column(path: Path, table: _Table, chosen: Chosen) -> str | None:
    """Return the name of the column that holds the audio itself, if one does."""
    first: dict[str, list]
    first = next((batch.slice(0, _BATCH).to_pydict() for batch in table.batches() if len(batch)), {})

    def is_audio(value: Any) -> bool:
        if isinstance(value, dict):
            return bool(value.get("bytes") or value.get("array"))
        if isinstance(value, list) and value:
            return isinstance(value[0], int | float | list) and np.size(np.array(value, object)) >= _FEWEST_SAMPLES
        return isinstance(value, bytes)

    found = [name for name, values in first.items() if any(map(is_audio, values))]
    named = columns(tuple(table.names), chosen).get("path")
    if named is not None and (table.names[named] in found or "path" in dict(chosen)):
        return table.names[named] if table.names[named] in found else None
    found = [name for name in found if re.search("(?i)audio|speech|wav", name)] or found
    if len(found) > 1 and "audio" not in found:
        raise UserError(f"{path}: {' and '.join(found)} could each be the audio. Add --columns path={found[0]}.")
    return "audio" if "audio" in found else next(iter(found), None)


def _copy_audio(path: Path, table: _Table, audio: str, shards: Path, chosen: Chosen) -> Listing:
    with path.open("rb") as data:  # the name follows the content, so a shard of an older manifest is never replaced
        digest = hashlib.sha256(f"{audio}, in numbered members".encode())
        while block := data.read(_BUFFER):
            digest.update(block)
    shard = shards / f"parquet-{digest.hexdigest()[:16]}.zip"
    with Outputs(Place(str(shards))).staging() as staging:
        with (copy := staging / "shard").open("wb") as out, zipfile.ZipFile(out, "w") as archive:

            def store(number: int, cell: Any, rate: Any) -> str:
                name, data = _audio_file(f"{path}, row {number}", cell, rate)
                archive.writestr(zipfile.ZipInfo(f"{number:06}{os.path.splitext(f'_{name}')[1]}"), data)
                places[member := f"{shard}:{out.tell() - len(data):015}:{len(data)}"] = name
                return member

            places: dict[str, str] = {}
            listing = listing_of_rows(
                path, "parquet", table.names, _rows(path, table, chosen, audio, store), None, chosen
            )
        flush_to_disk(copy)
        copy.replace(shard)
    listing.entries = [x._replace(place=places[x.path].removeprefix(".wav")) for x in listing.entries]
    listing.packed = True
    return listing


def _rows(path: Path, table: _Table, chosen: Chosen, audio: str = "", store: Any = None) -> Iterator[Cells]:
    """Yield each row's cells. `store(number, cell, rate)` gives the path for a cell of the column `audio`."""
    number = 0
    rates = [name for name in table.names if _RATE.fullmatch(name)]
    for batch in table.batches():
        for row in range(len(batch)):
            number += 1
            rate = batch[rates[0]][row].as_py() if rates else None
            record = {
                name: store(number, column[row], rate) if name == audio else column[row].as_py()
                for name, column in zip(batch.schema.names, batch.columns, strict=True)
            }
            yield record_cells(f"{path}, row {number}", record, chosen)


def _audio_file(where: str, cell: Any, rate: Any) -> tuple[str, bytes]:
    """Return the name or extension of an audio file, and its bytes. An empty cell gives none, and is reported later."""
    if cell.is_valid and str(getattr(cell.type, "value_type", "")).endswith("int8"):  # Omnilingual's bytes
        return "", cell.values.to_numpy().tobytes()
    value = cell.as_py() or b""
    if isinstance(value, bytes):
        return "", value
    if isinstance(value, list):
        value = {"array": value}
    if not value.get("array"):
        return value.get("path") or "", value.get("bytes") or b""
    try:
        samples = np.array(value["array"], np.float32)
        if np.abs(samples).max() > 1 and (samples == samples.round()).all():  # whole numbers of 16 or 32 bits
            samples /= 2**15 if np.abs(samples).max() <= 2**15 else 2**31
        samples = samples.T if samples.shape[0] < samples.shape[-1] else samples
        soundfile.write(data := io.BytesIO(), samples, int(value.get("sampling_rate") or rate), "FLOAT", format="wav")
    except (TypeError, ValueError, RuntimeError):
        raise UserError(
            f"{where}: the audio is numbers, but not samples with a rate. Add a column sampling_rate, or name another "
            "column with --columns path=NAME."
        ) from None
    return f"{os.path.splitext(value.get('path') or '')[0]}.wav", data.getvalue()
