"""Where the fp32 weights live: whole on every device, or with `optimization.shard=optimizer`, sharded over them.

A sharded weight has an fp32 master, of which each device holds a part and moves it with its part of the moments. The
model keeps a whole copy to compute with, in the activations' type where it is only ever read in that type. Vectors are
too small to be worth sharding.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from speechpt.backend.base import Backend
from speechpt.checkpoint.format import Moments
from speechpt.model.layers import BertLinear
from speechpt.train.task import Task, Tensors
from speechpt.util.console import say

SHARDED_ABOVE = 0.4  # of a device's memory, for `auto`


def should_shard(task: Task, backend: Backend) -> bool:
    """Decide by `optimization.shard`, and for `auto` by the size of the state on a device without sharding."""
    setting, capacity = task.config.optimization.shard, backend.capacity()
    if backend.devices == 1 and setting == "optimizer":
        say("optimization.shard=optimizer has no effect on one device.")
    if backend.devices == 1 or setting != "auto" or not capacity:
        return backend.devices > 1 and setting == "optimizer"
    with torch.device("meta"):
        model = task.build_model()
    state = sum(x.nbytes * (4 if x.requires_grad else 1) for x in model.parameters())  # with gradients and two moments
    return state > SHARDED_ABOVE * capacity


class Weights:
    """Moves a model from the host to the devices. `masters` has each parameter's fp32 value, by its name."""

    def __init__(self, model: nn.Module, backend: Backend, dtype: torch.dtype, shard: bool) -> None:
        self._model = model
        self._backend = backend
        sharded = {}
        for name, parameter in model.named_parameters():
            if shard and parameter.ndim > 1 and len(parameter) % backend.devices == 0:
                sharded[name] = backend.shard_rows(parameter.detach()).requires_grad_(parameter.requires_grad)
                if isinstance(self._owner(name)[0], BertLinear):
                    parameter.data = parameter.data.to(dtype)
        backend.place(model)
        self.sharded = set(sharded)
        self.copies: Tensors = dict(model.named_parameters())
        self.masters = self.copies | sharded

    def like_master(self, name: str, value: Tensor | None = None) -> Tensor:
        """Put a host tensor of this parameter's shape, or zeros, on the devices as its master is."""
        shape = self.copies[name].shape
        if name in self.sharded:
            return self._backend.shard_rows(torch.zeros(shape) if value is None else value)
        return self._backend.zeros(shape) if value is None else self._backend.upload(value)

    def bytes_on_a_device(self, name: str, like_master: Tensor) -> int:
        return like_master.nbytes // (self._backend.program_width if name in self.sharded else 1)

    @contextmanager
    def as_masters(self) -> Iterator[None]:
        """Put the masters in the model, for a computation that goes element by element."""
        self._put_in_model(self.masters)
        try:
            yield
        finally:
            self._put_in_model(self.copies)

    def to_host(self, moments: Moments) -> tuple[Tensors, Moments]:
        """Return a copy of the model's state and the moments. The leader calls this, inside `readable`."""
        if self.sharded:
            self._backend.ranks.anyone(True)
        return self._read(moments)

    @contextmanager
    def readable(self, moments: Moments) -> Iterator[None]:
        """Let the leader call `to_host` in this block. The other ranks wait at its end, and send their parts."""
        try:
            yield
        finally:
            while self.sharded and self._backend.ranks.anyone(False):
                self._read(moments)

    def _read(self, moments: Moments) -> tuple[Tensors, Moments]:
        weights = self._whole(self._model.state_dict() | self.masters)
        return weights, {kind: self._whole(tensors) for kind, tensors in moments.items()}

    def _whole(self, tensors: Tensors) -> Tensors:
        """Copy tensors to the leader's host, one at a time. The other ranks keep nothing."""
        ranks = self._backend.ranks
        copies = {}
        for name, tensor in tensors.items():
            if name not in self.sharded:
                if ranks.leader:
                    copies[name] = tensor.detach().clone() if tensor.is_cpu else tensor.detach().cpu()
            elif (whole := ranks.joined_on_leader(self._backend.own_rows(tensor))) is not None:
                copies[name] = whole
        return copies

    def _put_in_model(self, tensors: Tensors) -> None:
        for name in self.sharded:
            module, key = self._owner(name)
            module._parameters[key] = tensors[name]  # type: ignore[assignment]

    def _owner(self, name: str) -> tuple[nn.Module, str]:
        path, _, key = name.rpartition(".")
        return self._model.get_submodule(path), key
