import errno
import json
import os
import socket
import threading

import pytest

from speechpt.backend.ranks import Ranks
from speechpt.checkpoint import lock
from speechpt.checkpoint.lock import LOCK, claim
from speechpt.errors import UserError
from speechpt.util.paths import locate


@pytest.fixture(params=["disk", "memory"])
def run(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.02)
    return locate(tmp_path / "run" if request.param == "disk" else f"memory://{tmp_path.name}")


def test_a_second_run_is_refused_until_the_first_ends(run, monkeypatch):
    monkeypatch.setattr(lock, "EXPIRY_SECONDS", 10)
    with claim(run, Ranks()), pytest.raises(UserError, match=f"process {os.getpid()} on"), claim(run, Ranks()):
        pass
    with claim(run, Ranks()):
        assert LOCK in run.names()
    assert run.names() == []


def test_a_killed_run_on_this_machine_causes_no_wait_and_leaves_no_trace(tmp_path, capsys):
    run = locate(tmp_path / "run")
    with claim(run, Ranks()):
        left = {name: (run / name).read() for name in run.names()}
    for name, data in left.items():
        (run / name).write(data)
    with claim(run, Ranks()):
        assert (run / LOCK).read() != left[LOCK]
    assert capsys.readouterr().err == "" and run.names() == []


def test_without_file_locks_the_lease_still_refuses_a_second_run(tmp_path, monkeypatch):
    def unsupported(descriptor, operation):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", unsupported)
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.02)
    monkeypatch.setattr(lock, "EXPIRY_SECONDS", 10)
    run = locate(tmp_path / "run")
    with claim(run, Ranks()), pytest.raises(UserError, match="another run"), claim(run, Ranks()):
        pass
    assert not run.exists()


RELEASED_LOCK = json.dumps({"host": socket.gethostname(), "pid": 1, "pids": "", "token": "dead", "time": 0}).encode()


@pytest.mark.parametrize("left", [RELEASED_LOCK, b'{"host": "pree', b"", b"7"], ids=range(4))
def test_a_lock_that_has_stopped_changing_blocks_nobody(left, run, monkeypatch):
    monkeypatch.setattr(lock, "EXPIRY_SECONDS", 0.1)
    (run / LOCK).write(left)
    with claim(run, Ranks()):
        assert json.loads((run / LOCK).read())["pid"] == os.getpid()


def test_a_run_whose_folder_was_taken_over_ends_and_leaves_the_new_lock(run, monkeypatch):
    aborted, theirs = threading.Event(), b'{"host": "other", "pid": 1, "token": "new"}'
    monkeypatch.setattr(lock, "abort", lambda message, status: aborted.set())
    with claim(run, Ranks()):
        for _ in range(1000):  # a renewal may overwrite it
            (run / LOCK).write(theirs)
            if aborted.wait(0.05):
                break
    assert aborted.is_set() and (run / LOCK).read() == theirs
