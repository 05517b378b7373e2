"""Each fast form against the plain one: outputs and gradients."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from speechpt.audio.clips import Clip
from speechpt.audio.reading import read
from speechpt.config.schema import EncoderConfig
from speechpt.model.attention import Attention
from speechpt.model.feature_encoder import FeatureEncoder, conv_as_matmuls
from speechpt.model.layers import Compute, Norm
from speechpt.model.noise import Noise, Site, dropout
from speechpt.model.positions import PositionalConv
from tests.support import assert_close, voice


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def shaken(module):
    """Away from the initial ones and zeros, which would hide a missing weight or bias."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return module


def assert_same_function(fast, plain, inputs):
    assert_close(fast, plain, name="output")
    direction = torch.randn_like(plain)
    gradients = [torch.autograd.grad((y * direction).sum(), inputs, materialize_grads=True) for y in (fast, plain)]
    largest = max(float(gradient.norm()) for gradient in gradients[1])
    for ours, theirs in zip(*gradients, strict=True):
        assert_close(ours, theirs, name="gradient", floor=1e-6 * largest)


@settings(max_examples=40)
@given(st.integers(1, 9), st.integers(1, 4), st.booleans())
def test_strided_convolution_as_matmuls(kernel, stride, bias):
    conv, x = nn.Conv1d(3, 4, kernel, stride, bias=bias), torch.randn(2, 12 * stride, 3, requires_grad=True)
    plain = conv(x.transpose(1, 2)).transpose(1, 2)
    assert_same_function(conv_as_matmuls(x, conv)[:, : plain.shape[1]], plain, [x, *conv.parameters()])


def plain_features(encoder, wave, layer_norms):
    x = wave[None, None].double()
    for index, block in enumerate(encoder.blocks):
        conv = block.conv
        x = F.conv1d(x, conv.weight.double(), None if conv.bias is None else conv.bias.double(), conv.stride)
        if layer_norms:
            x = F.layer_norm(x.mT, x.shape[1:2], block.norm.weight.double(), block.norm.bias.double()).mT
        elif index == 0:
            x = F.group_norm(x, x.shape[1], block.norm.weight.double(), block.norm.bias.double())
        x = F.gelu(x)
    return x[0].T


def check_encoder(spec, mode, bias, waves, in_pieces):
    encoder = shaken(
        FeatureEncoder(
            EncoderConfig(conv_feature_layers=spec, extractor_mode=mode, conv_bias=bias), Compute(in_pieces=in_pieces)
        )
    )
    lengths = torch.tensor([len(wave) for wave in waves], dtype=torch.int32)
    padded = encoder(nn.utils.rnn.pad_sequence(waves, batch_first=True), lengths)
    plain = [plain_features(encoder, wave, mode == "layer_norm") for wave in waves]
    assert padded.shape[1] == max(map(len, plain))
    fast = torch.cat([row[: len(alone)] for row, alone in zip(padded, plain, strict=True)])
    assert_same_function(fast, torch.cat(plain), list(encoder.parameters()))


@pytest.mark.parametrize("in_pieces", [False, True])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("mode", ["default", "layer_norm"])
@pytest.mark.parametrize(
    "spec",
    [
        "[(16, 10, 5)] + [(16, 3, 2)] * 4 + [(16, 2, 2)] * 2",
        "[(8, 7, 3)]",
        "[(8, 3, 4), (12, 8, 3), (6, 1, 1), (10, 1, 2)]",
        "[(8, 64, 10), (8, 4, 2)]",  # too long a kernel to fold
    ],
)
def test_feature_encoder_with_its_first_norm_folded(spec, mode, bias, in_pieces):
    check_encoder(spec, mode, bias, [torch.from_numpy(voice(n, seed=n)) + 0.05 for n in (4003, 2500)], in_pieces)


@pytest.mark.parametrize("mode", ["default", "layer_norm"])
def test_the_folded_norm_on_real_speech(mode, reference_data):
    paths = sorted((reference_data / "librispeech" / "valid").rglob("*.flac"))[::30]
    check_encoder(
        "[(512, 10, 5)]", mode, False, [torch.from_numpy(read(Clip(str(path)))[:32000]) for path in paths], True
    )


@pytest.mark.parametrize(("fused", "prob"), [(False, 0.0), (True, 0.0), (False, 0.3), (True, 0.3)])
def test_attention_with_time_last_and_its_own_backward_pass(fused, prob):
    attention, x = shaken(Attention(24, 3, prob, Compute(fused=fused))), torch.randn(2, 11, 24, requires_grad=True)
    real, noise = torch.arange(11) < torch.tensor([[11], [6]]), Noise(torch.tensor([4, 5], dtype=torch.int32))
    query, key, value = (
        linear(x).view(2, 11, 3, 8).transpose(1, 2) for linear in (attention.query, attention.key, attention.value)
    )
    weights = (query @ key.mT / 8**0.5).masked_fill(~real[:, None, None], -torch.inf).softmax(-1)
    plain = attention.output((dropout(weights.mT, prob, noise, Site.ATTENTION).mT @ value).transpose(1, 2).flatten(2))
    assert_same_function(attention(x, real, noise), plain, [x, *attention.parameters()])


@pytest.mark.parametrize("grouped", [True, False])
@pytest.mark.parametrize("kernel", [1, 5, 8])
def test_positional_convolution(kernel, grouped):
    conv = shaken(PositionalConv(12, kernel, 3, Compute(grouped_conv=grouped)))
    x = torch.randn(2, 7, 12, requires_grad=True)
    weight = torch._weight_norm(conv.direction, conv.gain, 2)
    plain = F.gelu(F.conv1d(x.mT, weight, conv.bias, padding=kernel // 2, groups=3))[..., :7].mT
    assert_same_function(conv(x, None), plain, [x, *conv.parameters()])


def test_layer_norm_written_out():
    norm, x = shaken(Norm(9, Compute())), (torch.randn(2, 5, 9) + 3).requires_grad_()
    assert_same_function(norm(x), F.layer_norm(x, (9,), norm.weight, norm.bias), [x, *norm.parameters()])
