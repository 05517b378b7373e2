"""A folder's record of the files that speechpt wrote there. It tells them from a person's, and from edited ones."""

import hashlib
import json
import os
from collections import defaultdict
from contextlib import suppress
from functools import cached_property, partial
from typing import BinaryIO, NamedTuple

from speechpt.util.paths import Place

LEDGER = ".speechpt_files.jsonl"
RELEASED_SOURCES = ".sources.json"  # format 2's record of results: each one's recording, and no digest
MODEL_MARK = "user.speechpt.model_wrote"  # an extended attribute, which follows a file that is moved on its own


class Written(NamedTuple):
    """One line of the ledger. Apart from the file's own name it holds only digests, so it can be shared."""

    name: str
    digest: str = ""  # of the content
    recording: str = ""  # of a result: the digest of its recording's path,
    audio: str = ""  # of that recording's content,
    method: str = ""  # and of the model and the decoding
    by_model: bool = False  # it is a model's transcript


def digest_of(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def content_digest(file: BinaryIO) -> str:
    digest = hashlib.sha256()
    for block in iter(partial(file.read, 1 << 20), b""):
        digest.update(block)
    return digest.hexdigest()[:32]


def file_digest(file: Place) -> str | None:
    """Return None for what is missing, or no regular file."""
    if not (os.path.isfile(file.path) if file.on_disk else file.exists()):
        return None
    with file.open() as content:
        return content_digest(content)


class Ledger:
    """A line is added before its file appears, so a kill never leaves a file of ours without one."""

    def __init__(self, folder: Place) -> None:
        self.folder = folder
        self._file = folder / LEDGER
        self._by_name: dict[str, list[Written]] = defaultdict(list)
        self._spellings: dict[str, set[str]] = defaultdict(set)
        self._size = 0  # of what has been read
        self.refresh()

    def refresh(self) -> None:
        """Read the lines that other commands have added."""
        with suppress(FileNotFoundError, NotADirectoryError), self._file.open() as file:
            file.seek(self._size)
            data = file.read()
            self._size += len(data)
            for line in data.splitlines():
                with suppress(ValueError, TypeError):  # a kill or a full disk may have cut it short
                    written = Written(**json.loads(line))
                    self._by_name[written.name].append(written)
                    self._spellings[str(written.name).casefold()].add(written.name)

    def latest(self, name: str) -> Written | None:
        """Return what was last written under this name, whatever has become of it."""
        return next(reversed(self._by_name.get(name, ())), None)

    def is_taken(self, name: str) -> bool:
        """Return whether a file has this name, or one of ours has it in another case, which some disks ignore."""
        return any((self.folder / x).exists() for x in {name, *self._spellings.get(name.casefold(), ())})

    def untouched(self, name: str) -> Written | None:
        """Return the file's line if speechpt wrote it and nobody has changed it."""
        digest = file_digest(self.folder / name) if name in self._by_name else None
        return next((x for x in reversed(self._by_name.get(name, ())) if x.digest == digest), None)

    def is_as_last_written(self, name: str) -> bool:
        latest = self.latest(name)
        return latest is not None and latest.digest == file_digest(self.folder / name)

    def is_by_model(self, name: str) -> bool:
        """Return whether the file is a transcript of `speechpt transcribe` that no person has changed."""
        file = self.folder / name
        if (written := self.untouched(name)) and written.by_model:
            return True
        with suppress(OSError, AttributeError):  # not every system has extended attributes
            return os.getxattr(file.path, MODEL_MARK).decode() == file_digest(file)
        return name in self.released_sources and not self.latest(name)

    @cached_property
    def released_sources(self) -> dict[str, str]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.folder / RELEASED_SOURCES).read()))
        return {}

    def add(self, written: Written) -> None:
        if written == self.latest(written.name):
            return
        fields = {name: value for name, value in written._asdict().items() if value}
        line = f"\n{json.dumps(fields)}".encode()  # the line end comes first, in case the last line was cut short
        if self._file.on_disk:
            # In a shared folder, it may be another user's. Our file then counts as a person's, and is only kept.
            with suppress(PermissionError), open(self._file.path, "ab") as file:
                file.write(line)
        else:
            self._file.write((self._file.read() if self._size else b"") + line)
        self.refresh()
