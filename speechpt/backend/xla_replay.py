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
    """`function`, traced on tensors with the shapes and types of `like`, and callable as one XLA operation."""

    def __init__(self, name: str, function: Callable[[Tensors], Tensors], like: Sequence[Tensor]) -> None:
        inputs = [builder.create_placeholder_tensor(x.shape, x.dtype) for x in like]
        context = torch_xla._XLAC.lowering.LoweringContext(name)
        with _only_tracing(name):
            outputs = function(inputs)
        if torch_xla._XLAC._get_seed_info_id() in torch_xla._XLAC._get_tensors_xla_device_data_node(outputs)[0]:
            raise ValueError(f"{name} draws from the device's generator, which a replay would repeat. Use a Noise.")
        context.build(outputs)
        self.name = name
        self.hlo = context.hlo()
        self._built = builder.computation_from_module_proto(name, self.hlo)
        # Its parameters come in the order of their first use: inputs, and the Python numbers that it used.
        position = {context.tensor_parameter_id(x): index for index, x in enumerate(inputs)}
        found = context.device_parameter_id_tensor_mapping()
        constant_ids = sorted(found.keys() - position.keys())
        self.constants = [found[number] for number in constant_ids]
        if any(constant.ndim for constant in self.constants):
            raise ValueError(f"{name} uses a tensor that its Program does not list, so a replay would see an old value")
        position |= {number: len(inputs) + index for index, number in enumerate(constant_ids)}
        self.input_indices = [position[number] for number in sorted(found)]  # into the inputs, then the constants

    def __call__(self, inputs: Tensors, constants: Tensors | None = None) -> Tensors:
        values = inputs + (self.constants if constants is None else constants)
        parameters = [values[index] for index in self.input_indices]
        return torch_xla._XLAC._xla_user_computation(f"xla::{self.name}", parameters, self._built)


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
    """Return a slot for each distinct tensor. One that is listed twice gets one, so that reads see the writes."""
    slots: dict[int, _Slot] = {}
    for kind, holders in (("writes", program.writes), ("sums", program.sums), ("reads", program.reads)):
        for holder in holders:
            for key, tensor in holder.items():
                if tensor is not None:
                    slots.setdefault(id(tensor), _Slot(kind, [])).entries.append((holder, key))
    return list(slots.values())


class Replay:
    """A `Program` as a function that is traced once for each shape of its arguments."""

    def __init__(self, program: Program, mesh: spmd.Mesh | None) -> None:
        self.program = program
        self._mesh = mesh
        self._slots = _slots_of(program)
        self.changed = [index for index, slot in enumerate(self._slots) if slot.kind != "reads"]
        self._computations: dict[tuple, Computation] = {}

    @torch.no_grad()
    def __call__(self, *arguments: Any) -> Tensors:
        inputs = self._inputs(arguments)
        outputs = self.computation(*arguments)(inputs)
        for index in self.changed:
            inputs[index].copy_(outputs.pop(0))
        if self._mesh is not None:  # reading a sharded tensor would compile
            outputs = [spmd.mark_sharding(x, self._mesh, (None,) * x.ndim).global_tensor for x in outputs]
        torch_xla.sync()
        return outputs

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
        """Return whether each input is sharded on its first axis, as batches, sums and sharded tensors are."""
        batches = (not isinstance(argument, Tensor) for argument in arguments for _ in pytree.tree_leaves(argument))
        sharded = {id(tensor) for tensor in self.program.sharded}
        return [*(slot.kind == "sums" or id(slot.tensor) in sharded for slot in self._slots), *batches]

    def _inputs(self, arguments: tuple) -> Tensors:
        return [*(slot.tensor for slot in self._slots), *pytree.tree_leaves(arguments)]

    def _trace(self, arguments: tuple) -> Computation:
        like = self._inputs(arguments)
        split = self.is_split(*arguments)
        mesh = self._mesh
        structure = pytree.tree_structure(arguments)

        def run(inputs: Tensors) -> Tensors:
            with self._with_placeholders(inputs), torch.enable_grad():
                results = self.program.function(*pytree.tree_unflatten(inputs[len(self._slots) :], structure))
                return [
                    *(self._slots[index].tensor for index in self.changed),
                    *(results if isinstance(results, list) else ()),
                ]

        def specs(index: int) -> tuple[str | None, ...]:
            return tuple("data" if split[index] and axis == 0 else None for axis in range(like[index].ndim))

        def run_on_the_mesh(inputs: Tensors) -> Tensors:
            # A sum that was set to zero depends on nothing, so the compiler could not tell that it is split.
            outputs = run(inputs)
            changed = zip(self.changed, outputs, strict=False)
            marked = [spmd.mark_sharding(_computed(x), mesh, specs(i)).global_tensor for i, x in changed]
            return marked + outputs[len(marked) :]

        def run_on_each_device(inputs: Tensors) -> Tensors:
            def own_part(x: Tensor, spec: tuple) -> Tensor:
                return spmd.enable_manual_sharding(_computed(x), spec, mesh=mesh).global_tensor

            parts = [own_part(x, specs(index)) for index, x in enumerate(inputs)]
            one = Computation(f"{self.program.name}_on_one_device", run, parts)
            results = zip(self.changed, one(parts, [own_part(x, ()) for x in one.constants]), strict=True)
            return [
                spmd.disable_manual_sharding(x, specs(i), like[i].shape, mesh=mesh).global_tensor for i, x in results
            ]

        spread = run_on_each_device if self.program.on_each_device else run_on_the_mesh
        return Computation(self.program.name, run if mesh is None else spread, like)

    @contextmanager
    def _with_placeholders(self, inputs: Tensors) -> Iterator[None]:
        """Put the trace's placeholders in the program's dictionaries, in place of the real tensors."""
        real = [slot.tensor for slot in self._slots]
        placeholders = [x.clone().requires_grad_(like.requires_grad) for x, like in zip(inputs, real, strict=False)]
        versions = [x._version for x in placeholders]
        try:
            for slot, placeholder in zip(self._slots, placeholders, strict=True):
                slot.set(placeholder)
            yield
            for slot, placeholder, version in zip(self._slots, placeholders, versions, strict=True):
                if slot.kind == "reads" and (slot.tensor is not placeholder or placeholder._version != version):
                    raise ValueError(
                        f"{self.program.name} changes `{slot.entries[0][1]}`, which its Program only reads, so a "
                        "replay would lose that. A task lists such a tensor in `own_state`."
                    )
        finally:
            for slot, tensor in zip(self._slots, real, strict=True):
                slot.set(tensor)


@contextmanager
def _only_tracing(name: str) -> Iterator[None]:
    """Forbid execution in this block. Running anything on placeholders would crash the process."""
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
    """Return `x` through a no-op, or torch_xla would try to shard its data, which a placeholder does not have."""
    return x & x if x.dtype == torch.bool else x * 1
