"""A seekable file object over a range of bytes: a member of an archive, or a remote file."""

import errno
import io
from collections.abc import Callable
from typing import Any

FETCHED_WHOLE = 8 << 20  # a range of up to this many bytes takes one request
BLOCK = 1 << 20  # the smallest request in a longer one


class ByteRange(io.RawIOBase):
    """Reads through `fetch(start, end)`. Its errors are raised on leaving `with`, as C decoders would swallow them."""

    def __init__(self, fetch: Callable[[int, int], bytes], offset: int, size: int) -> None:
        self._fetch = fetch
        self._offset = offset
        self._size = size
        self._position = 0
        self._cache_start = 0
        self._cache = b""
        self._failure: OSError | None = None  # after one, every read looks like the end of the file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, distance: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = max(0, origins[whence] + distance)
        return self._position

    def readinto(self, buffer: Any) -> int:
        size = max(0, min(len(buffer), self._size - self._position))
        cached = 0 <= self._position - self._cache_start <= len(self._cache) - size
        if size and not cached and not self._failure:
            self._fill_cache(size)
        first = self._position - self._cache_start
        data = b"" if self._failure else self._cache[first : first + size]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fill_cache(self, size: int) -> None:
        first, end = self._position, min(self._size, self._position + max(size, BLOCK))
        if self._size <= FETCHED_WHOLE:
            first, end = 0, self._size
        try:
            self._cache = self._fetch(self._offset + first, self._offset + end)
            self._cache_start = first
            if len(self._cache) != end - first:
                raise OSError(errno.ENODATA, "it is cut short")
        except OSError as error:
            self._failure = error

    def __exit__(self, *_: object) -> None:
        self.close()
        if self._failure:
            raise self._failure
