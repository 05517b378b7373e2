"""fairseq's AdamW, with clipping and the skipping of an update decided on the device.

torch's own bakes the step count into the compiled program or, with `capturable`, gives NaN at a learning rate of 0.
"""

import copy
import math

import torch
from torch import Tensor

from speechpt.backend.base import Backend
from speechpt.checkpoint.format import Checkpoint, Moments
from speechpt.config.schema import OptimizerConfig
from speechpt.interop.pretrained import HEAD
from speechpt.train.task import Tensors
from speechpt.train.weights import Weights


class AdamW:
    """The moments exist from the start, so that the first update is the same program as every other."""

    def __init__(
        self,
        weights: Weights,
        config: OptimizerConfig,
        clip_norm: float,
        backend: Backend,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.config = config
        self.clip_norm = clip_norm
        self._backend = backend
        self._fused = backend.fused_optimizer
        self._sharded = weights.sharded
        self.parameters: dict[str, Tensor] = {name: x for name, x in weights.masters.items() if x.requires_grad}
        self._decayed = {name for name, x in self.parameters.items() if config.decay_vectors or x.ndim > 1}
        self.moments: Moments = {
            kind: {
                name: weights.like_master(name, checkpoint.moment(kind, name) if checkpoint else None)
                for name in self.parameters
            }
            for kind in ("exp_avg", "exp_avg_sq")
        }
        steps = checkpoint.progress.optimizer_steps if checkpoint else 0
        self._counter = {"steps": backend.upload(torch.tensor([steps], dtype=torch.int32))}

    @property
    def state(self) -> list[dict[str, Tensor]]:
        """The dictionaries of all the tensors that a step changes."""
        return [self.parameters, *self.moments.values(), self._counter]

    @property
    def steps(self) -> Tensor:
        """[1] int32, the updates that were applied."""
        return self._counter["steps"]

    def only(self, prefixes: tuple[str, ...]) -> "AdamW":
        """Return a view of this optimizer in which only the parameters with these prefixes move and decay."""
        part = copy.copy(self)
        part.parameters = {name: x for name, x in self.parameters.items() if name.startswith(prefixes)}
        part.moments = {kind: {name: x[name] for name in part.parameters} for kind, x in self.moments.items()}
        return part

    @torch.no_grad()
    def step(
        self,
        gradients: list[Tensor],
        lr: Tensor,
        sample_size: Tensor,
        wanted: Tensor,
        head_lr: Tensor | None = None,
        loss_scale: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Apply summed `gradients` over `sample_size`, if that is `wanted` and they are finite. It may overwrite them.

        Returns whether they were applied, and their norm before clipping.
        """
        scale = 1 / sample_size.clamp(min=1)
        if loss_scale is not None:
            scale = scale / loss_scale
        norm = self._norm(gradients) * scale
        if self.clip_norm > 0:
            scale = scale * (self.clip_norm / (norm + 1e-6)).clamp(max=1)
        applied = wanted & (norm < math.inf)
        first, second = (_bias_correction(beta, self._counter["steps"].float() + 1) for beta in self.config.adam_betas)
        named = dict(zip(self.parameters, gradients, strict=True))
        groups = [(named, lr)]
        if head_lr is not None:
            head = {name: x for name, x in named.items() if name.startswith(HEAD)}
            groups = [({name: x for name, x in named.items() if name not in head}, lr), (head, head_lr)]
        update = self._update_fused if self._fused else self._update
        for group, group_lr in groups:
            rate = applied.float() * group_lr
            if group:
                # fairseq adds epsilon before the bias correction and torch after it, so that goes into the rate.
                update(group, scale, applied, rate * second.sqrt() / first, decay=rate * self.config.weight_decay)
        self._counter["steps"].add_(applied.int())
        return applied, norm

    def _update(self, gradients: Tensors, scale: Tensor, applied: Tensor, step_size: Tensor, decay: Tensor) -> None:
        """Take Adam's step with elementwise operations. Unless `applied`, each leaves its tensor exactly as it was."""
        rate, square_rate = (applied.float() * (1 - beta) for beta in self.config.adam_betas)
        for name, summed in gradients.items():
            parameter = self.parameters[name]
            mean, square = self.moments["exp_avg"][name], self.moments["exp_avg_sq"][name]
            gradient = (summed * scale).masked_fill(~applied, 0)
            mean.add_((gradient - mean) * rate)
            square.add_((gradient * gradient - square) * square_rate)
            change = step_size * mean / (square.sqrt() + self.config.adam_eps)
            parameter.sub_(parameter * decay + change if name in self._decayed else change)

    def _update_fused(
        self, gradients: Tensors, scale: Tensor, applied: Tensor, step_size: Tensor, decay: Tensor
    ) -> None:
        """Take the same step with torch's fused kernel.

        `step_size` includes the bias correction, so a huge step count turns the kernel's own off. The decay is applied
        here, because the kernel would scale it by `step_size`.
        """
        parameters, (beta, square_beta) = [self.parameters[name] for name in gradients], self.config.adam_betas
        means, squares = ([moments[name] for name in gradients] for moments in self.moments.values())
        decayed = [self.parameters[name] for name in gradients if name in self._decayed]
        if decayed and self.config.weight_decay:
            torch._foreach_mul_(decayed, (1 - decay).reshape(()))
        torch._fused_adam_(
            parameters, [*gradients.values()], means, squares, [], [torch.full_like(scale, 1e9)] * len(parameters),
            lr=step_size.reshape(()), beta1=beta, beta2=square_beta, eps=self.config.adam_eps, weight_decay=0.0,
            amsgrad=False, maximize=False, grad_scale=1 / scale, found_inf=(~applied).float(),
        )  # fmt: skip

    def _norm(self, gradients: list[Tensor]) -> Tensor:
        squares = {name: self._squared_norm(x) for name, x in zip(self.parameters, gradients, strict=True)}
        if parts := [square for name, square in squares.items() if name in self._sharded]:
            self._backend.sum_over_ranks(parts)  # each rank has summed its own rows
        return torch.stack(list(squares.values())).sum().sqrt()

    def _squared_norm(self, x: Tensor) -> Tensor:
        return x.flatten() @ x.flatten() if self._fused else (x * x).sum()  # a TPU would round a dot product's inputs


def _bias_correction(beta: float, step: Tensor) -> Tensor:
    """Return 1 - beta ** step, without the cancellation of that form."""
    return -torch.expm1(step * math.log(max(beta, 1e-30)))
