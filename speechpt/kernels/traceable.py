"""Forms for an ONNX export. They take rows without padding, in operations that every runtime has and runs fast."""

from collections.abc import Iterable
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechpt.kernels import Kernels
from speechpt.kernels.folded_norm import group_norm_weights
from speechpt.model.attention import Attention
from speechpt.model.attention_bias import Bias
from speechpt.model.conformer import Pointwise
from speechpt.model.feature_encoder import Block, FeatureEncoder, GroupNorm
from speechpt.model.layers import NORM_EPS, BertLinear, LayerNorm
from speechpt.model.log_mel import Fp32Product
from speechpt.model.noise import Noise
from speechpt.model.positions import PositionalConv, normed_weight
from speechpt.model.relative_attention import RelativeAttention

EXACT_BLOCKS = 2  # the first convolutions, which lose words when they are rounded to 8 bits


class WholeRowEncoder(FeatureEncoder):
    def forward(self, waveform: Tensor, lengths: Tensor) -> Tensor:
        return _convolved(waveform, self.blocks)


def _convolved(waveform: Tensor, blocks: Iterable[Block]) -> Tensor:
    x = waveform[:, None]  # [R, channels, time]
    for block in blocks:
        x = block.conv(x)
        if isinstance(block.norm, GroupNorm):
            x = F.instance_norm(x, weight=block.norm.weight, bias=block.norm.bias, eps=NORM_EPS)
        elif isinstance(block.norm, LayerNorm):
            x = block.norm(x.transpose(1, 2)).transpose(1, 2)
        x = F.gelu(x)
    return x.transpose(1, 2)


class FoldedPositionalConv(PositionalConv):
    def set_up(self) -> None:
        if self.weight_norm:
            self.weight_norm, self.weight = False, nn.Parameter(normed_weight(self.gain, self.direction), False)
            del self.gain, self.direction


class WholeRowAttention(Attention):
    def forward(self, x: Tensor, real: Tensor, noise: Noise | None = None, bias: Bias | None = None) -> Tensor:
        width = self.query.out_features
        shape = x.shape[0], -1, self.heads, width // self.heads
        query, key, value = (linear(x).reshape(shape) for linear in (self.query, self.key, self.value))
        scores = (query.transpose(1, 2) * shape[-1] ** -0.5) @ key.permute(0, 2, 3, 1)  # [R, H, query, key]
        if bias is not None:
            scores = scores + (self.gain(x, bias) * bias.table).transpose(2, 3)
        if isinstance(self, RelativeAttention):
            scores = scores + self.distances(query.transpose(1, 2) * self.scale)
        attended = torch.softmax(scores, -1) @ value.transpose(1, 2)
        return self.output(attended.transpose(1, 2).reshape(x.shape[0], -1, width))


class WholeRowRelativeAttention(WholeRowAttention, RelativeAttention):
    pass


class MatrixPointwise(Pointwise):
    def set_up(self) -> None:
        self.weight = nn.Parameter(self.weight.squeeze(-1), False)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight.t()


class LevelledPointwise(Pointwise):
    def forward(self, x: Tensor) -> Tensor:
        return _levelled_product(x, self.weight)


class LevelledLinear(BertLinear):
    def forward(self, x: Tensor) -> Tensor:
        return _levelled_product(x, self.weight) + self.bias


class LevelledEncoder(FeatureEncoder):
    """Its convolutions are matmuls, which alone are fast in 8 bits."""

    def set_up(self) -> None:
        self.fp32_product = Fp32Product()

    def forward(self, waveform: Tensor, lengths: Tensor) -> Tensor:
        exact = self.blocks[:EXACT_BLOCKS]
        is_like_base = isinstance(exact[0].norm, GroupNorm) and [x.layer[1:] for x in exact[1:]] == [(3, 2)]
        x = self._first_two(waveform) if is_like_base else _convolved(waveform, exact)
        for block in self.blocks[EXACT_BLOCKS:]:
            weight = block.conv.weight.transpose(1, 2).reshape(block.layer.channels, -1)
            x = _finished(_levelled_product(_windows(x, block), weight), block)
        return x

    def _first_two(self, waveform: Tensor) -> Tensor:
        """Fold the norm into the first convolution. The second takes Winograd's five products for two outputs."""
        first, second = self.blocks[:2]
        windows = _windows(waveform[..., None], first)
        centred, steps = windows - windows.mean(1, keepdim=True), windows.shape[1]
        covariance = centred.transpose(1, 2) @ centred / steps
        folded = group_norm_weights(covariance, first.conv, cast(GroupNorm, first.norm)).transpose(1, 2)
        inputs = F.pad(torch.cat([centred, torch.ones_like(centred[..., :1])], -1), (0, 0, 0, 4))
        outputs = (steps - 1) // 2
        end = (outputs + 1) // 2 * 4
        edges = F.gelu(inputs[:, : end + 1 : 4] @ folded)
        left, middle, right = (F.gelu(inputs[:, phase:end:4] @ folded) for phase in (1, 2, 3))
        product, (w0, w1, w2) = self.fp32_product, (second.conv.weight[..., tap].t() for tap in range(3))
        shared = product(middle, w0 + w2)
        even = product(edges[:, :-1] - middle, w0) + product(left, w1) + shared
        odd = product(edges[:, 1:] - middle, w2) + product(right, w1) + shared
        x = torch.cat([even, odd], -1).reshape(even.shape[0], -1, second.layer.channels)
        return _finished(x[:, :outputs], second)


def _windows(x: Tensor, block: Block) -> Tensor:
    """Turn [R, time, in] into what the block's kernel covers at each step, as [R, time / stride, kernel * in]."""
    _, kernel, stride = block.layer
    return torch.cat([x[:, tap : tap + 1 - kernel or None : stride] for tap in range(kernel)], -1)


def _finished(x: Tensor, block: Block) -> Tensor:
    return F.gelu(block.norm(x if block.conv.bias is None else x + block.conv.bias))


def _levelled_product(x: Tensor, weight: Tensor) -> Tensor:
    """Return x @ weight.T, from frames at full scale. A runtime rounds all frames alike, and drowns quiet ones."""
    level = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True)) + 1e-12
    return (x * level.reciprocal()) @ weight.t() * level


KERNELS: Kernels = {
    FeatureEncoder: WholeRowEncoder,
    PositionalConv: FoldedPositionalConv,
    Attention: WholeRowAttention,
    RelativeAttention: WholeRowRelativeAttention,
    Pointwise: MatrixPointwise,
}
# To swap in after those:
FOR_8_BITS: Kernels = {WholeRowEncoder: LevelledEncoder, BertLinear: LevelledLinear, MatrixPointwise: LevelledPointwise}
