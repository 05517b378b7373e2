"""The log's numbers that the host knows without asking the device: counts, speeds and the position in the run."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from speechpt.backend.base import Backend
from speechpt.checkpoint.format import Progress
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.data.batch import Batch
from speechpt.train.schedules import learning_rate
from speechpt.train.task import Task, Values


@dataclass
class Tally:
    """Counts of what the batches since `began` held."""

    began: float = field(default_factory=time.monotonic)
    waited: float = 0.0  # seconds of waiting for the loader
    micro_batches: int = 0  # that had a clip
    clips: int = 0
    tokens: int = 0
    samples: int = 0
    padded_samples: int = 0
    flops: float = 0.0
    by_corpus: Counter[int] = field(default_factory=Counter)  # samples

    def add(self, batch: Batch) -> None:
        self.micro_batches += int(batch.lengths.any(1).sum())
        self.clips += int((batch.lengths > 0).sum())
        self.tokens += int(batch.tokens.sum())
        self.samples += int(batch.lengths.sum())
        self.padded_samples += batch.waveform.numel()

    def add_counts_of(self, other: "Tally") -> None:
        for name in ("micro_batches", "clips", "tokens", "samples", "padded_samples", "flops", "by_corpus"):
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def with_counts_of(self, ranks: Sequence["Tally"]) -> "Tally":
        """Return the whole job's tally, by this rank's clock. All ranks wait for the slowest loader."""
        total = Tally(self.began, max(tally.waited for tally in ranks))
        for tally in ranks:
            total.add_counts_of(tally)
        return total

    @property
    def hours(self) -> float:
        return self.samples / SAMPLE_RATE / 3600

    def training_values(self, updates: int, peak_flops: float) -> Values:
        seconds = self._seconds()
        values = self._values(updates, updates, seconds)
        values |= {"ups": updates / seconds, "train_wall": seconds, "data_wait": min(1, self.waited / seconds)}
        return values | ({"mfu": self.flops / seconds / peak_flops} if peak_flops else {})

    def validation_values(self) -> Values:
        return self._values(1, max(1, self.micro_batches), self._seconds())

    def _seconds(self) -> float:
        return max(time.monotonic() - self.began, 1e-9)

    def _values(self, counted_per: int, batches: int, seconds: float) -> Values:
        return {
            "ntokens": self.tokens / counted_per,
            "nsentences": self.clips / counted_per,
            "wpb": self.tokens / batches,
            "bsz": self.clips / batches,
            "wps": self.tokens / seconds,
            "audio_per_s": self.samples / SAMPLE_RATE / seconds,
            "padding": 1 - self.samples / max(1, self.padded_samples),
        }


def position_values(task: Task, progress: Progress) -> Values:
    """Return the position in the run. The rate and the task's numbers are the next update's, as fairseq logs them."""
    return {
        "num_updates": progress.update,
        "epoch": progress.epoch,
        "lr": learning_rate(task.config, progress.update),
        **task.schedule(progress.update),
        "hours_seen": progress.hours_seen,
        "wall": progress.wall,
    }


def device_values(backend: Backend, skipped: int) -> Values:
    values: Values = {"devices": backend.devices, **backend.counters(), "skipped": skipped}
    if memory := backend.memory():
        values |= {"gb_free": memory[0] / 2**30, "gb_total": memory[1] / 2**30}
    return values
