"""A TPU slice that is not there: it traces the trainer's programs as that slice would, and runs nothing."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch_xla
from torch import Tensor

from speechpt.backend.base import Program
from speechpt.backend.xla import XlaBackend
from speechpt.backend.xla_replay import Replay


class Traced(NamedTuple):
    name: str
    hlo: bytes
    split: list[bool]  # for each parameter, whether its first axis is spread over the devices
    becomes: list[int | None]  # for each parameter, the result that takes its place
    split_results: list[bool]


class TracingBackend(XlaBackend):
    """Its tensors have shapes and no data, so a pod's worth of them takes no memory."""

    def __init__(self) -> None:
        super().__init__(rehearsal=True, index=None)
        self.device, self.prefers_bf16, self._on_tpu = torch.device("meta"), True, True
        self.traced: list[Traced] = []
        self._scope: Any = None

    def load(self, program: Program) -> Callable[..., None]:
        def labelled(*arguments: Any) -> None:
            self.label(program.name)
            program.function(*arguments)
            self._scope = None

        replay = Replay(replace(program, function=labelled), self._mesh)

        def trace(*arguments: Any) -> None:
            computation, split = replay.computation(*arguments), replay.is_split(*arguments)
            result_of = {index: result for result, index in enumerate(replay.changed)}
            self.traced.append(
                Traced(
                    program.name,
                    computation.hlo,
                    [source < len(split) and split[source] for source in computation.sources],
                    [result_of.get(source) for source in computation.sources],
                    [split[index] for index in replay.changed],
                )
            )

        return trace

    def label(self, part: str) -> None:
        """Operations from now on bear this name in the compiled program."""
        self._scope = None  # ends the one before
        self._scope = torch_xla._XLAC.profiler.scope_pusher(part)

    def shard(self, tensor: Tensor) -> Tensor:
        """Give every device a micro-batch like the first."""
        return torch.empty(self.devices, *tensor.shape[1:], dtype=tensor.dtype, device="meta")

    def add_each(self, sums: list[Tensor], terms: list[Tensor]) -> None:
        self.label("gradient_sums")
        super().add_each(sums, terms)

    def replicated(self, tensor: Tensor) -> Tensor:
        return tensor
