"""The effective rank of an encoder's output: how many of its dimensions are in use. It needs no labels.

With s the singular values of the matrix of all validation frames, [frames, width], and p = s / sum(s):

    effective rank = exp(-sum(p * log(p)))

It runs from 1, when all frames lie on one line, to the width. The device sums the frames' Gram matrix, [width, width],
whose eigenvalues are the squares of s.
"""

import math

import torch
from torch import Tensor

from speechpt.train.task import Tensors, Values

GRAM = "output_gram"


def rank_shapes(width: int) -> dict[str, tuple[int, ...]]:
    """Return the entry for `Task.validation_statistics`."""
    return {GRAM: (width, width)}


def rank_statistics(output: Tensor, real: Tensor) -> Tensors:
    """On the device: return the sum over the frames of `output` [R, T, D] that `real` [R, T] marks."""
    frames = output.float().masked_fill(~real[..., None], 0).flatten(0, 1)
    return {GRAM: frames.T @ frames}


def rank_report(sums: Tensors) -> Values:
    """Return `effective_rank` for a validation's sums, and nothing for those of training."""
    return {"effective_rank": effective_rank(sums[GRAM])} if GRAM in sums else {}


def effective_rank(gram: Tensor) -> float:
    """Return NaN if there were no frames, or if one was not finite."""
    if not gram.isfinite().all() or not gram.any():
        return math.nan
    eigenvalues = torch.linalg.eigvalsh(gram.double())
    # The square root would turn the rounding error of an fp32 sum into a share for each unused dimension.
    # Only that error makes an eigenvalue negative, so the lowest shows its size.
    rounding = torch.maximum(torch.finfo(torch.float32).eps * eigenvalues.max(), -eigenvalues.min())
    singular_values = (eigenvalues - rounding).clamp(min=0).sqrt()
    return math.exp(torch.special.entr(singular_values / singular_values.sum()).sum())
