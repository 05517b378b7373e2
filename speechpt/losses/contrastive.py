"""wav2vec 2.0's loss: the contrastive term, the diversity term and the feature penalty, as sums in nats."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from speechpt.config.schema import Config
from speechpt.data.batch import Batch
from speechpt.model.layers import EXCLUDED, one_hot, positions
from speechpt.model.encoder import Predictions

LOSSES = ("loss", "loss_0", "loss_1", "loss_2")
RATES = ("accuracy", "prob_perplexity", "code_perplexity")


class ContrastiveCriterion:
    def __init__(self, config: Config) -> None:
        self.infonce = config.criterion.infonce
        self.diversity_weight, self.penalty_weight = config.criterion.loss_weights
        self.logit_temp = config.model.logit_temp
        # The statistics and their shapes. Each is a sum, so that micro-batches, devices and updates add up.
        self.statistics: dict[str, tuple[int, ...]] = dict.fromkeys((*LOSSES, *RATES, "sample_size"), ())
        self.statistics["code_counts"] = (config.model.latent_groups, config.model.latent_vars)

    def __call__(self, predictions: Predictions, batch: Batch) -> dict[str, Tensor]:
        """The statistics. `loss` is the one to differentiate."""

        def per_micro_batch(x: Tensor) -> Tensor:
            """Sum [R, position, ...] to [U, ...]."""
            return x.reshape(*batch.lengths.shape, *x.shape[1:]).sum((1, 2))

        in_use = (positions(batch.slots.shape[-1], batch.slots) < batch.sample_size.reshape(-1, 1)).float()  # [R, M]
        sample_size = batch.sample_size.float().sum(1)  # [U]
        losses, correct = self._contrast(predictions, batch.negatives.flatten(0, 1).float())

        logits = predictions.code_logits
        real = predictions.real_candidates.float()[..., None, None]
        candidates = per_micro_batch(real).clamp(min=1)
        code_counts = per_micro_batch(one_hot(logits.argmax(-1).int(), logits.shape[-1]).float() * real)  # [U, G, V]
        prob_perplexity = perplexity(per_micro_batch(torch.softmax(logits, -1) * real) / candidates)
        diversity = 1 - prob_perplexity / math.prod(logits.shape[-2:])

        frames = predictions.real_frames.float()
        penalty = per_micro_batch(predictions.feature_power * frames) / per_micro_batch(frames).clamp(min=1)

        terms = {
            "loss_0": (losses * in_use).sum(),
            "loss_1": self.diversity_weight * (diversity * sample_size).sum(),
            "loss_2": self.penalty_weight * (penalty * sample_size).sum(),
        }
        return terms | {
            "loss": terms["loss_0"] + terms["loss_1"] + terms["loss_2"],
            "accuracy": (correct.float() * in_use).sum(),
            "prob_perplexity": (prob_perplexity * sample_size).sum(),
            "code_perplexity": (perplexity(code_counts / candidates) * sample_size).sum(),
            "sample_size": sample_size.sum(),
            "code_counts": code_counts.sum(0),
        }

    @staticmethod
    def report(sums: dict[str, Tensor]) -> dict[str, float]:
        """Summed statistics as log values: losses in bits per masked frame."""
        size = float(sums["sample_size"]) or math.nan
        losses = {name: float(sums[name]) / size / math.log(2) for name in LOSSES}
        return losses | {name: float(sums[name]) / size for name in RATES}

    def _contrast(self, predictions: Predictions, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Each slot's loss, and whether its target came first: both [R, M]. `counts` is [R, M, K]."""
        logits = cosines(predictions.context, predictions.candidates) / self.logit_temp  # [R, M, K]
        target = (logits * predictions.is_target.float()).sum(-1)
        drawn, twin = counts > 0, has_targets_codes(predictions)
        counts = counts.masked_fill(twin, 0)
        absent = counts == 0
        negatives = logits.masked_fill(absent, EXCLUDED)
        highest = negatives.detach().amax(-1)

        if self.infonce:
            peak = torch.maximum(target.detach(), highest)
            total = torch.exp(target - peak) + (counts * torch.exp(negatives - peak[..., None])).sum(-1)
            losses = torch.log(total) + peak - target
        else:
            losses = F.softplus(-target) + (counts * F.softplus(logits)).sum(-1)

        # As in fairseq, a target is not correct if it is also the lowest. A twin counts as lower than any target.
        lower = drawn & (twin | (logits < target[..., None]))
        return losses, (target >= highest) & lower.any(-1)


def cosines(context: Tensor, candidates: Tensor) -> Tensor:
    """All pairs of a row in one matmul, so that no [negatives, R, M, final_dim] tensor exists."""

    def unit(x: Tensor) -> Tensor:
        return x * torch.rsqrt((x * x).sum(-1, keepdim=True).clamp(min=1e-16))

    return torch.einsum("rmd,rkd->rmk", unit(context), unit(candidates))


def has_targets_codes(predictions: Predictions) -> Tensor:
    """[R, M, K] bool: the candidate is quantized to the same entries as the slot's target."""
    codes = predictions.codes.transpose(1, 2)[:, :, None]  # [R, G, 1, K]
    targets = (codes * predictions.is_target[:, None].int()).amax(-1, keepdim=True)  # [R, G, M, 1]
    return (codes == targets).all(1)


def perplexity(shares: Tensor) -> Tensor:
    """From [U, G, V] shares of use to [U] perplexities, added over the groups."""
    return torch.exp(-(shares * torch.log(shares + 1e-7)).sum(-1)).sum(-1)
