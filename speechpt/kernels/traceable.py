"""Forms for an ONNX export. They take rows without padding, in operations that every runtime has and runs fast."""

import torch
import torch.nn.functional as F
from torch import Tensor

from speechpt.kernels import Kernels
from speechpt.model.attention import Attention
from speechpt.model.attention_bias import Bias
from speechpt.model.feature_encoder import FeatureEncoder, GroupNorm
from speechpt.model.layers import NORM_EPS
from speechpt.model.noise import Noise


class WholeRowEncoder(FeatureEncoder):
    def forward(self, waveform: Tensor, lengths: Tensor) -> Tensor:
        x = waveform[:, None]  # [R, channels, time]
        for block in self.blocks:
            x = block.conv(x)
            if isinstance(block.norm, GroupNorm):
                x = F.instance_norm(x, weight=block.norm.weight, bias=block.norm.bias, eps=NORM_EPS)
            elif isinstance(block.norm, torch.nn.LayerNorm):
                x = block.norm(x.transpose(1, 2)).transpose(1, 2)
            x = F.gelu(x)
        return x.transpose(1, 2)


class WholeRowAttention(Attention):
    def forward(self, x: Tensor, real: Tensor, noise: Noise | None = None, bias: Bias | None = None) -> Tensor:
        width = self.query.out_features
        shape = x.shape[0], -1, self.heads, width // self.heads
        query, key, value = (linear(x).reshape(shape) for linear in (self.query, self.key, self.value))
        scores = (query.transpose(1, 2) * shape[-1] ** -0.5) @ key.permute(0, 2, 3, 1)  # [R, H, query, key]
        if bias is not None:
            scores = scores + (self.gain(x, bias) * bias.table).transpose(2, 3)
        attended = torch.softmax(scores, -1) @ value.transpose(1, 2)
        return self.output(attended.transpose(1, 2).reshape(x.shape[0], -1, width))


KERNELS: Kernels = {FeatureEncoder: WholeRowEncoder, Attention: WholeRowAttention}
