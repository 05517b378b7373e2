from pathlib import Path

import pytest
import torch

from speechpt import UserError
from speechpt.interop.safe_pickle import TorchFile
from speechpt.util.paths import locate

FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "old"])


class WritesAFile:
    def __reduce__(self):
        return open, ("written", "w")


@FORMATS
@pytest.mark.parametrize("protocol", [2, 4])
def test_tensors_are_read_and_nothing_is_run(zipped, protocol):
    base = torch.randn(4, 6)
    tensors = {"view": base[1:, ::2].T, "base": base, "half": base.half(), "bf16": base.bfloat16(), "none": base[:0]}
    tensors["parameter"] = torch.nn.Parameter(base + 1)
    content = {"trap": WritesAFile(), "steps": torch.arange(3), "model": tensors, "module": torch.nn.Linear(2, 2)}
    torch.save(content, "a.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    saved = TorchFile(locate("a.pt"))
    read = {name: tensor.read() for name, tensor in saved.tensors(saved.content["model"]).items()}
    torch.testing.assert_close(read, tensors, rtol=0, atol=0)
    assert not Path("written").exists()
    torch.load("a.pt", weights_only=False)["trap"].close()
    assert Path("written").exists()


@FORMATS
def test_a_file_that_was_cut_short_is_named(zipped):
    torch.save({"a": torch.zeros(1000)}, "a.pt", _use_new_zipfile_serialization=zipped)
    Path("a.pt").write_bytes(Path("a.pt").read_bytes()[:-500])
    with pytest.raises(UserError, match=r"a\.pt is not a whole"):
        TorchFile(locate("a.pt"))
