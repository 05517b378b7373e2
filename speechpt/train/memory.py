"""Fit a step into a device's memory: as many micro-batches side by side as it holds, or else recompute activations."""

import gc
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import torch

from speechpt.data.batch import Batch, map_arrays
from speechpt.errors import UserError
from speechpt.model.transformer import Transformer
from speechpt.train.step import TrainStep
from speechpt.util.console import say

MOST_ELEMENTS = 2**31 - 1  # in one tensor, beyond which some kernels are slow or missing
MOST_DUMMIES = 1 / 16  # of an update's work, where the micro-batches do not fill its last step


def choose_side_by_side(step: TrainStep, dummies: Sequence[Batch]) -> None:
    """Set `step.side_by_side` on every rank. `dummies` has a micro-batch in each shape."""
    backend, config = step.backend, step.task.config
    if backend.compiles_shapes or _steps(step) == 1:
        return
    room = config.optimization.side_by_side
    if room is None:
        channels, _, stride = config.model.conv_layers[0]
        largest = max(batch.waveform.numel() for batch in dummies) * channels // stride
        step.side_by_side, room = 1, 1
        with suppress(torch.OutOfMemoryError):  # `until_it_fits` deals with that
            room = min(backend.copies_that_fit(lambda: accumulate_each(step, dummies)), MOST_ELEMENTS // largest)
        step.discard()
    step.side_by_side = _evenly(_steps(step), min(backend.ranks.gather(room)))


def accumulate_each(step: TrainStep, dummies: Sequence[Batch], after_each: Callable[[], None] = lambda: None) -> None:
    """Run each dummy micro-batch, as many times side by side as a step has them."""
    for batch in dummies:
        step.accumulate(side_by_side(step, batch))
        after_each()


def side_by_side(step: TrainStep, batch: Batch) -> Batch:
    return map_arrays(lambda x: torch.cat([x] * step.side_by_side), batch)


def until_it_fits(
    step: TrainStep, work: Callable[[], None], before_agreeing: Callable[[], None] = lambda: None
) -> None:
    """Run `work`, which holds no collective, and again with less memory whenever any rank runs out of it."""
    while True:
        problem = ""
        try:
            work()
        except torch.OutOfMemoryError as error:
            problem = str(error) or "out of memory"
        before_agreeing()
        if not (problem := max(step.backend.ranks.gather(problem))):
            return
        step.discard()
        gc.collect()  # the failed pass's activations
        if not _use_less_memory(step):
            raise torch.OutOfMemoryError(problem)


@contextmanager
def advice_on_side_by_side(step: TrainStep) -> Iterator[None]:
    """Name the remedy for running out of memory after start-up, as when another program has taken some."""
    try:
        yield
    except torch.OutOfMemoryError:
        if step.side_by_side == 1:
            raise
        raise UserError(
            f"out of memory with {step.side_by_side} micro-batches side by side, which fitted at the start. Run it "
            f"again with optimization.side_by_side={step.side_by_side // 2}, which changes no batch."
        ) from None


def _use_less_memory(step: TrainStep) -> bool:
    """Return False if nothing is left to try."""
    if step.side_by_side > 1:
        step.side_by_side = _evenly(_steps(step), step.side_by_side * 3 // 4)
        return True
    keeping = [x for x in step.model.modules() if isinstance(x, Transformer) and not x.checkpoint_activations]
    if keeping:
        say("One micro-batch does not fit, so the layers' activations are recomputed, as model.checkpoint_activations.")
    for transformer in keeping:
        transformer.checkpoint_activations = True
    return bool(keeping)


def _steps(step: TrainStep) -> int:
    """Return the micro-batches that one device has in an update."""
    return step.backend.share.steps(step.task.config.optimization.micro_batches)


def _evenly(micro_batches: int, room: int) -> int:
    """Return the most that fit side by side and leave few dummies in an update's last step."""
    sizes = range(max(1, min(room, micro_batches)), 0, -1)
    size = next(x for x in sizes if -micro_batches % x <= MOST_DUMMIES * micro_batches)
    return math.ceil(micro_batches / math.ceil(micro_batches / size))
