"""One split, ready to batch: its usable clips, sorted into a few buckets by length.

Each bucket is one shape, so one compiled program. A clip with a transcript is never cropped, which would lose words.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.resizing import is_limited
from speechpt.config.schema import Config, TaskConfig
from speechpt.data.manifest import Manifest
from speechpt.data.transcripts import Transcripts
from speechpt.errors import UserError
from speechpt.util.console import count, say

LONG = 120 * SAMPLE_RATE  # a recording that should be cut into clips
ALWAYS_SCORED = 40 * SAMPLE_RATE  # the longest clip that `evaluate` does not cut into windows
MAX_CANDIDATES = 1024  # bucket lengths to choose from


@dataclass(frozen=True)
class Bucket:
    length: int  # samples in a padded row
    rows: int  # in a micro-batch
    clips: np.ndarray  # manifest indices, shortest first
    targets: int = 0  # symbols in the longest transcript, in fine-tuning


@dataclass(frozen=True)
class Corpus:
    manifest: Manifest
    buckets: list[Bucket]  # shortest first
    transcripts: Transcripts | None = None  # in fine-tuning
    shares: tuple[float, ...] = (1.0,)  # of the training audio, for each of the manifest's parts
    slowest: float = 1.0  # the speed at which a labelled clip still fits its bucket

    def by_source(self) -> list["Corpus"]:
        """Return the same buckets for each of the manifest's parts, with only that part's clips."""
        if len(self.manifest.parts) == 1:
            return [self]
        sources = [self.manifest.part_of(bucket.clips) for bucket in self.buckets]
        return [
            replace(
                self,
                buckets=[replace(b, clips=b.clips[of == part]) for b, of in zip(self.buckets, sources, strict=True)],
            )
            for part in range(len(self.manifest.parts))
        ]

    def weighted(self, task: TaskConfig) -> "Corpus":
        """Return this corpus with the shares that `task.weights` or `task.sampling_alpha` ask for."""
        sources = self.by_source()
        for manifest, own in zip(self.manifest.parts, sources, strict=True):
            if not own.size:
                raise UserError(
                    f"every clip of {manifest.file} is too short or too long. Change task.min_sample_size or "
                    "task.max_sample_size, or remove that corpus from task.data."
                )
        weights = task.weights or [own.hours**task.sampling_alpha for own in sources]
        return replace(self, shares=tuple(weight / sum(weights) for weight in weights))

    def draws(self) -> list[list[tuple[float, np.ndarray]]]:
        """Return for each bucket and source how many clips it gives for each sample trained on, and its clips."""
        sources = self.by_source()
        passes = [share / own._cropped_samples() for share, own in zip(self.shares, sources, strict=True)]
        return [
            [
                (rate * len(own.buckets[which].clips), own.buckets[which].clips)
                for rate, own in zip(passes, sources, strict=True)
            ]
            for which in range(len(self.buckets))
        ]

    def rebatched(self, config: Config) -> "Corpus":
        """Return the same clips in the micro-batches that `config` asks for."""
        clips = np.sort(np.concatenate([bucket.clips for bucket in self.buckets]))  # in a resumed run's order
        if self.transcripts:
            buckets = _labelled_buckets(config, self.manifest, self.transcripts, clips, self.slowest)
        else:
            lengths = np.minimum(self.manifest.lengths[clips], config.task.max_sample_size)
            buckets = _sort_into_buckets(clips, lengths, config)
        return replace(self, buckets=buckets)

    def fingerprint(self) -> str:
        labels = f", labelled {self.transcripts.fingerprint()}" if self.transcripts else ""
        return self.manifest.fingerprint() + labels

    @property
    def size(self) -> int:
        return sum(len(bucket.clips) for bucket in self.buckets)

    @property
    def padding(self) -> float:
        """The share of padding in one pass over the clips."""
        return 1 - self._cropped_samples() / sum(bucket.length * len(bucket.clips) for bucket in self.buckets)

    @cached_property
    def seconds_per_micro_batch(self) -> float:
        """The mean duration of a micro-batch's audio, without padding."""
        micro_batches = (sum(rate for rate, _ in x) / b.rows for x, b in zip(self.draws(), self.buckets, strict=True))
        return 1 / SAMPLE_RATE / sum(micro_batches)  # `draws` counts the clips in one sample of audio

    @cached_property
    def bucket_shares(self) -> list[float]:
        """Each bucket's share of the updates."""
        rates = [sum(rate for rate, _ in x) / b.rows for x, b in zip(self.draws(), self.buckets, strict=True)]
        return [rate / sum(rates) for rate in rates]

    @cached_property
    def trained_seconds(self) -> float:
        """The audio in one pass, after cropping."""
        return self._cropped_samples() / SAMPLE_RATE

    def _cropped_samples(self) -> int:
        return sum(int(np.minimum(self.manifest.lengths[b.clips], b.length).sum()) for b in self.buckets)

    @property
    def hours(self) -> float:
        return sum(int(self.manifest.lengths[bucket.clips].sum()) for bucket in self.buckets) / SAMPLE_RATE / 3600

    def describe(self) -> str:
        shapes = ", ".join(f"{bucket.rows} x {bucket.length / SAMPLE_RATE:.1f} s" for bucket in self.buckets)
        reason = "too short or too long" if self.transcripts else "too short"
        return (
            f"{self.manifest.file}: {count(self.size, 'clip')}, {self.hours:,.2f} hours; "
            f"{self.manifest.included.sum() - self.size:,} left out as {reason}; "
            f"micro-batches of {shapes}; {self.padding:.1%} padding"
        )


def with_one_bucket(config: Config) -> Config:
    """Return the config for a valid split, whose one shape is compiled once."""
    return replace(config, task=replace(config.task, num_batch_buckets=1))


def make_buckets(manifest: Manifest, config: Config) -> list[Bucket]:
    """Return the buckets of an unlabelled split. Short clips are left out, and long ones will be cropped."""
    task = config.task
    shortest = max(task.min_sample_size, config.model.min_samples)
    clips = np.flatnonzero(manifest.included & (manifest.lengths >= shortest))
    if not len(clips):
        raise UserError(
            f"every clip in {manifest.file} is too short: the longest has {manifest.lengths.max()} samples, "
            f"task.min_sample_size is {task.min_sample_size}, and the model's masks need {config.model.min_samples}. "
            "Lower task.min_sample_size, or use longer recordings."
        )
    long_share = manifest.lengths.sum(where=manifest.lengths > LONG) / manifest.lengths.sum()
    if long_share > 0.2:
        say(
            f"Warning: {long_share:.0%} of the audio in {manifest.file} is in long recordings, and each gives only one "
            "crop in a pass. List them as clips in another folder, with `speechpt manifest --segment --dest NEW`."
        )
    lengths = np.minimum(manifest.lengths[clips], task.max_sample_size)
    _check_rows_fit(manifest, lengths, config)
    return _sort_into_buckets(clips, lengths, config)


def training_corpus(config: Config, manifest: Manifest, transcripts: Transcripts, learnable: np.ndarray) -> Corpus:
    """Return the labelled clips that are marked as `learnable`, and are neither too short nor too long."""
    task = config.task
    shortest = max(task.min_sample_size, config.model.geometry.window)
    usable = learnable & manifest.included & (manifest.lengths >= shortest)
    clips = np.flatnonzero(usable & _within(task.max_sample_size, manifest))
    if not len(clips):
        raise UserError(
            f"no clip of {manifest.file} has {shortest} to {task.max_sample_size} samples and room for its transcript. "
            "Lower task.min_sample_size, or raise task.max_sample_size."
        )
    if not transcripts.counts[clips].any():
        raise UserError(f"{transcripts.file} has no text for the clips to train on. Write each clip's transcript.")
    _check_rows_fit(manifest, manifest.lengths[clips], config)
    slowest = min([1.0, *(task.speed_perturb or ())])
    buckets = _labelled_buckets(config, manifest, transcripts, clips, slowest)
    return Corpus(manifest, buckets, transcripts, slowest=slowest)


def validation_corpus(config: Config, manifest: Manifest, transcripts: Transcripts) -> Corpus:
    """Return the labelled clips to score. Short and unlearnable ones stay, so the error rates match `evaluate`'s."""
    clips = np.flatnonzero(manifest.included & _within(max(config.task.max_sample_size, ALWAYS_SCORED), manifest))
    if not transcripts.counts[clips].any():
        raise UserError(
            f"{transcripts.file} has no text to score. Write each clip's transcript, or set "
            "dataset.disable_validation=true."
        )
    return Corpus(manifest, _labelled_buckets(config, manifest, transcripts, clips), transcripts)


def _within(longest: int, manifest: Manifest) -> np.ndarray:
    """Return which clips have at most `longest` samples, and warn of the others."""
    within = manifest.lengths <= longest
    if not within.all():
        problem = (
            f"{manifest.file} has {count(int((~within).sum()), 'clip')} of more than {longest / SAMPLE_RATE:g} s, with "
            f"{manifest.lengths[~within].sum() / manifest.lengths.sum():.0%} of its audio. A labelled clip cannot be "
            f"cropped, so they are left out. Mark their sentences in ELAN, Praat or subtitles, or raise "
            f"task.max_sample_size to {manifest.lengths.max()}."
        )
        if not within.any():
            raise UserError(problem)
        say(f"Warning: {problem}")
    return within


def _labelled_buckets(
    config: Config, manifest: Manifest, transcripts: Transcripts, clips: np.ndarray, slowest: float = 1.0
) -> list[Bucket]:
    """Return buckets with room for each clip at the `slowest` speed, so that perturbing it adds no shape."""
    lengths = np.ceil(manifest.lengths[clips] / slowest).astype(np.int64)
    buckets = _sort_into_buckets(clips, np.maximum(lengths, config.model.min_samples), config)
    counts = transcripts.counts
    return [replace(bucket, targets=max(1, int(counts[bucket.clips].max()))) for bucket in buckets]


def _check_rows_fit(manifest: Manifest, lengths: np.ndarray, config: Config) -> None:
    """Refuse a clip that exceeds the user's micro-batch. In one that sizing chose, it gets a row to itself."""
    if config.dataset.max_tokens < lengths.max() and not (config.optimization.auto_size or is_limited(config)):
        raise UserError(
            f"dataset.max_tokens={config.dataset.max_tokens} is less than one row: {manifest.file} has rows of "
            f"{lengths.max()} samples. Raise it to at least that, or lower task.max_sample_size."
        )


def _sort_into_buckets(clips: np.ndarray, lengths: np.ndarray, config: Config) -> list[Bucket]:
    """Group clips by `lengths`, the samples that each needs in a row."""
    dataset = config.dataset
    order = np.argsort(lengths, kind="stable")
    clips, lengths = clips[order], lengths[order]

    def rows(length: int) -> int:
        return min(max(1, dataset.max_tokens // length), dataset.batch_size or dataset.max_tokens)

    ends = choose_bucket_lengths(lengths, config.task.num_batch_buckets or TaskConfig.num_batch_buckets, rows)
    members = np.split(clips, np.searchsorted(lengths, ends[:-1], side="right"))
    return [Bucket(end, rows(end), held) for end, held in zip(ends, members, strict=True)]


def choose_bucket_lengths(lengths: np.ndarray, most: int, rows: Callable[[int], int]) -> list[int]:
    """Return at most `most` ascending lengths that minimise padding, with at least `rows(length)` clips in each bucket.

    This dynamic program is exact up to MAX_CANDIDATES distinct lengths. Above that it works on a grid of that many.
    """
    ends, counts = np.unique(lengths, return_counts=True)
    below = np.cumsum(counts)  # [candidate] clips no longer than it
    if len(ends) > MAX_CANDIDATES:
        grid = np.linspace(ends[0], ends[-1], MAX_CANDIDATES)
        kept = np.unique(np.searchsorted(ends, grid, side="right") - 1)
        ends, below = ends[kept], below[kept]

    # cost[i, j]: the padded samples of a bucket that follows the first i candidates and ends at candidate j.
    held = below[None, :] - np.concatenate([[0], below[:-1]])[:, None]
    needed = np.array([max(1, rows(int(end))) for end in ends])
    cost = np.where(held >= needed, held * ends.astype(float), np.inf)

    best = cost[0]  # [j] the least cost of covering the clips up to candidate j
    starts = []  # for each further bucket allowed: [j] where the last bucket then begins
    for _ in range(min(most, len(ends)) - 1):
        total = np.concatenate([[0], best[:-1]])[:, None] + cost
        starts.append(total.argmin(axis=0))
        best = total.min(axis=0)

    chosen = [len(ends) - 1]
    for start in reversed(starts):
        if start[chosen[-1]] == 0:  # also where the corpus is too small to fill even one bucket
            break
        chosen.append(start[chosen[-1]] - 1)
    return [int(ends[index]) for index in reversed(chosen)]
