"""Small random models, in our terms."""

import torch

from speechpt.interop.pretrained import Pretrained
from speechpt.interop.export import write_for_sharing
from speechpt.text.vocabulary import SPECIALS, Vocabulary
from speechpt.model.ctc import CtcModel
from speechpt.model.layers import Compute
from speechpt.util.paths import locate
from tests.support import tiny

LETTERS = Vocabulary((*SPECIALS, *"|ABCÉ'"))


def ctc_model(*overrides, vocabulary=LETTERS):
    config = tiny(*overrides)
    torch.manual_seed(0)
    model = CtcModel(config.model, Compute(), len(vocabulary)).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return model, Pretrained("random", config, model.state_dict(), vocabulary)


def ctc_folder(path, *overrides, vocabulary=LETTERS):
    model, pretrained = ctc_model(*overrides, vocabulary=vocabulary)
    write_for_sharing(pretrained, locate(path))
    return model
