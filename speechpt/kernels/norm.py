"""LayerNorm from elementary operations. Under SPMD, torch's kernel all-gathers the whole activation on every device."""

import torch
from torch import Tensor

from speechpt.model.layers import LayerNorm


class WrittenOutLayerNorm(LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        centred = wide - wide.mean(-1, keepdim=True)
        y = centred * torch.rsqrt((centred * centred).mean(-1, keepdim=True) + self.eps)
        return (y * self.weight + self.bias if self.elementwise_affine else y).to(x.dtype)
