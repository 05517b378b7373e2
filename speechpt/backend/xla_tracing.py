"""The backend of `speechpt plan`: it traces the trainer's programs for a TPU slice, and runs nothing."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
import torch_xla
from torch import Tensor

from speechpt.backend.base import Program
from speechpt.backend.gradients import TracedGradients
from speechpt.backend.xla import XlaBackend
from speechpt.backend.xla_replay import Replay
from speechpt.config.schema import CommonConfig


class Traced(NamedTuple):
    hlo: bytes
    split: list[bool]  # for each parameter, whether its first axis is spread over the devices
    aliases: list[int | None]  # for each parameter, the result that reuses its buffer
    split_results: list[bool]


class TracingBackend(XlaBackend):
    """A backend on torch's meta device, whose tensors have shapes and no data, and so take no memory."""

    def __init__(self, device_bytes: int) -> None:
        super().__init__(rehearsal=True, index=None)
        self.device = torch.device("meta")
        self._act_as_tpu()
        self._device_bytes = device_bytes
        self.traced: list[Traced] = []
        self._scope: Any = None

    def load(self, program: Program) -> Callable[..., None]:
        def labelled(*arguments: Any) -> None:
            self.label(program.name)
            program.function(*arguments)
            self._scope = None

        replay = Replay(replace(program, function=labelled), self._mesh)

        def trace(*arguments: Any) -> None:
            computation = replay.computation(*arguments)
            split = replay.is_split(*arguments)
            result_of = {index: result for result, index in enumerate(replay.changed)}
            split_parameters = [index < len(split) and split[index] for index in computation.input_indices]
            aliases = [result_of.get(index) for index in computation.input_indices]
            self.traced.append(Traced(computation.hlo, split_parameters, aliases, [split[i] for i in replay.changed]))

        return trace

    def label(self, part: str) -> None:
        """Give all later operations this name in the compiled program."""
        self._scope = None  # ends the one before
        self._scope = torch_xla._XLAC.profiler.scope_pusher(part)

    def shard(self, tensor: Tensor) -> Tensor:
        """Give every device a micro-batch like the first."""
        return torch.empty(self.devices, *tensor.shape[1:], dtype=tensor.dtype, device="meta")

    def shard_rows(self, tensor: Tensor) -> Tensor:
        return torch.empty_like(tensor, device="meta")

    def capacity(self) -> int:
        return self._device_bytes

    def gradients(
        self, parameters: dict[str, Tensor], sharded: Collection[str], common: CommonConfig
    ) -> TracedGradients:
        gradients = super().gradients(parameters, sharded, common)
        gradients.before_adding = partial(self.label, "gradient_sums")
        return gradients

    def replicated(self, tensor: Tensor) -> Tensor:
        return tensor
