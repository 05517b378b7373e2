"""A third objective needs a config class and a task, and no change to `train/`, `data/` or `checkpoint/`."""

import copy
import shutil
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import speechpt
from speechpt import pretrain
from speechpt.__main__ import main
from speechpt.config.encoder import EncoderConfig
from speechpt.config.objectives import OBJECTIVES
from speechpt.data.dataset import Targets
from speechpt.model.encoder import Encoder, Masks
from speechpt.tasks import TASKS
from speechpt.train.task import Task
from tests.support import DEVICES, SHRUNK, arguments, needs_xla, read_log, voice


@dataclass
class ToyConfig(EncoderConfig):
    _name: str = "toy"
    follow: float = 0.5


class Weights(NamedTuple):
    rows: np.ndarray


class ToyTargets(Targets):
    def empty(self, bucket, width):
        return Weights(np.zeros((width, bucket.rows), np.float32))

    def accepts(self, clip, crop, listed):
        return True

    def fill(self, out, row):
        out.time_mask[row.place, row.masked] = True
        out.tokens[row.place] = len(row.masked)
        out.targets.rows[row.place] = 1 + row.rng.random()


class ToyModel(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.encoder = Encoder(config)
        self.frozen = copy.deepcopy(self.encoder.transformer.layers[0]).requires_grad_(False)
        self.register_buffer("centre", torch.zeros(config.encoder_embed_dim))
        self.register_buffer("updates", torch.zeros(1, dtype=torch.int32))


class ToyTask(Task):
    """Predict what a frozen copy of the first layer makes of that layer's input, less a moving centre."""

    statistics = {"loss": (), "sample_size": ()}  # noqa: RUF012
    own_state = ("centre", "updates")

    def targets(self, corpus, training):
        return ToyTargets()

    def build_model(self):
        return ToyModel(self.config.model)

    def schedule(self, done):
        return {"follow": self.config.model.follow / (1 + done)}

    def loss(self, model, batch, scalars, noise):
        masks = Masks.of(batch)
        encoded = model.encoder(batch.waveform.flatten(0, 1), batch.lengths.flatten(), masks, noise, layers=[0, 1])
        target = model.frozen(encoded.layers[0].detach(), encoded.real, None) - model.centre
        weights = masks.time.float() * batch.targets.rows.reshape(-1, 1)
        return {"loss": ((encoded.context - target).square().mean(-1) * weights).sum(), "sample_size": weights.sum()}

    def after_update(self, model, scalars, applied):
        model.centre.add_(applied * scalars["follow"] * (model.encoder.mask_embedding - model.centre))
        model.updates.add_(applied.int())

    def flops(self, samples, tokens, phase):
        return 0.0

    def report(self, sums):
        return {"loss": float(sums["loss"] / sums["sample_size"])}


@pytest.fixture(autouse=True)
def _toy(monkeypatch):
    monkeypatch.setitem(OBJECTIVES, "toy", ToyConfig)
    monkeypatch.setitem(TASKS, "toy", ToyTask)


def train(manifests, run, device):
    flags = ["--tpu"] if device == "tpu" else ["--device", device]
    options = [*SHRUNK, "model._name=toy", "common.log_interval=1", "checkpoint.save_interval_updates=3"]
    return pretrain.main(arguments(manifests, run, *flags, *options))


@pytest.mark.parametrize("device", DEVICES[:2])
def test_it_trains_saves_and_resumes_bit_for_bit(device, manifests, capsys):
    assert train(manifests, "whole", device) == 0
    shutil.copytree("whole/checkpoint_3", "resumed/checkpoint_3")
    assert train(manifests, "resumed", device) == 0
    for file in ("model", "task", "optimizer"):
        whole, resumed = (load_file(f"{run}/checkpoint_6/{file}.safetensors") for run in ("whole", "resumed"))
        torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert not any("frozen" in name for name in whole)  # of the moments

    before, after = (load_file(f"whole/checkpoint_{update}/task.safetensors") for update in (3, 6))
    assert {name for name in after if not after[name].equal(before[name])} == {"centre", "updates"}
    assert after["updates"].tolist() == [6] and after["updates"].dtype == torch.int32
    before, after = (load_file(f"whole/checkpoint_{update}/model.safetensors") for update in (3, 6))
    assert not after["wav2vec2.masked_spec_embed"].equal(before["wav2vec2.masked_spec_embed"])
    assert read_log("whole")[-1]["follow"] == 0.5 / 7 and "Warning" not in capsys.readouterr().err

    assert speechpt.load("whole", "cpu").features(voice(16000)).shape[1] == 16
    assert main(["evaluate", "whole", "--device", "cpu", "--data", str(manifests)]) == 0
    assert f"loss {read_log('whole')[-1]['loss']:.3f}" in capsys.readouterr().out


@needs_xla
def test_xla_refuses_a_change_to_state_that_the_task_does_not_list(manifests, monkeypatch):
    monkeypatch.setattr(ToyTask, "own_state", ("updates",))
    with pytest.raises(ValueError, match="changes `centre`"):
        train(manifests, "run", "tpu")
