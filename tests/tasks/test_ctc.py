"""Fine-tuning's step, and the same run on every kind and number of devices."""

import os
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from speechpt import finetune
from speechpt.backend.choose import open_backend
from speechpt.config.load import load_config
from speechpt.data.corpus import Bucket
from speechpt.tasks import make_task
from speechpt.train import run
from speechpt.train.step import TrainStep
from tests.support import (
    CPU,
    SHRUNK,
    SMOOTH_STEPS,
    assert_all_close,
    assert_same_steps,
    finetuning,
    needs_cuda,
    needs_xla,
    python,
    read_log,
)
from tests.tasks.test_ctc_data import loader

SMOOTH = [
    *SMOOTH_STEPS,
    "checkpoint.save_interval_updates=2",
    "optimization.micro_batches=6",
    "common.log_interval=1",
    "task.num_batch_buckets=1",
]
SMOOTH += ["dataset.batch_size=2", "dataset.validate_interval_updates=2", "model.mask_channel_prob=0.3"]


def test_the_gradient_is_the_mean_over_clips_of_torchs_ctc_on_each_clip_alone(labelled):
    plain = ["model.apply_mask=false", "model.encoder_layerdrop=0", "model.activation_dropout=0"]
    config = load_config("tiny", [*SHRUNK, *plain, "model.freeze_finetune_updates=0"], "finetune")
    step, losses = TrainStep(make_task(config), open_backend("cpu")), []
    for batch in loader(labelled, "valid", *SHRUNK[:5]):  # whose last batch has dummy rows
        step.accumulate(batch)
        for wave, length, targets, size in zip(
            batch.waveform[0], batch.lengths[0], batch.targets.ids[0], batch.tokens[0], strict=True
        ):
            if length:
                scores = step.model(wave[None, :length], length[None]).logits[0].log_softmax(-1)
                losses.append(F.ctc_loss(scores, targets[:size], (len(scores),), (int(size),), reduction="sum"))
    trained = step.optimizer.parameters
    expected = torch.autograd.grad(0.1 * sum(losses) / 5, list(trained.values()), materialize_grads=True)
    step.apply(0.0)
    moments, expected = step.optimizer.moments["exp_avg"], [x.detach() for x in expected]
    assert_all_close({name: moments[name] for name in trained}, dict(zip(trained, expected, strict=True)))
    assert step.task.report(step.totals.drain())["loss"] == pytest.approx(sum(losses).item() / 5 / np.log(2))


def test_a_step_needs_no_weights_and_no_data(monkeypatch):
    config, backend = load_config("finetune_10h", command="finetune"), open_backend("cpu")
    monkeypatch.setattr(backend, "device", torch.device("meta"))
    with torch.device("meta"):
        task = make_task(config)
        step = TrainStep(task, backend, task.phases())
    assert [len(phase.trained) for phase in step.programs] == [2, len(step.optimizer.parameters)]
    assert task.targets(None, training=True).empty(Bucket(32000, 3, np.zeros(0)), 1).ids.shape == (1, 3, 40)
    assert {name for name, x in step.model.named_parameters() if x.requires_grad} == {"head.weight", "head.bias"}


def assert_same_as_the_cpu(labelled, origin, devices):
    assert finetune.main(finetuning(labelled, origin, "cpu", *CPU, *SMOOTH)) == 0
    for line, expected in zip(read_log("run"), read_log("cpu"), strict=True):
        assert line["devices"] == devices and line["skipped"] == 0
        for key in ("num_updates", "loss", "gnorm", "wer", "cer", "blank_share", "ntokens", "nsentences"):
            assert line.get(key, 0) == pytest.approx(expected.get(key, 0), rel=1e-4), key
    assert_same_steps("run", "cpu", 2, 4)
    moments = (load_file(f"{run}/checkpoint_4/optimizer.safetensors") for run in ("run", "cpu"))
    assert_all_close(*({name: x[name] for name in x if name.startswith("exp_avg.")} for x in moments))


def assert_no_compilation_or_fallback_after_the_warm_up(*arguments):
    """Fine-tune, and compare the counters on every line of the log with those at the end of the warm-up."""
    warm_up, counters = run.warm_up, {}

    def warm_up_and_count(step, *others):
        warm_up(step, *others)
        counters.update(step.backend.counters())

    with patch.object(run, "warm_up", warm_up_and_count):
        assert finetune.main(list(arguments)) == 0
    logged = {(line["compiles"], line["fallbacks"]) for line in read_log("run")}
    assert logged == {(counters["compiles"], counters["fallbacks"])}
    assert counters["compiles"] > 0


@needs_xla
def test_one_xla_device_equals_the_cpu_with_no_fallback_and_no_compilation_after_start_up(labelled, origin):
    fallbacks = open_backend("tpu").counters()["fallbacks"]
    assert_no_compilation_or_fallback_after_the_warm_up(*finetuning(labelled, origin, "run", "--tpu", *SMOOTH))
    assert read_log("run")[-1]["fallbacks"] == fallbacks
    assert_same_as_the_cpu(labelled, origin, 1)


@needs_xla
def test_eight_xla_devices_do_too_and_accumulate_without_talking(labelled, origin):
    flags = f"{os.environ['XLA_FLAGS']} --xla_dump_to=dump --xla_dump_hlo_as_text"
    eight = os.environ | {"CPU_NUM_DEVICES": "8", "XLA_FLAGS": flags, "PYTHONPATH": str(Path(__file__).parents[2])}
    code = "import sys; from tests.tasks import test_ctc as t\n"
    code += "t.assert_no_compilation_or_fallback_after_the_warm_up(*sys.argv[1:])"
    result = python("-c", code, *finetuning(labelled, origin, "run", "--tpu", *SMOOTH), env=eight)
    assert result.returncode == 0, result.stderr
    assert read_log("run")[-1]["fallbacks"] == 0
    programs = [file.read_text() for file in Path("dump").glob("*after_optimizations.txt")]
    assert sum("all-reduce" in program for program in programs) == 3  # applying in each phase, and validation
    assert_same_as_the_cpu(labelled, origin, 8)


@needs_cuda
def test_cuda_trains_and_validates_as_the_cpu_does(labelled, origin):
    for device in ("cpu", "cuda"):
        exact = [f"--device={device}", "common.precision=fp32", "model.activation_dropout=0"]
        assert finetune.main(finetuning(labelled, origin, device, *exact, *SMOOTH)) == 0
    for key in ("loss", "gnorm"):  # cuDNN's convolutions round to TF32
        ours, theirs = ([line.get(key, 0) for line in read_log(run)] for run in ("cuda", "cpu"))
        assert ours == pytest.approx(theirs, rel=1e-2)


def test_two_ranks_equal_one(labelled, origin, capfd):
    assert finetune.main(finetuning(labelled, origin, "run", *CPU, "--nproc=2", *SMOOTH)) == 0
    assert capfd.readouterr().err.count("hypothesis:") == 3 * 3
    assert_same_as_the_cpu(labelled, origin, 2)
