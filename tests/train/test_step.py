import math

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from speechpt.backend.choose import open_backend
from speechpt.config.load import load_config
from speechpt.data.batch import map_arrays
from speechpt.tasks import make_task
from speechpt.train.step import TrainStep
from speechpt.train.task import Phase
from tests.support import (
    DEVICES,
    assert_all_close,
    assert_close,
    model_for,
    statistics_and_gradients,
    tiny,
    training_batch,
)


def new_step(config, device="cpu"):
    return TrainStep(make_task(config), open_backend(device))


def weights(step):
    return torch.cat([parameter.detach().cpu().flatten() for parameter in step.model.parameters()])


@pytest.mark.parametrize("device", DEVICES[:2])
def test_accumulated_gradients_are_divided_once_by_the_updates_sample_size(device, manifests):
    config = tiny("optimization.micro_batches=2", data=manifests)
    step, reference, results = new_step(config, device), model_for(config), []
    for index in range(2):
        batch = training_batch(config, 1, [index])
        step.accumulate(batch)
        results.append(statistics_and_gradients(reference, config, batch))
    step.apply(0.0)
    (first, first_gradients), (second, second_gradients) = results
    assert first["sample_size"] != second["sample_size"]
    size = first["sample_size"] + second["sample_size"]
    expected = {name: 0.1 * (first_gradients[name] + second_gradients[name]) / size for name in first_gradients}
    assert_all_close(step.optimizer.moments["exp_avg"], expected, 1e-5)
    assert_close(step.totals.drain()["loss"], first["loss"] + second["loss"], 1e-6)


@pytest.mark.parametrize("device", DEVICES[:2])  # a GPU's sums are not the same bit for bit
def test_compiling_and_a_nan_batch_leave_no_trace(device, manifests):
    config = tiny(data=manifests)
    batch, plain, disturbed = training_batch(config), new_step(config, device), new_step(config, device)
    disturbed.accumulate(map_arrays(torch.zeros_like, batch))
    disturbed.apply(0.0)
    disturbed.accumulate(batch._replace(waveform=batch.waveform * math.nan))
    disturbed.apply(0.1)
    before = weights(plain)
    for step in (plain, disturbed):
        step.accumulate(batch)
        step.apply(0.1)
    assert torch.equal(weights(plain), weights(disturbed)) and not torch.equal(weights(plain), before)
    totals = plain.totals.drain(), disturbed.totals.drain()
    assert totals[0]["applied"] == 1 and all(torch.equal(totals[0][name], totals[1][name]) for name in totals[0])

    plain.accumulate(batch)
    disturbed.accumulate(batch._replace(seeds=batch.seeds + 1))
    for step in (plain, disturbed):
        step.apply(0.1)
    assert not torch.equal(weights(plain), weights(disturbed)), "the seed must decide the noise"


def test_a_frozen_feature_encoder_does_not_even_decay(manifests):
    config = tiny("model.feature_grad_mult=0", data=manifests)
    step, initial = new_step(config), model_for(config).state_dict()
    step.accumulate(training_batch(config))
    step.apply(0.1)
    for name, tensor in step.model.state_dict().items():
        assert torch.equal(tensor, initial[name]) == ("feature_encoder" in name) or name.endswith("key.bias"), name


def test_the_flop_estimate_is_close_to_torchs_count(manifests):
    sizes = ["model.encoder_layers=2", "task.max_sample_size=14000", "task.min_sample_size=0", "dataset.batch_size=1"]
    config = load_config("base", [f"task.data={manifests}", "model.conv_pos_groups=1", "model.conv_pos=8", *sizes])
    model, batch = make_task(config).build_model(), training_batch(config)
    with FlopCounterMode(display=False) as counter:
        statistics_and_gradients(model, config, batch)
    estimate = make_task(config).flops(int(batch.lengths), int(batch.tokens), Phase())
    assert estimate == pytest.approx(counter.get_total_flops(), rel=0.03)
