"""What a run costs at the least, on any device. These figures need no compiler."""

import math
from typing import Any

import torch

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.cost.estimate import GIB, Hardware, Shape, Update
from speechpt.data.sampler import BatchSampler, Share
from speechpt.train.preview import Preview
from speechpt.train.task import Task
from speechpt.train.warm_up import phases_in
from speechpt.train.weights import SHARDED_ABOVE


def run_bounds(preview: Preview, shapes: list[Shape], hardware: Hardware, price: float | None) -> dict[str, Any]:
    """Return the run's length, and its hours and cost at the devices' peak. `shapes` are those of all its buckets."""
    task, settings = preview.task, preview.task.config.optimization
    flops = Share(hardware.devices).steps(settings.micro_batches) * sum(
        len(updates) * shape.share * shape.rows * task.flops(shape.length, None, phase)
        for phase, updates in phases_in(range(1, settings.max_update + 1), task)
        for shape in shapes
    )
    hours = flops / hardware.peak_flops / 3600
    samples = settings.micro_batches * sum(shape.share * shape.rows * shape.real_length for shape in shapes)
    passes = None
    if preview.train and not preview.assumed:
        passes = BatchSampler.of(preview.train, task.config).clips_seen(settings.max_update) / preview.train.size
    return {
        "updates": settings.max_update,
        "passes": passes,
        "audio_hours": settings.max_update * samples / SAMPLE_RATE / 3600,
        "min_run_hours": hours,
        "min_cost": None if price is None else price * hours * hardware.chips_in_use,
    }


def counted_state(task: Task, hardware: Hardware) -> Update:
    """Count one device's weights, gradients and moments without tracing. With sharding, this is a lower bound."""
    with torch.device("meta"):
        parameters = list(task.build_model().parameters())
    weights = sum(x.nbytes for x in parameters)
    trained = sum(x.nbytes for x in parameters if x.requires_grad)
    setting = task.config.optimization.shard
    crowded = weights + 3 * trained > SHARDED_ABOVE * hardware.gib * GIB
    if hardware.devices > 1 and (setting == "optimizer" or (setting == "auto" and crowded)):
        # A copy in bf16 and the gradients' sums stay whole. The fp32 weights and the moments are sharded.
        return Update(math.ceil(weights / 2 + trained + 3 * trained / hardware.devices), {}, sharded=True)
    return Update(weights + 3 * trained, {})
