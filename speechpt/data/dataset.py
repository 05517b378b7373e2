"""Turn planned micro-batches into arrays: the audio, masks, slots, negatives and layerdrop gates."""

from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from speechpt.audio.clips import CODEC_PADDING, AudioError
from speechpt.audio.opening import retry
from speechpt.audio.reading import Crop, read_crop
from speechpt.config.schema import Config
from speechpt.data.bad_files import Read, Reads
from speechpt.data.corpus import Bucket
from speechpt.data.manifest import Manifest
from speechpt.data.masks import SpanMask, slot_count, thin
from speechpt.data.negatives import draw_negative_counts
from speechpt.data.outage import StorageProbe
from speechpt.data.sampler import MicroBatch
from speechpt.data.randomness import Stream, generator
from speechpt.data.split import wrong_length

REQUESTS_AT_ONCE = 16  # to an object store

Arrays = dict[str, np.ndarray]  # the fields of a Batch


class Row(NamedTuple):
    index_in_batch: int
    rng: np.random.Generator
    frames: int
    masked: np.ndarray
    masked_channels: np.ndarray
    clip: int


def dummy_arrays(config: Config, bucket: Bucket, width: int) -> Arrays:
    """`width` micro-batches of dummy rows, for pretraining."""
    model = config.model
    rows = (width, bucket.rows)
    frames = model.geometry.frames(bucket.length)
    slots = slot_count(SpanMask.over_time(model), frames)
    candidates = frames if model.negatives_from_everywhere else slots
    return dummy_inputs(config, bucket, width) | {
        "slots": np.zeros((*rows, slots), np.int32),
        "sample_size": np.zeros(rows, np.int32),
        "negatives": np.zeros((*rows, slots, candidates), np.uint8 if model.num_negatives < 256 else np.int32),
    }


def dummy_inputs(config: Config, bucket: Bucket, width: int) -> Arrays:
    """The fields that the encoder reads."""
    model, rows = config.model, (width, bucket.rows)
    return {
        "waveform": np.zeros((*rows, bucket.length), np.float32),
        "lengths": np.zeros(rows, np.int32),
        "time_mask": np.zeros((*rows, model.geometry.frames(bucket.length)), bool),
        "channel_mask": np.zeros((*rows, model.encoder_embed_dim), bool),
        "layer_gates": np.ones((width, model.encoder_layers), bool),
        "seeds": np.zeros(rows, np.int32),
    }


@cache
def _fetching_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(REQUESTS_AT_ONCE, "fetch")


class ClipDataset(ABC):
    """What pretraining and fine-tuning share: the audio, the masks and the noise."""

    crops: bool  # whether a long clip is cropped at a random place

    def __init__(self, manifest: Manifest, config: Config) -> None:
        self.manifest = manifest
        self.config = config
        self.probe: StorageProbe | None = None
        self.time_mask = SpanMask.over_time(config.model)
        self.channel_mask = SpanMask.over_channels(config.model)

    def load(self, micro_batches: list[MicroBatch], into: Arrays | None = None) -> tuple[Arrays, Reads]:
        """The arrays for micro-batches of one bucket. A clip that cannot be read becomes a dummy row.

        `into` has dummy rows of that shape, to be filled.
        """
        arrays = into or self.dummy(micro_batches[0].bucket, len(micro_batches))
        reads: Reads = {}
        for index, planned in enumerate(micro_batches):
            self._fill({name: array[index] for name, array in arrays.items()}, planned, reads)
        return arrays, reads

    def _fill(self, out: Arrays, planned: MicroBatch, reads: Reads) -> None:
        model, seed = self.config.model, self.config.common.seed
        if planned.position:
            rngs = [generator(Stream.TRAIN_ROW, seed, *planned.position, row) for row in range(len(planned.clips))]
        else:
            rngs = [generator(Stream.VALID_ROW, clip) for clip in planned.clips]
        clips = [self.manifest.clip(clip) for clip in planned.clips]
        each = _fetching_threads().map if any("://" in clip.file for clip in clips) else map
        crops = each(partial(self._try_to_read, planned.bucket), planned.clips, rngs)
        rows = []
        for index, (clip, rng, crop) in enumerate(zip(planned.clips, rngs, crops, strict=True)):
            if isinstance(crop, AudioError):
                reads[clip] = Read(clips[index], str(crop), skipped=True)
                continue
            wave, listed = crop.wave, self.manifest.lengths[clip]
            as_listed = abs(crop.of - listed) <= CODEC_PADDING
            reads[clip] = Read(clips[index], "" if as_listed else f"it {wrong_length(crop.of, listed)}")
            out["waveform"][index, : len(wave)] = wave
            out["lengths"][index] = len(wave)
            frames = model.geometry.frames(len(wave))
            masks = np.zeros(0, int), np.zeros(0, int)
            if not model.is_ctc or (model.apply_mask and planned.position):
                masks = self.time_mask.draw(frames, rng), self.channel_mask.draw(model.encoder_embed_dim, rng)
            rows.append(Row(index, rng, frames, *masks, clip))

        most_frames, most_channels = out.get("slots", out["time_mask"]).shape[-1], model.encoder_embed_dim
        if model.require_same_masks and rows:
            most_frames = min(most_frames, *(len(row.masked) for row in rows))
            most_channels = min(len(row.masked_channels) for row in rows)
        for row in rows:
            out["channel_mask"][row.index_in_batch, thin(row.masked_channels, most_channels, row.rng)] = True
            keep = min(len(row.masked), most_frames)
            self._fill_slots(out, row, thin(row.masked, keep - round(keep * model.mask_dropout), row.rng))
        if planned.position:
            rng = generator(Stream.NOISE, seed, *planned.position)
            out["layer_gates"][:] = rng.random(model.encoder_layers) >= model.encoder_layerdrop
            out["seeds"][:] = rng.integers(-(2**31), 2**31, len(out["seeds"]))

    def _try_to_read(self, bucket: Bucket, clip: int, rng: np.random.Generator) -> Crop | AudioError:
        read = partial(self._read, clip, bucket, rng.random() if self.crops else 0)
        try:
            return self.probe.read(read) if self.probe else read()
        except AudioError as error:
            return error

    @abstractmethod
    def dummy(self, bucket: Bucket, width: int) -> Arrays: ...

    @abstractmethod
    def _read(self, clip: int, bucket: Bucket, position: float) -> Crop: ...

    @abstractmethod
    def _fill_slots(self, out: Arrays, row: Row, masked: np.ndarray) -> None:
        """Write the row's time mask, and what the model must predict."""


class PretrainDataset(ClipDataset):
    crops = True

    def dummy(self, bucket: Bucket, width: int) -> Arrays:
        return dummy_arrays(self.config, bucket, width)

    def _read(self, clip: int, bucket: Bucket, position: float) -> Crop:
        normalize = self.config.task.normalize
        crop = retry(partial(read_crop, self.manifest.clip(clip), bucket.length, position, normalize))
        if len(crop.wave) < self.config.model.min_samples:
            raise AudioError(f"it {wrong_length(crop.of, self.manifest.lengths[clip])}")
        return crop

    def _fill_slots(self, out: Arrays, row: Row, masked: np.ndarray) -> None:
        model, index, size = self.config.model, row.index_in_batch, len(masked)
        if size < 2:  # a lone masked frame has no other to be told apart from
            return
        targets, candidates = (masked, row.frames) if model.negatives_from_everywhere else (np.arange(size), size)
        out["time_mask"][index, masked] = True
        out["slots"][index, :size] = masked
        out["sample_size"][index] = size
        out["negatives"][index, :size, :candidates] = draw_negative_counts(
            targets, candidates, model.num_negatives, row.rng
        )
