"""Files and folders that may be on a disk or behind an fsspec URL, such as `gs://` or `s3://`."""

import errno
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Literal, cast

from speechpt.errors import StoreError, UserError, without_secrets
from speechpt.util.byte_range import ByteRange
from speechpt.util.text_files import flush_to_disk, user_path

_DRIVERS = {"gs": "gcs", "gcs": "gcs", "s3": "s3", "s3a": "s3"}  # the extra to install for each scheme


@dataclass(frozen=True)
class Place:
    """A path on a disk. `Remote` has the same methods for a URL. In both, every failure is an OSError."""

    path: str

    def __truediv__(self, name: str) -> "Place":
        return Place(str(Path(self.path, name)))

    def __str__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return Path(self.path).name

    @property
    def parent(self) -> "Place":
        return Place(str(Path(self.path).parent))

    @property
    def on_disk(self) -> Path | None:
        return Path(self.path)

    def same_as(self, other: "Place") -> bool:
        if self.on_disk and other.on_disk:
            return os.path.realpath(self.path) == os.path.realpath(other.path)
        return self == other

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def names(self) -> list[str]:
        """List this folder, sorted. A missing folder is empty."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return sorted(os.listdir(self.path))
        return []

    def read(self) -> bytes:
        return Path(self.path).read_bytes()

    def read_range(self, start: int, end: int) -> bytes:
        with open(self.path, "rb") as file:
            file.seek(start)
            return file.read(end - start)

    def open(self, mode: Literal["rb"] = "rb", /) -> BinaryIO:
        """Open the file, for a `with` block. A failed remote read is raised when the block ends."""
        return open(self.path, mode)

    def write(self, data: bytes) -> None:
        """Create or replace the file atomically."""
        self.stream([data])

    def stream(self, chunks: Iterable[bytes | memoryview]) -> None:
        """Write a large file: atomically on a disk, while a remote store may keep a part of it after a failure.

        This is for a folder that one process owns, as a run does. Commands write through `util.outputs`.
        """
        path = Path(os.path.realpath(self.path))
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")
        try:
            with partial.open("wb") as file:
                file.writelines(chunks)
            flush_to_disk(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def move(self, to: "Place") -> None:
        Path(self.path).rename(to.path)

    def remove(self) -> None:
        """Delete a file or a whole folder, if it is there. A symbolic link is not followed."""
        with suppress(FileNotFoundError):
            if os.path.isdir(self.path) and not os.path.islink(self.path):
                shutil.rmtree(self.path)
            else:
                os.unlink(self.path)

    def unused(self, stem: str) -> "Place":
        """Return the first of `<stem>1`, `<stem>2` and so on that this folder does not hold."""
        taken = self.names()
        return self / next(name for number in itertools.count(1) if (name := f"{stem}{number}") not in taken)


@dataclass(frozen=True)
class Remote(Place):
    """A path behind a URL. It works file by file, as fsspec's bulk calls read `[` in a name as a glob."""

    store: Any = field(compare=False)
    scheme: str

    def __truediv__(self, name: str) -> "Remote":
        path, query = self._path_and_query
        return Remote(f"{path.rstrip('/')}/{name}{query}", self.store, self.scheme)

    def __str__(self) -> str:
        return self.path if self._is_web else f"{self.scheme}://{self.path}"

    @property
    def name(self) -> str:
        return self._path_and_query[0].rpartition("/")[2]

    @property
    def parent(self) -> "Remote":
        path, query = self._path_and_query
        return Remote(path.rpartition("/")[0] + query, self.store, self.scheme)

    @property
    def _is_web(self) -> bool:
        """Whether `path` is a whole URL, as fsspec keeps it for HTTP."""
        return self.scheme in ("http", "https")

    @property
    def _path_and_query(self) -> tuple[str, str]:
        path = self.path.partition("?")[0] if self._is_web else self.path
        return path, self.path[len(path) :]

    @property
    def on_disk(self) -> None:
        return None

    def exists(self) -> bool:
        with suppress(FileNotFoundError), self._os_errors():  # fsspec's `exists` returns False on any error
            return bool(self.store.info(self.path))
        return False

    def names(self) -> list[str]:
        with suppress(FileNotFoundError), self._os_errors():
            paths = (path.rstrip("/") for path in self.store.ls(self.path, detail=False))
            return sorted({path.rpartition("/")[2] for path in paths if path != self.path})
        return []

    def read(self) -> bytes:
        with self._os_errors():
            return self.store.cat_file(self.path)

    def read_range(self, start: int, end: int) -> bytes:
        with self._os_errors():
            return self.store.cat_file(self.path, start=start, end=end)

    def open(self, mode: Literal["rb"] = "rb", /) -> BinaryIO:
        with self._os_errors():
            return cast(BinaryIO, ByteRange(self.read_range, 0, int(self.store.size(self.path))))

    def write(self, data: bytes) -> None:
        with self._os_errors():
            self._make_parent(self.path)
            self.store.pipe_file(self.path, data)

    def stream(self, chunks: Iterable[bytes | memoryview]) -> None:
        with self._os_errors():
            self._make_parent(self.path)
            with self.store.open(self.path, "wb") as file:
                for chunk in chunks:
                    file.write(chunk)

    def move(self, to: Place) -> None:
        with self._os_errors():
            for path in self.store.find(self.path):
                target = to.path + path.removeprefix(self.path)
                self._make_parent(target)
                self.store.cp_file(path, target)
        self.remove()

    def remove(self) -> None:
        with suppress(FileNotFoundError), self._os_errors():
            for path in self.store.find(self.path):
                self.store.rm_file(path)
            # Hierarchical buckets keep empty folders, as a disk does. Remove each before its parent.
            if self.store.isdir(self.path):
                for folder in sorted({self.path, *self.store.find(self.path, withdirs=True)}, reverse=True):
                    with suppress(FileNotFoundError):
                        self.store.rmdir(folder)

    def _make_parent(self, path: str) -> None:
        # Object stores, which are fsspec's asynchronous ones, need no folders. There `makedirs` would create a bucket.
        if not self.store.async_impl:
            self.store.makedirs(path.rpartition("/")[0], exist_ok=True)

    @property
    def _public(self) -> str:
        return without_secrets(str(self))

    @contextmanager
    def _os_errors(self) -> Iterator[None]:
        """Turn a client's own exceptions into OSError, or into StoreError if another try may succeed."""
        try:
            yield
        except FileNotFoundError as error:
            raise FileNotFoundError(errno.ENOENT, without_secrets(f"not found ({error})"), self._public) from None
        except Exception as error:
            permanent = isinstance(error, PermissionError | ValueError) or "Credentials" in type(error).__name__
            kind = OSError if permanent else StoreError
            raise kind(errno.EIO, without_secrets(str(error)) or type(error).__name__, self._public) from None


def locate(text: str | Path) -> Place:
    """Return the `Place` for a path or URL that the user gave."""
    scheme, is_url, rest = str(text).partition("://")
    if not is_url or scheme in ("file", "local"):
        return Place(str(user_path(rest if is_url else text)))

    import fsspec

    try:
        options: dict[str, Any] = {"use_listings_cache": False}  # other processes write here too
        if scheme in ("gs", "gcs"):
            from aiohttp import ClientTimeout

            # Older gcsfs has no timeout. A plain number would limit a whole transfer, not only a stalled one.
            options["requests_timeout"] = ClientTimeout(total=None, sock_connect=30, sock_read=60)
        store, path = fsspec.url_to_fs(str(text), **options)
    except ImportError as error:
        fix = f"In the checkout, run pip install '.[{_DRIVERS[scheme]}]'" if scheme in _DRIVERS else str(error)
        raise UserError(f"{text} needs a driver that is not installed. {fix}.") from None
    except Exception as error:
        raise UserError(f"cannot open {text}: {error}. Give a folder, or a URL such as gs://BUCKET/FOLDER.") from None
    if not path.strip("/"):
        raise UserError(f"{text} names no bucket. Write it like {scheme}://BUCKET/FOLDER.")
    return Remote(path.rstrip("/"), store, scheme)
