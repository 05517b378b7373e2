"""The fast forms that XLA's devices use, with the two that need torch_xla itself."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch_xla.core.xla_model as xm
from torch import Tensor, nn
from torch_xla.experimental.scan import scan

from speechpt.kernels import Kernels
from speechpt.kernels.channels_last import MatmulEncoder, PiecewiseEncoder
from speechpt.kernels.conformer import ShiftedDepthwise, ShiftedDistanceKeys, SplitProduct
from speechpt.kernels.ctc import ScanCtc
from speechpt.kernels.frame_convolution import ConvolutionByGroup
from speechpt.kernels.norm import WrittenOutLayerNorm
from speechpt.kernels.relative_positions import ShiftedRelativePositions
from speechpt.kernels.time_last_attention import TimeLastAttention
from speechpt.losses.ctc import CtcLoss
from speechpt.model.attention import Attention
from speechpt.model.attention_bias import Bias, RelativePositions
from speechpt.model.conformer import CausalDepthwise, Conformer
from speechpt.model.feature_encoder import FeatureEncoder
from speechpt.model.layers import LayerNorm
from speechpt.model.log_mel import Fp32Product
from speechpt.model.noise import Noise
from speechpt.model.positions import FrameConvolution
from speechpt.model.relative_attention import DistanceKeys
from speechpt.model.transformer import Transformer


class _Ctc(ScanCtc):
    scan = scan


class _Transformer(Transformer):
    def recomputed(self, layer: nn.Module, x: Tensor, real: Tensor, noise: Noise | None, bias: Bias | None) -> Tensor:
        trained = (used for used in (*layer.parameters(), *(bias or ())) if used.requires_grad)
        return _Recomputed.apply(partial(layer, real=real, noise=noise, bias=bias), x, *trained)


class _Conformer(_Transformer, Conformer):
    pass


class _Recomputed(torch.autograd.Function):
    """Activation checkpointing. torch_xla's works only with `backward()`; torch's lacks the optimization barrier."""

    @staticmethod
    def forward(ctx: Any, function: Callable[[Tensor], Tensor], x: Tensor, *parameters: Tensor) -> Tensor:
        ctx.function, ctx.x, ctx.parameters = function, x, parameters
        return function(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, gradient = ctx.x.detach().clone(), gradients[0].clone()
        xm.optimization_barrier_([x, gradient])  # or the compiler would keep the first results instead
        with torch.enable_grad():
            return None, *torch.autograd.grad(ctx.function(x.requires_grad_()), [x, *ctx.parameters], gradient)


TPU_KERNELS: Kernels = {
    FeatureEncoder: PiecewiseEncoder,
    Attention: TimeLastAttention,
    LayerNorm: WrittenOutLayerNorm,
    RelativePositions: ShiftedRelativePositions,
    Transformer: _Transformer,
    CtcLoss: _Ctc,
    Conformer: _Conformer,
    DistanceKeys: ShiftedDistanceKeys,
    CausalDepthwise: ShiftedDepthwise,
    Fp32Product: SplitProduct,
}
# A TPU's convolutions are slow on XLA's CPU device.
REHEARSAL_KERNELS: Kernels = {**TPU_KERNELS, FeatureEncoder: MatmulEncoder, FrameConvolution: ConvolutionByGroup}
