"""What the trainer needs from its devices."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from speechpt.backend.ranks import Ranks
from speechpt.data.batch import map_arrays
from speechpt.data.sampler import Share
from speechpt.model.layers import Compute
from speechpt.util.console import say

AnyBatch = TypeVar("AnyBatch", bound=tuple)  # a Batch, or another NamedTuple of [U, ...] tensors


@dataclass(frozen=True)
class Program:
    """A function with static shapes, and the dictionaries that hold every tensor which it uses beside its arguments.

    It returns nothing, and changes tensors in place. A backend may trace it once and replay that, so whatever varies
    between calls must be an argument: a batch from `put`, or a tensor from `scalar`.
    """

    name: str
    function: Callable[..., None]
    reads: Sequence[dict[str, Any]] = ()
    writes: Sequence[dict[str, Tensor]] = ()
    sums: Sequence[dict[str, Tensor]] = ()  # from `per_device_zeros`
    on_each_device: bool = False  # the function sees one device's part of the batch and of the sums, and no other's


def state_of(model: nn.Module) -> list[dict[str, Any]]:
    """Return the dictionaries that hold a model's parameters and buffers, for `Program.reads`."""
    return [holder for module in model.modules() for holder in (module._parameters, module._buffers)]


class Backend(ABC):
    device: torch.device
    name: str  # for people, and for the table of peak speeds
    prefers_bf16: bool
    compiles_shapes: bool  # whether each new shape costs a compilation
    ranks: Ranks
    share: Share  # each device of the job takes one micro-batch at a time; these are this process's
    fused_kernels: bool  # whether torch's own are faster than the operations written out

    @property
    def devices(self) -> int:
        return self.share.devices

    @property
    def program_width(self) -> int:
        """How many micro-batches a program sees side by side: under SPMD the whole job's, and otherwise one."""
        return 1

    def own_part(self, result: Tensor) -> Tensor:
        """Read this process's micro-batches of a program's [program_width, ...] result to the host."""
        first = self.share.first % self.program_width
        return result.cpu()[first : first + self.share.width]

    def compute(self, precision: str, kernels: str = "auto") -> Compute:
        """Return how to compute the model here, for these values of `common.precision` and `common.kernels`."""
        bf16 = precision == "bf16" or (precision == "auto" and self.prefers_bf16)
        return Compute(torch.bfloat16 if bf16 else torch.float32)

    def place(self, model: nn.Module) -> None:
        """Move a model to the devices, each of which keeps a whole copy."""
        model.to(self.device)
        for tensor in (*model.parameters(), *model.buffers()):
            self.replicated(tensor)

    def compile(self, model: nn.Module) -> None:
        """Honour `common.compile`."""
        say("common.compile has no effect with --tpu, because XLA always compiles.")

    def load(self, program: Program) -> Callable[..., None]:
        """Calling the result starts the program, and does not wait for it."""
        return program.function

    def put(self, batch: AnyBatch) -> AnyBatch:
        """Send this process's micro-batches, each to its device."""
        return map_arrays(self.shard, batch)

    def shard(self, tensor: Tensor) -> Tensor:
        """Spread the first axis of a [U, ...] tensor over this process's devices."""
        return self.upload(tensor)

    def upload(self, tensor: Tensor) -> Tensor:
        """Give every device a whole copy."""
        return self.replicated(tensor.to(self.device))

    def replicated(self, tensor: Tensor) -> Tensor:
        """Declare that every device keeps a whole copy of a tensor that lives from step to step."""
        return tensor

    def zeros(self, shape: Sequence[int]) -> Tensor:
        """Uploaded, because making them on XLA's device would be one more program to compile."""
        return self.upload(torch.zeros(shape))

    def per_device_zeros(self, shape: Sequence[int]) -> Tensor:
        """[U, *shape], of which each device holds its own part."""
        return self.zeros((1, *shape))

    def add_each(self, sums: list[Tensor], terms: list[Tensor]) -> None:
        for total, term in zip(sums, terms, strict=True):
            total.add_(term)

    def scalar(self, value: float) -> Tensor:
        """A number that changes between steps. As a 1-D tensor it is an input of the program, never a constant."""
        return self.upload(torch.tensor([value], dtype=torch.float32))

    @abstractmethod
    def sum_over_ranks(self, tensors: Sequence[Tensor]) -> None:
        """Turn fp32 sums over this process's micro-batches into sums over the job's, in place."""

    def seed(self, seed: int) -> None:  # noqa: B027
        """For a fused kernel that draws its own dropout. All other noise comes from the batch's seeds."""

    @abstractmethod
    def launch(self) -> None:
        """Start the work recorded since the last call, without waiting for it."""

    @abstractmethod
    def profiling(self, folder: Path) -> AbstractContextManager[None]:
        """Record what the host and the device do, for the device's usual viewer."""

    @abstractmethod
    def counters(self) -> dict[str, int]:
        """`compiles` and `fallbacks` since the process began."""

    @abstractmethod
    def memory(self) -> tuple[int, int] | None:
        """Bytes free at the allocator's peak so far and bytes in total, where the device reports them."""
