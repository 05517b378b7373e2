"""The grouped convolutions over frames, for CPUs."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from speechpt.kernels.onednn import linear
from speechpt.model.positions import FrameConvolution

LEAST_TAPS, LEAST_FRAMES = 64, 256  # for which transforming the weights pays


class ConvolutionByGroup(FrameConvolution):
    """One convolution for each group. On XLA's CPU device, a grouped one and its gradients take 20 times as long."""

    def conv1d(self, x: Tensor, weight: Tensor) -> Tensor:
        pairs = zip(x.chunk(self.groups, dim=1), weight.to(x.dtype).chunk(self.groups), strict=True)
        return torch.cat([F.conv1d(inputs, filters) for inputs, filters in pairs], dim=1)


class Fp32FrameConvolution(FrameConvolution):
    """In fp32: on Xeons with AMX, torch 2.9's bf16 convolution is wrong for some shapes, such as groups of 8."""

    def conv1d(self, x: Tensor, weight: Tensor) -> Tensor:
        return F.conv1d(x.float(), weight, groups=self.groups).to(x.dtype)


class FourierFrameConvolution(Fp32FrameConvolution):
    """A long kernel as a product of spectra, by overlap-save. For 128 taps, that is under a third of the arithmetic.

    The transforms are matmuls, which need no transposing and are faster than an FFT at this size.
    """

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        rows, frames, _ = x.shape
        taps = weight.shape[-1]
        if taps < LEAST_TAPS or taps % 2 or rows * frames < LEAST_FRAMES:
            return super().forward(x, weight, bias)
        hop = taps // 2  # a block of 3 * hop frames gives `hop` outputs
        blocks = math.ceil(frames / hop)
        forward, inverse = _fourier_matrices(3 * hop, hop)
        padded = F.pad(x.float(), (0, 0, hop, (blocks + 1) * hop - frames))
        thirds = padded.unflatten(1, (blocks + 2, hop)).permute(2, 0, 1, 3)
        windows = torch.cat([thirds[:, :, first : first + blocks] for first in range(3)])  # [3 * hop, R, blocks, in]

        # f: frequencies. p: the real and the imaginary part. n: all rows' blocks. g: groups.
        spectra = linear(forward.flatten(0, 1), windows.flatten(1).T).view(
            len(forward), 2 * rows * blocks, self.groups, -1
        )
        spectra = spectra.transpose(1, 2).contiguous()  # [f, g, p * n, in / g]
        filters = weight.unflatten(0, (self.groups, -1)).transpose(1, 2).reshape(-1, taps)
        by_real, by_imaginary = (
            spectra @ linear(part[:, :taps], filters).view(*spectra.shape[:2], weight.shape[1], -1)
            for part in forward.unbind(1)
        )
        (a, b), (c, d) = by_real.chunk(2, 2), by_imaginary.chunk(2, 2)
        product = torch.stack([(a + d).transpose(1, 2), (b - c).transpose(1, 2)], 1)  # with the weights' conjugate
        y = linear(inverse, product.reshape(2 * len(forward), -1).T).view(hop, rows, blocks, -1)
        return (y.permute(1, 2, 0, 3).flatten(1, 2)[:, :frames] + bias).to(x.dtype)


def _fourier_matrices(size: int, kept: int) -> tuple[Tensor, Tensor]:
    """Return the real DFT as [frequencies, 2, size], and the first rows of its inverse as [kept, frequencies * 2]."""
    frequencies = size // 2 + 1
    forward = torch.view_as_real(torch.fft.rfft(torch.eye(size))).permute(1, 2, 0)
    units = torch.view_as_complex(torch.eye(2 * frequencies).view(-1, frequencies, 2))
    return forward.contiguous(), torch.fft.irfft(units, size).T[:kept]
