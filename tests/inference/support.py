"""Small random models, in our terms."""

import torch

from speechpt.config.load import changed
from speechpt.interop.pretrained import Pretrained
from speechpt.interop.sharing import write_for_sharing
from speechpt.interop.tensor_files import Stored
from speechpt.tasks.ctc import CtcModel
from speechpt.text.vocabulary import SPECIALS, Vocabulary
from speechpt.util.paths import locate
from tests.support import tiny

LETTERS = Vocabulary((*SPECIALS, *"|ABCÉ'"))


def ctc_model(*overrides, vocabulary=LETTERS, **keys):
    config = changed(tiny(*overrides), {f"model.{key}": x for key, x in (keys | {"_name": "wav2vec_ctc"}).items()})
    torch.manual_seed(0)
    model = CtcModel(config.model, len(vocabulary)).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    tensors = {name: Stored.of(tensor) for name, tensor in model.state_dict().items()}
    return model, Pretrained("random", config, tensors, vocabulary)


def ctc_folder(path, *overrides, **options):
    model, pretrained = ctc_model(*overrides, **options)
    write_for_sharing(pretrained, locate(path))
    return model
