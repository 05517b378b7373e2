"""Time the trainer's update, see that nothing compiles or falls back meanwhile, and time the loader against it."""

import itertools
import statistics
from contextlib import closing, suppress
from functools import cached_property, partial
from time import perf_counter

import torch

from speechpt.backend.base import Backend
from speechpt.config.schema import Config, TaskConfig
from speechpt.data.batch import Batch, map_arrays
from speechpt.data.loader import Loader
from speechpt.diagnostics.generated import generated_batches, training_loader
from speechpt.diagnostics.gradients import shrunk
from speechpt.diagnostics.report import Result, barrier
from speechpt.errors import UserError
from speechpt.tasks import make_task
from speechpt.train.memory import accumulate_each, choose_side_by_side, side_by_side, until_it_fits
from speechpt.train.preflight import advice_on_memory
from speechpt.train.schedules import learning_rate
from speechpt.train.step import TrainStep
from speechpt.train.weights import should_shard
from speechpt.util.console import count
from speechpt.util.paths import locate

SECONDS = 15.0  # to spend on timing the updates, and again on the loader
MOST_UPDATES = 10
MOST_BATCHES = 400


class SpeedChecks:
    """The three checks of speed. Call `check_step_time` first: the other two use what it measured."""

    def __init__(self, config: Config, backend: Backend, seconds: float | None = None) -> None:
        self.seconds = seconds or SECONDS
        self.config = config
        self.backend = backend
        self.steps = backend.share.steps(config.optimization.micro_batches)  # of accumulation, in an update
        self.step_ms: float | None = None
        self._after_warm_up: dict[str, int] = {}
        self._updates = 0

    def check_step_time(self) -> Result:
        config, backend = self.config, self.backend
        # Simulated devices share one machine's memory, and their speed says nothing about a TPU's.
        rehearsal = backend.device.type == "xla" and not backend.rounds_fp32
        if rehearsal:
            config = shrunk(config)
        rows, samples = self._shape(config)
        batches = generated_batches(config, [samples] * 4, rows, backend.share, 2)
        task = make_task(config)
        barrier(backend.ranks)
        sharded = backend.ranks.anyone(should_shard(task, backend))
        with advice_on_memory(self.config, backend.devices):
            step = TrainStep(task, backend, sharded=sharded)
            self._warm_up(step, map_arrays(torch.zeros_like, batches[0]))
            batches = [side_by_side(step, batch) for batch in batches]
            before = backend.counters()
            seconds, method = self._time_update(step, batches)
        self._after_warm_up = {name: total - before[name] for name, total in backend.counters().items()}
        self.step_ms = round(1000 * seconds, 1)
        parameters = sum(parameter.numel() for parameter in step.model.parameters())
        return Result(
            True,
            f"{self.step_ms:,} ms for an update of {count(config.optimization.micro_batches, 'micro-batch')} of {rows} "
            f"x {samples:,} samples, with {parameters:,} parameters; {method}"
            + (f"; {step.side_by_side} side by side" if step.side_by_side > 1 else "")
            + ("; a rehearsal, on the shrunk model" if rehearsal else ""),
        )

    def check_recompiles(self) -> Result:
        if self.step_ms is None:
            return Result(False, "not checked, because `step_time` failed")
        compiles, fallbacks = self._after_warm_up["compiles"], self._after_warm_up["fallbacks"]
        found = f"{count(compiles, 'compilation')} and {count(fallbacks, 'fallback')} to the CPU after the warm-up"
        return Result(not compiles and not fallbacks, found)

    def check_loader(self) -> Result:
        if self._loader is None:
            return Result(True, "not timed, because there are no manifests. Name their folder in task.data.")
        loader_ms, unread = self._time_loader(self._loader)
        if unread > 0.5:
            return Result(False, f"{unread:.0%} of the clips could not be read. `speechpt manifest --check` says why.")
        found = f"{loader_ms:,.1f} ms to load an update"
        if unread:
            found += f" ({unread:.1%} of its clips unreadable)"
        if self.step_ms is None:
            return Result(False, f"{found}; not compared, because `step_time` failed")
        found += f", and {self.step_ms:,} ms to compute it"
        if loader_ms > self.step_ms:
            advice = "Raise dataset.num_workers, or copy the audio to a faster disk with `speechpt manifest --pack`."
            return Result(False, f"{found}, so the devices would wait. {advice}")
        return Result(True, found)

    @cached_property
    def _loader(self) -> Loader | None:
        """The loader of the user's training split, or None if they have named none and the default folder is absent."""
        if self.config.task.data == TaskConfig.data and not locate(TaskConfig.data).exists():
            return None
        return training_loader(self.config, self.backend.share, MOST_BATCHES)

    def _shape(self, config: Config) -> tuple[int, int]:
        """Return the rows and samples of the longest micro-batch that the run would have."""
        dataset = config.dataset
        samples = min(config.task.max_sample_size, dataset.max_tokens)
        with suppress(Exception):  # `check_loader` reports it
            if self._loader:
                samples = min(samples, self._loader.corpus.buckets[-1].length)
        barrier(self.backend.ranks)
        samples = self.backend.ranks.gather(samples)[0]
        return min(dataset.max_tokens // samples, dataset.batch_size or dataset.max_tokens), samples

    def _warm_up(self, step: TrainStep, dummy: Batch) -> None:
        barrier(self.backend.ranks)
        choose_side_by_side(step, [dummy])
        if self.config.common.compile and not self.backend.compiles_shapes:
            step.compile(step.programs[0])
        calls = 3 if self.backend.device.type == "cuda" else 1  # a CUDA graph is replayed from the third on
        until_it_fits(step, partial(accumulate_each, step, [dummy] * calls), partial(barrier, self.backend.ranks))
        step.apply(lr=0.0)
        step.totals.drain()  # a device reports a failure only when it is read

    def _time_update(self, step: TrainStep, batches: list[Batch]) -> tuple[float, str]:
        """Return an update's seconds, and how they were found. An update too long to wait for is timed in part."""
        total = step.share.steps(self.config.optimization.micro_batches)
        optimizer = self._run_update(step, batches, 0)
        one_step = self._run_update(step, batches, 1)
        per_step = max(one_step - optimizer, one_step / 10)
        whole = optimizer + per_step * total
        if whole <= self.seconds:
            updates = min(MOST_UPDATES, int(self.seconds / whole))
            times = [self._run_update(step, batches, total) for _ in range(updates)]
            return statistics.median(times), f"the median of {count(updates, 'update')}"
        steps = max(1, min(total, int(self.seconds / per_step)))
        part = one_step if steps == 1 else self._run_update(step, batches, steps)
        seconds = optimizer + (part - optimizer) * total / steps
        return seconds, f"from {steps} of its {count(total, 'accumulation step')}"

    def _run_update(self, step: TrainStep, batches: list[Batch], steps: int) -> float:
        """Run an update of this many accumulation steps, and return the slowest rank's seconds."""
        ranks = self.backend.ranks
        began = perf_counter()
        step.begin(self._updates + 1)
        for batch in itertools.islice(itertools.cycle(batches), steps):
            step.accumulate(batch)
        barrier(ranks)
        step.apply(learning_rate(self.config, self._updates))
        totals = step.totals.drain()  # waits for the devices
        seconds = perf_counter() - began
        self._updates += 1
        if steps and not totals["applied"] and not totals.get("overflows"):
            raise FloatingPointError("an update's loss or gradient was not finite")
        barrier(ranks)
        return max(ranks.gather(seconds))

    def _time_loader(self, loader: Loader) -> tuple[float, float]:
        """Return the milliseconds that this rank takes to load an update, and the share of clips that it lost."""
        micro_batches = self.config.optimization.micro_batches
        arrivals, unread = [], []
        with closing(iter(loader)) as batches:
            for number, batch in enumerate(itertools.islice(batches, MOST_BATCHES)):
                if loader.failure:
                    raise UserError(loader.failure)
                arrivals.append(perf_counter())
                planned = [index < micro_batches for index in self.backend.share.of_step(number % self.steps)]
                unread += (batch.lengths[torch.tensor(planned)] == 0).flatten().tolist()
                if len(arrivals) >= 4 * max(1, loader.workers) and arrivals[-1] - arrivals[0] > SECONDS:
                    break
        later = arrivals[len(arrivals) // 2 - 1 :]  # the first batches arrive in a burst, once the workers have started
        return 1000 * self.steps * (later[-1] - later[0]) / (len(later) - 1), sum(unread) / max(1, len(unread))
