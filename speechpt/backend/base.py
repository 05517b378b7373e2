"""The interface between the trainer and its devices."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from speechpt.backend.devices import Devices
from speechpt.backend.gradients import Gradients
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import CommonConfig
from speechpt.data.batch import map_arrays
from speechpt.kernels import Kernels, swap
from speechpt.model.feature_encoder import FeatureEncoder
from speechpt.model.layers import BertLinear
from speechpt.model.log_mel import LogMel

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}  # by `common.precision`

AnyBatch = TypeVar("AnyBatch", bound=tuple)  # a Batch, or another NamedTuple of [U, ...] tensors


@dataclass(frozen=True)
class Program:
    """A function with static shapes, and the dictionaries that hold every tensor which it uses beside its arguments.

    It changes tensors in place, and may return a list of [U, ...] results for `own_part`. A backend may trace it once
    and replay that, so whatever varies between calls must be an argument: a batch from `put`, or a `scalar`.
    """

    name: str
    function: Callable[..., Any]
    reads: Sequence[dict[str, Any]] = ()
    writes: Sequence[dict[str, Tensor]] = ()
    sums: Sequence[dict[str, Tensor]] = ()  # accumulators from `per_device_zeros`
    on_each_device: bool = False  # the function runs on each device's own shard of the batch and of the sums
    sharded: Sequence[Tensor] = ()  # those of the listed tensors that come from `shard_rows`


def state_of(model: nn.Module) -> list[dict[str, Any]]:
    """Return the dictionaries that hold a model's parameters and buffers, for `Program.reads`."""
    return [holder for module in model.modules() for holder in (module._parameters, module._buffers)]


class Backend(Devices, ABC):
    device: torch.device
    fast_precision = "fp32"  # what `common.precision=auto` stands for
    rounds_fp32 = False  # whether the matrix unit rounds even fp32 inputs
    compiles_shapes: bool  # whether each new shape costs a compilation
    fused_optimizer: bool  # whether torch's fused Adam is faster than the operations written out

    @property
    def is_cpu(self) -> bool:
        return self.device.type == "cpu"

    @property
    def program_width(self) -> int:
        """How many micro-batches a program sees side by side: under SPMD the whole job's, and otherwise one."""
        return 1

    def own_part(self, result: Tensor) -> Tensor:
        """Read this process's micro-batches of a program's [program_width, ...] result to the host."""
        first = self.share.first % self.program_width
        return result.cpu()[first : first + self.share.width]

    # The model

    def precision(self, wanted: str, width: int) -> str:
        """Return what `common.precision` means here, for a transformer of this width."""
        return self.fast_precision if wanted == "auto" else wanted

    @abstractmethod
    def kernels(self, common: CommonConfig) -> Kernels:
        """Return the fast forms that `common.kernels` asks for."""

    def tune(self, model: nn.Module, common: CommonConfig, width: int) -> str:
        """Give a plain model its kernels and the type of its activations, and return that precision."""
        precision = self.precision(common.precision, width)
        swap(model, self.kernels(common))
        for module in model.modules():
            if isinstance(module, FeatureEncoder | LogMel):
                module.dtype = DTYPES[precision]
        return precision

    def freeze(self, matrix: BertLinear, dtype: torch.dtype) -> None:
        """Store a matrix that will not train in the form in which it is read."""
        matrix.to(dtype)

    def place(self, model: nn.Module) -> None:
        """Move a model to the devices, each of which keeps a whole copy."""
        model.to(self.device)
        for tensor in (*model.parameters(), *model.buffers()):
            self.replicated(tensor)

    def compiled(self, model: nn.Module, loss: Callable[..., Any], common: CommonConfig) -> Callable[..., Any]:
        """Return the function that runs the model and its loss, under `torch.compile` where that has a meaning."""
        return loss

    def compiling_pays(self, flops: float, layers: int, common: CommonConfig) -> bool:
        """Return whether compiling this many layers, over all shapes, should shorten this much work on a device."""
        return False

    def copies_that_fit(self, work: Callable[[], None]) -> int:
        """Return how many times the memory of `work` a device has free, or 1 if it gains nothing from more at once."""
        return 1

    def inference_samples(self) -> int:
        """Return the samples that a device should take at once without gradients, padding included."""
        return 40 * SAMPLE_RATE

    # Programs and their tensors

    def load(self, program: Program) -> Callable[..., Any]:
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

    def scalar(self, value: float) -> Tensor:
        """Upload a number that changes between steps. As a 1-D tensor it is a program's input, not a constant."""
        return self.upload(torch.tensor([value], dtype=torch.float32))

    @abstractmethod
    def sum_over_ranks(self, tensors: Sequence[Tensor]) -> None:
        """All-reduce these fp32 tensors, in place."""

    @abstractmethod
    def gradients(self, parameters: dict[str, Tensor], sharded: Collection[str], common: CommonConfig) -> Gradients:
        """Return sums for these parameters' gradients. The totals of those in `sharded` are as from `shard_rows`."""

    def shard_rows(self, tensor: Tensor) -> Tensor:
        """Give each of the job's devices an equal part of a host tensor's first axis.

        Under SPMD the result has the whole shape. Otherwise it is this rank's part.
        """
        rows = len(tensor) // self.devices
        return self.shard(tensor[self.share.first * rows : (self.share.first + self.share.width) * rows].clone())

    def own_rows(self, sharded: Tensor) -> Tensor:
        """Read this process's part of a sharded tensor to the host."""
        return sharded.detach().cpu()

    @abstractmethod
    def all_gather(self, copies: Sequence[Tensor], sharded: Sequence[Tensor]) -> None:
        """In a program: fill each device's whole copies from sharded tensors, rounding them before they travel."""

    # The devices themselves

    def capacity(self) -> int | None:
        """Return one device's bytes of memory, if they are known."""
        memory = self.memory()
        return memory[1] if memory else None

    def seed(self, seed: int) -> None:
        """Seed the device's generator, for the dropout in fused attention. All other noise is the batch's."""

    def launch(self) -> None:
        """Start the work that a lazy device has recorded since the last call, without waiting for it."""

    @abstractmethod
    def profiling(self, folder: Path) -> AbstractContextManager[None]:
        """Record what the host and the device do, for the device's usual viewer."""

    def counters(self) -> dict[str, int]:
        """Return the numbers of compilations and of fallbacks to the CPU so far."""
        return {"compiles": 0, "fallbacks": 0}

    @abstractmethod
    def memory(self) -> tuple[int, int] | None:
        """Return the bytes free at the allocator's peak and the total bytes, if the device reports them."""
