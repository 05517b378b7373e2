"""The programs that the device runs: one for each shape to add up gradients, and one to apply them."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from speechpt.backend.base import Backend, Program, state_of
from speechpt.data.batch import Batch
from speechpt.model.noise import Noise
from speechpt.train.optimizer import AdamW
from speechpt.train.sums import Sums
from speechpt.train.task import Phase, Task, Tensors


class _Programs(NamedTuple):
    """What the device runs in one phase."""

    phase: Phase
    gradients: Tensors
    accumulate: Callable[..., None]
    apply: Callable[..., None]


def build_model(task: Task, backend: Backend) -> nn.Module:
    """Return the task's model on the devices, with the weights that it starts from."""
    common = task.config.common
    torch.default_generator.manual_seed(common.seed)  # on the CPU, so that every device starts from the same weights
    model = task.build_model(backend.compute(common.precision, common.kernels))
    if task.start.checkpoint:
        task.start.checkpoint.load_weights(model)
    elif task.start.origin:
        task.take_weights(model, task.start.origin)
    backend.place(model)
    if common.compile:
        backend.compile(model)
    return model


class TrainStep:
    """An update is `begin`, some calls of `accumulate`, and `apply`.

    Each device adds up its own gradients, and `apply` all-reduces them. Only `totals.drain()` waits for the device.
    """

    def __init__(self, task: Task, backend: Backend, phases: list[Phase] | None = None) -> None:
        """Build the model and its optimizer, for the `phases` that the run has left. The default is the last one."""
        config, checkpoint = task.config, task.start.checkpoint
        self.task = task
        self.backend = backend
        self.model = build_model(task, backend)
        steps = checkpoint.progress.optimizer_steps if checkpoint else 0
        self.optimizer = AdamW(self.model, config.optimizer, config.optimization.clip_norm, backend, steps)
        if checkpoint:
            checkpoint.load_moments(self.optimizer.moments)
        self.device_dropout = backend.compute(config.common.precision, config.common.kernels).device_dropout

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

    def apply(self, lr: float) -> None:
        self.backend.sum_over_ranks([*self._current.gradients.values(), *self._statistics.values()])
        self._current.apply(self.backend.scalar(lr), *self._scalars())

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

    def _enter(self, programs: _Programs) -> None:
        self._current = programs
        for name, parameter in self.optimizer.parameters.items():
            parameter.requires_grad_(name in programs.gradients)  # so that no activation is kept for a frozen part

    def _scalars(self) -> list[Tensor]:
        return [self.backend.scalar(self._schedule[name]) for name in self._scalar_names]

    def _load(self, phase: Phase) -> _Programs:
        backend, optimizer = self.backend, self.optimizer.only(phase.trained)
        gradients = {name: backend.per_device_zeros(x.shape) for name, x in optimizer.parameters.items()}
        tensors = self.model.state_dict(keep_vars=True)
        own_state = {name: tensor for name, tensor in tensors.items() if name.startswith(self.task.own_state)}
        reads = state_of(self.model)
        writes = [*optimizer.state, self.totals.state, own_state]
        sums = [gradients, self._statistics]
        accumulate = Program("accumulate", partial(self._backward, gradients), reads, [], sums, on_each_device=True)
        apply = Program("apply", partial(self._update, optimizer, gradients), reads, writes, sums)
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
    def _update(self, optimizer: AdamW, summed: Tensors, lr: Tensor, *scalars: Tensor) -> None:
        sums = self._layout.named(_over_devices(self._statistics["vector"]))
        gradients = [_over_devices(gradient) for gradient in summed.values()]
        wanted = (sums["sample_size"] > 0) & (sums["loss"].abs() < math.inf)
        applied, norm = optimizer.step(gradients, lr, sums["sample_size"], wanted)
        self.task.after_update(self.model, dict(zip(self._scalar_names, scalars, strict=True)), applied)

        counted = sums | {"gnorm": norm, "applied": applied.float()}
        counted = {name: torch.where(applied, value, 0) for name, value in counted.items()}
        # `last_skips` counts the non-finite updates since the last applied one. An update with no audio is neither.
        diverged = (sums["sample_size"] != 0).float()
        self.totals.add(counted | {"last_skips": torch.where(applied, -self.totals.values()["last_skips"], diverged)})
        for tensor in (*summed.values(), *self._statistics.values()):
            tensor.zero_()


def _over_devices(sums: Tensor) -> Tensor:
    return sums[0] if len(sums) == 1 else sums.sum(0)
