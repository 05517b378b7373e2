"""Compare one update on the devices with the same micro-batches on the CPU, in fp32 and with the plain model."""

from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.utils import get_total_norm

from speechpt.backend.base import Backend
from speechpt.config.load import changed
from speechpt.config.schema import Config
from speechpt.data.batch import Batch, arrays_of, map_arrays
from speechpt.data.sampler import Share
from speechpt.diagnostics.generated import generated_batches
from speechpt.diagnostics.objectives import compared_tasks, is_like_base
from speechpt.diagnostics.report import Result, barrier
from speechpt.kernels.fused_attention import FusedAttention
from speechpt.model.attention import Attention
from speechpt.model.noise import Noise
from speechpt.train.memory import accumulate_each
from speechpt.train.step import TrainStep
from speechpt.train.task import Task, Tensors

SAMPLES = 24_000  # in a row
ROWS = 3  # in a micro-batch. The last is a dummy.
MIN_WIDTH = 128  # in a narrower transformer, rounding errors do not average out, and may exceed the bounds


class Bounds(NamedTuple):
    """The largest errors allowed, as shares of the CPU's values."""

    loss: float
    gradient: float
    flipped: float  # of the quantizer's choices


FP32 = Bounds(1e-4, 1e-3, 0.05)
FP16 = Bounds(5e-4, 0.01, 0.1)  # docs/performance.md, "16 bits"
BF16_BASE = Bounds(0.002, 0.02, 0.3)
BF16_LARGE = BF16_BASE._replace(gradient=0.08)


def shrunk(config: Config) -> Config:
    """Return the config with at most two layers, and clips short enough for a CPU."""
    samples = max(SAMPLES, 2 * config.model.min_samples)
    settings = {
        "model.encoder_layers": min(2, config.model.encoder_layers),
        "model.conv_pos": min(16, config.model.conv_pos),
        "task.min_sample_size": 0,
        "task.max_sample_size": samples,
        "dataset.max_tokens": ROWS * samples,
    }
    return changed(config, settings)


def check_gradient(config: Config, backend: Backend) -> Result:
    precision = backend.precision(config.common.precision, config.model.encoder_embed_dim)
    draws_its_own = issubclass(backend.kernels(config.common).get(Attention, Attention), FusedAttention)
    config = _compared_config(changed(config, {"common.precision": precision}), draws_its_own)
    batch = _batch(config, backend.devices)
    sums: Tensors = {}
    device_task, cpu_task = compared_tasks(config, batch, sums)
    step = TrainStep(device_task, backend)
    if config.common.compile and not backend.compiles_shapes:
        step.compile(step.programs[0])
        dummy = map_arrays(torch.zeros_like, _micro_batches(batch, backend.share.first, backend.share.width))
        accumulate_each(step, [dummy] * 3)  # a CUDA graph is replayed only from the third call on
        step.discard()
    # Weights that bf16 holds exactly: a weight's rounding error is the same in every frame, so it never averages out.
    reference = cpu_task.build_model().bfloat16().float()
    step.model.load_state_dict(reference.state_dict())
    backend.launch()

    while not sums or sums.get("overflows"):  # until fp16's loss scale has come down far enough
        gradients = _on_the_devices(step, batch)
        sums |= step.totals.drain()
    if not sums["applied"]:
        return Result(False, "the loss or the gradient was not finite on the devices")
    expected_sums, expected = _on_the_cpu(cpu_task, reference, batch)

    # A TPU rounds the inputs of fp32 matmuls, and a recent GPU those of convolutions.
    exact = precision == "fp32" and not backend.rounds_fp32
    bf16_bounds = BF16_BASE if is_like_base(config) else BF16_LARGE
    bounds = FP32 if exact else FP16 if precision == "fp16" else bf16_bounds
    differences = {name: (gradients[name] - expected[name]).norm() for name in expected}
    errors = Bounds(
        loss=abs(float(sums["loss"]) / expected_sums["loss"] - 1),
        gradient=float(get_total_norm(differences.values()) / get_total_norm(expected.values())),
        flipped=expected_sums["flipped"] / max(1, expected_sums["choices"]),
    )
    detail = (
        f"{precision} against the CPU's fp32: the loss differs by "
        f"{errors.loss:.4%} (at most {bounds.loss:.2%}), the gradient by {errors.gradient:.4%} "
        f"(at most {bounds.gradient:.1%})"
    )
    if expected_sums["choices"]:
        detail += f", and {errors.flipped:.0%} of the targets have other codes (at most {bounds.flipped:.0%})"
    if all(error <= bound for error, bound in zip(errors, bounds, strict=True)):
        return Result(True, detail)
    return Result(False, f"{detail}. The largest difference is in {max(differences, key=differences.__getitem__)}.")


def _compared_config(config: Config, draws_its_own: bool) -> Config:
    settings: dict[str, Any] = {
        "model.dropout": 0.1,
        # A GPU's fused attention draws its own dropout, which the CPU cannot repeat. It is compared without any.
        "model.attention_dropout": 0.0 if draws_its_own else 0.1,
        "model.encoder_layerdrop": 0.0,
        "optimization.clip_norm": 0.0,
    }
    if config.model.encoder_embed_dim < MIN_WIDTH:
        layers = [(MIN_WIDTH // 2, kernel, stride) for _, kernel, stride in config.model.conv_layers]
        settings |= {
            "model.conv_feature_layers": str(layers),
            "model.encoder_embed_dim": MIN_WIDTH,
            "model.encoder_attention_heads": 2,
            "model.conv_pos_groups": 4,
            "model.decoder_dim": MIN_WIDTH // 2,
            "model.decoder_groups": 4,
            "model.final_dim": MIN_WIDTH,
            "model.latent_dim": 64 * getattr(config.model, "latent_groups", 0),
        }
    return changed(shrunk(config), settings)


def _batch(config: Config, devices: int) -> Batch:
    """Return a micro-batch for each device of the job, with padding and a dummy row. A row's seed is its number."""
    samples = config.task.max_sample_size
    lengths = [samples - index * samples // 20 for index in range(7)]
    (batch,) = generated_batches(config, lengths, ROWS, Share(devices, 0, devices), 1)
    for array in arrays_of(batch):
        if array is not batch.layer_gates:
            array[:, -1] = 0
    return batch._replace(seeds=torch.arange(devices * ROWS, dtype=torch.int32).reshape(devices, ROWS))


def _micro_batches(batch: Batch, first: int, width: int) -> Batch:
    return map_arrays(lambda array: array[first : first + width], batch)


def _on_the_devices(step: TrainStep, batch: Batch) -> Tensors:
    """Run one update, and return its mean gradient. A rate of 0 leaves the weights as they are."""
    backend, optimizer = step.backend, step.optimizer
    step.accumulate(_micro_batches(batch, backend.share.first, backend.share.width))
    barrier(backend.ranks)
    step.apply(lr=0.0)
    # After one update, Adam's first moment is (1 - beta) times the gradient.
    beta = optimizer.config.adam_betas[0]
    return {name: moment.cpu() / (1 - beta) for name, moment in optimizer.moments["exp_avg"].items()}


def _on_the_cpu(task: Task, model: nn.Module, batch: Batch) -> tuple[Counter[str], Tensors]:
    """Return the update's summed statistics and mean gradient by plain autograd, without the trainer's step."""
    sums: Counter[str] = Counter()
    scalars = {name: torch.tensor([value]) for name, value in task.schedule(0).items()}
    for index in range(len(batch.lengths)):
        micro_batch = _micro_batches(batch, index, 1)
        statistics = task.loss(model, micro_batch, scalars, Noise(micro_batch.seeds.flatten()))
        statistics["loss"].backward()
        sums.update({name: value.item() for name, value in statistics.items() if value.ndim == 0})
    return sums, {name: x.grad / sums["sample_size"] for name, x in model.named_parameters() if x.grad is not None}
