"""Read text files as people save them, and sync writes to the disk."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, Protocol

from speechpt.errors import StoreError, UserError

if TYPE_CHECKING:
    from speechpt.util.paths import Place

MAX_LINE = 10_000_000  # characters
_PACKED: dict[str, tuple[str, Any]] = {
    ".gz": ("gzip", gzip.open),
    ".bz2": ("bzip2", bz2.open),
    ".xz": ("xz", lzma.open),
}
_BAD_BZIP2 = "Invalid data stream"  # bz2 has no exception of its own
_NOT_TEXT = {  # by their first bytes
    rb"PK\x03\x04": "a zip archive or an office document. Unpack it, or save it as plain text",
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ": "compressed. End its name in .gz, .bz2 or .xz, as fits, or unpack it",
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|(?s:.{257})ustar[\0 ]": "a zstd, 7z or tar archive. Unpack it",
    rb"%PDF-\d": "a PDF file. Save it as plain text",
    rb"PAR1\x15": "a parquet file. Give a file on disk whose name ends in .parquet, or save it as plain text",
}


class Readable(Protocol):
    @property
    def name(self) -> str: ...

    def open(self, mode: Literal["rb"], /) -> BinaryIO: ...


def user_path(text: str | Path) -> Path:
    """Expand `~`. Unlike `Path.expanduser`, accept a name such as `~notes` where no such user exists."""
    return Path(os.path.expanduser(text))


def read_text(path: Readable) -> str:
    """Decode UTF-8 or UTF-16, without the byte order mark and with every line end as a newline."""
    return "".join(_decode_lines(path))


def read_lines(path: Readable) -> Iterator[str]:
    """Yield the lines of `read_text` one at a time, without their line ends."""
    return (line.removesuffix("\n") for line in _decode_lines(path))


def read_json(file: "Place") -> dict[str, Any]:
    """Return the file's object, or an empty one if there is no such file."""
    if not file.exists():
        return {}
    try:
        content = json.loads(read_text(file))
    except ValueError as error:
        raise UserError(f"{file} is not JSON ({error}). Correct it, or fetch it again.") from None
    if not isinstance(content, dict):
        raise UserError(f"{file} must hold one JSON object, in braces. Correct it, or fetch it again.")
    return content


def is_gzipped(path: Readable) -> bool:
    return path.name.lower().endswith(".gz")


@contextmanager
def open_unpacked(path: Readable) -> Iterator[Any]:
    """Open a file's bytes, unpacked if its name ends in `.gz`, `.bz2` or `.xz`."""
    kind, unpack = _PACKED.get(os.path.splitext(path.name.lower())[1], ("", nullcontext))
    try:
        with path.open("rb") as file, unpack(file) as content:
            yield content
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, OSError) and not isinstance(error, gzip.BadGzipFile) and str(error) != _BAD_BZIP2:
            raise
        raise UserError(f"{path} is not a whole {kind} file ({error}). Fetch it again.") from None


def _decode_lines(path: Readable) -> Iterator[str]:
    number = 1
    try:
        with open_unpacked(path) as file:
            data = io.BufferedReader(file)
            for start, problem in _NOT_TEXT.items():
                if re.match(start, data.peek(4)):
                    raise UserError(f"{path} is not text, but {problem}.")
            text = io.TextIOWrapper(data, json.detect_encoding(data.peek(4)))
            while (line := text.readline(MAX_LINE + 1)).endswith("\n"):
                yield _clean_line(line, path, number)
                number += 1
    except UnicodeDecodeError as error:
        number += error.object.count(b"\n", 0, error.start)
        encoding = error.encoding.upper()
        raise UserError(f"{path}, line {number}: this is not {encoding} text. Save it as UTF-8.") from None
    except StoreError:
        raise
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    if line := _clean_line(line, path, number):  # after `with`, which raises if a remote read stopped in mid-line
        yield line


def _clean_line(line: str, path: Readable, number: int) -> str:
    if "\0" in line:
        raise UserError(f"{path} holds zero bytes, so it is damaged or not text. Save the file as UTF-8.")
    if len(line) > MAX_LINE and not line.endswith("\n"):
        raise UserError(
            f"{path}, line {number}: this line has over {MAX_LINE:,} characters, which is the limit. Check that "
            "it is the right file."
        )
    return line.replace("\ufeff", "")  # concatenated files have a byte order mark each


def unquote(field: str) -> str:
    """Remove the quotes that a spreadsheet puts around a field."""
    return field[1:-1].replace('""', '"') if len(field) > 1 and field[0] == field[-1] == '"' else field


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def flush_folder(path: Path) -> None:
    """Sync a folder's entries to the disk, where the system supports that."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
