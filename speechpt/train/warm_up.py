"""Run each program that the run will use once, on dummy rows. That compiles it, and shows whether it fits.

Every preemption pays for this again, so it leaves out the phases and shapes that the remaining updates do not reach.
"""

import time
from collections.abc import Callable
from functools import partial

import torch

from speechpt.data.batch import Batch
from speechpt.data.loader import Loader
from speechpt.data.sampler import BatchSampler
from speechpt.errors import UserError
from speechpt.train.memory import accumulate_each, choose_side_by_side, until_it_fits
from speechpt.train.step import TrainStep
from speechpt.train.task import Phase, Task
from speechpt.train.validation import Validator
from speechpt.train.watchdog import Watchdog
from speechpt.util.console import count, say

LOOKAHEAD_UPDATES = 10_000  # a longer phase is taken to use every shape


def phases_in(updates: range, task: Task) -> list[tuple[Phase, range]]:
    """Return the phases that these updates pass through, each with its part of them."""
    parts = []
    for phase in task.phases():
        if part := range(updates.start, int(min(phase.last_update + 1, updates.stop))):
            parts.append((phase, part))
            updates = range(part.stop, updates.stop)
    return parts


def warm_up(
    step: TrainStep,
    updates: range,
    sampler: BatchSampler,
    loader: Loader,
    validator: Validator | None,
    watchdog: Watchdog,
) -> None:
    """No state changes: dummy rows have no gradient, so no update is applied. It sets `step.side_by_side`."""
    backend = step.backend
    dummies = list(loader.dummy_batches())
    by_phase = {part.start: _shapes_in(part, sampler, dummies) for _, part in phases_in(updates, step.task)}
    valid_shapes = list(validator.loader.dummy_batches()) if validator else []
    if by_phase:
        step.begin(max(by_phase))  # the last phase takes the most memory
        choose_side_by_side(step, by_phase[max(by_phase)])
    compiling = [x for x in step.programs if by_phase and _should_compile(step, x.phase, dummies)]
    for programs in compiling:
        step.compile(programs)
    if backend.device.type == "cpu":  # where each would take as long as a real step
        valid_shapes = []
        if not compiling:
            by_phase = {first: [max(shapes, key=lambda x: x.waveform.numel())] for first, shapes in by_phase.items()}
    if backend.compiles_shapes:
        _announce(sum(map(len, by_phase.values())), len(by_phase), len(valid_shapes))
    elif compiling:
        say("Compiling the step, which may take minutes. common.compile=false starts at once.")
    began, compiled = time.monotonic(), backend.counters()["compiles"]
    beat = partial(watchdog.beat, starting=True)

    for first_update, shapes in reversed(by_phase.items()):  # so that no phase is compiled before the memory is settled
        step.begin(first_update)
        # On a GPU, the first shape comes again, now that the gradients' sums take their memory too.
        again = shapes[:1] if backend.device.type == "cuda" else []
        until_it_fits(step, partial(_accumulate_or_stop_compiling, step, shapes + again, beat))
        step.apply(lr=0.0)
        step.totals.drain()  # a device reports a failure only when it is read
        beat()
    if validator:
        validator.warm_up(valid_shapes, beat)
    if backend.compiles_shapes or compiling:
        programs_made = backend.counters()["compiles"] - compiled
        say(f"Compiled {count(programs_made, 'program')} in {time.monotonic() - began:.0f} s.")
    if step.side_by_side > 1:
        say(f"Each device takes {step.side_by_side} micro-batches side by side.")


def _should_compile(step: TrainStep, phase: Phase, dummies: list[Batch]) -> bool:
    """Decide by `common.compile`, or by the phase's whole length, so that a resumed run decides the same."""
    task, backend, config = step.task, step.backend, step.task.config
    if backend.compiles_shapes or config.common.compile is not None:
        return not backend.compiles_shapes and bool(config.common.compile)
    updates = dict(phases_in(range(1, config.optimization.max_update + 1), task))[phase]
    _, rows, samples = dummies[0].waveform.shape
    flops = len(updates) * backend.share.steps(config.optimization.micro_batches) * rows
    flops *= task.flops(samples, None, phase)
    return backend.compiling_pays(flops, len(dummies) * config.model.encoder_layers, config.common)


def _accumulate_or_stop_compiling(step: TrainStep, dummies: list[Batch], after_each: Callable[[], None]) -> None:
    """Run the shapes. If the compiler fails and nobody asked for it, go on without it."""
    try:
        return accumulate_each(step, dummies, after_each)
    except RuntimeError as error:
        if not type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
            raise
        cause = " ".join(str(error).strip().splitlines()[:2])
    if "out of memory" in cause:
        raise torch.OutOfMemoryError(cause)
    if step.task.config.common.compile:
        raise UserError(f"torch.compile failed ({cause}). It needs a C++ compiler. Or set common.compile=false.")
    say(f"Warning: torch.compile failed ({cause}), so the run goes on without it.", on_any_rank=True)
    for programs in step.programs:
        programs.compiled_loss = None
    step.discard()
    accumulate_each(step, dummies, after_each)


def _shapes_in(updates: range, sampler: BatchSampler, dummies: list[Batch]) -> list[Batch]:
    """Return those of the dummy batches whose shapes these updates use."""
    if len(updates) > LOOKAHEAD_UPDATES:
        return dummies
    used = set()
    for update in updates:
        bucket = sampler.micro_batch(update, sampler.micro_batches).bucket  # a surplus index looks up no clips
        used.add((bucket.rows, bucket.length))
        if len(used) == len(dummies):
            break
    return [batch for batch in dummies if batch.waveform.shape[1:] in used]


def _announce(training: int, optimizer: int, validation: int) -> None:
    kinds = {"training": training, "the optimizer": optimizer, "validation": validation}
    parts = ", ".join(f"{number} for {kind}" for kind, number in kinds.items() if number)
    say(f"Compiling {count(sum(kinds.values()), 'program')}: {parts}. A large model takes minutes for each.")
