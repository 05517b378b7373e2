import logging
import os
import sys

import pytest
import torch

from speechpt.backend import chips, choose
from speechpt.backend.choose import open_backend
from speechpt.errors import UserError
from tests.support import needs_xla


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


def test_auto_precision_is_bf16_only_where_the_device_prefers_it():
    backend = open_backend("cpu")
    assert [backend.compute(name).dtype for name in ("auto", "bf16")] == [torch.float32, torch.bfloat16]
    backend.prefers_bf16 = True
    assert [backend.compute(name).dtype for name in ("auto", "fp32")] == [torch.bfloat16, torch.float32]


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


def test_tpu_kernels_off_xla_change_nothing_and_get_one_notice(capsys):
    backend = open_backend("cpu")
    plain = backend.compute("auto")
    assert not capsys.readouterr().err
    assert backend.compute("auto", "tpu") == backend.compute("auto", "tpu") == plain
    assert capsys.readouterr().err.count("common.kernels=tpu has no effect") == 1
