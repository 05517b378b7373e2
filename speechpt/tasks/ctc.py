"""Fine-tuning's loss: CTC, summed over clips in nats."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from speechpt.losses.ctc import Scan, ctc_loss
from speechpt.data.batch import CtcBatch
from speechpt.model.ctc import Emissions


class CtcCriterion:
    def __init__(self, blank: int, scan: Scan | None) -> None:
        self.blank, self.scan = blank, scan
        self.statistics: dict[str, tuple[int, ...]] = dict.fromkeys(("loss", "sample_size", "frames", "blanks"), ())

    def __call__(self, emissions: Emissions, batch: CtcBatch) -> dict[str, Tensor]:
        """The statistics. `loss` is the one to differentiate, and the sample size counts clips."""
        logits, real = emissions
        frames = real.sum(1).int()
        losses = self._losses(
            torch.log_softmax(logits, -1), frames, batch.targets.flatten(0, 1), batch.target_counts.flatten()
        )
        return {
            "loss": losses.sum(),
            "sample_size": (batch.clips > 0).float().sum(),
            "frames": frames.float().sum(),
            "blanks": ((logits.argmax(-1) == self.blank) & real).float().sum(),
        }

    @staticmethod
    def report(sums: dict[str, Tensor]) -> dict[str, float]:
        """Summed statistics as log values: the loss in bits per clip."""
        return {
            "loss": float(sums["loss"]) / (float(sums["sample_size"]) or math.nan) / math.log(2),
            "blank_share": float(sums["blanks"]) / (float(sums["frames"]) or math.nan),
        }

    def _losses(self, log_probs: Tensor, frames: Tensor, targets: Tensor, counts: Tensor) -> Tensor:
        if self.scan:
            return ctc_loss(log_probs, frames, targets, counts, self.blank, self.scan)
        by_time, at_least_one = log_probs.transpose(0, 1), frames.clamp(min=1)
        losses = F.ctc_loss(by_time, targets.long(), at_least_one, counts, self.blank, "none", zero_infinity=True)
        return losses.masked_fill(frames == 0, 0)
