"""Allow one run at a time in a run folder.

The run holds a lease: it rewrites the file `.lock` every few seconds, and a lease that stops changing has expired. That
works between machines and in a bucket. On a disk, a file lock also tells at once if a run on this host is alive.
"""

import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from speechpt.backend.ranks import Ranks
from speechpt.errors import BAD_INPUT, UserError, error_with, status_of
from speechpt.util import locks
from speechpt.util.console import abort, say
from speechpt.util.outputs import check_destination, folder_if_used
from speechpt.util.paths import Place

LOCK = ".lock"
RENEW_SECONDS = 10.0
EXPIRY_SECONDS = 35.0
SHARING_SECONDS = 65.0  # NFS may take a minute to show one host what another has written


@contextmanager
def claim(run: Place, ranks: Ranks) -> Iterator[None]:
    """Lock the run folder on rank 0, and check that the other ranks see the same folder."""
    with ExitStack() as stack:
        token = ""
        with ranks.sync_errors():
            if ranks.leader:
                file_lock = None
                if run.on_disk:
                    check_destination(run, "checkpoint.save_dir")
                    stack.enter_context(folder_if_used(run.on_disk))
                    file_lock = stack.enter_context(_file_lock(run))
                token = stack.enter_context(_lease(run, file_lock))
        token = ranks.gather(token)[0]
        with ranks.sync_errors():
            _check_shared(run, token)
        yield


@contextmanager
def _file_lock(run: Place) -> Iterator[str | None]:
    """Lock out other runs on this host. Yield the lock file's name, or None if the file system has no locks."""
    # One file for each host, because NFS can keep a dead host's lock long after the lease has expired.
    file = run / f"{LOCK}.{socket.gethostname()}"
    with ExitStack() as stack:
        try:
            is_locked = stack.enter_context(locks.file_lock(Path(file.path), wait=False))
        except locks.Locked:
            raise _in_use(run, _read_lease(run)) from None
        yield file.name if is_locked else None


@contextmanager
def _lease(run: Place, file_lock: str | None) -> Iterator[str]:
    """Take the lease and renew it from a thread. Yield the token that identifies it."""
    token = secrets.token_hex(8)
    ours = {"host": socket.gethostname(), "pid": os.getpid(), "file_lock": file_lock, "token": token}
    ended = threading.Event()

    def write() -> None:
        (run / LOCK).write(json.dumps(ours | {"time": time.time()}).encode())

    def renew() -> None:
        while not ended.wait(RENEW_SECONDS):
            with suppress(OSError):  # a store that fails is reported by the next save
                holder = _read_lease(run)
                if holder and holder.get("token") != token:
                    abort(f"Error: {_owner(holder)} has taken over {run}, so this run ends unsaved.", BAD_INPUT)
                else:
                    write()

    try:
        _wait_for_expiry(run, file_lock)
        write()
    except OSError as error:
        raise error_with(
            status_of(error),
            f"cannot write in {run}: {error.strerror}. Check that the disk has room, or that the bucket "
            "exists and your credentials reach it; or choose another checkpoint.save_dir.",
        ) from None
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield token
    finally:
        ended.set()
        renewer.join()
        with suppress(OSError):
            if _read_lease(run).get("token") == token:
                (run / LOCK).remove()


def _wait_for_expiry(run: Place, file_lock: str | None) -> None:
    """Wait for another run's lease to expire, and raise if it is renewed. This needs no synchronised clocks."""
    holder = _read_lease(run)
    if not holder or (file_lock and holder.get("file_lock") == file_lock):  # we have its file lock, so it has ended
        return
    say(f"{run} has the lock of {_owner(holder)}. Waiting up to {EXPIRY_SECONDS:.0f} s to see if it is alive.")
    for _ in range(20):
        time.sleep(EXPIRY_SECONDS / 20)
        if not (now := _read_lease(run)):
            return
        if now != holder:
            raise _in_use(run, now)


def _check_shared(run: Place, token: str) -> None:
    for _ in range(50):
        if LOCK in run.names() and _read_lease(run).get("token") == token:
            return
        time.sleep(SHARING_SECONDS / 50)
    raise UserError(
        f"checkpoint.save_dir={run} is not the folder that rank 0 sees, so the run could not resume. Give one that "
        "every host shares: a URL such as gs://BUCKET/FOLDER, or a shared mount."
    )


def _read_lease(run: Place) -> dict[str, Any]:
    with suppress(FileNotFoundError, ValueError, TypeError):
        return dict(json.loads((run / LOCK).read()))
    return {}


def _owner(holder: dict[str, Any]) -> str:
    return f"process {holder.get('pid')} on {holder.get('host')}" if holder else "another process"


def _in_use(run: Place, holder: dict[str, Any]) -> UserError:
    return UserError(
        f"another run, {_owner(holder)}, is using {run}. Stop it first, or give this one another checkpoint.save_dir."
    )
