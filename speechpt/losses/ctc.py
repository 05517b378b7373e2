"""Connectionist temporal classification with static shapes. torch's own falls back to the CPU on XLA.

A row's L targets become S = 2L + 1 states: a blank before, between and after them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from speechpt.model.layers import EXCLUDED, one_hot, positions, split_mantissa

Tensors = tuple[Tensor, ...]
Step = Callable[[Tensors, Tensor], tuple[Tensors, Tensors]]
Scan = Callable[[Step, Tensors, Tensor], tuple[Tensors, Tensors]]


def frames_needed(targets: np.ndarray) -> int:
    """Return the fewest frames that can spell `targets`. Two equal symbols need a blank between them."""
    return len(targets) + int((targets[1:] == targets[:-1]).sum())


def ctc_losses(
    log_probs: Tensor, frames: Tensor, targets: Tensor, target_counts: Tensor, blank: int, scan: Scan | None
) -> Tensor:
    """Return [R] losses in nats, from [R, T, V] log-probabilities, [R, L] padded targets and the [R] counts of both.

    A row with no frames, or with too few for its targets, has loss 0 and gradient 0. `scan` is a device's loop inside
    a program, which carries a state along its input's first axis. Without one, torch's kernel does the work.
    """
    if scan:
        return _Ctc.apply(log_probs, frames, targets, target_counts, blank, scan)
    by_time = log_probs.transpose(0, 1)
    losses = F.ctc_loss(by_time, targets.long(), frames.clamp(min=1), target_counts, blank, "none", zero_infinity=True)
    return losses.masked_fill(frames == 0, 0)


class _Ctc(torch.autograd.Function):
    """The forward-backward algorithm. Autograd cannot pass through XLA's scan under SPMD, so it has its own gradient:

    d loss / d log_probs[t, v] = -(the probability that a path which spells the targets has symbol v at frame t)
    """

    @staticmethod
    def forward(
        ctx: Any, log_probs: Tensor, frames: Tensor, targets: Tensor, counts: Tensor, blank: int, scan: Scan
    ) -> Tensor:
        _, time, symbols = log_probs.shape
        padding = (positions(time, frames) >= frames[:, None])[..., None]  # [R, T, 1]
        states = F.pad(torch.stack([torch.full_like(targets, blank), targets], -1).flatten(1), (0, 1), value=blank)
        order, last = positions(states.shape[1], counts), 2 * counts[:, None]
        spelling = one_hot(states, symbols).to(log_probs.dtype)  # [R, S, V]
        # Each state's emissions are selected once, so the loop's work does not grow with the vocabulary. A TPU rounds
        # a matmul's inputs to bf16, so the remainder has a product of its own.
        parts = split_mantissa(log_probs.clamp(min=EXCLUDED))
        rounded, remainder = (torch.einsum("rtv,rsv->rts", part, spelling) for part in parts)
        # A padded frame is a certain blank, in which a finished path waits and no other gets further.
        certain_blank = _log(states == blank, log_probs)[:, None]
        emissions = torch.where(padding, certain_blank, rounded + remainder).transpose(0, 1)  # [T, R, S]

        # The backward recursion is the forward one with time and states reversed, so one loop runs both.
        both = torch.stack([states, states.flip(1)], 1)  # [R, 2, S]
        starts = torch.stack([(order == 0).expand_as(states), (order == last).flip(1)], 1)
        init = (_log(starts, log_probs), _log(both != _shifted(both, 2, blank), log_probs))
        (final, *_), (before, after) = scan(_step, init, torch.stack([emissions, emissions.flip(0, 2)], 2))

        total = torch.logsumexp(final[:, 0] + _log((order == last) | (order == last - 1), log_probs), -1)
        impossible = total < EXCLUDED / 2
        occupancy = torch.softmax(after[:, :, 0] + before[:, :, 1].flip(0, 2), -1)  # [T, R, S]
        shares = torch.einsum("trs,rsv->rtv", occupancy, spelling)
        ctx.save_for_backward(shares.masked_fill(padding | impossible[:, None, None], 0))
        return (-total).masked_fill(impossible, 0)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return -gradients[0][:, None, None] * ctx.saved_tensors[0], None, None, None, None, None


def _step(state: Tensors, emissions: Tensor) -> tuple[Tensors, Tensors]:
    """Advance one frame. Return each state's log-probability, before and after the frame's emission is added."""
    reached, may_skip = state  # [R, 2, S], as are the emissions
    ways = [reached, _shifted(reached, 1, EXCLUDED), _shifted(reached, 2, EXCLUDED) + may_skip]
    before = torch.logsumexp(torch.stack(ways), 0)
    after = before + emissions
    return (after, may_skip), (before, after)


def _shifted(x: Tensor, by: int, fill: float) -> Tensor:
    return F.pad(x, (by, 0), value=fill)[..., : x.shape[-1]]


def _log(allowed: Tensor, like: Tensor) -> Tensor:
    return (~allowed).to(like.dtype) * EXCLUDED
