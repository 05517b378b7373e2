import os
import re

import pytest

from speechpt import pretrain
from speechpt.backend import chips, cores
from speechpt.errors import UserError
from tests.support import arguments, needs_xla


@pytest.mark.parametrize(
    ("wanted", "core"), [(None, None), ("8", None), ("1", 0), ("[2]", 2), ("[ 7 ]", 7), ("[0]", 0)]
)
def test_one_all_or_a_named_core(wanted, core):
    assert cores.choose_core(wanted, 8) == core
    cores.check_count(wanted, 8, 8 if core is None else 1)


@pytest.mark.parametrize("wanted", ["4", "16", "0", "-1", "[8]", "[-1]", "[1, 2]", "1,2", "[]", "", "two"])
def test_other_choices_are_refused_with_the_valid_ones(wanted):
    with pytest.raises(UserError, match=re.escape("1, 8 (all, the default), or one of '[0]' to '[7]'")):
        cores.choose_core(wanted, 8)
        cores.check_count(wanted, 8, 8)


def test_all_of_a_pod_is_more_than_one_host_has():
    assert cores.choose_core("16", 4) is None
    cores.check_count("16", 4, 16)
    with pytest.raises(UserError, match=r"1, 16 \(all"):
        cores.check_count("4", 4, 16)


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A stand-in host with four chips, and an environment of its own. torch_xla sees neither."""
    monkeypatch.setattr(chips, "PROCESSES", tmp_path)
    monkeypatch.setattr(os, "environ", {"TPU_PROCESS_BOUNDS": "2,2,1"})
    return lambda kind: monkeypatch.setattr(chips, "tpu_chips", lambda: [kind] * 4)


@pytest.mark.parametrize(("kind", "core", "chip", "place"), [("TPU v5e", 2, "2", 0), ("TPU v3", 5, "2", 1)])
def test_one_core_shows_the_runtime_only_its_chip(kind, core, chip, place, host):
    host(kind)
    assert cores.reserve(None) is None and "TPU_VISIBLE_CHIPS" not in os.environ
    assert cores.reserve(core) == place and os.environ["TPU_VISIBLE_CHIPS"] == chip
    assert os.environ["TPU_PROCESS_BOUNDS"] == os.environ["TPU_CHIPS_PER_PROCESS_BOUNDS"] == "1,1,1"


@pytest.mark.parametrize("device", ["/dev/accel1", "/dev/vfio/1"])
def test_a_held_chip_is_named_with_its_holder_and_the_free_cores(device, host, tmp_path):
    host("TPU v4")
    for pid, target in {"4242": device, "4243": "/dev/vfio/vfio", str(os.getpid()): "/dev/accel3"}.items():
        (tmp_path / pid / "fd").mkdir(parents=True)
        (tmp_path / pid / "fd" / "3").symlink_to(target)
        (tmp_path / pid / "comm").write_text("python\n")
    for core in (None, 1):
        with pytest.raises(
            UserError, match=r"chip 1 is held by process 4242 \(python\).*'\[0\]' or '\[2\]' or '\[3\]'"
        ):
            cores.reserve(core)
    assert cores.reserve(3) == 0


@needs_xla
def test_a_runtime_that_cannot_start_gets_a_plain_message(manifests, monkeypatch, capsys):
    from torch_xla import runtime

    def busy():
        raise RuntimeError("TPU initialization failed: Device or resource busy\nand a stack trace")

    monkeypatch.setattr(runtime, "global_runtime_device_count", busy)
    assert pretrain.main(arguments(manifests, "run", "--tpu")) == 2
    said = capsys.readouterr().err
    assert "another process holds it" in said and "stack trace" not in said
