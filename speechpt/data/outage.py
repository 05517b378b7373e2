"""Tell an outage of the audio's storage from a bad file."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from speechpt.audio.clips import AudioError, Clip
from speechpt.audio.opening import open_bytes
from speechpt.data.manifest import Manifest

T = TypeVar("T")

PROBED_FILES = 5
PROBED_FOLDERS = 32


class OutageError(Exception):
    """The audio's disk, mount or store is unreachable, so a read that fails says nothing about its file."""


class StorageProbe:
    """A sample of the files and folders that could be read when the run started."""

    def __init__(self, manifest: Manifest) -> None:
        self._clips = [clip for clip in map(manifest.clip, manifest.spread(PROBED_FILES)) if _is_readable(clip)]
        files = {manifest.clip(row).file for row in manifest.spread(PROBED_FOLDERS)}
        self._folders = sorted(filter(_has_files, map(os.path.dirname, files)))  # a corpus can span several mounts

    def read(self, read: Callable[[], T]) -> T:
        """Return `read()`, trying twice. If the storage is down at either failure, raise OutageError instead."""
        with suppress(AudioError):
            return read()
        self._check()
        try:
            return read()
        except AudioError:
            self._check()
            raise

    def _check(self) -> None:
        away = [folder for folder in self._folders if not _has_files(folder)]
        if len(away) > 1:  # one file may have been alone in its folder
            raise OutageError(f"the audio folder {away[0]} is away")
        lost = [clip for clip in self._clips if not _is_readable(clip)]
        if len(lost) > len(self._clips) / 2:
            raise OutageError(f"most of the audio is away, such as {lost[0].file}")


def _is_readable(clip: Clip) -> bool:
    try:
        with open_bytes(clip) as file:
            file.read(1)
    except AudioError:
        return False
    return True


def _has_files(folder: str) -> bool:
    """Return whether a folder lists anything. A mount point whose disk has gone is an empty folder."""
    try:
        with os.scandir(folder) as entries:
            return any(entries)
    except OSError:
        return False
