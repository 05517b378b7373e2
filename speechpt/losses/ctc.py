"""Connectionist temporal classification."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn


def frames_needed(targets: np.ndarray) -> int:
    """Return the fewest frames that can spell `targets`. Two equal symbols need a blank between them."""
    return len(targets) + int((targets[1:] == targets[:-1]).sum())


def ctc_losses(log_probs: Tensor, frames: Tensor, targets: Tensor, target_counts: Tensor, blank: int) -> Tensor:
    """Return [R] losses in nats, from [R, T, V] log-probabilities, [R, L] padded targets and the [R] counts of both.

        loss = -log(the summed probability of the paths that spell the targets, once repeats and blanks are removed)

    A row with no frames, or with too few for its targets, has loss 0 and gradient 0.
    """
    by_time = log_probs.transpose(0, 1)
    losses = F.ctc_loss(by_time, targets.long(), frames.clamp(min=1), target_counts, blank, "none", zero_infinity=True)
    return losses.masked_fill(frames == 0, 0)


class CtcLoss(nn.Module):
    """`ctc_losses` as a part of a model, so that a kernel can take its place."""

    def forward(self, log_probs: Tensor, frames: Tensor, targets: Tensor, target_counts: Tensor, blank: int) -> Tensor:
        return ctc_losses(log_probs, frames, targets, target_counts, blank)
