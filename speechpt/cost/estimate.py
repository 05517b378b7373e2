"""The cost of an update and of a run: from the compiler's estimates for each program, or lower bounds without it."""

import json
import math
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from importlib import util
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speechpt.config.schema import Config, flatten
from speechpt.cost.gpus import Gpus
from speechpt.cost.slices import Slice
from speechpt.data.corpus import Corpus
from speechpt.data.sampler import Share
from speechpt.errors import UserError
from speechpt.tasks import make_task
from speechpt.train.preflight import smaller_state
from speechpt.util.console import say

Costs = dict[str, Any]  # of one program, from `compiler.read_costs`
Hardware = Slice | Gpus
GIB = 2**30
SHOWN_OPERATIONS = 10
COMPILER_FIGURES = (
    "fits",
    "peak_gib",
    "temporaries_gib",
    "step_ms",
    "gb_accessed",
    "mfu",
    "run_hours",
    "chip_hours",
    "cost",
)


class Shape(NamedTuple):
    rows: int
    length: int
    real_length: int  # of its clips, on average
    share: float  # of the updates


class Update(NamedTuple):
    state_bytes: int  # of the weights, gradients and moments on one device
    programs: dict[str, Costs]  # one for each shape, then the optimizer's; empty without the compiler
    sharded: bool = False


def shapes_to_plan(config: Config, corpus: Corpus | None, every_bucket: bool) -> list[Shape]:
    """Return the shapes of the run's micro-batches, the costliest first. Without a corpus, all clips are longest."""
    task, dataset = config.task, config.dataset
    if not corpus:
        if dataset.max_tokens < task.max_sample_size:
            raise UserError(
                f"dataset.max_tokens={dataset.max_tokens} is less than one row. Raise it to at least "
                f"task.max_sample_size, {task.max_sample_size}, or lower that."
            )
        rows = min(dataset.max_tokens // task.max_sample_size, dataset.batch_size or dataset.max_tokens)
        return [Shape(rows, task.max_sample_size, task.max_sample_size, 1.0)]
    shapes = [
        Shape(b.rows, b.length, int(np.minimum(corpus.manifest.lengths[b.clips], b.length).mean()), share)
        for b, share in zip(corpus.buckets, corpus.bucket_shares, strict=True)
    ]
    # The costliest bucket is not always the longest, which may have a row fewer.
    shapes.sort(key=lambda shape: -shape.rows * _clip_flops(config, shape.length))
    return shapes if every_bucket else [shapes[0]._replace(share=1.0)]


def missing_packages() -> list[str]:
    """Return those of the compiler's packages that are not installed."""
    return [name for name in ("torch_xla", "jax", "libtpu") if util.find_spec(name) is None]


def compile_update(config: Config, tpu: Slice, shapes: list[Shape], dump: Path | None, symbols: int = 0) -> Update:
    """Trace the update, write its programs to `dump` if jax is installed, and compile them if libtpu is too.

    `symbols` is the size of the head that a fine-tuning run keeps, if it keeps one.
    """
    missing = missing_packages()
    compiling = not missing
    with tempfile.TemporaryDirectory(prefix="speechpt_") as scratch:
        job = {
            "target": tpu.compiler_target(),
            "config": flatten(config),
            "shapes": [(shape.rows, shape.length) for shape in shapes],
            "compile": compiling,
            "device_bytes": int(tpu.generation.gib * GIB),
            "symbols": symbols,
        }
        job_file = Path(scratch, "job.json")
        job_file.write_text(json.dumps(job))
        say("Tracing the update.")
        _run("tracing", job_file)
        programs = {}
        traced = json.loads(job_file.with_suffix(".traced").read_text())
        for name, other_state in traced["other_state"].items():
            file = Path(scratch, f"{name}.json")
            if compiling:
                say(f"Compiling {name} for {tpu.name}. A large model takes minutes.")
                _run("compiler", file)
                programs[name] = json.loads(file.with_suffix(".costs").read_text()) | {"other_state": other_state}
            if dump and "jax" not in missing:
                if not compiling:
                    _run("compiler", file)  # which only converts the program
                shutil.copyfile(file.with_suffix(".stablehlo"), dump / f"{name}.stablehlo")
        return Update(traced["state_bytes"], programs, traced["sharded"])


def _run(module: str, job_file: Path) -> None:
    result = subprocess.run([sys.executable, "-m", f"speechpt.cost.{module}", job_file], capture_output=True, text=True)
    if result.returncode == -9:
        raise UserError(
            "the compiler was killed, most likely for lack of memory. Plan on a machine with 16 GB or more."
        )
    if result.returncode:
        raise RuntimeError(f"speechpt.cost.{module} ended with {result.returncode}:\n{result.stderr[-4000:]}")


def summarise(
    config: Config, hardware: Hardware, shapes: list[Shape], update: Update, price: float | None
) -> dict[str, Any]:
    """Return the plan's figures. They are for one device and one update, unless their names say otherwise."""
    micro_batches = config.optimization.micro_batches
    limit = hardware.gib * GIB
    steps = Share(hardware.devices).steps(micro_batches)
    model_flops = steps * sum(shape.share * shape.rows * _clip_flops(config, shape.length) for shape in shapes)
    plan: dict[str, Any] = {
        "tpu_type" if isinstance(hardware, Slice) else "gpu_type": hardware.name,
        "devices": hardware.devices,
        "accumulation_steps": steps,
        "shapes": [{"rows": shape.rows, "samples": shape.length, "share": shape.share} for shape in shapes],
        "device_gib": limit / GIB,
        "state_gib": update.state_bytes / GIB,
        "sharded": update.sharded,
        "model_tflop": model_flops / 1e12,
        "min_step_ms": model_flops / hardware.peak_flops * 1e3,
        "needs_compiler": [],
    }
    programs = update.programs
    if not programs:
        plan |= dict.fromkeys(COMPILER_FIGURES) | {"tflop": plan["model_tflop"]}
        if update.state_bytes > limit:
            plan |= {"fits": False, "advice": _no_room(config, hardware, update)}
        return plan | {"needs_compiler": [name for name in COMPILER_FIGURES if plan[name] is None]}

    assert isinstance(hardware, Slice)
    code = sum(costs.get("code", 0) for costs in programs.values())
    peak = code + max(_bytes_in_use(costs) for costs in programs.values())
    compiled = all("out_of_memory" not in costs for costs in programs.values())
    plan |= {"fits": compiled and peak <= limit, "peak_gib": peak / GIB}
    if not plan["fits"]:
        plan["advice"] = _advice(config, shapes[0], programs, peak, limit) or _no_room(config, hardware, update)
    if not compiled:
        return plan | dict.fromkeys(("step_ms", "tflop", "gb_accessed", "mfu"))

    runs = dict(zip(programs, [*(steps * shape.share for shape in shapes), 1], strict=True))
    operations: Counter[tuple[str, str, str]] = Counter()
    for name, costs in programs.items():
        for cycles, origin, _, result in costs["operations"]:
            operations[(*_describe(origin, name), result)] += runs[name] * cycles / hardware.generation.gigahertz / 1e6
    parts: Counter[str] = Counter()
    for (part, _, _), milliseconds in operations.items():
        parts[part] += milliseconds
    step_ms = parts.total()
    hours = step_ms * config.optimization.max_update / 3.6e6
    chip_hours = hours * hardware.chips_in_use
    useful = sum(shape.share * shape.rows * _clip_flops(config, shape.real_length) for shape in shapes)
    collectives: Counter[str] = sum((Counter(costs["collectives"]) for costs in programs.values()), Counter())
    return plan | {
        "temporaries_gib": max(costs["temporaries"] for costs in programs.values()) / GIB,
        "step_ms": step_ms,
        "tflop": sum(runs[name] * costs["flops"] for name, costs in programs.items()) / 1e12,
        "gb_accessed": sum(runs[name] * costs["bytes_accessed"] for name, costs in programs.items()) / 1e9,
        "mfu": useful * micro_batches / hardware.devices / (step_ms / 1e3) / hardware.peak_flops,
        "run_hours": hours,
        "chip_hours": chip_hours,
        "cost": None if price is None else price * chip_hours,
        "collectives": dict(collectives),
        "uncounted": sum(costs["uncounted"] for costs in programs.values()),
        "parts_ms": dict(parts.most_common()),
        "operations": [
            {"part": part, "operation": operation, "result": result, "ms": milliseconds}
            for (part, operation, result), milliseconds in operations.most_common(SHOWN_OPERATIONS)
        ],
    }


def _bytes_in_use(costs: Costs) -> float:
    """Return the device's bytes in use while this program runs, with the state that only other programs use."""
    if "out_of_memory" in costs:
        return costs["out_of_memory"] + costs["other_state"]
    return costs["arguments"] + costs["results"] + costs["temporaries"] + costs["other_state"]


def _no_room(config: Config, hardware: Hardware, update: Update) -> str:
    remedies = smaller_state(config, hardware.devices, update.sharded)
    return f"The weights and the optimizer's state alone fill the device. {remedies}Choose a device with more memory."


def _advice(config: Config, shape: Shape, programs: dict[str, Costs], peak: float, limit: float) -> str:
    """Return settings that should fit in memory, given that only the activations grow with the rows.

    Return nothing if the state alone is too large.
    """
    state = _bytes_in_use(list(programs.values())[-1])
    if state >= 0.9 * limit:
        return ""
    room = 0.9 * limit - state
    activations = max(1, peak - state)
    rows = min(shape.rows - 1, int(shape.rows * room / activations))
    recompute = "" if config.model.checkpoint_activations else " model.checkpoint_activations=true also saves memory."
    if rows < 1:
        samples = int(shape.length * shape.rows * min(0.9 / shape.rows, room / activations))
        return f"Not even one row fits. Try task.max_sample_size={samples} dataset.max_tokens={samples}.{recompute}"
    micro_batches = math.ceil(config.optimization.micro_batches * shape.rows / rows)
    return (
        f"dataset.max_tokens={rows * shape.length} optimization.micro_batches={micro_batches} should fit, and keeps "
        f"the size of an update.{recompute}"
    )


def _clip_flops(config: Config, samples: int) -> float:
    task = make_task(config)
    return task.flops(samples, None, task.phases()[-1])


def _describe(origin: str, program: str) -> tuple[str, str]:
    """Return the model's part and torch's operation, from a label such as `attention.8/aten__einsum`."""
    labels = re.findall(r"(?:^|/)(?!aten__|xla__|accumulate)([a-z_]+)\.[0-9]+", origin)
    operation = re.sub(r".*(aten|xla)__", "", origin) or "copy"
    if program == "apply":
        return "optimizer", operation
    return labels[0] if labels else "copies", operation
