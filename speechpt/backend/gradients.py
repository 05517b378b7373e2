"""Add up an update's gradients: over its micro-batches, and then over the devices."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor

from speechpt.backend.ranks import Ranks

Tensors = dict[str, Tensor]

LARGE = 2**14  # elements in a gradient that is worth a transfer of its own

_reduce_scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)  # renamed in torch 2.13


class Gradients(ABC):
    sums: Tensors  # in fp32, for `Program.sums`
    is_last = False  # set before an update's last `add`, so that the devices may start to exchange

    @abstractmethod
    def add(self, loss: Tensor, parameters: Tensors) -> None:
        """In a program: run the backward pass. `parameters` has at least those that the sums are for."""

    @abstractmethod
    def totals(self, statistics: Tensor) -> list[Tensor]:
        """In a program: return the sums over all devices, of their [U, n] `statistics` and then of each gradient."""

    @abstractmethod
    def clear(self) -> None:
        """Start again from zero."""


class TracedGradients(Gradients):
    """For programs that are traced. Each device has its own row of each sum, and the compiler adds the exchange."""

    def __init__(self, sums: Tensors, sharded: Collection[str], mark_sharded: Callable[[Tensor], Tensor]) -> None:
        self.sums = sums
        self._sharded = sharded
        self._mark_sharded = mark_sharded
        self.before_adding: Callable[[], None] = lambda: None

    def add(self, loss: Tensor, parameters: Tensors) -> None:
        # A first convolution's bias cancels in GroupNorm, so the loss may not depend on it at all.
        gradients = torch.autograd.grad(loss, [parameters[name] for name in self.sums], materialize_grads=True)
        self.before_adding()
        for total, gradient in zip(self.sums.values(), gradients, strict=True):
            total.add_(gradient[None])

    def totals(self, statistics: Tensor) -> list[Tensor]:
        def total(name: str, rows: Tensor) -> Tensor:
            summed = rows[0] if len(rows) == 1 else rows.sum(0)
            return self._mark_sharded(summed) if name in self._sharded else summed

        return [total("", statistics), *map(total, self.sums, self.sums.values())]

    def clear(self) -> None:
        for total in self.sums.values():
            total.zero_()


class EagerGradients(Gradients):
    """For torch's own devices. The first gradient of an update becomes the sum, so nothing is copied.

    In the last backward pass, each matrix is sent to the other ranks as soon as it and those after it are ready.
    """

    def __init__(
        self, parameters: Tensors, sharded: Collection[str], ranks: Ranks, collectives: str, owns_memory: bool = True
    ) -> None:
        """`owns_memory` is false if the next backward pass overwrites this one's results, as a CUDA graph does."""
        self.sums = {}
        self._parameters, self._sharded = parameters, sharded
        self._ranks, self._collectives = ranks, collectives
        self._owns_memory = owns_memory
        # The small ones travel together at the end. Some, such as WavLM's table, are ready last, and would hold up all.
        self._large = [name for name, x in parameters.items() if name in sharded or x.numel() >= LARGE]
        self._transfers: list[dist.Work] = []
        self.clear()

    def add(self, loss: Tensor, parameters: Tensors) -> None:
        with ExitStack() as hooks:
            for name, parameter in self._parameters.items():
                hooks.enter_context(parameter.register_post_accumulate_grad_hook(partial(self._take, name)))
            if loss.requires_grad:  # LayerDrop may have skipped all that trains
                loss.backward()
        if self.is_last:
            self._send(everything=True)

    def totals(self, statistics: Tensor) -> list[Tensor]:
        self._send(everything=True)
        if self._ranks.count > 1:
            small = [self._sum(name) for name in self._parameters if name not in self._large]
            sum_in_one_transfer([statistics, *small], self._ranks, self._collectives)
            with self._ranks.communicating():
                for transfer in self._transfers:
                    transfer.wait()
        return [statistics[0], *map(self._sum, self._parameters)]

    def clear(self) -> None:
        self.sums.clear()
        self._transfers.clear()
        self._ready: set[str] = set()
        # Every rank sends in this order, from its end, whichever gradients its own pass has.
        self._unsent = list(self._large) if self._ranks.count > 1 else []
        self.is_last = False

    def _take(self, name: str, parameter: Tensor) -> None:
        gradient, parameter.grad = parameter.grad, None
        if gradient is None:
            return
        if name in self.sums:
            self.sums[name].add_(gradient)
        else:
            self.sums[name] = gradient.to(torch.float32, copy=not self._owns_memory).contiguous()
        if self.is_last:
            self._ready.add(name)
            self._send(everything=False)

    def _send(self, everything: bool) -> None:
        while self._unsent and (everything or self._unsent[-1] in self._ready):
            total = self._sum(name := self._unsent.pop())
            with self._ranks.communicating():
                group = self._ranks.tensor_group(self._collectives)
                if name in self._sharded:
                    self.sums[name] = total.new_empty(len(total) // self._ranks.count, *total.shape[1:])
                    transfer = _reduce_scatter(self.sums[name], total, group=group, async_op=True)
                else:
                    transfer = dist.all_reduce(total, group=group, async_op=True)
            self._transfers.append(transfer)

    def _sum(self, name: str) -> Tensor:
        if name not in self.sums:  # the loss did not depend on it
            self.sums[name] = torch.zeros_like(self._parameters[name], dtype=torch.float32)
        return self.sums[name]


def sum_in_one_transfer(tensors: Collection[Tensor], ranks: Ranks, collectives: str) -> None:
    """All-reduce small fp32 tensors, in place."""
    joined = torch.cat([tensor.reshape(-1) for tensor in tensors])
    with ranks.communicating():
        dist.all_reduce(joined, group=ranks.tensor_group(collectives))
    for tensor, part in zip(tensors, joined.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(part.view_as(tensor))
