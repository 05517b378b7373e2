"""Read Hugging Face's and Omnilingual's parquet files. A clip is no byte range there, so each is copied to a shard."""

import errno
import hashlib
import io
import os
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import soundfile

from speechpt.data.split_names import UNASSIGNED, split_in_path
from speechpt.errors import UserError
from speechpt.prepare.importers.columns import Cells, Chosen, check_chosen, index_of
from speechpt.prepare.importers.listing import Listing
from speechpt.prepare.importers.locating import with_full_paths
from speechpt.prepare.importers.rows import listing_of_rows
from speechpt.prepare.importers.table import record_cells
from speechpt.util.console import say
from speechpt.util.extras import import_extra
from speechpt.util.outputs import Outputs
from speechpt.util.paths import Place
from speechpt.util.text_files import flush_to_disk
from speechpt.util.workers import in_parallel

_BATCH = 8  # rows in memory at once
_BUFFER = 1 << 20  # bytes. Without a buffer, pyarrow reads a whole row group.


def read_parquet(source: Path, files: list[Path], shards: Path, audio_root: Path | None, chosen: Chosen) -> Listing:
    """Copy each file's audio to a shard of its own in `shards`. Folders' and files' names may give the splits."""
    import_extra("pyarrow", "corpora", "Reading parquet")
    splits = [split_in_path(list(file.relative_to(source).parts)) for file in files]
    languages = sorted({part for file in files for part in file.parts if part.startswith("language=")})
    if len(languages) > 1:
        say(f"{source} has {len(languages)} languages. To take one, add --path-must-contain {languages[0]}.")
    listing = Listing("parquet")
    parts = in_parallel(partial(_read_file, shards, audio_root, chosen), files, "Copying", 1)
    for part, split in zip(parts, splits, strict=True):
        has_own = any(entry.split for entry in part.entries)
        listing.extend(part, None if has_own or not any(splits) else split or UNASSIGNED)
        listing.packed |= part.packed
    return listing


def _read_file(shards: Path, audio_root: Path | None, chosen: Chosen, path: Path) -> Listing:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=_BUFFER, pre_buffer=False) as file:
            check_chosen(str(path), file.schema_arrow.names, chosen)
            if (audio := _audio_column(file, dict(chosen).get("path", ""))) is None:
                listing = listing_of_rows(path, "parquet", _rows(path, file, chosen), chosen)
                listing.entries = with_full_paths(listing.entries, path, audio_root)
                return listing
            return _copy_audio(path, file, audio, shards, (*(x for x in chosen if x[0] != "path"), ("path", audio)))
    except (pyarrow.ArrowException, OSError) as error:
        is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = "Make room there, or choose another --dest" if is_full else "Check that the file is whole"
        raise UserError(f"cannot copy from {path} to {shards}: {error}. {fix}.") from None


def _audio_column(file: Any, choice: str) -> str | None:
    """Return the name of the column that holds the audio itself, if one does."""
    names = file.schema_arrow.names
    for name in names if (index := index_of(choice, names)) is None else [names[index]]:
        kind = str(file.schema_arrow.field(name).type)
        if "binary" in kind or "array: " in kind or (kind.endswith("int8>") and "audio" in name):
            first = next(file.iter_batches(1, columns=[name], use_threads=False), None)
            value = first.column(0)[0].as_py() if first else None
            paths_alone = (
                isinstance(value, dict) and value.get("path") and not (value.get("bytes") or value.get("array"))
            )
            return None if paths_alone else name
    return None


def _copy_audio(path: Path, file: Any, audio: str, shards: Path, chosen: Chosen) -> Listing:
    with path.open("rb") as data:  # the name follows the content, so a shard of an older manifest is never replaced
        digest = hashlib.sha256(f"{audio}, in numbered members".encode())
        while block := data.read(_BUFFER):
            digest.update(block)
    shard = shards / f"parquet-{digest.hexdigest()[:16]}.zip"
    with Outputs(Place(str(shards))).staging() as staging:
        with (copy := staging / "shard").open("wb") as out, zipfile.ZipFile(out, "w") as archive:

            def store(number: int, cell: Any) -> str:
                ending, data = _audio_file(cell)
                archive.writestr(zipfile.ZipInfo(f"{number:06}{ending}"), data)
                return f"{shard}:{out.tell() - len(data):015}:{len(data)}"

            listing = listing_of_rows(path, "parquet", _rows(path, file, chosen, audio, store), chosen)
        flush_to_disk(copy)
        copy.replace(shard)
    listing.packed = True
    return listing


def _rows(path: Path, file: Any, chosen: Chosen, audio: str = "", store: Any = None) -> Iterator[Cells]:
    """Yield each row's cells. `store(number, cell)` gives the path that stands for a cell of the column `audio`."""
    number = 0
    for batch in file.iter_batches(_BATCH, use_threads=False):
        for row in range(len(batch)):
            number += 1
            record = {
                name: store(number, column[row]) if name == audio else _as_text(column[row].as_py())
                for name, column in zip(batch.schema.names, batch.columns, strict=True)
            }
            yield record_cells(f"{path}, row {number}", record, chosen)


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _audio_file(cell: Any) -> tuple[str, bytes]:
    """Return the extension and bytes of an audio file. An empty cell gives no bytes, and is reported later."""
    if cell.is_valid and hasattr(cell.type, "value_type"):  # Omnilingual's list of int8
        return "", cell.values.to_numpy().tobytes()
    value = cell.as_py() or b""
    if isinstance(value, bytes):
        return "", value
    if value.get("array"):
        soundfile.write(encoded := io.BytesIO(), value["array"], value["sampling_rate"], "FLOAT", format="wav")
        return ".wav", encoded.getvalue()
    return os.path.splitext(value.get("path") or "")[1], value.get("bytes") or b""
