"""Batches of generated audio and transcripts, made by the trainer's own loader."""

import tempfile
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
import soundfile

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import Config
from speechpt.data.batch import AnyBatch
from speechpt.data.loader import Loader
from speechpt.data.plan import Share, TrainPlan
from speechpt.diagnostics.objectives import objective_of

SYLLABLE_SAMPLES, FRAMES_PER_SYMBOL = 2400, 5
LETTERS = list("ABCDEFGHIJKLMNOPQRSTUVWXYZ")


def generated_batches(config: Config, lengths: Sequence[int], rows: int, share: Share, number: int) -> list[AnyBatch]:
    """Return `number` batches of one shape for `share`, from clips of these lengths. Every rank has the same clips."""
    config, rng = deepcopy(config), np.random.default_rng(0)
    task, dataset = config.task, config.dataset
    task.audio_root, task.labels, task.num_batch_buckets = None, "ltr", 1
    task.min_sample_size, task.max_sample_size = 0, max(lengths)
    dataset.train_subset, dataset.num_workers = "train", 0
    dataset.batch_size, dataset.max_tokens = rows, rows * max(lengths)
    with tempfile.TemporaryDirectory(prefix="speechpt_") as folder:
        task.data, manifest, words = folder, f"{folder}\n", ""
        for index, samples in enumerate(lengths):
            soundfile.write(Path(folder, f"{index}.wav"), _babble(samples, rng), SAMPLE_RATE)
            manifest += f"{index}.wav\t{samples}\n"
            words += "".join(rng.choice(LETTERS, config.model.geometry.frames(samples) // FRAMES_PER_SYMBOL)) + "\n"
        Path(folder, "train.tsv").write_text(manifest, "utf-8")
        Path(folder, "train.wrd").write_text(words, "utf-8")
        corpus = objective_of(config).load_corpus(config)
        plan = TrainPlan(corpus.buckets, share.devices, config.common.seed)
        return list(Loader.for_training(corpus, config, plan, share, range(1, number + 1)))


def _babble(samples: int, rng: np.random.Generator) -> np.ndarray:
    """Return syllables of noise, each with a resonance and a loudness of its own."""
    hertz = np.fft.rfftfreq(SYLLABLE_SAMPLES, 1 / SAMPLE_RATE)
    syllables = []
    for _ in range(samples // SYLLABLE_SAMPLES + 1):
        resonance = 1 / (1 + ((hertz - rng.uniform(200, 4000)) / 300) ** 2)
        sound = np.fft.irfft(resonance * np.fft.rfft(rng.standard_normal(SYLLABLE_SAMPLES)))
        syllables.append(rng.uniform(0.02, 0.15) * sound / sound.std())
    return np.concatenate(syllables)[:samples]
