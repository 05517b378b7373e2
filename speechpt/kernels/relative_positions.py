"""WavLM's table of biases without a gather, which is slow on a TPU and has a slow gradient everywhere."""

import torch
from torch import Tensor

from speechpt.model.attention_bias import Bias, RelativePositions
from speechpt.model.layers import one_hot, positions


class ShiftedRelativePositions(RelativePositions):
    """Looks up each of the 2T offsets once, and makes each row of the table by shifting the one before."""

    def set_up(self) -> None:
        """Find where each shared bucket begins, on the host: a device's logarithm could round into the next one."""
        far = torch.arange(self.exact, self.max_distance + 1, dtype=torch.float32, device="cpu")
        buckets = self.bucket_of(far)
        self.first_distances = [float(far[buckets >= x][0]) for x in range(self.exact + 1, self.half_buckets)]

    def forward(self, frames: Tensor) -> Bias:
        time = frames.shape[1]
        offsets = (time - 1) - positions(2 * time, frames)  # key - query
        distances = offsets.abs()
        buckets = distances.clamp(max=self.exact) + (offsets > 0) * self.half_buckets
        for first in self.first_distances:
            buckets = buckets + (distances >= first)
        by_offset = (one_hot(buckets, len(self.weight))[..., None] * self.weight).sum(1).T  # [H, 2T]
        # Laying copies end to end, in rows that are one shorter, shifts each row by one.
        rows = by_offset.repeat(1, time)[:, : time * (2 * time - 1)].unflatten(1, (time, -1))
        return Bias(frames.new_ones(1, 1, 1, 1), rows[None, :, :, time - 1 :])
