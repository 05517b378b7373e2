"""Trace the trainer's own update for a slice, in a process of its own: `python -m speechpt.cost.tracing JOB.json`.

XLA's number of devices is fixed when it starts, so this cannot run in the caller's process.
"""

import bisect
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from speechpt.config.load import build_config
from speechpt.data.corpus import Bucket
from speechpt.data.dataset import dummy_batch
from speechpt.data.loader import as_tensors
from speechpt.tasks import make_task
from speechpt.text.vocabulary import Vocabulary
from speechpt.train.step import TrainStep
from speechpt.train.weights import should_shard

# By the module's class. Any other module belongs to the one around it, and what is outside the model is the loss.
PARTS = {
    "FeatureEncoder": "feature_encoder",
    "LogMel": "feature_encoder",
    "ConformerBlock": "feed_forward_and_norms",
    "PositionalConv": "positional_convolution",
    "PositionStack": "positional_convolution",
    "ConvDecoder": "decoder",
    "Layer": "feed_forward_and_norms",
    "Attention": "attention",
    "Quantizer": "quantizer",
}


def _part_of(module: nn.Module) -> str | None:
    """A kernel belongs to the part of the plain module that it replaces."""
    return next((PARTS[kind.__name__] for kind in type(module).__mro__ if kind.__name__ in PARTS), None)


def label_parts(step: TrainStep, label: Callable[[str], None]) -> None:
    """Name every operation after the part of the model that it belongs to, in the backward pass too."""
    stack = ["loss"]
    starts, parts = [0], ["loss"]  # parts[i] made the autograd nodes from sequence number starts[i] on

    def switch_to(part: str) -> None:
        starts.append(torch.autograd._get_sequence_nr())
        parts.append(part)
        label(part)

    def enter(module: nn.Module, _inputs: object) -> None:
        stack.append(_part_of(module) or "projections")
        switch_to(stack[-1])

    def leave(*_: object) -> None:
        stack.pop()
        switch_to(stack[-1])

    def loss(*arguments: Any, unlabelled: Callable = step.task.loss) -> dict[str, Tensor]:
        statistics = unlabelled(*arguments)
        waiting, seen = [statistics["loss"].grad_fn], set()
        while waiting:
            if (node := waiting.pop()) is not None and node not in seen:
                seen.add(node)
                part = parts[bisect.bisect_right(starts, node._sequence_nr()) - 1]
                node.register_prehook(lambda _gradients, part=part: label(part))
                waiting += [earlier for earlier, _ in node.next_functions]
        return statistics

    for module in step.model.modules():
        if module is step.model or _part_of(module):
            module.register_forward_pre_hook(enter)
            module.register_forward_hook(leave, always_call=True)
    step.task.loss = loss  # type: ignore[method-assign, assignment]


def main(job_file: Path) -> None:
    job = json.loads(job_file.read_text())
    devices = str(job["target"]["devices"])
    os.environ.update(PJRT_DEVICE="CPU", CPU_NUM_DEVICES=devices, XLA_IR_DEBUG="1", XLA_HLO_DEBUG="1")
    from speechpt.backend.xla_tracing import TracingBackend

    backend = TracingBackend(job["device_bytes"])
    config = build_config(job["config"])
    task = make_task(config)
    if job["symbols"]:
        task.vocabulary = Vocabulary(tuple(map(str, range(job["symbols"]))))
    with torch.device("meta"):
        step = TrainStep(
            task, backend, sharded=should_shard(task, backend)
        )  # every update is planned as one of the last phase, which costs the most
    label_parts(step, backend.label)
    targets = task.targets(None, training=True)
    for rows, length in job["shapes"]:
        step.accumulate(as_tensors(dummy_batch(config, targets, Bucket(length, rows, np.zeros(0)), 1)))
    step.apply(lr=0.0)

    names = [*(f"accumulate_{rows}x{length}" for rows, length in job["shapes"]), "apply"]
    held = step.state_bytes()
    # The bytes on the device that are not a program's arguments.
    other_state = dict.fromkeys(names, held["optimizer"]) | {"apply": 0}
    summary = {"state_bytes": sum(held.values()), "other_state": other_state, "sharded": bool(step.weights.sharded)}
    job_file.with_suffix(".traced").write_text(json.dumps(summary))
    frames = [*(config.model.output_geometry.frames(length) for _, length in job["shapes"]), 1]
    for name, traced, row_frames in zip(names, backend.traced, frames, strict=True):
        details = traced._asdict() | {"target": job["target"], "compile": job["compile"], "frames": row_frames}
        job_file.with_name(f"{name}.hlo").write_bytes(traced.hlo)
        del details["hlo"]
        job_file.with_name(f"{name}.json").write_text(json.dumps(details))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
