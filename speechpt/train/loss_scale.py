"""fp16's loss scale, which keeps small gradients from rounding to zero. It changes on the device, with no host read."""

import torch
from torch import Tensor

from speechpt.backend.base import Backend

FIRST = 4.0  # the loss is a sum over frames, so its gradients are large already
LEAST = 2.0**-14
MOST = 2.0**16
WINDOW = 1000  # applied updates between two doublings


class LossScale:
    """An update whose gradient overflows is skipped, and halves the scale. Every `WINDOW` updates, it doubles."""

    def __init__(self, backend: Backend, stored: float) -> None:
        self.state = {"scale": backend.upload(torch.tensor(stored or FIRST))}

    @property
    def value(self) -> Tensor:
        return self.state["scale"]

    def adjust(self, applied: Tensor, loss_was_finite: Tensor, steps: Tensor) -> Tensor:
        """Return whether the update was skipped for an overflow that a lower scale may cure."""
        overflow = loss_was_finite & ~applied & (self.value > LEAST)
        grows = applied & (steps.reshape(()) % WINDOW == 0) & (self.value < MOST)
        self.value.mul_(1 + grows.float() - 0.5 * overflow.float())
        return overflow
