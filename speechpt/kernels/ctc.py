"""CTC inside a compiled program. torch's own kernel falls back to the CPU on XLA, and stops `torch.compile`.

A row's L targets become S = 2L + 1 states: a blank before, between and after them.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from speechpt.kernels.folded_norm import split_mantissa
from speechpt.losses.ctc import CtcLoss
from speechpt.model.layers import EXCLUDED, one_hot, positions

Tensors = tuple[Tensor, ...]
Step = Callable[[Tensors, Tensor], tuple[Tensors, Tensors]]
Scan = Callable[[Step, Tensors, Tensor], tuple[Tensors, Tensors]]


class OpaqueCtc(CtcLoss):
    """torch's kernel as one operation with static shapes, which `torch.compile` calls without looking inside."""

    def forward(self, log_probs: Tensor, frames: Tensor, targets: Tensor, target_counts: Tensor, blank: int) -> Tensor:
        if not torch.compiler.is_compiling():
            return super().forward(log_probs, frames, targets, target_counts, blank)
        losses, gradient = _losses_and_gradient(log_probs.detach(), frames, targets, target_counts, blank)
        change = (log_probs - log_probs.detach()) * gradient  # zero, with that gradient
        return losses + change.sum((1, 2))


# It reads the lengths on the host, so a CUDA graph cannot hold it.
@torch.library.custom_op("speechpt::ctc", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])  # type: ignore[call-overload]
def _losses_and_gradient(
    log_probs: Tensor, frames: Tensor, targets: Tensor, counts: Tensor, blank: int
) -> tuple[Tensor, Tensor]:
    rows = log_probs.transpose(0, 1), targets.long(), frames.clamp(min=1).tolist(), counts.tolist()
    losses, forward = torch.ops.aten._ctc_loss(*rows, blank, True)
    gradient = torch.ops.aten._ctc_loss_backward((frames > 0).float(), *rows, losses, forward, blank, True)
    return losses.masked_fill((frames == 0) | losses.isposinf(), 0), gradient.transpose(0, 1).contiguous()


@_losses_and_gradient.register_fake
def _shapes(log_probs: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return log_probs.new_empty(len(log_probs)), log_probs.new_empty(log_probs.shape)


class ScanCtc(CtcLoss):
    """CTC from elementary operations. A subclass gives `scan`, the device's loop inside a program."""

    scan: ClassVar[Scan]  # carries a state along its input's first axis

    def forward(self, log_probs: Tensor, frames: Tensor, targets: Tensor, target_counts: Tensor, blank: int) -> Tensor:
        return _Ctc.apply(log_probs, frames, targets, target_counts, blank, type(self).scan)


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
