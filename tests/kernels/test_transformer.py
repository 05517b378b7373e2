"""Each device's transformer against the plain one, for every family: outputs and gradients."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from speechpt.backend import cpu, cuda
from speechpt.config.schema import EncoderConfig
from speechpt.kernels import fused_attention, onednn, packed_attention
from speechpt.kernels.frame_convolution import ConvolutionByGroup, FourierFrameConvolution, Fp32FrameConvolution
from speechpt.kernels.fused_attention import FlashAttention
from speechpt.kernels.relative_positions import ShiftedRelativePositions
from speechpt.model.attention import Attention
from speechpt.model.attention_bias import RelativePositions
from speechpt.model.layers import Linear
from speechpt.model.noise import Noise
from speechpt.model.positions import FrameConvolution, PositionalConv
from speechpt.model.transformer import FINAL, Transformer
from tests.kernels.support import assert_same_function, shaken
from tests.support import TPU_KERNELS, assert_close, needs_cuda, with_kernels

TABLES = {"cpu": cpu.KERNELS, "gpu": cuda.KERNELS, "tpu": TPU_KERNELS}
FAMILIES = {
    "post-norm": {},
    "pre-norm with adapters": {"layer_norm_first": True, "adapter_dim": 4},
    "wavlm": {"family": "wavlm", "relative_buckets": 8, "relative_max_distance": 9},
    "alibi": {"family": "data2vec2", "alibi": True, "pos_conv_depth": 2},
}
REAL = torch.arange(11) < torch.tensor([[11], [0], [6], [1]])
NOISE = Noise(torch.tensor([4, 5, 6, 7], dtype=torch.int32))


@pytest.fixture(autouse=True)
def _seed_and_small_chunks(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(packed_attention, "CHUNK", 1)


def transformer_of(**settings):
    sizes = {"encoder_layers": 3, "encoder_embed_dim": 24, "encoder_ffn_embed_dim": 20, "encoder_attention_heads": 3}
    return shaken(Transformer(EncoderConfig(**sizes, conv_pos=6, conv_pos_groups=2, **settings)))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("device", TABLES)
def test_transformers(device, family, training):
    """Layer 1 is dropped in all rows, and layer 2 in some. A GPU's attention draws its own dropout, so it has none."""
    dropouts = {"dropout": 0.2, "activation_dropout": 0.1, "attention_dropout": 0.3 * (device != "gpu")}
    plain, x = transformer_of(**FAMILIES[family], **dropouts), torch.randn(4, 11, 24, requires_grad=True)
    gates = torch.tensor([[True, False, row != 2] for row in range(4)]) if training else None

    def run(transformer):
        outputs = transformer(x, REAL, gates, NOISE if training else None, layers=(0, 1, FINAL))
        assert all(y.isfinite().all() for y in outputs)
        return torch.cat([y[REAL] for y in outputs])

    assert_same_function(plain, TABLES[device], run, x)


@pytest.mark.parametrize("device", TABLES)
def test_kept_frames_with_their_own_distances_and_a_teachers_outputs(device):
    plain, x = transformer_of(**FAMILIES["alibi"], attention_dropout=0), torch.randn(4, 11, 24, requires_grad=True)
    frames = torch.rand(4, 40).argsort(1)[:, :11].sort(1).values

    def run(transformer):
        outputs = [
            *transformer.run_layers(x, REAL, None, NOISE, frames=frames),
            *transformer.feed_forward_outputs(x, REAL),
        ]
        return torch.cat([y[REAL] for y in outputs])

    assert_same_function(plain, TABLES[device], run, x)


def test_a_cpu_multiplies_no_padding_and_no_dropped_layer():
    def products(transformer, real, gates):
        with FlopCounterMode(display=False) as counter:
            transformer.run_layers(torch.randn(*real.shape, 24), real, gates, Noise(NOISE.seeds[: len(real)]))
        return counter.get_total_flops()

    plain = transformer_of()
    alone = sum(products(plain, torch.ones(1, frames, dtype=torch.bool), None) for frames in (11, 6, 1))
    gates = torch.tensor([[True, False, True]] * 4)
    assert 3 * products(with_kernels(plain, cpu.KERNELS), REAL, gates) == 2 * alone


@pytest.mark.parametrize("family", FAMILIES)
def test_a_gpu_calls_the_fused_kernel_for_every_family_with_its_dropout(family, monkeypatch):
    calls, kernel = [], F.scaled_dot_product_attention
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda *x: calls.append(x[3:]) or kernel(*x))
    transformer = with_kernels(transformer_of(**FAMILIES[family], attention_dropout=0.3), cuda.KERNELS)
    transformer(torch.randn(4, 11, 24), REAL, None, NOISE)
    shape = (4, 3, 11, 11) if family in ("wavlm", "alibi") else (4, 1, 1, 11)
    assert [(mask.shape, prob) for mask, prob in calls] == [(shape, 0.3)] * 3


def by_sequence(query, key, value, bounds, *_):
    """Stands in for FlashAttention's kernel, which only a GPU has."""
    parts = ([x[a:b].transpose(0, 1) for x in (query, key, value)] for a, b in itertools.pairwise(bounds.tolist()))
    return [torch.cat([F.scaled_dot_product_attention(*part).transpose(0, 1) for part in parts if part[0].numel()])]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_flash_attention_takes_lengths(device, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(fused_attention, "_flash_attention", by_sequence)
    elif torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this card is too old for FlashAttention")
    attention, real, results = shaken(Attention(32, 2, 0.0)).to(device), REAL.to(device), []
    x, direction = torch.randn(4, 11, 32, device=device, requires_grad=True), torch.randn(18, 32, device=device)
    for kernels, dtype in (({}, torch.float32), ({Attention: FlashAttention}, torch.float16)):
        y = with_kernels(attention, kernels)(x.to(dtype), real)
        assert y.isfinite().all()
        results.append([y[real], *torch.autograd.grad((y[real] * direction).sum(), [x, attention.query.weight])])
    for exact, fast in zip(*results, strict=True):
        assert_close(fast, exact, 0.005)


def test_flash_attentions_call_fits_torchs_own_schema_and_gradient():
    """On the meta device, which has the real operation's shapes and no values."""
    attention = with_kernels(Attention(32, 2, 0.1), {Attention: FlashAttention}).to("meta")
    x = torch.empty(4, 11, 32, dtype=torch.bfloat16, device="meta", requires_grad=True)
    y = attention(x, REAL.to("meta"), NOISE)
    assert y.shape == torch.autograd.grad(y.sum(), x)[0].shape == x.shape


def test_wavlms_table_at_its_released_size():
    frames = torch.arange(900.0)[None]
    kernels = {RelativePositions: ShiftedRelativePositions}
    assert_same_function(RelativePositions(2, 320, 800), kernels, lambda module: module(frames).table)


@pytest.mark.parametrize("form", [ConvolutionByGroup, Fp32FrameConvolution])
@pytest.mark.parametrize("kernel", [1, 5, 8])
def test_positional_convolution(kernel, form):
    conv, x = shaken(PositionalConv(12, kernel, 3)), torch.randn(2, 7, 12, requires_grad=True)
    weight = torch._weight_norm(conv.direction, conv.gain, 2)
    assert_close(conv(x, None), F.gelu(F.conv1d(x.mT, weight, conv.bias, padding=kernel // 2, groups=3))[..., :7].mT)
    assert_same_function(conv, {FrameConvolution: form}, lambda module: module(x, None), x)


@pytest.mark.parametrize(("kernel", "frames"), [(128, 128), (128, 333), (66, 131), (65, 131)])
def test_a_long_convolution_as_a_product_of_spectra(kernel, frames):
    conv, x = shaken(PositionalConv(12, kernel, 3)), torch.randn(2, frames, 12, requires_grad=True)
    assert_same_function(conv, {FrameConvolution: FourierFrameConvolution}, lambda module: module(x, None), x)


@pytest.mark.parametrize("avx512", [False, True])
def test_onednns_linear_layer_on_a_slice(avx512, monkeypatch):
    monkeypatch.setattr(onednn, "HAS_AVX512", avx512)
    x = torch.randn(3, 101, 300, requires_grad=True)
    assert x[..., :200].numel() * 130 > onednn.SMALLEST
    assert_same_function(Linear(200, 130), {Linear: onednn.OneDnnLinear}, lambda module: module(x[..., :200]), x)
