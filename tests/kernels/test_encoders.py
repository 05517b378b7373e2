"""Each fast feature encoder against the plain one, and that against torch's own layers on one row at a time."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from speechpt.audio.clips import Clip
from speechpt.audio.reading import read
from speechpt.config.schema import EncoderConfig
from speechpt.kernels import onednn, unpadded_encoder
from speechpt.kernels.channels_last import ChannelsLastEncoder, MatmulEncoder, PiecewiseEncoder
from speechpt.kernels.unpadded_encoder import UnpaddedEncoder
from speechpt.model.feature_encoder import FeatureEncoder
from tests.kernels.support import assert_same_function, shaken
from tests.support import assert_close, voice, with_kernels

USUAL = "[(16, 10, 5)] + [(16, 3, 2)] * 4 + [(16, 2, 2)] * 2"
FORMS = [ChannelsLastEncoder, MatmulEncoder, PiecewiseEncoder, UnpaddedEncoder]


@pytest.fixture(autouse=True)
def _seed_and_small_chunks(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(unpadded_encoder, "CHUNK", 5000)


def encoder_of(spec, mode="default", bias=False):
    return shaken(FeatureEncoder(EncoderConfig(conv_feature_layers=spec, extractor_mode=mode, conv_bias=bias)))


def real_features(encoder, waves):
    lengths = torch.tensor([len(wave) for wave in waves], dtype=torch.int32)
    padded = encoder(nn.utils.rnn.pad_sequence(waves, batch_first=True).to(encoder.dtype), lengths)
    assert padded.shape[1] == encoder.geometry.frames(int(lengths.max()))
    return torch.cat([row[: encoder.geometry.frames(len(wave))] for row, wave in zip(padded, waves, strict=True)])


def check(encoder, form, waves):
    assert_same_function(encoder, {FeatureEncoder: form}, lambda x: real_features(x, waves), dtype=torch.float64)


def waves_of(*lengths):
    return [torch.from_numpy(voice(n, seed=n)) + 0.05 for n in lengths]


@pytest.mark.parametrize("mode", ["default", "layer_norm"])
def test_the_plain_encoder_is_torchs_layers_on_each_row_alone(mode):
    def alone(wave):
        x = wave[None, None]
        for index, block in enumerate(encoder.blocks):
            x = block.conv(x)
            if mode == "layer_norm":
                x = F.layer_norm(x.mT, x.shape[1:2], block.norm.weight, block.norm.bias).mT
            elif index == 0:
                x = F.group_norm(x, x.shape[1], block.norm.weight, block.norm.bias)
            x = F.gelu(x)
        return x[0].T

    encoder, waves = encoder_of(USUAL, mode, bias=True), waves_of(4003, 2500)
    assert_close(real_features(encoder, waves), torch.cat(list(map(alone, waves))), 1e-5)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("mode", ["default", "layer_norm"])
@pytest.mark.parametrize(
    "spec",
    [
        USUAL,
        "[(8, 7, 3)]",
        "[(8, 3, 4), (12, 8, 3), (6, 1, 1), (10, 1, 2)]",
        "[(8, 64, 10), (8, 4, 2)]",  # too long a kernel to fold
    ],
)
def test_feature_encoders(spec, mode, bias, form):
    waves = [*waves_of(4003, 2500), torch.zeros(0)]
    check(encoder_of(spec, mode, bias), form, waves)


@pytest.mark.parametrize("steps", range(3, 12))
def test_winograds_pairs_with_any_remainder(steps):
    encoder, waves = encoder_of("[(4, 2, 1), (6, 3, 2)]", "layer_norm", bias=True), [torch.randn(steps + 1)]
    check(encoder, UnpaddedEncoder, waves)


@pytest.mark.parametrize("form", [PiecewiseEncoder, UnpaddedEncoder])
@pytest.mark.parametrize("mode", ["default", "layer_norm"])
def test_the_folded_norm_on_real_speech(mode, form, reference_data, monkeypatch):
    monkeypatch.setattr(unpadded_encoder, "CHUNK", 2**20)
    paths = sorted((reference_data / "librispeech" / "valid").rglob("*.flac"))[::30]
    waves = [torch.from_numpy(read(Clip(str(path)))[:32000]) for path in paths]
    check(encoder_of("[(512, 10, 5)]", mode), form, waves)


def test_a_cpu_multiplies_no_padding_and_a_sixth_less(monkeypatch):
    monkeypatch.setattr(onednn, "AVAILABLE", False)  # torch does not count that kernel
    monkeypatch.setattr(unpadded_encoder, "CHUNK", 2**22)
    encoder, counts = encoder_of("[(256, 10, 5)] + [(256, 3, 2)] * 2"), []
    for kernels, samples in (({}, 8000), ({FeatureEncoder: UnpaddedEncoder}, 20000)):
        with FlopCounterMode(display=False) as counter:
            with_kernels(encoder, kernels)(torch.randn(1, samples), torch.tensor([8000]))
        counts.append(counter.get_total_flops())
    assert counts[1] / counts[0] == pytest.approx(5 / 6, abs=0.01)
