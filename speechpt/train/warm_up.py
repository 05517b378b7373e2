"""Run each program that the run will use once, on dummy rows. That compiles it, and shows whether it fits.

Every preemption pays for this again, so it leaves out the phases and shapes that the remaining updates do not reach.
"""

import time
from collections.abc import Iterator

from speechpt.data.batch import Batch
from speechpt.data.loader import Loader
from speechpt.data.sampler import BatchSampler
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
    """No state changes: dummy rows have no gradient, so no update is applied."""
    backend = step.backend
    dummies = list(loader.dummy_batches())
    by_phase = {part.start: _shapes_in(part, sampler, dummies) for _, part in phases_in(updates, step.task)}
    valid_shapes = list(validator.loader.dummy_batches()) if validator else []
    if backend.device.type == "cpu" and not backend.compiles_shapes:  # where each would take as long as a real step
        by_phase = {first: [max(shapes, key=lambda x: x.waveform.numel())] for first, shapes in by_phase.items()}
        valid_shapes = []
    if backend.compiles_shapes:
        _announce(sum(map(len, by_phase.values())), len(by_phase), len(valid_shapes))
    began, compiled = time.monotonic(), backend.counters()["compiles"]

    def one_by_one(batches: list[Batch]) -> Iterator[Batch]:
        for batch in batches:
            yield batch
            watchdog.beat(starting=True)

    for first_update, shapes in by_phase.items():
        step.begin(first_update)
        for batch in one_by_one(shapes):
            step.accumulate(batch)
        step.apply(lr=0.0)
        step.totals.drain()  # a device reports a failure only when it is read
        watchdog.beat(starting=True)
    if validator:
        validator.warm_up(one_by_one(valid_shapes))
    if backend.compiles_shapes:
        programs = backend.counters()["compiles"] - compiled
        say(f"Compiled {count(programs, 'program')} in {time.monotonic() - began:.0f} s.")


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
