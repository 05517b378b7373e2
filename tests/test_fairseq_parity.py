"""One forward and backward pass against values that fairseq computed."""

import re

import numpy as np
import pytest
import torch

from speechpt.backend.choose import open_backend
from speechpt.config.load import load_config
from speechpt.data.batch import Batch, map_arrays
from speechpt.interop.families import WAV2VEC2
from speechpt.losses.contrastive import cosines, has_targets_codes
from speechpt.model.noise import Noise
from speechpt.tasks.wav2vec2 import Slots, Wav2Vec2Model, Wav2Vec2Task, count_negatives
from tests.support import DEVICES, NO_DROPOUT, assert_close, noise_of, tuned

SIZES = [
    "model.conv_feature_layers=[(32, 10, 5)] + [(32, 3, 2)] * 4 + [(32, 2, 2)] * 2",
    "model.encoder_layers=3",
    "model.encoder_embed_dim=48",
    "model.encoder_ffn_embed_dim=128",
    "model.encoder_attention_heads=4",
    "model.conv_pos=16",
    "model.conv_pos_groups=4",
    "model.latent_vars=20",
    "model.final_dim=24",
]
SPARE_SLOTS = 6


def golden_batch(golden):
    """fairseq's inputs, with empty slots after the masked frames as the loader leaves them."""
    rows, masked, _ = golden["negatives"].shape
    slots = np.pad(np.nonzero(golden["mask"])[1].reshape(rows, masked), ((0, 0), (0, SPARE_SLOTS)))
    counts = np.stack([count_negatives(row, masked + SPARE_SLOTS) for row in golden["negatives"]])
    fields = Batch(
        waveform=golden["waveform"],
        lengths=np.full(rows, golden["waveform"].shape[1], np.int32),
        time_mask=golden["mask"],
        channel_mask=np.zeros((rows, 48), bool),
        clips=np.arange(1, rows + 1, dtype=np.int32),
        tokens=np.full(rows, masked, np.int32),
        targets=Slots(slots.astype(np.int32), np.pad(counts, ((0, 0), (0, SPARE_SLOTS), (0, 0))).astype(np.uint8)),
        layer_gates=np.ones(3, bool),
        seeds=np.zeros(rows, np.int32),
    )
    return map_arrays(lambda field: torch.from_numpy(field)[None], fields)


@pytest.mark.parametrize("device", ["plain", *DEVICES])
@pytest.mark.parametrize("style", ["base", "large"])
def test_outputs_losses_statistics_and_gradients_are_fairseqs(style, device, reference_data, monkeypatch):
    golden = np.load(reference_data / "fairseq" / "golden" / f"{style}.npz")
    config = load_config(style, SIZES + NO_DROPOUT)
    assert config.criterion.loss_weights == pytest.approx(golden["loss_weights"])
    backend = open_backend("cpu" if device == "plain" else device)
    model = Wav2Vec2Model(config.model) if device == "plain" else tuned(Wav2Vec2Model(config.model), backend)
    theirs = {name: WAV2VEC2.rename(name, "ours", "fairseq") for name in model.state_dict()}
    if style == "large":  # whose norms sit between two transposes
        theirs = {ours: re.sub(r"(conv_layers\.\d\.2)", r"\1.1", name) for ours, name in theirs.items()}
    assert {f"param/{name}" for name in theirs.values()} == {key for key in golden if key.startswith("param/")}
    model.load_state_dict({name: torch.from_numpy(golden[f"param/{theirs[name]}"]) for name in theirs})
    model.to(backend.device)
    noise = np.pad(golden["gumbel_noise"], ((0, 0), (0, SPARE_SLOTS), (0, 0), (0, 0)))
    monkeypatch.setattr(Noise, "gumbel", lambda self, shape: torch.from_numpy(noise).to(self.seeds.device))

    batch, encoded = backend.put(golden_batch(golden)), []
    model.encoder.register_forward_hook(lambda _module, _inputs, output: encoded.append(output))
    predictions = model(batch, backend.scalar(float(golden["temperature"])), noise_of(batch))
    statistics = Wav2Vec2Task(config).statistics_of(predictions, batch)
    statistics["loss"].backward()
    all_pairs = cosines(predictions.context, predictions.candidates) / config.model.logit_temp
    twins = has_targets_codes(predictions.codes, predictions.is_target)
    with torch.no_grad():
        model.encoder(batch.waveform[0], batch.lengths[0])
    backend.launch()

    assert_close(encoded[0].features, golden["features"], name="features")
    assert_close(encoded[0].context, golden["encoder_output"], name="encoder_output")
    assert_close(encoded[1].context, golden["eval_output"], name="eval_output")
    masked = golden["codes"].shape[1]
    assert np.array_equal(predictions.codes.cpu()[:, :masked], golden["codes"])

    negatives, all_pairs = torch.from_numpy(golden["negatives"]).long(), all_pairs.detach().cpu()[:, :masked]
    logits = torch.cat([all_pairs.diagonal(dim1=1, dim2=2)[..., None], all_pairs.gather(2, negatives)], dim=2)
    hidden = np.isinf(golden["contrastive_logits"])
    assert np.array_equal(twins.cpu()[:, :masked].gather(2, negatives), hidden[..., 1:])
    assert_close(logits.numpy()[~hidden], golden["contrastive_logits"][~hidden], name="logits")

    statistics = {name: value.detach().cpu() for name, value in statistics.items()}
    assert (statistics["sample_size"], statistics["accuracy"]) == (
        golden["sample_size"].item(),
        golden["correct"].item(),
    )
    for name in ("loss", "loss_0", "loss_1", "loss_2"):
        assert_close(statistics[name], golden[name], name=name)
    for name in ("prob_perplexity", "code_perplexity"):
        assert_close(statistics[name] / statistics["sample_size"], golden[name], name=name)
    for name, parameter in model.named_parameters():
        floor = 1e-4 if theirs[name].endswith("k_proj.bias") else 0  # zero in exact arithmetic
        assert_close(parameter.grad, golden[f"grad/{theirs[name]}"], name=name, floor=floor)


@pytest.mark.parametrize(("name", "parameters"), [("base", 95_044_608), ("large", 317_390_592)])
def test_shipped_models_have_fairseqs_parameter_counts(name, parameters):
    with torch.device("meta"):
        model = Wav2Vec2Model(load_config(name).model)
    assert sum(parameter.numel() for parameter in model.parameters()) == parameters
