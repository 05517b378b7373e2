import math
from dataclasses import replace

import pytest
import torch
from torch import nn

from speechpt.backend.choose import open_backend
from speechpt.config.schema import OptimizerConfig
from speechpt.train.optimizer import AdamW
from speechpt.train.weights import Weights
from tests.support import DEVICES, assert_close

CONFIG = OptimizerConfig(adam_betas=[0.9, 0.98], adam_eps=1e-2, weight_decay=0.1)


def state(optimizer):
    return [tensor.detach().cpu().clone() for tensor in (x for holder in optimizer.state for x in holder.values())]


def step(optimizer, backend, gradients, lr):
    size = backend.scalar(4.0)[0]
    applied, norm = optimizer.step(
        [x.clone().to(backend.device) for x in gradients], backend.scalar(lr), size, size > 0
    )
    backend.launch()
    return bool(applied), float(norm)


def whole(model, backend):
    return Weights(model, backend, torch.float32, shard=False)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("clip", [0, 0.5])
def test_updates_equal_torchs_adamw_with_fairseqs_epsilon(clip, device):
    torch.manual_seed(0)
    backend, ours, theirs = open_backend(device), nn.Linear(5, 3), nn.Linear(5, 3)
    theirs.load_state_dict(ours.state_dict())
    optimizer = AdamW(whole(ours, backend), CONFIG, clip, backend)
    reference = torch.optim.AdamW(theirs.parameters(), betas=(0.9, 0.98), weight_decay=0.1)
    for number, lr in enumerate([0.0, 0.1, 0.3, 0.2, 0.0, 0.05], 1):
        gradients = [torch.randn_like(parameter) * number / 4 for parameter in theirs.parameters()]
        for parameter, gradient in zip(theirs.parameters(), gradients, strict=True):
            parameter.grad = gradient / 4
        norm = nn.utils.clip_grad_norm_(theirs.parameters(), clip or 1e9)
        reference.param_groups[0].update(lr=lr, eps=CONFIG.adam_eps / math.sqrt(1 - 0.98**number))
        reference.step()
        assert step(optimizer, backend, gradients, lr) == (True, pytest.approx(float(norm), rel=1e-5))
        for pair in zip(ours.parameters(), theirs.parameters(), strict=True):
            assert_close(*pair, 1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("decay_vectors", [True, False])
def test_vectors_decay_only_if_asked_and_matrices_always(decay_vectors, device):
    backend, layer = open_backend(device), nn.Linear(5, 3)
    weight, bias = (x.detach().clone() for x in layer.parameters())
    optimizer = AdamW(whole(layer, backend), replace(CONFIG, decay_vectors=decay_vectors), 0, backend)
    step(optimizer, backend, [torch.zeros(3, 5), torch.zeros(3)], lr=0.5)
    assert_close(layer.weight, weight * 0.95, 1e-6)
    assert_close(layer.bias, bias * 0.95 if decay_vectors else bias, 1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("bad", [math.nan, math.inf, 1e30])
def test_a_non_finite_update_changes_nothing_and_the_next_is_applied(bad, device):
    backend = open_backend(device)
    optimizer = AdamW(whole(nn.Linear(2, 1), backend), CONFIG, 1.0, backend)
    for _ in range(2):
        before = state(optimizer)
        assert not step(optimizer, backend, [torch.tensor([[1.0, bad]]), torch.ones(1)], 0.1)[0]
        assert all(map(torch.equal, before, state(optimizer)))
        assert step(optimizer, backend, [torch.ones(1, 2), torch.ones(1)], 0.1)[0]
        assert not any(map(torch.equal, before, state(optimizer)))
