import math

import pytest
import torch
import torch.nn.functional as F

from speechpt.config.load import load_config
from speechpt.data.batch import Batch
from speechpt.model.encoder import Masks
from speechpt.model.noise import Noise
from speechpt.tasks.wav2vec2 import Slots
from tests.support import (
    LARGE_STYLE,
    NO_DROPOUT,
    assert_all_close,
    assert_close,
    model_for,
    statistics_and_gradients,
    tiny,
    training_batch,
    voice,
)

STYLES = pytest.mark.parametrize("style", [[], LARGE_STYLE], ids=["base", "large"])
OPTIONS = pytest.mark.parametrize("option", [[], ["model.negatives_from_everywhere=true", "criterion.infonce=false"]])


@pytest.fixture
def fixed_noise(monkeypatch):
    """The same Gumbel noise at a row's candidate, whatever the batch's shape and however many micro-batches it has."""
    noise = -torch.empty(200, 2, 16).exponential_(generator=torch.Generator().manual_seed(0)).log()
    monkeypatch.setattr(Noise, "gumbel", lambda self, shape: noise[: shape[1]])


def with_more_padding(batch, config, samples=3333, slots=8, rows=2):
    geometry = config.model.geometry
    frames = geometry.frames(batch.waveform.shape[-1] + samples) - batch.time_mask.shape[-1]
    candidates = frames if config.model.negatives_from_everywhere else slots
    more = Batch(
        waveform=(0, samples, 0, rows),
        lengths=(0, rows),
        time_mask=(0, frames, 0, rows),
        channel_mask=(0, 0, 0, rows),
        clips=(0, rows),
        tokens=(0, rows),
        targets=None,
        layer_gates=(0, 0),
        seeds=(0, rows),
    )
    frames, negatives = batch.targets
    targets = Slots(F.pad(frames, (0, slots, 0, rows)), F.pad(negatives, (0, candidates, 0, slots, 0, rows)))
    return Batch(*map(F.pad, batch[:-1], more), targets)


@STYLES
def test_a_clip_is_encoded_the_same_alone_padded_and_beside_others(style):
    encoder, wave = model_for(tiny(*style)).encoder.eval(), torch.from_numpy(voice(9001))
    alone = encoder(wave[None], torch.tensor([9001])).context[0]
    rows = torch.randn(3, 16000, generator=torch.Generator().manual_seed(0))  # not even zeros in the padding
    rows[1, :9001] = wave
    together = encoder(rows, torch.tensor([16000, 9001, 0]))
    assert together.real.sum(1).tolist() == [49, len(alone), 0]
    assert_close(together.context[1, : len(alone)], alone, 1e-5)


@STYLES
@OPTIONS
def test_padding_and_dummy_rows_change_no_loss_statistic_or_gradient(style, option, manifests, fixed_noise):
    config = tiny(*style, *option, *NO_DROPOUT, "model.mask_channel_prob=0.3", data=manifests)
    model, batch = model_for(config), training_batch(config)
    plain = statistics_and_gradients(model, config, batch)
    padded = statistics_and_gradients(model, config, with_more_padding(batch, config))
    assert_all_close(padded[0], plain[0], 1e-5)
    assert_all_close(padded[1], plain[1])


@STYLES
@OPTIONS
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_dummy_rows_alone_give_exactly_nothing(style, option, precision, manifests):
    config = tiny(*style, *option, f"common.precision={precision}", data=manifests)
    statistics, gradients = statistics_and_gradients(model_for(config), config, training_batch(config, 1, [1]))
    assert not any(tensor.any() for tensor in [*statistics.values(), *gradients.values()])


def test_micro_batches_side_by_side_add_up_as_they_do_one_by_one(manifests, fixed_noise):
    config = tiny(*NO_DROPOUT, "model.encoder_layerdrop=0.5", "optimization.micro_batches=3", data=manifests)
    model, wide = model_for(config), training_batch(config, 1, range(4))
    assert len(set(wide.layer_gates[:3].flatten().tolist())) == 2
    apart = [statistics_and_gradients(model, config, training_batch(config, 1, [index])) for index in range(3)]
    for part, together in enumerate(statistics_and_gradients(model, config, wide)):  # a dropped layer has no gradient
        assert_all_close(together, {name: sum(one[part].get(name, 0) for one in apart) for name in together})


@STYLES
def test_every_parameter_learns_and_bf16_stays_close(style, manifests, fixed_noise):
    results = []
    for precision in ("fp32", "bf16"):
        config = tiny(*style, *NO_DROPOUT, f"common.precision={precision}", data=manifests)
        model, batch = model_for(config), training_batch(config)
        statistics, gradients = statistics_and_gradients(model, config, batch)
        assert gradients.keys() == dict(model.named_parameters()).keys()
        assert all(gradient.any() and gradient.dtype == torch.float32 for gradient in gradients.values())
        context = model.encoder(batch.waveform[0], batch.lengths[0]).context
        results.append((statistics["loss"], context))
    assert results[1][1].dtype == torch.bfloat16
    assert_close(results[1][0], results[0][0], 0.01)
    assert_close(results[1][1], results[0][1], 0.05)


def test_a_closed_gate_is_a_model_without_that_layer():
    encoder = model_for(tiny("model.encoder_layers=2")).encoder.eval()
    inputs = torch.from_numpy(voice(8000))[None], torch.tensor([8000])
    masks = Masks(torch.zeros(1, 24) > 0, torch.zeros(1, 32) > 0, torch.tensor([[False, True]]))
    gated, whole = encoder(*inputs, masks).context, encoder(*inputs).context
    del encoder.transformer.layers[0]
    assert torch.equal(gated, encoder(*inputs).context) and not torch.equal(gated, whole)


@pytest.mark.parametrize("before", [False, True])
def test_channel_masks_come_before_or_after_the_mask_embedding(before):
    encoder, seen = model_for(tiny("model.mask_channel_prob=0.3", f"model.mask_channel_before={before}")).encoder, []
    encoder.transformer.register_forward_pre_hook(lambda _module, inputs: seen.append(inputs[0][0]))
    masks = Masks(torch.arange(24)[None] < 10, torch.arange(32)[None] < 5, torch.ones(1, 1) > 0)
    encoder.eval()(torch.from_numpy(voice(8000))[None], torch.tensor([8000]), masks)
    assert not seen[0][10:, :5].any() and seen[0][10:, 5:].all()
    assert torch.equal(seen[0][3], encoder.mask_embedding * (before | ~masks.channels[0]))


def test_initial_weights_follow_the_recipe():
    weights = model_for(load_config("base", ["model.encoder_layers=1"])).state_dict()
    deviations = {
        "encoder.feature_encoder.blocks.1.conv.weight": math.sqrt(2 / (512 * 3)),
        "encoder.transformer.position.direction": math.sqrt(4 / (128 * 768)),
        "encoder.transformer.layers.0.attention.query.weight": 0.02,
        "encoder.transformer.layers.0.fc2.weight": 0.02,
        "encoder.projection.weight": 1 / math.sqrt(3 * 512),
        "quantizer.projection.weight": 1,
        "quantizer.codebook": 1 / math.sqrt(12),
    }
    assert {name: float(weights[name].std()) for name in deviations} == pytest.approx(deviations, rel=0.02)


def test_gumbel_samples_follow_the_softmax_at_any_temperature():
    module = model_for(tiny()).quantizer
    quantized = module(0.2 * torch.ones(100, 200, 16), torch.tensor([0.5]), Noise(torch.arange(100, dtype=torch.int32)))
    shares = F.one_hot(quantized.codes.long(), 16).float().mean((0, 1))
    torch.testing.assert_close(shares, quantized.logits[0, 0].softmax(-1), atol=0.012, rtol=0)
