"""A split with transcripts, ready to batch. A crop would lose words, so a clip is taken whole or not at all."""

from dataclasses import replace

import numpy as np

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import Config
from speechpt.data.corpus import Corpus, check_rows_fit, sort_into_buckets
from speechpt.data.manifest import Manifest
from speechpt.data.transcripts import Transcripts
from speechpt.errors import UserError
from speechpt.util.console import count, say

ALWAYS_SCORED = 40 * SAMPLE_RATE  # the longest clip that `evaluate` does not cut into windows


def training_corpus(config: Config, manifest: Manifest, transcripts: Transcripts, learnable: np.ndarray) -> Corpus:
    """Take the clips that are marked as `learnable`, and are neither too short nor too long."""
    task = config.task
    shortest = max(task.min_sample_size, config.model.geometry.window)
    usable = learnable & (manifest.lengths >= shortest)
    clips = np.flatnonzero(usable & _within(task.max_sample_size, manifest))
    if not len(clips):
        raise UserError(
            f"no clip of {manifest.file} has {shortest} to {task.max_sample_size} samples and room for its transcript. "
            "Lower task.min_sample_size, or raise task.max_sample_size."
        )
    if not transcripts.counts[clips].any():
        raise UserError(f"{transcripts.file} has no text for the clips to train on. Write each clip's transcript.")
    check_rows_fit(manifest, manifest.lengths[clips], config)
    return _corpus(config, manifest, transcripts, clips)


def validation_corpus(config: Config, manifest: Manifest, transcripts: Transcripts) -> Corpus:
    """Keep short clips and impossible transcripts, so that the error rates are those of `evaluate`."""
    clips = np.flatnonzero(_within(max(config.task.max_sample_size, ALWAYS_SCORED), manifest))
    if not transcripts.counts[clips].any():
        raise UserError(
            f"{transcripts.file} has no text to score. Write each clip's transcript, or set "
            "dataset.disable_validation=true."
        )
    return _corpus(config, manifest, transcripts, clips)


def _within(longest: int, manifest: Manifest) -> np.ndarray:
    within = manifest.lengths <= longest
    if not within.all():
        problem = (
            f"{manifest.file} has {count(int((~within).sum()), 'clip')} of more than {longest / SAMPLE_RATE:g} s, with "
            f"{manifest.lengths[~within].sum() / manifest.lengths.sum():.0%} of its audio. A labelled clip cannot be "
            f"cropped, so they are left out. Cut them up, or raise task.max_sample_size to {manifest.lengths.max()}."
        )
        if not within.any():
            raise UserError(problem)
        say(f"Warning: {problem}")
    return within


def _corpus(config: Config, manifest: Manifest, transcripts: Transcripts, clips: np.ndarray) -> Corpus:
    buckets = sort_into_buckets(clips, np.maximum(manifest.lengths[clips], config.model.min_samples), config)
    counts = transcripts.counts
    return Corpus(manifest, [replace(b, targets=max(1, int(counts[b.clips].max()))) for b in buckets], transcripts)
