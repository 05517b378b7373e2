import itertools
import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest

from speechpt.checkpoint import format as files
from speechpt.checkpoint.run_folder import RunFolder, open_checkpoint
from speechpt.errors import UserError
from speechpt.util.paths import Place, Remote, locate
from tests.support import model_for, save, tiny


@pytest.fixture(params=["disk", "s3", "memory"])
def run(request, tmp_path):
    """A folder whose name a pattern would misread."""
    roots = {"disk": tmp_path, "memory": f"memory://{tmp_path.name}"}
    return f"{roots.get(request.param) or request.getfixturevalue('bucket')}/lr[1] *"


def test_retention_counts_updates_as_numbers_and_spares_other_folders(run):
    folder = RunFolder(locate(run))
    (folder.place / "checkpoint_best" / "mine").write(b"")
    for update in (8, 9, 10, 100):
        save(run, update)
    folder.retire(-1)
    assert list(folder.checkpoints()) == [8, 9, 10, 100]
    folder.retire(2, spare=[8])
    assert folder.place.names() == ["checkpoint_10", "checkpoint_100", "checkpoint_8", "checkpoint_best"]
    assert open_checkpoint(run).progress.update == 100


class Killed(BaseException):
    pass


@pytest.mark.parametrize("run", ["disk", "memory"], indirect=True)
def test_a_kill_at_any_step_of_a_save_or_a_deletion_leaves_only_whole_checkpoints(run, monkeypatch):
    model, steps_left = model_for(tiny()), [-1]

    def mortal(method):
        def step(place, *arguments):
            steps_left[0] -= 1
            if steps_left[0] == 0:
                if method.__name__ == "remove" and files.WEIGHTS in place.names():
                    (place / files.WEIGHTS).remove()  # it got half way
                raise Killed
            return method(place, *arguments)

        return step

    for kind, name in itertools.product((Place, Remote), ("write", "stream", "move", "remove")):
        monkeypatch.setattr(kind, name, mortal(vars(kind)[name]))
    for steps in itertools.count(1):
        folder = RunFolder(locate(f"{run}{steps}"))
        save(str(folder.place), 1, model=model)
        steps_left[0] = steps
        with suppress(Killed):
            save(str(folder.place), 2, model=model)
            folder.retire(1)
        finished, steps_left[0] = steps_left[0] > 0, -1
        assert [files.Checkpoint(place, True).progress.update for place in folder.checkpoints().values()]
        folder.sweep()
        assert folder.place.names() in (["checkpoint_1"], ["checkpoint_1", "checkpoint_2"], ["checkpoint_2"])
        if finished:
            break
    assert steps > 10


def test_a_full_disk_leaves_the_last_checkpoint_and_nothing_else(tmp_path, monkeypatch):
    first = save(tmp_path, 1)

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space left"):
        save(tmp_path, 2)
    assert list(tmp_path.iterdir()) == [first]


DAMAGE = {
    "flipped": lambda file: file.write((data := file.read())[:-9] + bytes([data[-9] ^ 1]) + data[-8:]),
    "cut": lambda file: file.write(file.read()[:-20]),
    "missing": lambda file: file.remove(),
}


@pytest.mark.parametrize("name", [files.WEIGHTS, files.MOMENTS, files.STATE, files.CHECKSUMS])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_named_and_the_one_before_it_is_used(damage, name, tmp_path, capsys):
    for update in (1, 2):
        save(tmp_path, update)
    DAMAGE[damage](locate(tmp_path / "checkpoint_2" / name))
    assert open_checkpoint(tmp_path, with_moments=True).progress.update == 1
    warning = capsys.readouterr().err
    assert "checkpoint_2/" in warning and name in warning and "is damaged" in warning
    DAMAGE[damage](locate(tmp_path / "checkpoint_1" / name))
    with pytest.raises(UserError, match=r"checkpoint_1/.* is damaged.*no earlier checkpoint"):
        open_checkpoint(tmp_path, with_moments=True)


def test_damaged_checkpoints_make_way_without_being_lost(run):
    folder = RunFolder(locate(run))
    for _ in range(2):
        save(run, 2)
        folder.set_aside_after(1)
    assert folder.place.names() == ["checkpoint_2.damaged1", "checkpoint_2.damaged2"]
    assert open_checkpoint(str(folder.place / "checkpoint_2.damaged2")).progress.update == 2


def test_a_failing_read_is_not_taken_for_damage(tmp_path, monkeypatch):
    for update in (1, 2):
        save(tmp_path, update)

    def flaky(place, read=Place.read):
        if "checkpoint_2" in place.path:
            raise OSError(5, "Input/output error")
        return read(place)

    monkeypatch.setattr(Place, "read", flaky)
    with pytest.raises(OSError, match="Input/output"):
        open_checkpoint(tmp_path)


def test_weights_need_neither_the_moments_nor_an_unedited_config(tmp_path):
    folder = save(tmp_path, 1)
    if shutil.which("sha256sum"):
        subprocess.run(["sha256sum", "--quiet", "-c", files.CHECKSUMS], cwd=folder, check=True)
    (folder / files.MOMENTS).unlink()
    (folder / "config.json").write_text(json.dumps({"edited": True}))
    assert open_checkpoint(folder).progress.update == 1


def test_a_newer_format_asks_for_an_upgrade_and_is_not_passed_over(tmp_path, monkeypatch):
    save(tmp_path, 1)
    with monkeypatch.context() as patch:
        patch.setattr(files, "FORMAT_VERSION", files.FORMAT_VERSION + 1)
        save(tmp_path, 2)
    with pytest.raises(UserError, match="Upgrade speechpt"):
        open_checkpoint(tmp_path)


def test_urls_that_cannot_be_opened_are_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    for url, message in {
        "gs://bucket/run": r"'\.\[gcs\]'",
        "nonsense://run": "not known",
        "memory://": "no bucket",
    }.items():
        with pytest.raises(UserError, match=message):
            locate(url)
    assert locate(f"file://{tmp_path}").on_disk == tmp_path
