"""Export a recogniser to ONNX, and hold the result to the original."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from speechpt.audio.reading import normalized
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.errors import UserError
from speechpt.inference.engine import plain_model
from speechpt.interop.exported import FULL, METADATA, QUANTIZED, Exported, describe
from speechpt.interop.onnx_files import TOKENS, tokens, write_graph
from speechpt.interop.pretrained import Pretrained
from speechpt.kernels import swap, traceable

TOLERANCE = 1e-3  # of the fp32 graph's logits, relative to their spread
_TRACED_FRAMES, _CHECKED_FRAMES = 50, (1, 73, 280)


class _Unpadded(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, waveform: Tensor) -> Tensor:
        lengths = torch.full_like(waveform[:, 0], 2**30, dtype=torch.int32)  # so that every frame is real
        return self.model(waveform, lengths).logits


def export(model: Pretrained, folder: Path) -> float:
    """Write the `onnx/` folder's files, and refuse an fp32 graph that differs from the model.

    Returns the relative error of the 8-bit graph's logits. The sounds are generated, in other lengths than was traced.
    """
    vocabulary, geometry, encoder = model.require_vocabulary(), model.geometry, model.config.model
    eps = model.normalize_eps if model.config.task.normalize else None
    network = _Unpadded(plain_model(model)).eval().requires_grad_(False)
    waves = [_speech_like(geometry.samples(frames) + 7) for frames in _CHECKED_FRAMES]
    inputs = (torch.from_numpy(wave if eps is None else normalized(wave, eps))[None] for wave in waves)
    expected = np.concatenate([network(x)[0].numpy() for x in inputs])

    metadata = {METADATA: describe(vocabulary, geometry, eps, encoder.language)}
    for name, kernels in ((FULL, traceable.KERNELS), (QUANTIZED, traceable.FOR_8_BITS)):
        swap(network, kernels)
        write_graph(network, len(vocabulary), geometry.samples(_TRACED_FRAMES), metadata, folder / name)
    (folder / TOKENS).write_bytes(tokens(vocabulary))
    del network

    def error(name: str) -> float:
        found = np.concatenate(list(map(Exported(folder / name, name).logits, waves)))
        spread = np.linalg.norm(expected - expected.mean(1, keepdims=True))
        return float(np.linalg.norm(found - expected) / spread) if found.shape == expected.shape else np.inf

    if not (off := error(FULL)) <= TOLERANCE:
        raise UserError(
            f"the export's logits differ from those of {model.source} by {off:.2%}, so nothing was written. Check that "
            "the model's weights are finite, or try other versions of torch and onnxruntime."
        )
    return error(QUANTIZED)


def _speech_like(samples: int) -> np.ndarray:
    """Return the harmonics of a gliding pitch, in syllables, with a little noise."""
    time = np.arange(samples) / SAMPLE_RATE
    phase = 2 * np.pi * np.cumsum(140 + 40 * np.sin(9 * time)) / SAMPLE_RATE
    voiced = sum(np.sin(n * phase) * (1.2 + np.sin(n * (1 + 5 * time))) / n for n in range(1, 20))
    noise = np.random.default_rng(0).standard_normal(samples)
    return (0.05 * voiced * (1.1 + np.sin(25 * time)) + 0.003 * noise).astype(np.float32)
