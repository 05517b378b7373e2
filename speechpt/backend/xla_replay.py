"""Trace a function once for each shape, and replay it. Tracing takes Python longer than the step takes a TPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch_xla
import torch_xla.core.xla_builder as builder
import torch_xla.distributed.spmd as spmd
from torch import Tensor
from torch.utils import _pytree as pytree

from speechpt.backend.base import Program

Tensors = list[Tensor]


class Computation:
    """What `function` computes from tensors with the shapes and types of `like`, as one operation."""

    def __init__(self, name: str, function: Callable[[Tensors], Tensors], like: Sequence[Tensor]) -> None:
        inputs = [builder.create_placeholder_tensor(x.shape, x.dtype) for x in like]
        context = torch_xla._XLAC.lowering.LoweringContext(name)
        with _only_tracing(name):
            outputs = function(inputs)
        if torch_xla._XLAC._get_seed_info_id() in torch_xla._XLAC._get_tensors_xla_device_data_node(outputs)[0]:
            raise ValueError(f"{name} draws from the device's generator, which a replay would repeat. Use a Noise.")
        context.build(outputs)
        self.name, self.hlo = name, context.hlo()
        self._built = builder.computation_from_module_proto(name, self.hlo)
        # Its parameters come in the order of their first use: inputs, and the Python numbers that it used.
        position = {context.tensor_parameter_id(x): index for index, x in enumerate(inputs)}
        found = context.device_parameter_id_tensor_mapping()
        self.constants = [found[number] for number in sorted(found) if number not in position]
        if any(constant.ndim for constant in self.constants):
            raise ValueError(f"{name} uses a tensor that its Program does not list, so a replay would see an old value")
        later = iter(range(len(inputs), len(inputs) + len(self.constants)))
        self.sources = [position[number] if number in position else next(later) for number in sorted(found)]

    def __call__(self, inputs: Tensors, constants: Tensors | None = None) -> Tensors:
        values = inputs + (self.constants if constants is None else constants)
        return torch_xla._XLAC._xla_user_computation(
            f"xla::{self.name}", [values[i] for i in self.sources], self._built
        )


class _Slot(NamedTuple):
    """A tensor that a program lists, and every dictionary entry that holds it."""

    kind: str  # reads, writes or sums
    entries: list[tuple[dict[str, Any], str]]

    @property
    def tensor(self) -> Tensor:
        holder, key = self.entries[0]
        return holder[key]

    def set(self, tensor: Tensor) -> None:
        for holder, key in self.entries:
            holder[key] = tensor


def _slots_of(program: Program) -> list[_Slot]:
    """A tensor that is listed twice gets one slot, so that what reads it sees what was written."""
    slots: dict[int, _Slot] = {}
    for kind, holders in (("writes", program.writes), ("sums", program.sums), ("reads", program.reads)):
        for holder in holders:
            for key, tensor in holder.items():
                if tensor is not None:
                    slots.setdefault(id(tensor), _Slot(kind, [])).entries.append((holder, key))
    return list(slots.values())


class Replay:
    def __init__(self, program: Program, mesh: spmd.Mesh | None) -> None:
        self.program, self._mesh = program, mesh
        self._slots = _slots_of(program)
        self.changed = [index for index, slot in enumerate(self._slots) if slot.kind != "reads"]
        self._computations: dict[tuple, Computation] = {}

    @torch.no_grad()
    def __call__(self, *arguments: Any) -> None:
        inputs = self._inputs(arguments)
        for index, result in zip(self.changed, self.computation(*arguments)(inputs), strict=True):
            inputs[index].copy_(result)
        torch_xla.sync()

    def computation(self, *arguments: Any) -> Computation:
        key = tuple((x.shape, x.dtype) for x in pytree.tree_leaves(arguments))
        if key not in self._computations:
            torch_xla.sync()
            try:
                self._computations[key] = self._trace(arguments)
            finally:  # a tensor that outlives the trace would be computed at the next sync, from placeholders
                torch_xla._XLAC._clear_pending_irs(str(torch_xla.device()))
        return self._computations[key]

    def is_split(self, *arguments: Any) -> list[bool]:
        """For each input, whether its first axis is spread over the devices: batches and per-device sums."""
        batches = (not isinstance(argument, Tensor) for argument in arguments for _ in pytree.tree_leaves(argument))
        return [*(slot.kind == "sums" for slot in self._slots), *batches]

    def _inputs(self, arguments: tuple) -> Tensors:
        return [*(slot.tensor for slot in self._slots), *pytree.tree_leaves(arguments)]

    def _trace(self, arguments: tuple) -> Computation:
        like, split, mesh = self._inputs(arguments), self.is_split(*arguments), self._mesh
        structure = pytree.tree_structure(arguments)

        def run(inputs: Tensors) -> Tensors:
            with self._standing_in(inputs), torch.enable_grad():
                self.program.function(*pytree.tree_unflatten(inputs[len(self._slots) :], structure))
                return [self._slots[index].tensor for index in self.changed]

        def specs(index: int) -> tuple[str | None, ...]:
            return tuple("data" if split[index] and axis == 0 else None for axis in range(like[index].ndim))

        def run_on_the_mesh(inputs: Tensors) -> Tensors:
            # A sum that was set to zero depends on nothing, so the compiler could not tell that it is split.
            results = zip(self.changed, run(inputs), strict=True)
            return [spmd.mark_sharding(_computed(x), mesh, specs(i)).global_tensor for i, x in results]

        def run_on_each_device(inputs: Tensors) -> Tensors:
            def own_part(x: Tensor, spec: tuple) -> Tensor:
                return spmd.enable_manual_sharding(_computed(x), spec, mesh=mesh).global_tensor

            parts = [own_part(x, specs(index)) for index, x in enumerate(inputs)]
            one = Computation(f"{self.program.name}_on_one_device", run, parts)
            results = zip(self.changed, one(parts, [own_part(x, ()) for x in one.constants]), strict=True)
            return [
                spmd.disable_manual_sharding(x, specs(i), like[i].shape, mesh=mesh).global_tensor for i, x in results
            ]

        function = run if mesh is None else run_on_each_device if self.program.on_each_device else run_on_the_mesh
        return Computation(self.program.name, function, like)

    @contextmanager
    def _standing_in(self, inputs: Tensors) -> Iterator[None]:
        """Put the trace's placeholders in the program's dictionaries, in place of the real tensors."""
        real = [slot.tensor for slot in self._slots]
        stand_ins = [x.clone().requires_grad_(like.requires_grad) for x, like in zip(inputs, real, strict=False)]
        versions = [x._version for x in stand_ins]
        try:
            for slot, stand_in in zip(self._slots, stand_ins, strict=True):
                slot.set(stand_in)
            yield
            for slot, stand_in, version in zip(self._slots, stand_ins, versions, strict=True):
                if slot.kind == "reads" and (slot.tensor is not stand_in or stand_in._version != version):
                    raise ValueError(
                        f"{self.program.name} changes `{slot.entries[0][1]}`, which its Program only reads, so a "
                        "replay would lose that. A task lists such a tensor in `own_state`."
                    )
        finally:
            for slot, tensor in zip(self._slots, real, strict=True):
                slot.set(tensor)


@contextmanager
def _only_tracing(name: str) -> Iterator[None]:
    """Running anything on placeholders would crash the process."""
    allowed = torch_xla._XLAC._get_allow_execution()
    torch_xla._XLAC._set_allow_execution(False)
    try:
        yield
    except RuntimeError as error:
        if "Unexpected execution" not in str(error):
            raise
        raise RuntimeError(
            f"the program `{name}` needs a tensor's value on the host, at the line shown above. It reads one, or uses "
            "an operation that torch_xla hands to the CPU. See docs/performance.md."
        ) from error
    finally:
        torch_xla._XLAC._set_allow_execution(allowed)


def _computed(x: Tensor) -> Tensor:
    """torch_xla would try to shard an input's data, and a placeholder has none. The compiler removes this."""
    return x & x if x.dtype == torch.bool else x * 1
