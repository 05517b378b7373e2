"""Read what `torch.save` wrote, in its zip format or the one before, without running anything that the file names.

The allow-list is `OrderedDict` alone. Every other class or function becomes a `StandIn`, which only records its
arguments. Tensors are built from those on demand, so an optimizer's state is never read into memory.
`torch.load(weights_only=True)` will not do: it refuses pickle protocol 4, and cannot read the old format lazily.
"""

import io
import pickle
import weakref
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import torch
from torch import Tensor

from speechpt.errors import UserError
from speechpt.interop.tensor_files import LocalFile, Stored
from speechpt.util.paths import Place

_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_TENSOR_BUILDERS = ("_rebuild_tensor", "_rebuild_parameter")
_STORAGES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class StandIn:
    arguments: tuple = ()
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> "StandIn":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *arguments: Any) -> "StandIn":
        return StandIn(*arguments)

    def _ignore(self, *_: Any) -> None:
        """Drop an item of a container that we do not know."""

    __setitem__ = append = extend = add = _ignore


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, errors="replace", encoding="utf-8")
        self.storages: list[tuple] = []  # each is ("storage", its class, its key, its device, its length, ...)

    def find_class(self, module: str, name: str) -> Any:
        return OrderedDict if (module, name) == ("collections", "OrderedDict") else type(name, (StandIn,), {})

    def persistent_load(self, reference: Any) -> Any:
        if reference[0] != "storage":
            return StandIn
        self.storages.append(reference)
        return reference


class TorchFile:
    """An open file of `torch.save`'s. `content` is what was saved, with a `StandIn` for each tensor."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._local = LocalFile(place)
        file = open(self._local.path, "rb")  # noqa: SIM115
        weakref.finalize(self, file.close)
        beginning = file.read(23)
        if beginning == b"version https://git-lfs":
            raise UserError(f"{place} is only a Git LFS pointer. Fetch the file itself with `git lfs pull`.")
        file.seek(0)
        with self.reporting_damage():
            self.content, self._storage = _open_zip(file) if beginning.startswith(b"PK\x03\x04") else _open_old(file)

    def tensors(self, state: dict[str, Any]) -> dict[str, Stored]:
        """List the tensors of a state dictionary that is a part of `content`."""
        with self.reporting_damage():
            return {name: self._stored(x) for name, x in state.items() if type(x).__name__.startswith(_TENSOR_BUILDERS)}

    @contextmanager
    def reporting_damage(self) -> Iterator[None]:
        """Turn any failure into a UserError. A damaged pickle can raise anything."""
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise UserError(
                f"{self._place} is not a whole checkpoint of torch.save's ({cause}). If it was cut short, fetch it "
                "again."
            ) from None

    def _stored(self, call: StandIn) -> Stored:
        if type(call).__name__.startswith("_rebuild_parameter"):
            return self._stored(call.arguments[0])
        (_, kind, key, *_), offset, shape, strides = call.arguments[:4]
        dtype = _STORAGES[kind.__name__]

        def read() -> Tensor:
            with self.reporting_damage():
                data = bytearray(self._storage(key))
                flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
                return flat.as_strided(shape, strides, offset).clone(memory_format=torch.contiguous_format)

        return Stored(tuple(shape), read)


def _open_zip(file: IO[bytes]) -> tuple[Any, Callable[[str], bytes]]:
    archive = zipfile.ZipFile(file)
    folder = archive.namelist()[0].partition("/")[0]
    content = _Unpickler(io.BytesIO(archive.read(f"{folder}/data.pkl"))).load()
    return content, lambda key: archive.read(f"{folder}/data/{key}")


def _open_old(file: IO[bytes]) -> tuple[Any, Callable[[str], bytes]]:
    """Open the pre-zip format: three pickles of preamble, the content, the storages' keys, then the storages."""
    if _Unpickler(file).load() != _OLD_MAGIC:
        raise ValueError("it does not begin as one")
    for _ in range(2):
        _Unpickler(file).load()
    unpickler = _Unpickler(file)
    content = unpickler.load()
    keys = _Unpickler(file).load()
    sizes = {key: length * _STORAGES[kind.__name__].itemsize for _, kind, key, _, length, *_ in unpickler.storages}
    starts = {}
    end = file.tell()
    for key in keys:
        starts[key] = end + 8  # after its length
        end = starts[key] + sizes[key]
    if file.seek(0, io.SEEK_END) < end:
        raise ValueError("it ends too early")

    def storage(key: str) -> bytes:
        file.seek(starts[key])
        return file.read(sizes[key])

    return content, storage
