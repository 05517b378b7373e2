"""Turn planned micro-batches into arrays for fine-tuning: whole clips, and their transcripts."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from speechpt.audio.clips import CODEC_PADDING, AudioError
from speechpt.audio.opening import retry
from speechpt.audio.reading import Crop, read_crop
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import Config
from speechpt.data.corpus import Bucket
from speechpt.data.dataset import Arrays, ClipDataset, Row, dummy_inputs
from speechpt.data.manifest import Manifest
from speechpt.data.split import wrong_length
from speechpt.data.transcripts import Transcripts

SYMBOLS_PER_SECOND = 20  # of fast English, for a bucket that has no transcripts to measure


def dummy_ctc_arrays(config: Config, bucket: Bucket, width: int) -> Arrays:
    """`width` micro-batches of dummy rows."""
    rows, targets = (width, bucket.rows), bucket.targets or math.ceil(SYMBOLS_PER_SECOND * bucket.length / SAMPLE_RATE)
    return dummy_inputs(config, bucket, width) | {
        "targets": np.zeros((*rows, targets), np.int32),
        "target_counts": np.zeros(rows, np.int32),
        "clips": np.zeros(rows, np.int32),
    }


class CtcDataset(ClipDataset):
    crops = False

    def __init__(self, manifest: Manifest, transcripts: Transcripts, config: Config) -> None:
        super().__init__(manifest, config)
        self.transcripts = replace(transcripts, texts=[])  # each worker would get a copy

    def dummy(self, bucket: Bucket, width: int) -> Arrays:
        return dummy_ctc_arrays(self.config, bucket, width)

    def _read(self, clip: int, bucket: Bucket, position: float) -> Crop:
        crop = retry(partial(read_crop, self.manifest.clip(clip), bucket.length, 0, self.config.task.normalize))
        frames, listed = self.config.model.geometry.frames, self.manifest.lengths[clip]
        # Losing more than a codec's padding would teach words that are not heard.
        cut = crop.of > bucket.length + CODEC_PADDING
        if cut or frames(len(crop.wave)) < min(self.transcripts.frames_needed(clip), frames(listed)):
            raise AudioError(f"it {wrong_length(crop.of, listed)}")
        return crop

    def _fill_slots(self, out: Arrays, row: Row, masked: np.ndarray) -> None:
        index, targets = row.index_in_batch, self.transcripts.targets(row.clip)
        out["time_mask"][index, masked] = True
        out["targets"][index, : len(targets)] = targets
        out["target_counts"][index] = len(targets)
        out["clips"][index] = row.clip + 1
