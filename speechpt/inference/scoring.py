"""Score any checkpoint on a split: error rates for a CTC model, and validation's scores for a pretrained one."""

import time

import numpy as np
import torch

from speechpt.audio.clips import AudioError
from speechpt.audio.reading import stream
from speechpt.backend.base import Backend
from speechpt.backend.ranks import Ranks
from speechpt.checkpoint.format import Checkpoint
from speechpt.config.checks import check_masks_something
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.data.manifest import Manifest
from speechpt.data.open_split import open_split
from speechpt.data.transcripts import read_transcripts
from speechpt.errors import UserError
from speechpt.inference.engine import Engine
from speechpt.inference.inputs import audio_progress
from speechpt.interop.pretrained import Pretrained
from speechpt.tasks.ctc import CtcTask, Emissions, ErrorCounter
from speechpt.train.metrics import device_values, position_values
from speechpt.train.start import check_same_model, shared_settings
from speechpt.train.step import build_model
from speechpt.train.task import FRAME_LABELS, Task, Values
from speechpt.train.validation import Validator
from speechpt.train.watchdog import Watchdog
from speechpt.util.console import count, progress_bar, say

LONGEST_LOSS = 15_000  # frames. The loss takes memory for frames times letters, so longer recordings are left out.


def score(model: Pretrained, task: Task, split: str, backend: Backend) -> Values:
    """Return the values of a `valid` log line. `task` starts from `model`.

    The position in a run is known only for our own checkpoints.
    """
    with backend.ranks.sync_errors():
        check_same_model(task.config, model)
        manifest = open_split(task.config.task, split, "Name one with --split.")
    backend.ranks.check_equal({"the manifest": manifest.fingerprint(), **shared_settings(task.config)})
    position = position_values(task, model.progress) if isinstance(model, Checkpoint) else {}
    position |= device_values(backend, skipped=0)
    if isinstance(task, CtcTask):
        return position | _score_in_windows(model, task, manifest, backend)
    return position | _validate(task, manifest, backend)


def _validate(task: Task, manifest: Manifest, backend: Backend) -> Values:
    with Watchdog(task.config.common.stall_minutes, backend.ranks) as watchdog:
        with backend.ranks.sync_errors():
            check_masks_something(task.config)
            corpus = task.corpus(manifest, training=False)
            validator = Validator(task, build_model(task, backend), corpus, backend)
        say(corpus.describe())
        with progress_bar("Scoring", len(validator.loader)) as tick:

            def after_batch() -> None:
                tick()
                watchdog.beat(starting=backend.compiles_shapes)

            values = validator.run(after_batch)
    if not values["nsentences"]:
        raise UserError(f"no clip of {manifest.file} could be read. Repair them or write the manifest again.")
    return values


def _score_in_windows(model: Pretrained, task: CtcTask, manifest: Manifest, backend: Backend) -> Values:
    """Score recordings of any length, which validation's buckets cannot hold, with validation's loss and evaluator."""
    with backend.ranks.sync_errors():
        task.vocabulary = model.require_vocabulary()
        transcripts = read_transcripts(manifest, task.vocabulary, task.labels, allow_unknown=True)
    engine = Engine(model, backend, task.config.common.precision, task.config.common.kernels)
    errors = ErrorCounter(transcripts.texts, task.vocabulary)
    sums = {name: torch.zeros((), dtype=torch.float64) for name in task.statistics}
    samples = int(manifest.lengths.sum())
    began = time.monotonic()
    unread = 0
    with audio_progress(samples) as progress:
        recordings = (stream(manifest.clip(clip)) for clip in range(len(manifest)))
        for clip, parts in enumerate(engine.log_probs(recordings, progress)):
            try:
                log_probs = np.concatenate(list(parts))
            except AudioError as error:
                say(f"Warning: cannot read {manifest.clip(clip).name}: {error}.")
                unread += 1
                continue
            statistics = _statistics(task, log_probs, transcripts.targets(clip))
            errors.add(clip, statistics.pop(FRAME_LABELS)[0].tolist())
            for name, value in statistics.items():
                sums[name] += value
    if unread:
        raise UserError(
            f"{count(unread, 'clip')} could not be read, as named above, and an error rate without them would mislead. "
            f"Repair them, or remove their rows from {manifest.file} and their transcripts."
        )
    if left_out := len(manifest) - int(sums["sample_size"]):
        say(f"The loss leaves out {count(left_out, 'long recording')}. The error rates cover all.")
    error_rates, _ = errors.finish(Ranks())  # every rank has seen every clip
    return {
        **task.report(sums),
        **error_rates,
        "ntokens": len(transcripts.ids),
        "nsentences": len(manifest),
        "partial": False,
        "audio_per_s": samples / SAMPLE_RATE / max(time.monotonic() - began, 1e-9),
    }


def _statistics(task: CtcTask, log_probs: np.ndarray, ids: np.ndarray) -> dict[str, torch.Tensor]:
    """Return one recording's statistics, computed on the host. One that is too long has no loss."""
    frames = len(log_probs)
    has_loss = frames <= LONGEST_LOSS
    targets = torch.from_numpy(ids if has_loss else ids[:0])[None]
    padded = torch.from_numpy(np.pad(log_probs, ((0, 1), (0, 0))))[None]  # so that it has a frame at least
    emissions = Emissions(padded, torch.arange(frames + 1)[None] < frames)
    statistics = task.statistics_of(emissions, targets, torch.tensor([targets.shape[1]]))
    return statistics | {"loss": statistics["loss"] * has_loss, "sample_size": torch.tensor(float(has_loss))}
