"""A TPU rounds the inputs of every matmul and convolution to bf16, even in fp32. No other device here does."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from speechpt.audio.clips import Clip
from speechpt.audio.reading import read
from speechpt.backend.choose import open_backend
from speechpt.config.load import load_config
from speechpt.losses.contrastive import cosines
from speechpt.model.feature_encoder import FeatureEncoder
from speechpt.model.layers import EXCLUDED
from speechpt.model.positions import FrameConvolution
from speechpt.tasks.wav2vec2 import Wav2Vec2Model
from tests.support import (
    LARGE_STYLE,
    SHRUNK,
    TPU_KERNELS,
    assert_close,
    statistics_and_gradients,
    tiny,
    training_batch,
    tuned,
    voice,
    with_kernels,
)

aten = torch.ops.aten
ROUNDED = {aten.mm: (0, 1), aten.bmm: (0, 1), aten.addmm: (1, 2), aten.convolution: (0, 1), aten.dot: (0, 1)}
ROUNDED[aten.convolution_backward] = (0, 1, 2)


class Arithmetic(TorchDispatchMode):
    """Exact, or a TPU's. Given the `choices` of an exact pass, it repeats them: a near tie that flips is no error."""

    def __init__(self, tpu, choices=None):
        super().__init__()
        self.tpu, self.choices, self.made, self.rounded = tpu, choices, [], 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if self.tpu and (inputs := ROUNDED.get(function.overloadpacket)):
            self.rounded += 1
            dtype = arguments[inputs[0]].dtype
            # Products are added up in fp32, whatever the inputs' type.
            wide = [x.float() if torch.is_tensor(x) else x for x in arguments]
            result = function(
                *(x.bfloat16().float() if i in inputs else x for i, x in enumerate(wide)), **keywords or {}
            )
            return (
                result.to(dtype) if torch.is_tensor(result) else tuple(x if x is None else x.to(dtype) for x in result)
            )
        result = function(*arguments, **keywords or {})
        if function.overloadpacket is aten.argmax:
            self.made.append(result)
            return self.choices[len(self.made) - 1] if self.choices else result
        return result


def test_cosines_stay_within_a_hundredth_of_a_logit():
    generator = torch.Generator().manual_seed(0)
    context = torch.randn(2, 300, 256, generator=generator)
    candidates = context + torch.randn(2, 300, 256, generator=generator)
    with Arithmetic(tpu=True) as tpu:
        rounded = cosines(context, candidates)
    assert tpu.rounded and 0 < float((rounded - cosines(context, candidates)).abs().max()) / 0.1 < 0.01


@pytest.mark.parametrize("source", ["synthetic", "speech"])
@pytest.mark.parametrize("mode", ["default", "layer_norm"])
def test_the_folded_first_norm_is_as_exact_as_bf16_itself(mode, source, request):
    wave = voice(32000) + 0.05
    if source == "speech":
        wave = read(Clip(str(min((request.getfixturevalue("reference_data") / "librispeech").rglob("*.flac")))))[:32000]
    config = load_config("base", ["model.conv_feature_layers=[(512, 10, 5)]", f"model.extractor_mode={mode}"]).model
    results = []
    for tpu in (False, True):
        torch.manual_seed(0)
        encoder = with_kernels(FeatureEncoder(config), TPU_KERNELS, torch.bfloat16 if tpu else torch.float32)
        with Arithmetic(tpu):
            features = encoder(torch.from_numpy(wave)[None], torch.tensor([len(wave)])).float()
            (features * (1 + torch.randn_like(features))).square().sum().backward()
        results.append([features, *(parameter.grad for parameter in encoder.parameters())])
    # The convolution's gradient is a small difference of large terms, since the norm undoes any change of scale.
    for exact, rounded, bound in zip(*results, (2**-8, 0.035, 2**-8, 2**-8), strict=True):
        assert_close(rounded, exact, bound)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("style", ["base", "large"])
def test_the_loss_and_the_gradient_stay_close(style, dtype, manifests):
    sizes = ["model.encoder_layers=2", "model.conv_pos=16", "task.max_sample_size=24000", "task.min_sample_size=0"]
    config = load_config(style, [f"task.data={manifests}", "dataset.batch_size=2", *sizes])
    batch, results, choices = training_batch(config), [], None
    for tpu in (False, True):
        torch.manual_seed(0)
        model = with_kernels(Wav2Vec2Model(config.model), TPU_KERNELS, dtype if tpu else torch.float32)
        with Arithmetic(tpu, choices) as arithmetic:
            statistics, gradients = statistics_and_gradients(model, config, batch)
        choices = arithmetic.made
        results.append((statistics["loss"], torch.cat([gradient.flatten() for gradient in gradients.values()])))
    (exact_loss, exact_gradient), (loss, gradient) = results
    assert not torch.equal(gradient, exact_gradient)
    assert_close(loss, exact_loss, 0.002)
    # Large's is mostly the quantizer's, whose logits spread over 20 or so: rounding moves them by 0.1.
    assert_close(gradient, exact_gradient, {"base": 0.02, "large": 0.08}[style])


class Constants(TorchDispatchMode):
    """Records the Python numbers in operations on bf16 tensors."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        if torch.is_tensor(result) and result.dtype == torch.bfloat16:
            self.seen.update(x for x in arguments if isinstance(x, float))
        return result


@pytest.mark.parametrize("style", [[], LARGE_STYLE], ids=["base", "large"])
def test_every_constant_that_meets_a_bf16_tensor_is_a_bf16_number(style, manifests):
    """XLA may round any other in one fusion and not in the next. For `EXCLUDED`, that gives a dummy row NaN."""
    config = tiny(*SHRUNK, *style, "model.feature_grad_mult=0.1", "model.activation_dropout=0.1", data=manifests)
    model = with_kernels(Wav2Vec2Model(config.model), TPU_KERNELS, torch.bfloat16)
    with Constants() as constants:
        statistics_and_gradients(model, config, training_batch(config))
    assert EXCLUDED in constants.seen
    assert not [x for x in constants.seen if float(torch.tensor(x, dtype=torch.bfloat16)) != x]


@pytest.mark.parametrize(("width", "groups", "kernel"), [(32, 4, 16), (96, 8, 32), (64, 16, 128), (768, 16, 19)])
def test_a_cpu_convolves_frames_rightly_in_bf16(width, groups, kernel):
    """With AMX, torch's own kernel is off by over 100% for the first three."""
    torch.manual_seed(0)
    x, weight, bias = torch.randn(4, 99, width), torch.randn(width, width // groups, kernel), torch.randn(width)
    found = tuned(FrameConvolution(groups), open_backend("cpu"))(x.bfloat16(), weight, bias)
    assert found.dtype == torch.bfloat16
    assert_close(found, FrameConvolution(groups)(x, weight, bias), 0.01)
