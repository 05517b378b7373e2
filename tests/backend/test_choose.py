import logging
import os
import sys

import pytest

from speechpt import pretrain
from speechpt.backend import chips, choose
from speechpt.backend.choose import open_backend
from speechpt.errors import UserError
from tests.support import CPU, SHRUNK, arguments, needs_xla, read_log


@pytest.fixture
def pci(tmp_path, monkeypatch):
    """Adds devices to a stand-in for the PCI bus, which torch_xla never sees."""
    monkeypatch.setattr(chips, "PCI_DEVICES", tmp_path)

    def add(name, vendor, device):
        (tmp_path / name).mkdir()
        (tmp_path / name / "vendor").write_text(f"{vendor}\n")
        (tmp_path / name / "device").write_text(f"{device}\n")

    return add


def test_only_tpus_count_as_chips(pci):
    pci("network", "0x1ae0", "0x0042")
    pci("other", "0x8086", "0x0063")
    assert len(chips.tpu_chips()) == 0
    pci("first", "0x1ae0", "0x0063")
    pci("second", "0x1ae0", "0x0063")
    assert len(chips.tpu_chips()) == 2


def test_no_chip_and_no_libtpu_are_told_apart(pci, monkeypatch):
    monkeypatch.delenv("PJRT_DEVICE")
    monkeypatch.delenv("TPU_LIBRARY_PATH", raising=False)
    monkeypatch.setattr(choose.util, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"no TPU chip.*PJRT_DEVICE=CPU"):
        open_backend("tpu")
    pci("chip", "0x1ae0", "0x0063")
    with pytest.raises(UserError, match=r"libtpu is missing.*PJRT_DEVICE=CPU"):
        open_backend("tpu")


def test_a_mismatched_torch_xla_is_named(monkeypatch):
    monkeypatch.setattr(choose.metadata, "version", lambda name: "2.1.0")
    with pytest.raises(UserError, match=r"torch_xla 2\.1\.0 does not match torch"):
        open_backend("tpu")


@needs_xla
def test_xlas_global_bf16_switch_and_a_broken_import_are_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "speechpt.backend.xla", None)
    with pytest.raises(UserError, match="torch_xla cannot be imported"):
        open_backend("tpu")
    monkeypatch.setenv("XLA_USE_BF16", "1")
    with pytest.raises(UserError, match="XLA_USE_BF16 would round the weights"):
        open_backend("tpu")


def test_a_missing_gpu_and_a_half_described_job_are_refused(monkeypatch):
    with pytest.raises(UserError, match=r"cuda:99.*choices are: cpu"):
        open_backend("cuda:99")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UserError, match="does not say which one"):
        open_backend("cpu")


def test_a_cpu_takes_bf16_only_if_it_has_it_and_the_model_is_wide(monkeypatch):
    for has_bf16, expected in ((False, ["fp32", "fp32"]), (True, ["fp32", "bf16"])):
        monkeypatch.setattr("speechpt.kernels.onednn.HAS_BF16", has_bf16)
        backend = open_backend("cpu")
        assert [backend.precision("auto", width) for width in (256, 768)] == expected
        assert [backend.precision(name, 768) for name in ("fp32", "bf16")] == ["fp32", "bf16"]


def test_peak_speeds_by_device_name():
    peaks = {"TPU v5e": 197, "TPU v5p": 459, "TPU v3": 61.5, "CPU": 0}
    assert {name: chips.peak_flops(name) / 1e12 for name in peaks} == peaks


@needs_xla
def test_xlas_warnings_are_not_hidden_on_a_tpu(pci, monkeypatch):
    """torch_xla is not started: its import fails."""
    pci("chip", "0x1ae0", "0x0063")
    monkeypatch.setattr(os, "environ", {"TPU_LIBRARY_PATH": "unused"})
    monkeypatch.setattr(choose, "_taken", {None: None})
    monkeypatch.setitem(sys.modules, "speechpt.backend.xla", None)
    with pytest.raises(UserError, match="torch_xla cannot be imported"):
        open_backend("tpu")
    assert "TF_CPP_MIN_LOG_LEVEL" not in os.environ


@needs_xla
def test_only_torch_xlas_repeated_call_for_jax_is_hidden(monkeypatch, caplog):
    open_backend("tpu")
    from torch_xla._internal.jax_workarounds import maybe_get_jax

    monkeypatch.setitem(sys.modules, "jax", None)
    caplog.clear()
    assert maybe_get_jax() is None  # as 2.8's mark_sharding calls it
    logging.warning("another warning")
    assert caplog.messages == ["another warning"]


def test_keys_for_another_device_change_nothing_and_get_one_notice(manifests, capsys):
    assert pretrain.main(arguments(manifests, "usual", *CPU, *SHRUNK, updates=1)) == 0
    assert "no effect" not in capsys.readouterr().err
    keys = ["common.kernels=tpu", "common.cuda_options=[flash, autotune]"]
    assert pretrain.main(arguments(manifests, "other", *CPU, *SHRUNK, *keys, updates=1)) == 0
    said = capsys.readouterr().err
    assert said.count("common.kernels=tpu has no effect") == said.count("common.cuda_options has no effect") == 1
    assert read_log("usual")[0]["loss"] == read_log("other")[0]["loss"]
