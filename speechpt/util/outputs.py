"""The one way in which commands write their results.

A file is made in a hidden staging folder, and renamed into place under the folder's lock. It replaces only a file that
speechpt wrote and nobody has changed: any other is kept as `<name>.old1`. A link is written through, and so is a device
or a pipe.
"""

import itertools
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from speechpt.errors import UserError
from speechpt.util.console import say
from speechpt.util.ledger import MODEL_MARK, Ledger, Written, content_digest, file_digest
from speechpt.util.locks import Locked, file_lock
from speechpt.util.paths import Place, locate
from speechpt.util.text_files import flush_to_disk, open_unpacked

LOCK = ".speechpt.lock"
STAGING = ".speechpt_partial_"  # how the name of a staging folder begins
LONGEST_NAME = 255  # bytes
_GZIP_MAGIC = b"\x1f\x8b"
_PIECE_BYTES = 1 << 22

Content = Iterable[bytes | memoryview]


class Outputs:
    """One folder that commands write in. A bucket has no locks, so there only one command may write at a time."""

    def __init__(self, folder: Place) -> None:
        self.folder = folder
        self.ledger = Ledger(folder)
        self._is_locked = False
        self._is_swept = False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other commands from changing the folder. The first call removes what killed commands left."""
        if self._is_locked or not (path := self.folder.on_disk):
            yield
            return
        with folder_if_used(path), file_lock(path / LOCK, wait=True):
            self._is_locked = True
            try:
                self.ledger.refresh()
                if not self._is_swept:
                    self._is_swept = True
                    _remove_abandoned(path)
                yield
            finally:
                self._is_locked = False

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yield an empty folder to make files in. Its own lock tells other commands that it is in use."""
        with ExitStack() as stack:
            with self.locked():
                folder = Path(tempfile.mkdtemp(prefix=STAGING, dir=self.folder.on_disk))
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                stack.enter_context(file_lock(folder / LOCK, wait=False))
            yield folder

    def write(self, files: Mapping[str, Content]) -> None:
        """Write files in this order. None appears unless there is room for all."""
        with self.staging() as staging:
            staged = {name: stage(staging / name, content) for name, content in files.items()}
            with self.locked():
                for name, file in staged.items():
                    self.put(file, Written(name))

    def put(self, staged: Path, written: Written) -> None:
        """Give a staged file its name, and record it. If `written` has another digest, the file counts as edited."""
        with staged.open("rb") as content:
            digest = content_digest(content)
        written = written._replace(digest=written.digest or digest)
        file = self.folder / written.name
        if is_stream(file):
            _copy_to_stream(staged, file.path)
            return
        if written.by_model:
            with suppress(OSError, AttributeError):
                os.setxattr(staged, MODEL_MARK, written.digest.encode())
        with suppress(OSError):
            shutil.copymode(file.path, staged)  # a private file stays private
        flush_to_disk(staged)
        with self.locked():
            if not self.can_replace(written.name) and file_digest(file) != digest:
                self.set_aside(written.name)
            self.ledger.add(written)
            move_into_place(staged, file)

    def can_replace(self, name: str) -> bool:
        """Return whether writing under this name would lose nothing."""
        file = self.folder / name
        is_empty = file.on_disk and os.path.isfile(file.path) and not os.path.getsize(file.path)
        return bool(not file.exists() or is_empty or self.ledger.untouched(name))

    def set_aside(self, name: str) -> None:
        """Rename a file to `<name>.old1`, or to the next free number. A link stays, and its target is moved."""
        file = self.folder / name
        names = (fitted_name(name, f".old{number}") for number in itertools.count(1))
        kept = next(x for x in map(self.folder.__truediv__, names) if not (x.exists() or os.path.islink(x.path)))
        if file.on_disk:
            shutil.move(os.path.realpath(file.path), kept.path)
        else:
            file.move(kept)
        say(f"The earlier {file} is now {kept.name}.")

    def remove(self, name: str) -> None:
        """Take a file away: delete it if that loses nothing, and otherwise set it aside."""
        file = self.folder / name
        if not file.exists() or is_stream(file):
            return
        if self.can_replace(name):
            _through_links(file).remove()
        else:
            self.set_aside(name)


class OutputFile:
    """A single file that the user names. Make it before the work, so that a bad name is refused first."""

    def __init__(self, name: str, flag: str, kind: str, beginning: bytes) -> None:
        """`beginning` is a pattern for files of this `kind`. Any other file of that name is refused."""
        self.place = file = locate(name)
        self.is_stream = is_stream(file)
        if self.is_stream:
            return
        if not name or name.endswith(("/", os.sep)) or (file.on_disk and file.on_disk.is_dir()):
            raise UserError(f"{flag} {name} is a folder. Name a file to write.")
        self._target = _through_links(file)
        check_destination(self._target.parent, flag)
        if len(os.fsencode(self._target.name)) > LONGEST_NAME:
            raise UserError(f"{flag} {name} has a name of over {LONGEST_NAME} bytes. Give a shorter one.")
        if file.exists() and file.read_range(0, 1):
            with open_unpacked(file) if file.read_range(0, 2) == _GZIP_MAGIC else file.open() as content:
                if not re.match(beginning, content.read(256)):
                    raise UserError(f"{flag} {file} exists, and is not {kind}. Name another file, or delete that one.")

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Yield a file to write in, which gets its name if the block ends well."""
        if self.is_stream:
            with _open_stream(self.place.path) as stream:
                yield stream
            return
        outputs = Outputs(self._target.parent)
        with outputs.staging() as staging:
            with (staging / "file").open("wb") as file:
                yield file
            outputs.put(staging / "file", Written(self._target.name))


def check_destination(folder: Place, flag: str) -> None:
    """Refuse a folder that cannot be written in. One that is missing is not created yet."""
    if not folder.on_disk:
        folder.names()  # fails without a network or credentials
        return
    path = Path(os.path.realpath(folder.path))
    nearest = next(x for x in (path, *path.parents) if os.path.lexists(x))
    try:
        if any(len(os.fsencode(part)) > LONGEST_NAME for part in path.parts):
            os.stat(path)  # raises the system's own words for it
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        verb = "write in" if os.path.isdir(path) else "create"
        raise UserError(f"cannot {verb} the folder {folder}: {error.strerror}. Choose another with {flag}.") from None


@contextmanager
def folder_if_used(folder: Path) -> Iterator[None]:
    """Create a folder, and remove it again if it is left empty, as after bad input."""
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for path in new:
                path.rmdir()


def stage(file: Path, content: Content) -> Path:
    file.parent.mkdir(exist_ok=True)
    with file.open("wb") as out:
        out.writelines(content)
    return file


def move_into_place(staged: Path, file: Place) -> None:
    if file.on_disk:
        file.on_disk.parent.mkdir(exist_ok=True)
        shutil.move(staged, os.path.realpath(file.path))  # a rename, unless a link leads to another disk
        return
    file.stream(content_of(staged))


def content_of(file: str | Path) -> Iterator[bytes]:
    """Yield a file of any size in pieces. It is opened when the first one is taken."""
    with open(file, "rb") as data:
        yield from iter(partial(data.read, _PIECE_BYTES), b"")


def fitted_name(stem: str, ending: str) -> str:
    """Join them, with the stem cut short if the name would be too long for a disk."""
    while len(os.fsencode(stem + ending)) > LONGEST_NAME:
        stem = stem[: min(len(stem), LONGEST_NAME) - 1]
    return stem + ending


def is_stream(file: Place) -> bool:
    """Return whether the name stands for a terminal, a pipe, a device such as /dev/null, or an open descriptor."""
    with suppress(OSError):
        mode = os.stat(file.path).st_mode if file.on_disk else 0
        return stat.S_ISCHR(mode) or stat.S_ISFIFO(mode) or (stat.S_ISREG(mode) and _descriptor(file.path) is not None)
    return False


def _descriptor(path: str) -> int | None:
    """Return the number that a name such as /dev/stdout or /dev/fd/3 stands for."""
    path = os.path.abspath(path)
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]+)", path)
    return int(numbered[1]) if numbered else {"/dev/stdout": 1, "/dev/stderr": 2}.get(path)


def _open_stream(path: str) -> BinaryIO:
    descriptor = _descriptor(path)  # opening its name again would write from the start of a redirected file
    return open(path if descriptor is None else os.dup(descriptor), "wb")


def _copy_to_stream(staged: Path, path: str) -> None:
    with staged.open("rb") as content, _open_stream(path) as stream:
        shutil.copyfileobj(content, stream)


def _through_links(file: Place) -> Place:
    return Place(os.path.realpath(file.path)) if file.on_disk and os.path.islink(file.path) else file


def _remove_abandoned(folder: Path) -> None:
    for staging in folder.glob(f"{STAGING}*"):
        with suppress(Locked), file_lock(staging / LOCK, wait=False) as is_free:
            if is_free:
                shutil.rmtree(staging, ignore_errors=True)
