"""The interface between the trainer and its devices."""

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
    sums: Sequence[dict[str, Tensor]] = ()  # accumulators from `per_device_zeros`
    on_each_device: bool = False  # the function runs on each device's own shard of the batch and of the sums
    divided: Sequence[Tensor] = ()  # those of the listed tensors that come from `divide`


def state_of(model: nn.Module) -> list[dict[str, Any]]:
    """Return the dictionaries that hold a model's parameters and buffers, for `Program.reads`."""
    return [holder for module in model.modules() for holder in (module._parameters, module._buffers)]


class Backend(ABC):
    device: torch.device
    name: str  # shown in messages, and looked up in `chips.PEAK_TFLOPS`
    prefers_bf16: bool
    compiles_shapes: bool  # whether each new shape costs a compilation
    ranks: Ranks
    share: Share  # which of the job's devices are this process's; each takes one micro-batch at a time
    fused_kernels: bool  # whether torch's fused kernels are faster than the operations written out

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
        """Apply `torch.compile` to the model, for `common.compile`."""
        say("common.compile has no effect with --tpu, because XLA always compiles.")

    def load(self, program: Program) -> Callable[..., None]:
        """Return a function that starts the program, and does not wait for it to finish."""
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
        """Return replicated zeros. Making them on XLA's device would be one more program to compile."""
        return self.upload(torch.zeros(shape))

    def per_device_zeros(self, shape: Sequence[int]) -> Tensor:
        """Return zeros of the shape [U, *shape], sharded on the first axis."""
        return self.zeros((1, *shape))

    def add_each(self, sums: list[Tensor], terms: list[Tensor]) -> None:
        for total, term in zip(sums, terms, strict=True):
            total.add_(term)

    def scalar(self, value: float) -> Tensor:
        """Upload a number that changes between steps. As a 1-D tensor it is a program's input, not a constant."""
        return self.upload(torch.tensor([value], dtype=torch.float32))

    @abstractmethod
    def sum_over_ranks(self, tensors: Sequence[Tensor]) -> None:
        """All-reduce these fp32 tensors, in place."""

    def divide(self, tensor: Tensor) -> Tensor:
        """Give each of the job's devices an equal part of a host tensor's first axis.

        Under SPMD the result has the whole shape. Otherwise it is this rank's part.
        """
        rows = len(tensor) // self.devices
        return self.shard(tensor[self.share.first * rows : (self.share.first + self.share.width) * rows].clone())

    def own_rows(self, divided: Tensor) -> Tensor:
        """Read this process's part of a divided tensor to the host."""
        return divided.detach().cpu()

    @abstractmethod
    def reduce_scatter(self, sums: Sequence[Tensor], divided: Sequence[bool]) -> list[Tensor]:
        """In a program: add up accumulators over the devices. Each result is divided, or whole on every device."""

    @abstractmethod
    def all_gather(self, copies: Sequence[Tensor], divided: Sequence[Tensor]) -> None:
        """In a program: fill each device's whole copies from divided tensors, rounding them before they travel."""

    def capacity(self) -> int | None:
        """Return one device's bytes of memory, if they are known."""
        memory = self.memory()
        return memory[1] if memory else None

    def seed(self, seed: int) -> None:  # noqa: B027
        """Seed the device's generator, for fused dropout. All other noise comes from the batch's seeds."""

    def launch(self) -> None:  # noqa: B027
        """Start the work that a lazy device has recorded since the last call, without waiting for it."""

    @abstractmethod
    def profiling(self, folder: Path) -> AbstractContextManager[None]:
        """Record what the host and the device do, for the device's usual viewer."""

    def counters(self) -> dict[str, int]:
        """Return XLA's numbers of compilations and of fallbacks to the CPU since the process began."""
        return {"compiles": 0, "fallbacks": 0}

    @abstractmethod
    def memory(self) -> tuple[int, int] | None:
        """Return the bytes free at the allocator's peak and the total bytes, if the device reports them."""
