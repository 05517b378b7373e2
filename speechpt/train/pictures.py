"""TensorBoard's pictures, as [height, width, RGB] arrays. Only the process that draws imports their slow libraries."""

import logging
from typing import Any

import numpy as np

from speechpt.config.geometry import SAMPLE_RATE, Geometry

_WINDOW = 400  # samples
_HOP = 160


def new_axes() -> Any:
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # its first import announces a font cache
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    return FigureCanvasAgg(Figure(figsize=(10, 3), layout="constrained")).figure.subplots()


def render(axes: Any) -> np.ndarray:
    axes.figure.canvas.draw()
    return np.asarray(axes.figure.canvas.buffer_rgba())[..., :3]


def mask_picture(wave: np.ndarray, time_mask: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Draw a clip's spectrogram, with its masked frames shaded."""
    import librosa

    wave = np.nan_to_num(wave)  # librosa refuses other samples, and no picture may end a run
    spectrum = librosa.stft(wave, n_fft=min(_WINDOW, len(wave)), hop_length=_HOP)
    decibels = librosa.amplitude_to_db(np.abs(spectrum), ref=np.max)
    seconds = len(wave) / SAMPLE_RATE

    axes = new_axes()
    axes.imshow(decibels, origin="lower", aspect="auto", extent=(0, seconds, 0, SAMPLE_RATE / 2000), cmap="gray_r")
    edges = np.flatnonzero(np.diff(time_mask, prepend=False, append=False)) * geometry.hop / SAMPLE_RATE
    for start, end in edges.reshape(-1, 2):
        axes.axvspan(start, end, color="tab:orange", alpha=0.35, linewidth=0)
    share = time_mask.sum() / geometry.frames(len(wave))
    axes.set(xlabel="seconds", ylabel="kHz", title=f"Masked frames (orange): {share:.0%}", xlim=(0, seconds))
    return render(axes)
