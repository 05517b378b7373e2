"""A CPU. Its matmuls are the bound, so its kernels do fewer of them."""

import os

import torch

from speechpt.backend import cuda
from speechpt.backend.native import PLAIN, NativeBackend
from speechpt.config.schema import CommonConfig
from speechpt.kernels import Kernels, onednn, packed_conformer
from speechpt.kernels.channels_last import MatmulEncoder
from speechpt.kernels.frame_convolution import FourierFrameConvolution, Fp32FrameConvolution
from speechpt.kernels.packed import PackedTransformer
from speechpt.kernels.packed_attention import PackedAttention
from speechpt.kernels.relative_positions import ShiftedRelativePositions
from speechpt.kernels.unpadded_encoder import UnpaddedEncoder
from speechpt.model.attention import Attention
from speechpt.model.attention_bias import RelativePositions
from speechpt.model.feature_encoder import FeatureEncoder
from speechpt.model.layers import BertLinear, Linear
from speechpt.model.positions import FrameConvolution
from speechpt.model.transformer import Transformer

KERNELS: Kernels = {
    FeatureEncoder: UnpaddedEncoder,
    Transformer: PackedTransformer,
    Attention: PackedAttention,
    FrameConvolution: FourierFrameConvolution,
    Linear: onednn.OneDnnLinear,
    BertLinear: onednn.OneDnnBertLinear,
    RelativePositions: ShiftedRelativePositions,
    **packed_conformer.KERNELS,
}
# The forms above read the lengths, so a compiled step has these. It is slower, and no run chooses it by itself.
COMPILED: Kernels = {**PLAIN, FeatureEncoder: MatmulEncoder, RelativePositions: ShiftedRelativePositions}
BF16_WIDTH = 512  # a narrower model's matmuls are too small to gain from bf16


class CpuBackend(NativeBackend):
    name = "CPU"

    def __init__(self) -> None:
        super().__init__(torch.device("cpu"), "gloo")
        self.fast_precision = "bf16" if onednn.HAS_BF16 else "fp32"

    def precision(self, wanted: str, width: int) -> str:
        return "fp32" if wanted == "auto" and width < BF16_WIDTH else super().precision(wanted, width)

    def kernels(self, common: CommonConfig) -> Kernels:
        tables, own = {"plain": PLAIN, "gpu": cuda.KERNELS}, COMPILED if common.compile else KERNELS
        return {FrameConvolution: Fp32FrameConvolution, **tables.get(common.kernels, own)}

    def freeze(self, matrix: BertLinear, dtype: torch.dtype) -> None:
        super().freeze(matrix, dtype)
        if dtype == torch.float32:  # oneDNN reads a matrix faster by columns
            matrix.weight.data = matrix.weight.data.T.contiguous().T

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed % 2**32)

    def capacity(self) -> int | None:
        if not hasattr(os, "sysconf"):
            return None
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // self.share.processes_here
