"""Find speech with Silero's voice activity detector."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import soxr

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.errors import UserError
from speechpt.util.extras import import_extra

FRAME = 512  # samples at 16 kHz that get one probability
_CONTEXT = 64  # samples of the frame before, which the model also sees
_AT_ONCE = 512  # frames
_LEVEL = 0.05  # RMS. The model misses quiet speech, so a passage whose loudest frame is below this is amplified to it.
_MOST_GAIN = 300.0
_PASSAGE = 63  # frames, or 2 s, up to the present one
_BEGINS, _ENDS = 0.5, 0.35  # the probabilities at which speech does, as Silero advises


@cache
def load_model() -> Any:
    """Open the weights without importing silero_vad, which would set torch's thread count to 1."""
    onnxruntime = import_extra("onnxruntime", "vad", "--vad")
    package = find_spec("silero_vad")
    weights = Path(package.origin if package and package.origin else "").parent / "data/silero_vad_16k_sequence.onnx"
    if not weights.is_file():
        raise UserError("--vad needs silero-vad 6.3 or newer. In the checkout, run pip install '.[vad]'.")
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = settings.inter_op_num_threads = 1  # each core has a recording of its own
    return onnxruntime.InferenceSession(str(weights), settings, providers=["CPUExecutionProvider"])


class SpeechDetector:
    """Takes one recording, block by block."""

    def __init__(self, rate: int) -> None:
        self._resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1) if rate != SAMPLE_RATE else None
        self._waiting = np.zeros(_CONTEXT, np.float32)  # the context, then the samples that fill no frame yet
        self._state = {name: np.zeros((1, 1, 128), np.float32) for name in ("h", "c")}
        self._probabilities: list[np.ndarray] = []
        self._levels = np.zeros(_PASSAGE - 1, np.float32)  # of the latest frames

    def feed(self, wave: np.ndarray) -> None:
        self._run(self._resampler.resample_chunk(wave) if self._resampler else wave)

    def finish(self) -> np.ndarray:
        """Return whether each frame is speech."""
        if self._resampler:
            self._run(self._resampler.resample_chunk(np.zeros(0, np.float32), True))
        self._run(np.zeros(FRAME, np.float32))
        probabilities = np.concatenate(self._probabilities)
        # Between the two thresholds, a frame is what the last frame outside them was.
        clear = (probabilities >= _BEGINS) | (probabilities < _ENDS)
        last_clear = np.maximum.accumulate(np.where(clear, np.arange(len(clear)), 0))
        return probabilities[last_clear] >= _BEGINS

    def _amplified(self, frames: np.ndarray) -> np.ndarray:
        levels = np.concatenate([self._levels, frames.std(axis=1)])
        self._levels = levels[1 - _PASSAGE :]
        loudest = np.lib.stride_tricks.sliding_window_view(levels, _PASSAGE).max(axis=1, keepdims=True)
        gains = (_LEVEL / loudest.clip(_LEVEL / _MOST_GAIN)).clip(1)
        return np.where(gains > 1, (frames - frames.mean(axis=1, keepdims=True)) * gains, frames).astype(np.float32)

    def _run(self, wave: np.ndarray) -> None:
        self._waiting = np.concatenate([self._waiting, wave])
        if len(self._waiting) < _CONTEXT + FRAME:
            return
        frames = np.lib.stride_tricks.sliding_window_view(self._waiting, _CONTEXT + FRAME)[::FRAME]
        for first in range(0, len(frames), _AT_ONCE):
            inputs = {"input": self._amplified(frames[first : first + _AT_ONCE]), **self._state}
            probabilities, self._state["h"], self._state["c"] = load_model().run(None, inputs)
            self._probabilities.append(probabilities.flatten())
        self._waiting = self._waiting[len(frames) * FRAME :]
