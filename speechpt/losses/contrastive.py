"""wav2vec 2.0's contrastive loss, and the perplexity of a codebook's use.

M counts the slots for masked frames, K the candidates, G the codebook's groups, and V a group's entries.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from speechpt.model.layers import EXCLUDED


def contrastive_loss(
    logits: Tensor, is_target: Tensor, counts: Tensor, codes: Tensor, infonce: bool
) -> tuple[Tensor, Tensor]:
    """Return each slot's loss in nats, and whether its target scored highest. Both are [R, M].

        loss = -log(exp(target) / (exp(target) + sum over the drawn negatives of exp(negative)))

    `logits`, `is_target` and `counts` are [R, M, K]. `counts` says how often each candidate was drawn as a negative,
    which replaces a gather. `codes` is [R, K, G]: a negative with the target's codes, its twin, is left out.
    Without `infonce`, the loss is the binary cross-entropy of the same logits.
    """
    target = (logits * is_target.float()).sum(-1)
    drawn = counts > 0
    twin = has_targets_codes(codes, is_target)
    counts = counts.masked_fill(twin, 0)
    negatives = logits.masked_fill(counts == 0, EXCLUDED)
    highest = negatives.detach().amax(-1)

    if infonce:
        peak = torch.maximum(target.detach(), highest)
        total = torch.exp(target - peak) + (counts * torch.exp(negatives - peak[..., None])).sum(-1)
        losses = torch.log(total) + peak - target
    else:
        losses = F.softplus(-target) + (counts * F.softplus(logits)).sum(-1)

    # As in fairseq, a target is not correct if it is also the lowest. A twin counts as lower than any target.
    lower = drawn & (twin | (logits < target[..., None]))
    return losses, (target >= highest) & lower.any(-1)


def cosines(context: Tensor, candidates: Tensor) -> Tensor:
    """Return the [R, M, K] cosines of all pairs in a row. One matmul needs no [negatives, R, M, width] tensor."""

    def unit(x: Tensor) -> Tensor:
        return x * torch.rsqrt((x * x).sum(-1, keepdim=True).clamp(min=1e-16))

    return torch.einsum("rmd,rkd->rmk", unit(context), unit(candidates))


def has_targets_codes(codes: Tensor, is_target: Tensor) -> Tensor:
    """Return [R, M, K] bool: whether the candidate is quantized to the same entries as the slot's target."""
    codes = codes.transpose(1, 2)[:, :, None]  # [R, G, 1, K]
    targets = (codes * is_target[:, None].int()).amax(-1, keepdim=True)  # [R, G, M, 1]
    return (codes == targets).all(1)


def perplexity(shares: Tensor) -> Tensor:
    """Turn [U, G, V] shares of use into [U] perplexities, added over the groups."""
    return torch.exp(-(shares * torch.log(shares + 1e-7)).sum(-1)).sum(-1)
