"""Compare one update on the devices with the same micro-batches on the CPU, in fp32 and in the plain forms."""

from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

from speechpt.backend.base import Backend
from speechpt.config.load import with_overrides
from speechpt.config.schema import Config
from speechpt.data.batch import AnyBatch
from speechpt.data.plan import Share
from speechpt.diagnostics.agreement import barrier
from speechpt.diagnostics.generated import generated_batches
from speechpt.diagnostics.objectives import TEMPERATURE, Objective, Reference, Sums
from speechpt.diagnostics.report import Result
from speechpt.train.step import TrainStep

SAMPLES, ROWS = 24_000, 3  # of a micro-batch. Its last row is a dummy.
NARROWEST = 128  # transformer. In a narrower one, rounding errors do not average out, and may exceed the bounds.
WIDENED = {"encoder_embed_dim": NARROWEST, "final_dim": NARROWEST, "encoder_attention_heads": 2, "conv_pos_groups": 4}


class Bounds(NamedTuple):
    """The largest errors allowed, as shares of the CPU's values."""

    loss: float
    gradient: float
    flipped: float  # of the quantizer's choices


FP32 = Bounds(1e-4, 1e-3, 0.05)
BF16_BASE = Bounds(0.002, 0.02, 0.3)  # docs/performance.md, "bf16"
BF16_LARGE = BF16_BASE._replace(gradient=0.08)


def shrunk(config: Config) -> Config:
    """Return the config with at most two layers, and clips short enough for a CPU."""
    model, samples = config.model, max(SAMPLES, 2 * config.model.min_samples)
    sizes = [f"model.encoder_layers={min(2, model.encoder_layers)}", f"model.conv_pos={min(16, model.conv_pos)}"]
    clips = [f"task.max_sample_size={samples}", f"dataset.max_tokens={ROWS * samples}", "task.min_sample_size=0"]
    return with_overrides(config, [*sizes, *clips])


def check_gradient(objective: Objective, config: Config, backend: Backend) -> Result:
    compute = backend.compute(config.common.precision)
    config = with_overrides(_compared_config(config, compute.device_dropout), objective.settings)
    batch = _batch(config, backend.devices)
    step = objective.compared_step(config, backend, batch)
    step.model.device_dropout = False  # type: ignore[assignment]  # a GPU too takes its masks from the rows' seeds
    reference = objective.reference(config)
    # Weights that bf16 holds exactly: a weight's rounding error is the same in every frame, so it never averages out.
    step.model.load_state_dict(reference.model.bfloat16().float().state_dict())
    backend.launch()

    sums, gradients = _on_the_devices(step, batch)
    if not sums["applied"]:
        return Result(False, "the loss or the gradient was not finite on the devices")
    expected_sums, expected = _on_the_cpu(reference, batch, sums)

    # A TPU rounds the inputs of fp32 matmuls, and a recent GPU those of convolutions. Both prefer bf16.
    exact = compute.dtype == torch.float32 and not backend.prefers_bf16
    bounds = FP32 if exact else BF16_BASE if objective.is_like_base(config) else BF16_LARGE
    differences = {name: (gradients[name] - expected[name]).norm() for name in expected}
    errors = Bounds(
        loss=abs(float(sums["loss"]) / expected_sums["loss"] - 1),
        gradient=float(_norm(differences) / _norm(expected)),
        flipped=expected_sums["flipped"] / max(1, expected_sums["choices"]),
    )
    detail = (
        f"{'bf16' if compute.dtype == torch.bfloat16 else 'fp32'} against the CPU's fp32: the loss differs by "
        f"{errors.loss:.4%} (at most {bounds.loss:.2%}), the gradient by {errors.gradient:.4%} "
        f"(at most {bounds.gradient:.1%})"
    )
    if expected_sums["choices"]:
        detail += f", and {errors.flipped:.0%} of the targets have other codes (at most {bounds.flipped:.0%})"
    if all(error <= bound for error, bound in zip(errors, bounds, strict=True)):
        return Result(True, detail)
    return Result(False, f"{detail}. The largest difference is in {max(differences, key=differences.__getitem__)}.")


def _compared_config(config: Config, device_dropout: bool) -> Config:
    settings = [
        "model.dropout=0.1",
        # A GPU's fused attention draws its own dropout, which the CPU cannot repeat. It is compared without any.
        f"model.attention_dropout={0 if device_dropout else 0.1}",
        "model.encoder_layerdrop=0",
        "model.freeze_finetune_updates=0",
        "optimization.clip_norm=0",
    ]
    if config.model.encoder_embed_dim < NARROWEST:
        layers = [(NARROWEST // 2, kernel, stride) for _, kernel, stride in config.model.conv_layers]
        widened = WIDENED | {"conv_feature_layers": layers, "latent_dim": 64 * config.model.latent_groups}
        settings += [f"model.{key}={value}" for key, value in widened.items()]
    return with_overrides(shrunk(config), settings)


def _batch(config: Config, devices: int) -> AnyBatch:
    """Return a micro-batch for each device of the job, with padding and a dummy row. A row's seed is its number."""
    samples = config.task.max_sample_size
    lengths = [samples - index * samples // 20 for index in range(7)]
    (batch,) = generated_batches(config, lengths, ROWS, Share(devices, 0, devices), 1)
    for name, field in batch._asdict().items():
        if name != "layer_gates":
            field[:, -1] = 0
    return batch._replace(seeds=torch.arange(devices * ROWS, dtype=torch.int32).reshape(devices, ROWS))


def _micro_batches(batch: AnyBatch, first: int, width: int) -> AnyBatch:
    return type(batch)(*(field[first : first + width] for field in batch))


def _on_the_devices(step: TrainStep, batch: AnyBatch) -> tuple[Sums, dict[str, Tensor]]:
    """Return the update's summed statistics and its mean gradient. A rate of 0 leaves the weights as they are."""
    backend, optimizer = step.backend, step.optimizer
    step.accumulate(_micro_batches(batch, backend.share.first, backend.share.width), TEMPERATURE)
    barrier(backend.ranks)
    step.apply(lr=0.0)
    sums = step.totals.drain()
    # After one update, Adam's first moment is (1 - beta) times the gradient.
    moments, beta = optimizer.moments["exp_avg"], optimizer.config.adam_betas[0]
    return sums, {name: moments[name].cpu() / (1 - beta) for name in optimizer.parameters}


def _on_the_cpu(reference: Reference, batch: AnyBatch, device_sums: Sums) -> tuple[Counter[str], dict[str, Tensor]]:
    """Return the same by plain autograd, without the trainer's step."""
    sums: Counter[str] = Counter()
    for index in range(len(batch.lengths)):
        statistics = reference.statistics(_micro_batches(batch, index, 1), device_sums)
        statistics["loss"].backward()
        sums.update({name: value.item() for name, value in statistics.items() if value.ndim == 0})
    parameters = reference.model.named_parameters()
    return sums, {name: x.grad / sums["sample_size"] for name, x in parameters if x.grad is not None}


def _norm(tensors: dict[str, Tensor]) -> Tensor:
    return torch.stack([tensor.norm() for tensor in tensors.values()]).norm()
