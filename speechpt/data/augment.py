"""Speed perturbation and mixed-in noise, for training clips. The caller's generator decides all that is random."""

import math
from functools import partial

import numpy as np
import soxr

from speechpt.audio.clips import AudioError
from speechpt.audio.opening import retry
from speechpt.audio.reading import read_crop
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import TaskConfig
from speechpt.data.manifest import Manifest
from speechpt.data.open_split import open_split
from speechpt.data.outage import StorageProbe
from speechpt.util.console import say


def at_speed(wave: np.ndarray, speed: float) -> np.ndarray:
    """Play the wave `speed` times as fast, which shifts its pitch too."""
    return wave if speed == 1 else soxr.resample(wave, SAMPLE_RATE * speed, SAMPLE_RATE, quality="MQ")


def open_noises(task: TaskConfig) -> "Noises | None":
    """Open the train split of `task.noise_data`, if that is set."""
    if not task.noise_data:
        return None
    advice = "task.noise_data takes a folder with a train split, as `speechpt manifest NOISES --split train` writes."
    return Noises(open_split(TaskConfig(data=task.noise_data), "train", advice), task)


class Noises:
    """Recordings of noise. Every second of them is equally likely to be heard."""

    def __init__(self, manifest: Manifest, task: TaskConfig) -> None:
        self.manifest = manifest
        self._task = task
        self._ends = np.cumsum(manifest.lengths)
        self._probes = [StorageProbe(part) for part in manifest.parts]
        self._unreadable: set[int] = set()

    def mix_into(self, wave: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the wave with a stretch of noise added, or with the chance `1 - task.noise_prob` as it is."""
        if rng.random() >= self._task.noise_prob:
            return wave
        row = int(np.searchsorted(self._ends, rng.random() * self._ends[-1], side="right"))
        decibels = rng.uniform(self._task.noise_snr[0], self._task.noise_snr[-1])
        noise = np.resize(self._read(row, len(wave), rng.random()), len(wave))  # a short one is repeated
        power = float(np.square(noise).sum())
        if not power:
            return wave
        return wave + noise * math.sqrt(float(np.square(wave).sum()) / power / 10 ** (decibels / 10))

    def _read(self, row: int, samples: int, position: float) -> np.ndarray:
        """Return a crop of a noise, or silence for a bad file. An outage of the storage raises OutageError."""
        clip = self.manifest.clip(row)
        read = partial(retry, partial(read_crop, clip, samples, position, normalize=False))
        try:
            return self._probes[self.manifest.part_of(row)].read(read).wave
        except AudioError as error:
            if row not in self._unreadable:
                self._unreadable.add(row)
                say(f"Warning: the noise {clip.name} is not mixed in, because {error}.", on_any_rank=True)
            return np.zeros(samples, np.float32)
