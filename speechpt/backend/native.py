"""What torch's own devices share: one device for each process, and `torch.distributed` between the processes.

A subclass names its device and its kernels. `cpu.py` is the smallest example.
"""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from speechpt.backend.base import Backend
from speechpt.backend.gradients import EagerGradients, Gradients, sum_in_one_transfer
from speechpt.backend.launch import end_with_the_launcher, has_its_own_cores, launched, rendezvous
from speechpt.backend.ranks import Ranks, join_ranks
from speechpt.config.schema import CommonConfig
from speechpt.data.sampler import Share
from speechpt.kernels import Kernels
from speechpt.kernels.ctc import OpaqueCtc
from speechpt.losses.ctc import CtcLoss

PLAIN: Kernels = {CtcLoss: OpaqueCtc}  # which differs from the plain loss only under torch.compile

_all_gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)  # renamed in torch 2.13


class NativeBackend(Backend):
    compiles_shapes = False
    fused_optimizer = True

    def __init__(self, device: torch.device, collectives: str) -> None:
        """`collectives` is the library that sums this device's tensors, such as `nccl`."""
        job = launched()
        self.device = device
        self.ranks = Ranks()
        self.share = Share(job.ranks, job.rank, 1, 1 if has_its_own_cores() else job.local_ranks)
        self._collectives = collectives
        self._earlier_graphs = _compiled_graphs()  # such as a notebook's own
        if job.ranks > 1:
            end_with_the_launcher()
            self.ranks = join_ranks(rendezvous(), job.rank, job.ranks)
            self.sum_over_ranks([self.zeros([1])])  # it connects now, before activations have taken the memory

    def compiled(self, model: nn.Module, loss: Callable[..., Any], common: CommonConfig) -> Callable[..., Any]:
        """Compile the model and its loss as one graph, and so their backward pass as another, once for each shape."""
        torch._dynamo.config.recompile_limit = 256
        return torch.compile(loss, fullgraph=True, dynamic=False, mode=self.compile_mode(common))

    def compile_mode(self, common: CommonConfig) -> str | None:
        return None

    def gradients(self, parameters: dict[str, Tensor], sharded: Collection[str], common: CommonConfig) -> Gradients:
        return EagerGradients(parameters, sharded, self.ranks, self._collectives, not self.compile_mode(common))

    def zeros(self, shape: Sequence[int]) -> Tensor:
        return torch.zeros(shape, device=self.device)

    def own_part(self, result: Tensor) -> Tensor:
        return result.cpu()

    def sum_over_ranks(self, tensors: Sequence[Tensor]) -> None:
        if self.ranks.count > 1:
            sum_in_one_transfer(tensors, self.ranks, self._collectives)

    def all_gather(self, copies: Sequence[Tensor], sharded: Sequence[Tensor]) -> None:
        with self.ranks.communicating():
            for copy, part in zip(copies, sharded, strict=True):  # as bytes, since gloo lacks some types
                whole, own = (x.detach().view(-1).view(torch.uint8) for x in (copy, part.to(copy.dtype)))
                _all_gather(whole, own, group=self.ranks.tensor_group(self._collectives))

    @contextmanager
    def profiling(self, folder: Path) -> Iterator[None]:
        with torch.profiler.profile(record_shapes=True) as profile:
            yield
        profile.export_chrome_trace(str(folder / "trace.json"))

    def counters(self) -> dict[str, int]:
        return {"compiles": _compiled_graphs() - self._earlier_graphs, "fallbacks": 0}

    def memory(self) -> tuple[int, int] | None:
        return None


def _compiled_graphs() -> int:
    dynamo = sys.modules.get("torch._dynamo.utils")  # which takes seconds to import
    return dynamo.counters["stats"]["unique_graphs"] if dynamo else 0
