"""The programs that the device runs: one for each shape to add up gradients, and one to apply them."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from speechpt.backend.base import DTYPES, Backend, Program, state_of
from speechpt.backend.gradients import Gradients
from speechpt.checkpoint.format import Progress, Snapshot
from speechpt.data.batch import Batch
from speechpt.data.sampler import Share
from speechpt.model.noise import Noise
from speechpt.train.loss_scale import LossScale
from speechpt.train.optimizer import AdamW
from speechpt.train.sums import Sums
from speechpt.train.task import Phase, Task, Tensors
from speechpt.train.weights import Weights


@dataclass
class PhasePrograms:
    """What the device runs in one phase."""

    phase: Phase
    trained: list[str]  # the parameters' names
    gradients: Gradients
    accumulate: Callable[..., None]
    apply: Callable[..., None]
    compiled_loss: Callable[..., Tensors] | None = None  # in place of the task's own


def build_model(task: Task, backend: Backend) -> nn.Module:
    """Return the task's model on the devices, with their kernels and the weights that it starts from."""
    return _build(task, backend, sharded=False)[0]


def _build(task: Task, backend: Backend, sharded: bool) -> tuple[nn.Module, Weights, str]:
    config = task.config
    torch.default_generator.manual_seed(config.common.seed)  # on the CPU, so every device starts from the same weights
    model = task.build_model()
    precision = backend.tune(model, config.common, config.model.encoder_embed_dim)
    if task.start.checkpoint:
        task.start.checkpoint.load_weights(model)
    elif task.start.origin:
        task.take_weights(model, task.start.origin)
    return model, Weights(model, backend, DTYPES[precision], sharded), precision


class TrainStep:
    """An update is `begin`, some calls of `accumulate`, and `apply`.

    Each device adds up its own gradients, and they are all-reduced once. Only `totals.drain()` waits for the device,
    and on a GPU any kernel of a loss that reads its lengths.
    """

    def __init__(self, task: Task, backend: Backend, phases: list[Phase] | None = None, sharded: bool = False) -> None:
        """Build the model and its optimizer, for the `phases` that the run has left. The default is the last one."""
        config, checkpoint = task.config, task.start.checkpoint
        self.task = task
        self.backend = backend
        self.model, self.weights, self.precision = _build(task, backend, sharded)
        self.optimizer = AdamW(self.weights, config.optimizer, config.optimization.clip_norm, backend, checkpoint)
        self.side_by_side = 1  # micro-batches that a device takes in one call of `accumulate`
        self.loss_scale = None
        counts = {"gnorm": (), "applied": (), "last_skips": ()}
        if self.precision == "fp16":
            self.loss_scale = LossScale(backend, checkpoint.progress.loss_scale if checkpoint else 0)
            counts["overflows"] = ()

        self._head_has_rate = config.optimization.head_lr is not None
        self.totals = Sums(task.statistics | counts, backend)
        self._layout = Sums(task.statistics, backend)
        self._statistics = {"vector": backend.per_device_zeros(self._layout.shape)}  # of the update in progress
        self._scalar_names = list(task.schedule(0))
        self.programs = [self._load(phase) for phase in phases or task.phases()[-1:]]
        self.begin(1)

    @property
    def phase(self) -> Phase:
        return self._current.phase

    @property
    def share(self) -> Share:
        """Which micro-batches of a step `accumulate` takes."""
        return replace(self.backend.share, side_by_side=self.side_by_side)

    def compile(self, programs: PhasePrograms) -> None:
        programs.compiled_loss = self.backend.compiled(self.model, self.task.loss, self.task.config.common)

    def begin(self, update: int) -> None:
        """Choose the update's phase, and look up the task's numbers for it."""
        self._enter(next(programs for programs in self.programs if update <= programs.phase.last_update))
        self._schedule = self.task.schedule(update - 1)

    def accumulate(self, batch: Batch, last: bool = False) -> None:
        """Add a batch's gradients. If it is the update's `last`, the ranks exchange them during its backward pass."""
        self._current.gradients.is_last = last
        self.backend.seed(int(batch.seeds[0, 0]))
        self._current.accumulate(self.backend.put(batch), *self._scalars())

    def apply(self, lr: float, head_lr: float | None = None) -> None:
        """Take the optimizer's step. `head_lr`, by default `lr`, counts only if `optimization.head_lr` is set."""
        rates = [lr, lr if head_lr is None else head_lr] if self._head_has_rate else [lr]
        self._current.apply(*map(self.backend.scalar, rates), *self._scalars())

    def discard(self) -> None:
        """Forget an update that failed in a call of `accumulate`."""
        self.model.zero_grad()
        self._current.gradients.clear()
        self._statistics["vector"].zero_()

    def snapshot(self, progress: Progress) -> Snapshot:
        """Copy the training state to the host. Only the leader calls this, inside `readable`."""
        return Snapshot(self.task.config, progress, *self.weights.to_host(self.optimizer.moments), self.task.vocabulary)

    def readable(self) -> AbstractContextManager[None]:
        """Return the block in which the leader may take snapshots. Every rank must enter it."""
        return self.weights.readable(self.optimizer.moments)

    def state_bytes(self) -> dict[str, int]:
        """Return what one device holds between updates: the model, the gradients' sums, and the masters and moments."""
        weights = self.weights
        masters = {name: weights.masters[name] for name in weights.sharded}
        optimizer = [item for group in (masters, *self.optimizer.moments.values()) for item in group.items()]
        return {
            "model": sum(x.nbytes for x in self.model.state_dict().values()),
            "gradients": sum(4 * weights.copies[name].numel() for x in self.programs for name in x.trained),
            "optimizer": sum(weights.bytes_on_a_device(name, x) for name, x in optimizer),
        }

    def checkpoint_bytes(self) -> int:
        moments = 2 * sum(self.weights.copies[name].numel() for name in self.optimizer.parameters)
        return 4 * (moments + sum(x.numel() for x in self.model.state_dict().values()))

    def _enter(self, programs: PhasePrograms) -> None:
        self._current = programs
        trained = set(programs.trained)
        for name in self.optimizer.parameters:  # so that no activation is kept for a frozen part
            self.weights.copies[name].requires_grad_(name in trained)

    def _scalars(self) -> list[Tensor]:
        return [self.backend.scalar(self._schedule[name]) for name in self._scalar_names]

    def _load(self, phase: Phase) -> PhasePrograms:
        backend, weights, optimizer = self.backend, self.weights, self.optimizer.only(phase.trained)
        trained = {name: weights.copies[name] for name in optimizer.parameters}
        gradients = backend.gradients(trained, weights.sharded, self.task.config.common)
        tensors = self.model.state_dict(keep_vars=True) | weights.masters
        own_state = {name: tensor for name, tensor in tensors.items() if name.startswith(self.task.own_state)}
        # The model's copies of the sharded weights that an update changes.
        stale = {name: weights.copies[name] for name in optimizer.parameters | own_state if name in weights.sharded}
        sharded = [
            x
            for group in (weights.masters, *optimizer.moments.values())
            for name, x in group.items()
            if name in weights.sharded
        ]
        scale = [self.loss_scale.state] if self.loss_scale else []
        reads = [*state_of(self.model), *scale]
        writes = [*optimizer.state, self.totals.state, own_state, stale, *scale]
        sums = [gradients.sums, self._statistics]
        accumulate = Program("accumulate", partial(self._backward, gradients), reads, [], sums, on_each_device=True)
        update = partial(self._update, optimizer, gradients, stale)
        apply = Program("apply", update, [*reads, weights.masters, weights.copies], writes, sums, sharded=sharded)
        return PhasePrograms(phase, list(trained), gradients, backend.load(accumulate), backend.load(apply))

    def _backward(self, gradients: Gradients, batch: Batch, *scalars: Tensor) -> None:
        named = dict(zip(self._scalar_names, scalars, strict=True))
        loss = self._current.compiled_loss or self.task.loss
        statistics = loss(self.model, batch, named, Noise(batch.seeds.flatten()))
        scaled = statistics["loss"] * self.loss_scale.value if self.loss_scale else statistics["loss"]
        gradients.add(scaled, dict(self.model.named_parameters()))
        self._statistics["vector"].add_(self._layout.joined(statistics))

    @torch.no_grad()
    def _update(self, optimizer: AdamW, gradients: Gradients, stale: Tensors, *numbers: Tensor) -> None:
        rates, scalars = numbers[: 1 + self._head_has_rate], numbers[1 + self._head_has_rate :]
        weights, scale = self.weights, self.loss_scale
        vector, *totals = gradients.totals(self._statistics["vector"])
        sums = self._layout.named(vector)
        wanted = (sums["sample_size"] > 0) & (sums["loss"].abs() < math.inf)
        head_lr = rates[1] if self._head_has_rate else None
        applied, norm = optimizer.step(
            totals, rates[0], sums["sample_size"], wanted, head_lr, scale.value if scale else None
        )
        with weights.as_masters():
            self.task.after_update(self.model, dict(zip(self._scalar_names, scalars, strict=True)), applied)
        self.backend.all_gather(list(stale.values()), [weights.masters[name] for name in stale])

        counted = sums | {"gnorm": norm, "applied": applied.float()}
        counted = {name: torch.where(applied, value, 0) for name, value in counted.items()}
        # `last_skips` counts the non-finite updates since the last applied one. An update with no audio is neither.
        diverged = (sums["sample_size"] != 0).float()
        if scale:
            counted["overflows"] = scale.adjust(applied, wanted, optimizer.steps).float()
            diverged = diverged - counted["overflows"]
        self.totals.add(counted | {"last_skips": torch.where(applied, -self.totals.values()["last_skips"], diverged)})
        self._statistics["vector"].zero_()
        gradients.clear()
