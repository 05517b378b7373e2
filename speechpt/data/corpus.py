"""One split, ready to batch: its usable clips, sorted into buckets."""

from dataclasses import dataclass, replace

import numpy as np

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import Config, TaskConfig
from speechpt.data.buckets import choose_bucket_lengths
from speechpt.data.manifest import Manifest
from speechpt.data.transcripts import Transcripts
from speechpt.errors import UserError
from speechpt.util.console import count, say

LONG = 120 * SAMPLE_RATE


@dataclass(frozen=True)
class Bucket:
    length: int  # samples in a padded row
    rows: int  # in a micro-batch
    clips: np.ndarray  # manifest indices, shortest first
    targets: int = 0  # places for a transcript's symbols, in fine-tuning


@dataclass(frozen=True)
class Corpus:
    manifest: Manifest
    buckets: list[Bucket]  # shortest first
    transcripts: Transcripts | None = None  # in fine-tuning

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

    @property
    def seconds_per_micro_batch(self) -> float:
        """Of real audio, on average."""
        return self._cropped_samples() / SAMPLE_RATE / sum(len(bucket.clips) / bucket.rows for bucket in self.buckets)

    def _cropped_samples(self) -> int:
        return sum(int(np.minimum(self.manifest.lengths[b.clips], b.length).sum()) for b in self.buckets)

    def describe(self) -> str:
        hours = sum(self.manifest.lengths[bucket.clips].sum() for bucket in self.buckets) / SAMPLE_RATE / 3600
        shapes = ", ".join(f"{bucket.rows} x {bucket.length / SAMPLE_RATE:.1f} s" for bucket in self.buckets)
        reason = "too short or too long" if self.transcripts else "too short"
        return (
            f"{self.manifest.file}: {count(self.size, 'clip')}, {hours:,.2f} hours; "
            f"{len(self.manifest) - self.size:,} left out as {reason}; "
            f"micro-batches of {shapes}; {self.padding:.1%} padding"
        )


def with_one_bucket(config: Config) -> Config:
    """Return the config for a valid split, whose one shape is compiled once."""
    return replace(config, task=replace(config.task, num_batch_buckets=1))


def make_buckets(manifest: Manifest, config: Config) -> list[Bucket]:
    task = config.task
    shortest = max(task.min_sample_size, config.model.min_samples)
    clips = np.flatnonzero(manifest.lengths >= shortest)
    if not len(clips):
        raise UserError(
            f"every clip in {manifest.file} is too short: the longest has {manifest.lengths.max()} samples, "
            f"task.min_sample_size is {task.min_sample_size}, and the model's masks need {config.model.min_samples}. "
            "Lower task.min_sample_size, or use longer recordings."
        )
    if (unheard := manifest.lengths.sum(where=manifest.lengths > LONG) / manifest.lengths.sum()) > 0.2:
        say(
            f"Warning: {unheard:.0%} of the audio in {manifest.file} is in long recordings, and each gives only one "
            "crop in a pass. Cut them into clips with `speechpt manifest --segment`."
        )
    lengths = np.minimum(manifest.lengths[clips], task.max_sample_size)
    check_rows_fit(manifest, lengths, config)
    return sort_into_buckets(clips, lengths, config)


def check_rows_fit(manifest: Manifest, lengths: np.ndarray, config: Config) -> None:
    if config.dataset.max_tokens < lengths.max():
        raise UserError(
            f"dataset.max_tokens={config.dataset.max_tokens} is less than one row: {manifest.file} has rows of "
            f"{lengths.max()} samples. Raise it to at least that, or lower task.max_sample_size."
        )


def sort_into_buckets(clips: np.ndarray, lengths: np.ndarray, config: Config) -> list[Bucket]:
    """`lengths` are the samples that each of these clips needs in a row."""
    task, dataset = config.task, config.dataset
    order = np.argsort(lengths, kind="stable")
    clips, lengths = clips[order], lengths[order]

    def rows(length: int) -> int:
        return min(max(1, dataset.max_tokens // length), dataset.batch_size or dataset.max_tokens)

    ends = choose_bucket_lengths(lengths, task.num_batch_buckets or TaskConfig.num_batch_buckets, rows)
    members = np.split(clips, np.searchsorted(lengths, ends[:-1], side="right"))
    return [Bucket(end, rows(end), held) for end, held in zip(ends, members, strict=True)]
