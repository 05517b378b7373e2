"""fp16 and its loss scale, in a GPU's forms."""

import itertools

import pytest
import torch

from speechpt import pretrain
from speechpt.backend.choose import open_backend
from speechpt.config.load import load_config
from speechpt.diagnostics import gradients
from speechpt.diagnostics.objectives import for_ctc, for_pretraining
from speechpt.train import loss_scale
from tests.support import CPU, LARGE_STYLE, SHRUNK, arguments, needs_cuda, needs_xla, read_log

FP16 = [*CPU, *SHRUNK, "common.kernels=gpu", "common.precision=fp16", "common.log_interval=1"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("objective", [for_pretraining, for_ctc])
@pytest.mark.parametrize(("name", "style"), [("tiny", []), ("tiny", LARGE_STYLE), ("data2vec2_tiny", [])])
def test_the_loss_and_the_gradient_are_within_their_bounds(name, style, objective, device):
    """The bounds are in docs/performance.md."""
    config = objective(load_config(name, ["common.kernels=gpu", "common.precision=fp16", *style]))
    ok, detail = gradients.check_gradient(config, open_backend(device))
    assert ok and "(at most 0.05%)" in detail and "(at most 1.0%)" in detail, detail


def test_the_scale_finds_its_limit_quietly_and_a_run_resumes_with_it(manifests, monkeypatch, capsys):
    monkeypatch.setattr(loss_scale, "FIRST", 2.0**22)
    monkeypatch.setattr(loss_scale, "WINDOW", 3)
    options = [
        *FP16,
        "checkpoint.save_interval_updates=20",
        "lr_scheduler.total_num_update=26",
        "dataset.num_workers=0",
    ]
    options += ["lr_scheduler.warmup_updates=2"]
    assert pretrain.main(arguments(manifests, "whole", *options, updates=26)) == 0
    assert "Warning: skipped" not in capsys.readouterr().err
    lines = read_log("whole", "train")
    assert [(line["skipped"], line["loss_scale"]) for line in lines[:10]] == [(n, 2 ** (22 - n)) for n in range(1, 11)]
    changes = {after["loss_scale"] / before["loss_scale"] for before, after in itertools.pairwise(lines)}
    assert changes == {0.5, 1, 2} and lines[-1]["skipped"] < 20

    for updates in (20, 26):
        assert pretrain.main(arguments(manifests, "resumed", *options, updates=updates)) == 0
    for key in ("loss", "loss_scale"):
        assert [line[key] for line in read_log("resumed", "train")[20:]] == [line[key] for line in lines[20:]]


def test_a_loss_that_is_not_finite_still_stops_the_run(manifests, capsys):
    assert pretrain.main(arguments(manifests, "run", *FP16, "optimization.lr=1e30", updates=30)) == 2
    assert "common.precision=fp32" in capsys.readouterr().err
    assert read_log("run", "train")[-1]["loss_scale"] == loss_scale.FIRST


def test_a_gradient_that_no_scale_cures_counts_as_diverged():
    scale, no, yes = (
        loss_scale.LossScale(open_backend("cpu"), 2 * loss_scale.LEAST),
        torch.tensor(False),
        torch.tensor(True),
    )
    assert [bool(scale.adjust(no, yes, torch.ones(1))) for _ in range(2)] == [True, False]
    assert scale.value == loss_scale.LEAST


@needs_xla
def test_xla_refuses_it(manifests, capsys):
    assert pretrain.main(arguments(manifests, "run", "--tpu", *SHRUNK, "common.precision=fp16")) == 2
    assert "choose bf16 or fp32" in capsys.readouterr().err
