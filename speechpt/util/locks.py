"""File locks between the processes of one host, or of a file system that shares its locks."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

Locked = filelock.Timeout  # raised when another process holds a lock that we do not wait for


@contextmanager
def file_lock(file: Path, wait: bool) -> Iterator[bool]:
    """Hold a lock, and remove its file afterwards. Yield False if the file system has no locks."""
    lock = filelock.FileLock(file, blocking=wait, fallback_to_soft=False)
    try:
        lock.acquire()
    except Locked:
        raise
    except OSError:
        pass
    try:
        yield lock.is_locked
    finally:
        with suppress(OSError):
            file.unlink()
        lock.release()
