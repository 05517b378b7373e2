"""The forms of an export, before any rounding."""

import pytest
import torch

from speechpt.kernels import swap, traceable
from tests.inference.support import ctc_model
from tests.support import LARGE_STYLE, assert_close, voice


@pytest.mark.parametrize(
    ("overrides", "keys"),
    [([], {}), (["model.conv_bias=true"], {}), (LARGE_STYLE, {}), ([], {"family": "w2v_bert", "output_adapter": True})],
)
def test_both_graphs_compute_the_plain_model_at_any_length(overrides, keys):
    model, _ = ctc_model(*overrides, **keys)
    inputs = [(torch.from_numpy(voice(n))[None], torch.tensor([n])) for n in (560, 4000, 4005, 4010, 4015, 4020)]
    expected = [model(*x).logits for x in inputs]
    for kernels in (traceable.KERNELS, traceable.FOR_8_BITS):
        swap(model, kernels)
        for x, logits in zip(inputs, expected, strict=True):
            assert_close(model(*x).logits, logits)
