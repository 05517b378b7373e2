"""`optimization.shard=optimizer`, and data2vec 2.0, on eight XLA devices and on two ranks."""

import json
import os
import re
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from speechpt import pretrain
from speechpt.backend import launch
from speechpt.backend.choose import open_backend
from speechpt.checkpoint.open import open_pretrained
from speechpt.tasks import make_task
from speechpt.train.weights import should_shard
from tests.support import (
    CPU,
    ROOT,
    arguments,
    assert_all_close,
    assert_close,
    needs_xla,
    python,
    read_log,
    read_tensors,
    tiny,
)

ALTERED = str(ROOT / "tests" / "altered_run.py")
# data2vec 2.0, because its teacher is divided too.
COMMON = """--config data2vec2_tiny model.conv_feature_layers=[(8,10,5),(8,8,8),(16,16,8)] model.encoder_layers=1
model.average_top_k_layers=1 task.max_sample_size=16000 task.num_batch_buckets=1 dataset.max_tokens=16000
optimization.micro_batches=16 optimization.clip_norm=0.5 lr_scheduler.warmup_updates=1 common.log_interval=1
checkpoint.save_interval_updates=1 checkpoint.keep_interval_updates=9 dataset.validate_interval_updates=5"""
SHARDED = "optimization.shard=optimizer"


def run(data, name, *more):
    return arguments(data, name, *COMMON.split(), *more, updates=5)


def state(name, update):
    return read_tensors(open_pretrained(f"{name}/checkpoint_{update}"))


def three_runs(data, *flags):
    """Whole, sharded, and sharded with a stop after the first update."""
    stopped = run(data, "resumed", *flags, SHARDED)
    runs = [
        run(data, "whole", *flags),
        run(data, "sharded", *flags, SHARDED),
        [*stopped, "optimization.stop_time_hours=1e-9"],
        stopped,
    ]
    return [word for words in runs for word in ("--", *words)]


def assert_all_are_one_devices_run(data, devices):
    assert pretrain.main(run(data, "one", *CPU)) == 0

    def change(name):
        first, last = state(name, 1), state(name, 5)
        return {key: last[key] - first[key] for key in last if not key.endswith("key.bias")}  # whose gradient is noise

    expected = change("one")
    assert all(step.norm() > 0 for step in expected.values())
    for name in ("whole", "sharded"):
        assert_close(*(torch.cat([x.flatten() for x in steps.values()]) for steps in (change(name), expected)), 1e-3)
        moments = (load_file(f"{x}/checkpoint_1/optimizer.safetensors") for x in (name, "one"))
        assert_all_close(*({key: x[key] for key in x if key.startswith("exp_avg.")} for x in moments))
        assert [x["gnorm"] for x in read_log(name, "train")] == pytest.approx(
            [x["gnorm"] for x in read_log("one", "train")], rel=1e-4
        )
        assert {line["devices"] for line in read_log(name)} == {devices}
    torch.testing.assert_close(state("resumed", 5), state("sharded", 5), rtol=0, atol=0)
    assert pretrain.main([*run(data, "sharded", *CPU), "optimization.max_update=6"]) == 0  # on one device, whole


@needs_xla
def test_eight_xla_devices(manifests):
    flags = f"{os.environ['XLA_FLAGS']} --xla_dump_to=dump --xla_dump_hlo_as_text"
    eight = os.environ | {"CPU_NUM_DEVICES": "8", "XLA_FLAGS": flags}
    result = python(ALTERED, "stoppable", *three_runs(manifests, "--tpu", "--tpu-cores", "8"), env=eight)
    assert result.returncode == 0, result.stderr
    for name in ("whole", "sharded"):
        assert len({(line["compiles"], line["fallbacks"]) for line in read_log(name)}) == 1
    assert_all_are_one_devices_run(manifests, 8)
    programs = [file.read_text() for file in sorted(Path("dump").glob("*after_optimizations.txt"))]
    (gathering,) = {program for program in programs if "all-gather" in program}  # the sharded update
    assert re.search("reduce-scatter|all-reduce", gathering) and "convolution" not in gathering
    assert not any(name in program for program in programs for name in ("all-to-all", "collective-permute"))


def test_two_ranks(manifests):
    assert launch.spawn([ALTERED, "stoppable", *three_runs(manifests, *CPU)], 2, Path.cwd()) == 0
    assert_all_are_one_devices_run(manifests, 2)


HELD = """
import json, torch, torch_xla
from speechpt.backend.choose import open_backend
from speechpt.tasks import make_task
from speechpt.train.step import TrainStep
from tests.support import SHRUNK, tiny, training_batch
config = tiny(*SHRUNK, "model.encoder_layers=2", "common.precision=bf16", "optimization.micro_batches=8", data=DATA)
step = TrainStep(make_task(config), open_backend("tpu", "8"), sharded=True)
step.accumulate(training_batch(config, 1, range(8)))
step.apply(0.1)
step.totals.drain()
name = "encoder.transformer.layers.1.fc1.weight"
tensors = [step.weights.masters[name], *(x[name] for x in step.optimizer.moments.values()), step.weights.copies[name]]
parts = [torch_xla._XLAC._get_local_shards([x])[0] for x in tensors]
print(json.dumps([[str(x[0][0].dtype), [len(part) for part, _ in x]] for x in parts]))
"""


@needs_xla
def test_each_device_really_holds_an_eighth(manifests):
    eight = os.environ | {"CPU_NUM_DEVICES": "8", "PYTHONPATH": str(ROOT)}
    result = python("-c", HELD.replace("DATA", repr(str(manifests))), env=eight)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == [["torch.float32", [2] * 8]] * 3 + [["torch.bfloat16", [16] * 8]]


def test_auto_shards_above_two_fifths_of_a_device(monkeypatch):
    task, backend = make_task(tiny()), open_backend("cpu")
    held = 16 * sum(x.numel() for x in task.build_model().parameters())
    monkeypatch.setattr(type(backend), "devices", 2)
    for share, expected in ((0.39, False), (0.41, True)):
        monkeypatch.setattr(backend, "capacity", lambda share=share: held / share)
        assert should_shard(task, backend) == expected
