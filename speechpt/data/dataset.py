"""Turn the sampler's micro-batches into arrays: the audio, the masks, the noise's seeds, and the task's targets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from speechpt.audio.clips import CODEC_PADDING, AudioError
from speechpt.audio.damage import amount
from speechpt.audio.opening import retry
from speechpt.audio.reading import Crop, normalized, read_crop
from speechpt.config.encoder import EncoderConfig
from speechpt.config.schema import Config
from speechpt.data.augment import Noises, at_speed
from speechpt.data.bad_files import Read, Reads
from speechpt.data.batch import Batch, map_arrays
from speechpt.data.corpus import Bucket
from speechpt.data.manifest import Manifest
from speechpt.data.masks import SpanMask, thin
from speechpt.data.open_split import wrong_length
from speechpt.data.outage import StorageProbe
from speechpt.data.randomness import Stream, generator
from speechpt.data.sampler import MicroBatch

REQUESTS_AT_ONCE = 16  # to an object store


class Row(NamedTuple):
    """A clip that has been read into a micro-batch."""

    place: int  # in the micro-batch
    clip: int  # in the manifest
    frames: int
    masked: np.ndarray  # frames, ascending
    masked_channels: np.ndarray
    rng: np.random.Generator  # this row's own


class Targets(ABC):
    """A task's part of the loader. It is pickled to the workers, and makes numpy arrays."""

    crops = True  # whether a long clip is cropped at a random place
    span_masks = True  # whether rows get the config's time and channel masks

    @abstractmethod
    def empty(self, bucket: Bucket, width: int) -> tuple:
        """Return `Batch.targets` for `width` micro-batches of dummy rows."""

    @abstractmethod
    def fill(self, out: Batch, row: Row) -> None:
        """Write the row's `time_mask`, `tokens` and `targets` into one micro-batch."""

    @abstractmethod
    def accepts(self, clip: int, crop: Crop, listed: int) -> bool:
        """Return whether the audio can be trained on. It may be longer or shorter than the `listed` samples."""

    def most_masked(self, frames: int) -> int:
        """Return how many masked frames a row of this length has room for."""
        return frames


class PretrainingTargets(Targets):
    """Takes any audio that is long enough for the masks."""

    def __init__(self, config: EncoderConfig) -> None:
        self.config = config

    def accepts(self, clip: int, crop: Crop, listed: int) -> bool:
        return len(crop.wave) >= self.config.min_samples


def dummy_batch(config: Config, targets: Targets, bucket: Bucket, width: int) -> Batch:
    """Return `width` micro-batches of dummy rows."""
    model = config.model
    rows = (width, bucket.rows)
    return Batch(
        waveform=np.zeros((*rows, bucket.length), np.float32),
        lengths=np.zeros(rows, np.int32),
        time_mask=np.zeros((*rows, model.geometry.frames(bucket.length)), bool),
        channel_mask=np.zeros((*rows, model.encoder_embed_dim), bool),
        layer_gates=np.ones((width, model.encoder_layers), bool),
        seeds=np.zeros(rows, np.int32),
        clips=np.zeros(rows, np.int32),
        tokens=np.zeros(rows, np.int32),
        targets=targets.empty(bucket, width),
    )


@cache
def _fetching_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(REQUESTS_AT_ONCE, "fetch")


class Dataset:
    """Loads micro-batches. With `probes`, a storage outage raises OutageError, and is not blamed on the files."""

    def __init__(
        self,
        manifest: Manifest,
        targets: Targets,
        config: Config,
        probes: Sequence[StorageProbe] = (),
        noises: Noises | None = None,
    ) -> None:
        self.manifest = manifest
        self.targets = targets
        self.config = config
        self.probes = probes  # one for each corpus
        self.noises = noises
        self.time_mask = SpanMask.over_time(config.model)
        self.channel_mask = SpanMask.over_channels(config.model)

    def dummy(self, bucket: Bucket, width: int) -> Batch:
        return dummy_batch(self.config, self.targets, bucket, width)

    def load(self, micro_batches: list[MicroBatch], into: Batch | None = None) -> tuple[Batch, Reads]:
        """Load micro-batches of one bucket, `into` dummy rows if given. A clip that cannot be read stays a dummy."""
        batch = into or self.dummy(micro_batches[0].bucket, len(micro_batches))
        reads: Reads = {}
        for index, planned in enumerate(micro_batches):
            out = map_arrays(itemgetter(index), batch)
            rows = self._fill_audio(out, planned, reads)
            self._fill_masks_and_targets(out, rows)
            if planned.position:
                rng = generator(Stream.NOISE, self.config.common.seed, *planned.position)
                out.layer_gates[:] = rng.random(len(out.layer_gates)) >= self.config.model.encoder_layerdrop
                out.seeds[:] = rng.integers(-(2**31), 2**31, len(out.seeds))
        return batch, reads

    def _fill_audio(self, out: Batch, planned: MicroBatch, reads: Reads) -> list[Row]:
        """Read the clips and draw their masks. Note in `reads` how each read went."""
        model = self.config.model
        seed = self.config.common.seed
        places = range(len(planned.clips))
        augmenting: list[np.random.Generator | None] = [None] * len(places)
        if planned.position:
            rngs = [generator(Stream.TRAIN_ROW, seed, *planned.position, place) for place in places]
            if self.noises or self.config.task.speed_perturb:  # from a stream of its own, which changes no other draw
                augmenting = [generator(Stream.AUGMENT, seed, *planned.position, place) for place in places]
        else:
            rngs = [generator(Stream.VALID_ROW, clip) for clip in planned.clips]
        clips = [self.manifest.clip(clip) for clip in planned.clips]
        map_reads = _fetching_threads().map if any("://" in clip.file for clip in clips) else map
        crops = map_reads(partial(self._try_to_read, planned.bucket), planned.clips, rngs, augmenting)
        rows = []
        for place, (clip, rng, crop) in enumerate(zip(planned.clips, rngs, crops, strict=True)):
            if isinstance(crop, AudioError):
                reads[clip] = Read(clips[place], str(crop), skipped=True)
                continue
            listed = self.manifest.lengths[clip]
            reads[clip] = Read(clips[place], _problem(crop, listed))
            out.waveform[place, : len(crop.wave)] = crop.wave
            out.lengths[place] = len(crop.wave)
            out.clips[place] = clip + 1
            frames = model.geometry.frames(len(crop.wave))
            masked = masked_channels = np.zeros(0, int)
            if self.targets.span_masks:
                masked = self.time_mask.draw(frames, rng)
                masked_channels = self.channel_mask.draw(model.encoder_embed_dim, rng)
            rows.append(Row(place, clip, frames, masked, masked_channels, rng))
        return rows

    def _fill_masks_and_targets(self, out: Batch, rows: list[Row]) -> None:
        model = self.config.model
        most_frames = self.targets.most_masked(out.time_mask.shape[-1])
        most_channels = model.encoder_embed_dim
        if model.require_same_masks and rows:
            most_frames = min(most_frames, *(len(row.masked) for row in rows))
            most_channels = min(len(row.masked_channels) for row in rows)
        for row in rows:
            out.channel_mask[row.place, thin(row.masked_channels, most_channels, row.rng)] = True
            keep = min(len(row.masked), most_frames)
            keep -= round(keep * model.mask_dropout)
            self.targets.fill(out, row._replace(masked=thin(row.masked, keep, row.rng)))

    def _try_to_read(
        self, bucket: Bucket, clip: int, rng: np.random.Generator, augmenting: np.random.Generator | None
    ) -> Crop | AudioError:
        speed = float(augmenting.choice(self.config.task.speed_perturb or [1])) if augmenting else 1.0
        read = partial(self._read, clip, bucket, rng.random() if self.targets.crops else 0, speed)
        try:
            crop = self.probes[self.manifest.part_of(clip)].read(read) if self.probes else read()
        except AudioError as error:
            return error
        if augmenting and self.noises and (wave := self.noises.mix_into(crop.wave, augmenting)) is not crop.wave:
            return crop._replace(wave=normalized(wave) if self.config.task.normalize else wave)
        return crop

    def _read(self, clip: int, bucket: Bucket, position: float, speed: float) -> Crop:
        """Read a clip at this speed, or at its own if it would then be too short, or lose words."""
        listed, crops = self.manifest.lengths[clip], self.targets.crops
        limit = math.ceil(bucket.length * speed) if crops else bucket.length
        crop = retry(partial(read_crop, self.manifest.clip(clip), limit, position, self.config.task.normalize))
        if speed != 1:
            changed = crop._replace(wave=at_speed(crop.wave, speed)[: bucket.length])
            fits = crops or crop.of <= min(bucket.length, bucket.length * speed + 1)
            if fits and self.targets.accepts(clip, changed, listed):
                return changed
            return self._read(clip, bucket, position, speed=1)
        loses_audio = not crops and crop.of > bucket.length + CODEC_PADDING
        if loses_audio or not self.targets.accepts(clip, crop, listed):
            raise AudioError(_problem(crop, listed) or f"it {wrong_length(crop.of, listed)}")
        return crop


def _problem(crop: Crop, listed: int) -> str:
    if crop.lost:
        return f"it is damaged or cut off, and lacks {amount(crop.lost)}"
    return "" if abs(crop.of - listed) <= CODEC_PADDING else f"it {wrong_length(crop.of, listed)}"
