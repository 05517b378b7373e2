"""The programs that the device runs: one for each shape to add up gradients, and one to apply them."""

import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from speechpt.backend.base import Backend, Program, state_of
from speechpt.checkpoint.format import Progress, Snapshot
from speechpt.data.batch import Batch
from speechpt.model.noise import Noise
from speechpt.train.optimizer import AdamW
from speechpt.train.sums import Sums
from speechpt.train.task import Phase, Task, Tensors
from speechpt.train.weights import Weights


class _Programs(NamedTuple):
    """What the device runs in one phase."""

    phase: Phase
    gradients: Tensors
    accumulate: Callable[..., None]
    apply: Callable[..., None]


def build_model(task: Task, backend: Backend) -> nn.Module:
    """Return the task's model on the devices, with the weights that it starts from."""
    return _build(task, backend, sharded=False)[0]


def _build(task: Task, backend: Backend, sharded: bool) -> tuple[nn.Module, Weights]:
    common = task.config.common
    compute = backend.compute(common.precision, common.kernels)
    torch.default_generator.manual_seed(common.seed)  # on the CPU, so that every device starts from the same weights
    model = task.build_model(compute)
    if task.start.checkpoint:
        task.start.checkpoint.load_weights(model)
    elif task.start.origin:
        task.take_weights(model, task.start.origin)
    weights = Weights(model, backend, compute.dtype, sharded)
    if common.compile:
        backend.compile(model)
    return model, weights


class TrainStep:
    """An update is `begin`, some calls of `accumulate`, and `apply`.

    Each device adds up its own gradients, and `apply` all-reduces them. Only `totals.drain()` waits for the device.
    """

    def __init__(self, task: Task, backend: Backend, phases: list[Phase] | None = None, sharded: bool = False) -> None:
        """Build the model and its optimizer, for the `phases` that the run has left. The default is the last one."""
        config, checkpoint = task.config, task.start.checkpoint
        self.task = task
        self.backend = backend
        self.model, self.weights = _build(task, backend, sharded)
        self.optimizer = AdamW(self.weights, config.optimizer, config.optimization.clip_norm, backend, checkpoint)
        self.device_dropout = backend.compute(config.common.precision, config.common.kernels).device_dropout

        self._head_has_rate = config.optimization.head_lr is not None
        self.totals = Sums(task.statistics | {"gnorm": (), "applied": (), "last_skips": ()}, backend)
        self._layout = Sums(task.statistics, backend)
        self._statistics = {"vector": backend.per_device_zeros(self._layout.shape)}  # of the update in progress
        self._scalar_names = list(task.schedule(0))
        self.programs = [self._load(phase) for phase in phases or task.phases()[-1:]]
        self.begin(1)

    @property
    def phase(self) -> Phase:
        return self._current.phase

    def begin(self, update: int) -> None:
        """Choose the update's phase, and look up the task's numbers for it."""
        self._enter(next(programs for programs in self.programs if update <= programs.phase.last_update))
        self._schedule = self.task.schedule(update - 1)

    def accumulate(self, batch: Batch) -> None:
        self.backend.seed(int(batch.seeds[0, 0]))
        self._current.accumulate(self.backend.put(batch), *self._scalars())

    def apply(self, lr: float, head_lr: float | None = None) -> None:
        """Take the optimizer's step. `head_lr`, by default `lr`, counts only if `optimization.head_lr` is set."""
        rates = [lr, lr if head_lr is None else head_lr] if self._head_has_rate else [lr]
        if not self.weights.divided:  # otherwise the program itself reduces them
            self.backend.sum_over_ranks([*self._current.gradients.values(), *self._statistics.values()])
        self._current.apply(*map(self.backend.scalar, rates), *self._scalars())

    def warm_up(self, dummy_batches: Iterable[Batch]) -> None:
        """Run every program once. Dummy rows have no gradient and no update is applied, so no state changes."""
        for batch in dummy_batches:
            for programs in self.programs:
                self._enter(programs)
                self.accumulate(batch)
        for programs in self.programs:
            self._enter(programs)
            self.apply(lr=0.0)
        self.totals.drain()  # a device reports a failure only when it is read

    def snapshot(self, progress: Progress) -> Snapshot:
        """Copy the training state to the host. Only the leader calls this, inside `readable`."""
        return Snapshot(self.task.config, progress, *self.weights.to_host(self.optimizer.moments), self.task.vocabulary)

    def readable(self) -> AbstractContextManager[None]:
        """Return the block in which the leader may take snapshots. Every rank must enter it."""
        return self.weights.readable(self.optimizer.moments)

    def state_bytes(self) -> dict[str, int]:
        """Return what one device holds between updates: the model, the gradients' sums, and the masters and moments."""
        weights = self.weights
        masters = {name: weights.masters[name] for name in weights.divided}
        optimizer = [item for group in (masters, *self.optimizer.moments.values()) for item in group.items()]
        gradients = [x for programs in self.programs for x in programs.gradients.values()]
        return {
            "model": sum(x.nbytes for x in self.model.state_dict().values()),
            "gradients": sum(x.nbytes // len(x) for x in gradients),
            "optimizer": sum(weights.bytes_on_a_device(name, x) for name, x in optimizer),
        }

    def checkpoint_bytes(self) -> int:
        moments = 2 * sum(self.weights.copies[name].numel() for name in self.optimizer.parameters)
        return 4 * (moments + sum(x.numel() for x in self.model.state_dict().values()))

    def _enter(self, programs: _Programs) -> None:
        self._current = programs
        for name in self.optimizer.parameters:  # so that no activation is kept for a frozen part
            self.weights.copies[name].requires_grad_(name in programs.gradients)

    def _scalars(self) -> list[Tensor]:
        return [self.backend.scalar(self._schedule[name]) for name in self._scalar_names]

    def _load(self, phase: Phase) -> _Programs:
        backend, weights, optimizer = self.backend, self.weights, self.optimizer.only(phase.trained)
        gradients = {name: backend.per_device_zeros(weights.copies[name].shape) for name in optimizer.parameters}
        tensors = self.model.state_dict(keep_vars=True) | weights.masters
        own_state = {name: tensor for name, tensor in tensors.items() if name.startswith(self.task.own_state)}
        # The model's copies of the divided weights that an update changes.
        stale = {name: weights.copies[name] for name in optimizer.parameters | own_state if name in weights.divided}
        divided = [
            x
            for group in (weights.masters, *optimizer.moments.values())
            for name, x in group.items()
            if name in weights.divided
        ]
        reads = state_of(self.model)
        writes = [*optimizer.state, self.totals.state, own_state, stale]
        sums = [gradients, self._statistics]
        accumulate = Program("accumulate", partial(self._backward, gradients), reads, [], sums, on_each_device=True)
        update = partial(self._update, optimizer, gradients, stale)
        apply = Program("apply", update, [*reads, weights.masters, weights.copies], writes, sums, divided=divided)
        return _Programs(phase, gradients, backend.load(accumulate), backend.load(apply))

    def _backward(self, sums: Tensors, batch: Batch, *scalars: Tensor) -> None:
        noise = Noise(batch.seeds.flatten(), self.device_dropout)
        statistics = self.task.loss(self.model, batch, dict(zip(self._scalar_names, scalars, strict=True)), noise)
        parameters = dict(self.model.named_parameters())
        # A first convolution's bias cancels in GroupNorm, so the loss may not depend on it at all.
        gradients = torch.autograd.grad(statistics["loss"], [parameters[name] for name in sums], materialize_grads=True)
        self.backend.add_each(list(sums.values()), [gradient[None] for gradient in gradients])
        self._statistics["vector"].add_(self._layout.joined(statistics))

    @torch.no_grad()
    def _update(self, optimizer: AdamW, summed: Tensors, stale: Tensors, *numbers: Tensor) -> None:
        rates, scalars = numbers[: 1 + self._head_has_rate], numbers[1 + self._head_has_rate :]
        weights = self.weights
        accumulators = [self._statistics["vector"], *summed.values()]
        if weights.divided:
            vector, *gradients = self.backend.reduce_scatter(
                accumulators, [False, *(x in weights.divided for x in summed)]
            )
        else:
            vector, *gradients = map(_over_devices, accumulators)
        sums = self._layout.named(vector)
        wanted = (sums["sample_size"] > 0) & (sums["loss"].abs() < math.inf)
        applied, norm = optimizer.step(gradients, rates[0], sums["sample_size"], wanted, *rates[1:])
        with weights.as_masters():
            self.task.after_update(self.model, dict(zip(self._scalar_names, scalars, strict=True)), applied)
        self.backend.all_gather(list(stale.values()), [weights.masters[name] for name in stale])

        counted = sums | {"gnorm": norm, "applied": applied.float()}
        counted = {name: torch.where(applied, value, 0) for name, value in counted.items()}
        # `last_skips` counts the non-finite updates since the last applied one. An update with no audio is neither.
        diverged = (sums["sample_size"] != 0).float()
        self.totals.add(counted | {"last_skips": torch.where(applied, -self.totals.values()["last_skips"], diverged)})
        for tensor in accumulators:
            tensor.zero_()


def _over_devices(sums: Tensor) -> Tensor:
    return sums[0] if len(sums) == 1 else sums.sum(0)
