"""Batches of generated audio and transcripts, made by the trainer's own loader."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.load import changed
from speechpt.config.schema import Config
from speechpt.data.batch import Batch
from speechpt.data.loader import Loader
from speechpt.data.open_split import open_split
from speechpt.data.sampler import BatchSampler, Share
from speechpt.tasks import make_task

SYLLABLE_SAMPLES = 2400
FRAMES_PER_SYMBOL = 5
LETTERS = list("ABCDEFGHIJKLMNOPQRSTUVWXYZ")


def generated_batches(config: Config, lengths: Sequence[int], rows: int, share: Share, number: int) -> list[Batch]:
    """Return `number` batches of one shape for `share`, from clips of these lengths. Every rank has the same clips."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory(prefix="speechpt_") as folder:
        manifest, words = f"{folder}\n", ""
        for index, samples in enumerate(lengths):
            soundfile.write(Path(folder, f"{index}.wav"), _speech_like_noise(samples, rng), SAMPLE_RATE)
            manifest += f"{index}.wav\t{samples}\n"
            words += (
                "".join(rng.choice(LETTERS, config.model.output_geometry.frames(samples) // FRAMES_PER_SYMBOL)) + "\n"
            )
        Path(folder, "train.tsv").write_text(manifest, "utf-8")
        Path(folder, "train.wrd").write_text(words, "utf-8")
        settings = {
            "task.data": folder,
            "task.weights": None,
            "task.audio_root": None,
            "task.labels": "ltr",
            "task.speed_perturb": None,
            "task.noise_data": None,
            "task.num_batch_buckets": 1,
            "task.min_sample_size": 0,
            "task.max_sample_size": max(lengths),
            "dataset.train_subset": "train",
            "dataset.num_workers": 0,
            "dataset.batch_size": rows,
            "dataset.max_tokens": rows * max(lengths),
            "optimization.micro_batches": share.devices,
        }
        return list(training_loader(changed(config, settings), share, number))


def training_loader(config: Config, share: Share, updates: int) -> Loader:
    """Return the loader of a run's first updates."""
    task = make_task(config)
    corpus = task.corpus(open_split(config.task, config.dataset.train_subset), training=True)
    sampler = BatchSampler.of(corpus.weighted(config.task), config)
    targets = task.targets(corpus, training=True)
    return Loader.for_training(corpus, targets, config, sampler, share, range(1, updates + 1))


def _speech_like_noise(samples: int, rng: np.random.Generator) -> np.ndarray:
    """Return syllables of noise, each with a resonance and a loudness of its own."""
    hertz = np.fft.rfftfreq(SYLLABLE_SAMPLES, 1 / SAMPLE_RATE)
    syllables = []
    for _ in range(samples // SYLLABLE_SAMPLES + 1):
        resonance = 1 / (1 + ((hertz - rng.uniform(200, 4000)) / 300) ** 2)
        sound = np.fft.irfft(resonance * np.fft.rfft(rng.standard_normal(SYLLABLE_SAMPLES)))
        syllables.append(rng.uniform(0.02, 0.15) * sound / sound.std())
    return np.concatenate(syllables)[:samples]
