"""Join the device's sums, the host's counts and the run's position into log lines."""

import time
from collections.abc import Iterator

import numpy as np

from speechpt.backend.chips import peak_flops
from speechpt.checkpoint.format import Progress
from speechpt.data.batch import Batch
from speechpt.data.sampler import BatchSampler
from speechpt.train.log import RunLog
from speechpt.train.metrics import Tally, device_values, position_values
from speechpt.train.pictures import mask_picture
from speechpt.train.step import TrainStep
from speechpt.train.task import Tensors, Values
from speechpt.train.work import Work, duration
from speechpt.util.console import count, say

FORECAST_SECONDS = 60.0


class Reporter:
    """Every rank has one, and gets the same lines. Each training line also brings `progress` up to date."""

    def __init__(
        self, sampler: BatchSampler, work: Work, step: TrainStep, log: RunLog | None, progress: Progress
    ) -> None:
        self.sampler = sampler
        self.work = work
        self.manifest = work.corpora["train"].manifest
        self.step = step
        self.task = step.task
        self.log = log
        self.progress = progress
        self._began = time.monotonic() - progress.wall
        self.skips_in_a_row = 0
        self._skipped = 0
        self._sums: Tensors = {}  # of the last training line
        self._tally = Tally()
        self._update = Tally()  # the batches of an update that is not applied yet
        self._example: tuple[np.ndarray, np.ndarray] | None = None  # a clip and its mask
        self._drawn = False
        self._has_forecast = False
        self._loss: float | None = None  # of the last training line

    def watch(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Count the batches as they pass, and the time spent waiting for them."""
        asked = time.monotonic()
        for batch in batches:
            self._tally.waited += time.monotonic() - asked
            self._update.add(batch)
            lengths, tokens = batch.lengths.flatten().tolist(), batch.tokens.flatten().tolist()
            sources = self.manifest.part_of(batch.clips.flatten().numpy() - 1).tolist()
            for samples, predicted, source in zip(lengths, tokens, sources, strict=True):
                self._update.by_corpus[source] += samples
                self._update.flops += self.task.flops(samples, predicted, self.step.phase)
            if lengths[0]:
                self._example = batch.waveform[0, 0, : lengths[0]].numpy(), batch.time_mask[0, 0].numpy()
            yield batch
            asked = time.monotonic()

    def count_update(self) -> None:
        """Count the batches that have passed, now that their update is applied."""
        self._tally.add_counts_of(self._update)
        self._update = Tally()

    def forecast(self, update: int, logging: bool) -> None:
        """Say once what the rest of the run will cost: at the first log line, or sooner if that is far off."""
        seconds = time.monotonic() - self._tally.began
        if self._has_forecast or update <= self.progress.update or not (logging or seconds >= FORECAST_SECONDS):
            return
        self._has_forecast = True
        last = self.task.config.optimization.max_update
        hours = self.work.hours_left(range(self.progress.update + 1, update + 1), seconds)
        passes = (self.sampler.clips_seen(last) - self.sampler.clips_seen(update)) / self.sampler.clips
        if update < last:
            say(
                f"At this speed, about {duration(hours)} to go on {count(self.step.backend.devices, 'device')}: "
                f"{count(last - update, 'update')}, or {passes:,.1f} passes."
            )

    def train(self, update: int) -> Values:
        """Read the sums from the device, and log a line for the updates since the last one."""
        backend = self.step.backend
        tally = self._tally.with_counts_of(backend.ranks.gather(self._tally))
        sums = self.step.totals.drain()
        updates, applied = update - self.progress.update, int(sums["applied"])
        self.progress.update = update
        self.progress.optimizer_steps += applied
        self.progress.hours_seen += tally.hours
        self.skips_in_a_row = int(sums["last_skips"]) + (0 if applied else self.skips_in_a_row)
        self._skipped += updates - applied
        if unexpected := updates - applied - int(sums.get("overflows", 0)):  # a loss scale finds its limit by those
            say(f"Warning: skipped {count(unexpected, 'update')} with a non-finite gradient or no audio.")

        values = self.task.report(sums) | {"gnorm": float(sums["gnorm"] / applied)}
        if self.step.loss_scale:
            values["loss_scale"] = self.progress.loss_scale = float(self.step.loss_scale.value)
        values |= tally.training_values(updates, peak_flops(backend.name) * backend.devices)
        values["hours_left"] = self.work.hours_left(range(update - updates + 1, update + 1), values["train_wall"])
        if (corpora := len(self.manifest.parts)) > 1:
            values["corpus_shares"] = [tally.by_corpus[source] / max(1, tally.samples) for source in range(corpora)]
        self._sums = sums
        self._loss = values["loss"]
        return self._write("train", values)

    def status(self, updates_per_second: float | None) -> str:
        """Return the progress bar's text. Its loss is the last line's, as a newer one would wait for the device."""
        parts = [] if self._loss is None else [f"loss {self._loss:.3f}"]
        if speed := updates_per_second:
            parts.append(f"{speed:.2f} updates/s" if speed >= 1 else f"{1 / speed:.2f} s/update")
        return ", ".join(parts)

    def pictures(self, again: bool) -> None:
        """Draw the last line's pictures, if they are the first of this process or are wanted `again`."""
        if self.log and (again or not self._drawn) and self._example and self._sums:
            masks = mask_picture(*self._example, self.task.config.model.geometry)
            for name, picture in (self.task.pictures(self._sums) | {"masks": masks}).items():
                self.log.picture(name, picture, self.progress.update)
            self._drawn = True

    def valid(self, values: Values, examples: list[str]) -> Values:
        line = self._write("valid", values)
        if self.log and examples:
            self.log.text("transcripts", examples, self.progress.update)
        return line

    def average(self, values: Values) -> None:
        self._write("average", values)

    def begin_interval(self) -> None:
        """Start the clock of the next line, so that its speeds leave out saving and validation."""
        self._tally = Tally()

    def _write(self, split: str, values: Values) -> Values:
        line = self._position() | values
        if self.log:
            self.log.write(split, line)
        return line

    def _position(self) -> Values:
        self.progress.epoch = self.sampler.clips_seen(self.progress.update) / self.sampler.clips
        self.progress.wall = time.monotonic() - self._began
        return position_values(self.task, self.progress) | device_values(self.step.backend, self._skipped)
