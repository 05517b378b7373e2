"""The grouped convolutions over frames, for CPUs."""

import torch
import torch.nn.functional as F
from torch import Tensor

from speechpt.model.positions import FrameConvolution


class ConvolutionByGroup(FrameConvolution):
    """One convolution for each group. On XLA's CPU device, a grouped one and its gradients take 20 times as long."""

    def conv1d(self, x: Tensor, weight: Tensor) -> Tensor:
        pairs = zip(x.chunk(self.groups, dim=1), weight.to(x.dtype).chunk(self.groups), strict=True)
        return torch.cat([F.conv1d(inputs, filters) for inputs, filters in pairs], dim=1)


class Fp32FrameConvolution(FrameConvolution):
    """In fp32: on Xeons with AMX, torch 2.9's bf16 convolution is wrong for some shapes, such as groups of 8."""

    def conv1d(self, x: Tensor, weight: Tensor) -> Tensor:
        return F.conv1d(x.float(), weight, groups=self.groups).to(x.dtype)
