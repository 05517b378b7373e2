"""Rank clips by how badly their transcripts fit their audio, also where the model was trained on those transcripts.

A model learns a small corpus by heart, wrong transcripts included, and then finds little amiss. So clips that it may
have been trained on are scored again: with noise added, which weakens that memory, and by an early checkpoint of its
run, if one was kept, which has less of it. The mean of the losses ranks them.
"""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from speechpt.checkpoint.format import Checkpoint, DamagedError
from speechpt.checkpoint.run_folder import RunFolder
from speechpt.data.manifest import Manifest
from speechpt.data.split_names import is_held_out
from speechpt.data.trained_on import rows_trained_on
from speechpt.data.transcripts import read_transcripts
from speechpt.errors import UserError
from speechpt.inference.clip_scores import ScoredClip, score_clip
from speechpt.inference.job import Job, one_by_one
from speechpt.inference.windows import OnProgress, Recordings, Results
from speechpt.tasks import make_task
from speechpt.text.decoder import Decoder, Decoding
from speechpt.text.error_report import ErrorReport
from speechpt.util.console import say

if TYPE_CHECKING:
    from speechpt.inference.opening import AnyModel

PLAIN, NOISE, EARLY = "plain", "noise", "early"
NOISE_DECIBELS = 10  # below the clip


@dataclass
class Fits:
    """How a model's output fits each row's transcript."""

    model: "AnyModel"
    references: Sequence[str]  # for every row of the manifest
    ignores_case: bool
    frame_seconds: float
    trained_on: int | None  # the number of rows, or None if it is not on record
    clips: dict[int, ScoredClip]  # by row, of those that could be read
    again: dict[str, dict[int, ScoredClip]] = field(default_factory=dict)  # under NOISE, and then under EARLY

    def losses(self, row: int) -> dict[str, float]:
        """Return each pass's loss for each letter, in bits. The plain one may be infinite or NaN."""
        passes = {PLAIN: self.clips, **self.again}
        return {name: clips[row].loss_per_letter for name, clips in passes.items() if row in clips}

    def score(self, row: int) -> float:
        return statistics.fmean(self.losses(row).values())

    def most_suspect_first(self, rows: Iterable[int]) -> list[int]:
        """A recording that is too long to have a loss comes last."""
        return sorted(rows, key=lambda row: (1 if math.isnan(self.score(row)) else -self.score(row), row))

    def to_show(self, row: int) -> tuple[str, ScoredClip]:
        """Return the plain pass, unless only the last makes the clip suspect: the plain text is then a recitation."""
        rise = self._rises.get(row, -math.inf)
        if rise > self.clips[row].loss_per_letter and rise > 2 * self._usual_rise:
            name = list(self.again)[-1]
            return name, self.again[name][row]
        return PLAIN, self.clips[row]

    def report(self, rows: Sequence[int]) -> ErrorReport:
        texts = [self.references[row] for row in rows], [self.clips[row].greedy for row in rows]
        return ErrorReport(*texts, self.ignores_case, bool(self.model.require_vocabulary().orthography))

    @cached_property
    def _rises(self) -> dict[int, float]:
        last = next(reversed(self.again.values()), {})
        return {row: x.loss_per_letter - self.clips[row].loss_per_letter for row, x in last.items()}

    @cached_property
    def _usual_rise(self) -> float:
        return float(np.median(list(self._rises.values())))


class Ranker:
    """Scores a manifest's rows with one model. Make it inside `sync_errors`, and use it on every rank."""

    def __init__(self, job: Job, manifest: Manifest, split: str, precision: str) -> None:
        model = job.model
        vocabulary = model.require_vocabulary()
        self._job, self._file, self._precision = job, manifest.file, precision
        self._decoder = Decoder(vocabulary, Decoding())
        ignore_case = vocabulary.case != "keep"
        self._transcripts = read_transcripts(manifest, vocabulary, allow_unknown=True, ignore_case=ignore_case)
        seen = rows_trained_on(manifest, [model.folder.parent] if isinstance(model, Checkpoint) else [])
        self._trained_on = int(seen.sum()) if seen is not None else 0 if is_held_out(split) else None

    def fits(self, rows: Sequence[int], ranks_them: bool) -> Fits:
        """Score these rows, and name those that cannot be read. Only a ranking needs more than one pass."""
        job, transcripts = self._job, self._transcripts
        work = one_by_one(lambda row, parts: score_clip(self._decoder, parts, transcripts.targets(row)))
        job.rows = list(rows)
        job.announce("Scoring", "clip")
        clips = dict(job.for_each_recording(work, needs_whole=True))
        if not clips:
            raise UserError(f"no clip of {self._file} could be read whole. Repair them or write the manifest again.")
        seconds = job.frame_seconds
        fits = Fits(job.model, transcripts.texts, transcripts.recased, seconds, self._trained_on, clips)

        def through_noise(recordings: Recordings, progress: OnProgress) -> Results:
            return job.scores.log_probs(map(with_noise, recordings), progress)

        job.rows = [row for row, clip in clips.items() if math.isfinite(clip.loss_per_letter)]
        if not ranks_them or self._trained_on == 0 or not job.rows:
            return fits
        say("Scoring them again with noise added, in case the model has learnt their transcripts by heart.")
        fits.again[NOISE] = dict(job.for_each_recording(work, through_noise, needs_whole=True))
        with job.ranks.sync_errors():
            early = early_checkpoint(job.model) if isinstance(job.model, Checkpoint) else None
        if early:
            say(f"Scoring them with {early.source} too, which had seen them less.")
            early_job = Job(early, job.backend, job.inputs, self._precision)
            early_job.rows = job.rows
            fits.again[EARLY] = dict(early_job.for_each_recording(work, needs_whole=True))
        elif self._trained_on:
            say("The run has no checkpoint from its first half, which ranks better: see checkpoint.keep_first.")
        return fits


def early_checkpoint(model: Checkpoint) -> Checkpoint | None:
    """Open the run's first checkpoint that writes letters, if it has had at most half of the model's updates."""
    run, task = RunFolder(model.folder.parent), make_task(model.config)
    validations = run.validations()
    for update, folder in run.checkpoints().items():
        line = validations.get(update)
        if 0 < 2 * update <= model.progress.update and line and not task.is_starting(line):
            with suppress(DamagedError):
                if (early := Checkpoint(folder)).vocabulary == model.vocabulary:
                    return early
    return None


def with_noise(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield a clip with white noise added, which is the same whatever the devices and the clips' order."""
    wave = np.concatenate([np.zeros(0, np.float32), *blocks])
    noise = np.random.default_rng(len(wave)).standard_normal(len(wave), np.float32)
    yield wave + noise * np.float32(wave.std() * 10 ** (-NOISE_DECIBELS / 20)) if len(wave) else wave
