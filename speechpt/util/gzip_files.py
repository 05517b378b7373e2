"""Gzipped files, on a disk or behind a URL."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from speechpt.errors import UserError
from speechpt.util.paths import Place


@dataclass
class _Gzipped:
    file: Place

    def __str__(self) -> str:
        return str(self.file)

    @contextmanager
    def open(self, mode: str) -> Iterator[Any]:
        try:
            with self.file.open() as compressed, gzip.open(compressed) as content:
                yield content
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UserError(f"{self.file} is not a whole gzip file ({error}). Fetch it again.") from None


def maybe_gzipped(file: Place) -> Any:
    """Return something to `open` that gives the file's content, unpacked if its name ends in `.gz`."""
    return _Gzipped(file) if file.name.lower().endswith(".gz") else file


def gzipped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    compressor = zlib.compressobj(wbits=31)
    yield from map(compressor.compress, chunks)
    yield compressor.flush()
