import pytest
import torch

from tests.inference.support import ctc_model
from tests.support import voice


@pytest.mark.parametrize("frozen", [False, True])
def test_a_frozen_encoder_gets_no_gradient(frozen):
    model = ctc_model()[0].requires_grad_()
    model(torch.tensor(voice(2000))[None], torch.tensor([2000]), frozen=frozen).logits.sum().backward()
    trained = {name.partition(".")[0] for name, parameter in model.named_parameters() if parameter.grad is not None}
    assert trained == ({"head"} if frozen else {"head", "encoder"})
