"""w2v-BERT's features: Kaldi's log-mel filter banks, standardised over each clip, and joined in pairs."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechpt.config.geometry import LOG_MEL, SAMPLE_RATE, Geometry
from speechpt.model.layers import positions

BANDS, WINDOW, HOP = LOG_MEL[0]
POINTS = 512  # of the Fourier transform
LOWEST_HZ = 20
PRE_EMPHASIS = 0.97
PCM_SCALE = 2**15
FLOOR = 2.0**-23  # of a band's power
VARIANCE_EPS = 1e-7


class LogMel(nn.Module):
    """It has no weights, and computes in fp32."""

    def __init__(self) -> None:
        super().__init__()
        self.geometry = Geometry.of(LOG_MEL)
        self.dtype = torch.float32  # of its output, and so of the whole encoder's activations
        self.fp32_product = Fp32Product()

    def forward(self, waveform: Tensor, lengths: Tensor) -> Tensor:
        """Return [R, T, 160] features for [R, N] samples, of which `lengths` [R] are real."""
        x = _windows(waveform * PCM_SCALE)
        x = x - x.mean(-1, keepdim=True)
        x = x - PRE_EMPHASIS * torch.cat([x[..., :1], x[..., :-1]], -1)
        spectrum = self.fp32_product(x, _fourier_basis(x))
        power = spectrum[..., : POINTS // 2] ** 2 + spectrum[..., POINTS // 2 :] ** 2
        bands = self.fp32_product(power, _mel_filters(x)).clamp(min=FLOOR).log()  # [R, windows, 80]

        real = (positions(bands.shape[1], lengths) * HOP + WINDOW <= lengths[:, None]).float()[..., None]
        count = real.sum(1, keepdim=True).clamp(min=2)
        bands = (bands - bands[:, :1]) * real  # so that a band which never changes is exactly 0
        centred = (bands - bands.sum(1, keepdim=True) / count) * real
        standard = centred * torch.rsqrt((centred * centred).sum(1, keepdim=True) / (count - 1) + VARIANCE_EPS)
        return standard[:, : bands.shape[1] // 2 * 2].reshape(bands.shape[0], -1, 2 * BANDS).to(self.dtype)


class Fp32Product(nn.Module):
    """A matmul whose inputs must not be rounded: a spectrum's quiet bins would drown in the loud ones' errors."""

    def forward(self, x: Tensor, matrix: Tensor) -> Tensor:
        return x @ matrix


def _windows(waveform: Tensor) -> Tensor:
    """Return [R, windows, 400]. Each is two and a half hops."""
    hops = (waveform.shape[1] - WINDOW) // HOP + 3
    x = F.pad(waveform, (0, HOP // 2))[:, : hops * HOP].reshape(waveform.shape[0], -1, HOP)
    return torch.cat([x[:, :-2], x[:, 1:-1], x[:, 2:, : HOP // 2]], -1)


def _fourier_basis(like: Tensor) -> Tensor:
    """Return [400, 512]: cosines and then sines, under Povey's window. No filter reads the bin at 8 kHz."""
    time = positions(WINDOW, like)[:, None]
    angles = time * positions(POINTS // 2, like) % POINTS * (2 * math.pi / POINTS)
    window = torch.sin(time * (math.pi / (WINDOW - 1))).abs() ** 1.7  # Hann's, to the power 0.85
    return window * torch.cat([angles.cos(), angles.sin()], 1)


def _mel_filters(like: Tensor) -> Tensor:
    """Return [256, 80] triangles, evenly spaced in mel = ln(1 + Hz / 700)."""
    lowest, highest = (math.log(1 + hertz / 700) for hertz in (LOWEST_HZ, SAMPLE_RATE / 2))
    mels = torch.log(1 + positions(POINTS // 2, like) * (SAMPLE_RATE / POINTS / 700))
    places = (mels[:, None] - lowest) * ((BANDS + 1) / (highest - lowest)) - 1
    return (1 - (places - positions(BANDS, like)).abs()).clamp(min=0)
