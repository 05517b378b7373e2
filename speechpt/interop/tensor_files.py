"""Files of tensors, read and written one tensor at a time, so that no second copy of a model is in memory."""

import json
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor

from speechpt.util.paths import Place

_DTYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


class Stored(NamedTuple):
    """A tensor that is read when it is needed."""

    shape: tuple[int, ...]
    read: Callable[[], Tensor]

    @classmethod
    def of(cls, tensor: Tensor) -> "Stored":
        return cls(tuple(tensor.shape), lambda: tensor)


class LocalFile:
    """A file's path on a disk. A remote file is copied there, and the copy lasts as long as this object."""

    def __init__(self, file: Place) -> None:
        self.path = file.path
        if not file.on_disk:
            self._copy = tempfile.NamedTemporaryFile(prefix="speechpt_")  # noqa: SIM115
            with file.open() as source:
                shutil.copyfileobj(source, self._copy, 1 << 25)
            self._copy.flush()
            self.path = self._copy.name


def open_safetensors(file: LocalFile) -> dict[str, Stored]:
    """List a file's tensors. Raises SafetensorError if it is damaged."""
    with safe_open(file.path, "pt") as content:
        shapes = {name: tuple(content.get_slice(name).get_shape()) for name in content.keys()}  # noqa: SIM118
    return {name: Stored(shape, partial(_read, file, name)) for name, shape in shapes.items()}


def _read(file: LocalFile, name: str) -> Tensor:
    # A file that stayed mapped would count towards the process's memory, page by page as it is read.
    with safe_open(file.path, "pt") as content:
        return content.get_tensor(name).clone()


def safetensors_chunks(
    tensors: Mapping[str, Stored], dtypes: Mapping[str, torch.dtype]
) -> Iterator[bytes | memoryview]:
    """Yield a safetensors file in pieces. The library writes only to a local path, or into a second copy in memory."""
    names = sorted(tensors, key=lambda name: -dtypes[name].itemsize)  # the widest first, so that all are aligned
    header: dict[str, dict] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name in names:
        start = end
        end += dtypes[name].itemsize * torch.Size(tensors[name].shape).numel()
        header[name] = {"dtype": _DTYPES[dtypes[name]], "shape": tensors[name].shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield struct.pack("<Q", len(text)) + text
    for name in names:
        yield tensors[name].read().to(dtypes[name]).contiguous().reshape(-1).view(torch.uint8).numpy().data
