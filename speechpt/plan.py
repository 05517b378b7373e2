"""Estimate a run's memory, time and cost on TPUs or GPUs, before you rent them. Only libtpu gives more than bounds."""

import argparse
import json
import math
import sys
from typing import Any

from speechpt.backend.cores import check_count, choose_core
from speechpt.cli.args import new_parser, run_command, say_starting
from speechpt.cli.training import add_config_flags, request_from_flags
from speechpt.cost.gpus import CARDS, Gpus, parse_gpus
from speechpt.cost.slices import Slice, parse_slice
from speechpt.errors import UserError
from speechpt.util.console import count, say
from speechpt.util.outputs import check_destination
from speechpt.util.paths import Place
from speechpt.util.text_files import user_path

EXAMPLES = [
    "--gpu-type A100 --finetune model.w2v_path=facebook/wav2vec2-xls-r-300m --price-per-chip-hour 1.5",
    "--tpu-type v5e-8 --config continue checkpoint.finetune_from_model=facebook/wav2vec2-xls-r-300m",
    "--tpu-type v6e-8 --finetune task.data=labelled model.w2v_path=facebook/wav2vec2-xls-r-300m",
]
LEFT_OUT = (
    "Times are the compiler's estimates, not measurements. They leave out the sum of gradients between devices, "
    "asynchronous copies, any wait for the host or the loader, start-up, validation, saving and preemptions."
)
WITHOUT_COMPILER = (
    "The peak memory, the bytes accessed, MFU and estimates of the real hours and cost need the TPU compiler. "
    "It comes with pip install '.[plan]' in the checkout, for Python 3.11 to 3.13."
)
ON_A_GPU = "Whether the activations fit, and the real hours, show in a run's first minutes, or in `speechpt doctor`."


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("plan", __doc__, EXAMPLES)
    kinds = parser.add_mutually_exclusive_group(required=True)
    kinds.add_argument("--tpu-type", metavar="TYPE", help="such as v3-8, v4-32, v5e-8, v5p-8 or v6e-16")
    kinds.add_argument("--gpu-type", metavar="NAME", help=f"one of {', '.join(CARDS)}")
    parser.add_argument("--nproc", type=int, metavar="N", help="how many of those GPUs; default: 1")
    parser.add_argument("--tpu-cores", metavar="N", help="1 plans for one device of that type; default: all")
    add_config_flags(parser)
    parser.add_argument("--finetune", action="store_true", help="plan a run of `speechpt finetune`")
    parser.add_argument("--all-buckets", action="store_true", help="plan each bucket, not only the largest")
    parser.add_argument("--price-per-chip-hour", type=float, metavar="PRICE", help="adds the run's cost")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--dump", type=user_path, metavar="DIR", help="write each program as DIR/<name>.stablehlo")
    return run_command(parser, _plan, argv)


def _plan(args: argparse.Namespace) -> int:
    hardware, price = _hardware(args), args.price_per_chip_hour
    if price is not None and not 0 <= price < math.inf:
        raise UserError(f"--price-per-chip-hour {price:g} is not a price. Give a number such as 1.2.")
    request = request_from_flags("finetune" if args.finetune else "pretrain", args)
    request.draft()  # refuses the other command's recipe
    say_starting()
    from speechpt.cost.bounds import counted_state, run_bounds
    from speechpt.cost.estimate import compile_update, missing_packages, shapes_to_plan, summarise
    from speechpt.tasks import make_task
    from speechpt.train.preflight import idle_devices
    from speechpt.train.preview import preview_run

    preview = preview_run(request, make_task, with_corpus=True)
    task, config, missing = preview.task, preview.task.config, missing_packages()
    shapes = shapes_to_plan(config, preview.train, args.all_buckets)
    if warning := idle_devices(config.optimization.micro_batches, hardware.devices):
        say(warning)
    can_dump = not {"jax", "torch_xla"} & set(missing)
    if args.dump and can_dump:
        check_destination(Place(str(args.dump)), "--dump")
        args.dump.mkdir(parents=True, exist_ok=True)
    if isinstance(hardware, Slice) and "torch_xla" not in missing:
        update = compile_update(config, hardware, shapes, args.dump, len(task.vocabulary or ()))
    else:
        update = counted_state(task, hardware)
    plan = summarise(config, hardware, shapes, update, price)
    plan |= run_bounds(preview, shapes_to_plan(config, preview.train, every_bucket=True), hardware, price)
    print(json.dumps(plan | {"note": _note(plan)}) if args.json else "\n".join(_report(plan)))
    if args.dump and not can_dump:
        raise UserError(
            f"--dump needs jax and torch_xla, so nothing was written to {args.dump}. In the checkout, run pip install "
            "'.[xla,dev]' or '.[plan]', with Python 3.11 to 3.13."
        )
    return 0


def _hardware(args: argparse.Namespace) -> Slice | Gpus:
    if args.gpu_type is not None:
        if args.tpu_cores or args.dump:
            raise UserError("--tpu-cores and --dump are for a TPU. Remove them, or give --tpu-type.")
        return parse_gpus(args.gpu_type, 1 if args.nproc is None else args.nproc)
    if args.nproc is not None:
        raise UserError("--nproc counts GPUs, and --tpu-type has its size in its name. Remove --nproc.")
    tpu = parse_slice(args.tpu_type)
    if choose_core(args.tpu_cores, tpu.devices) is not None:
        return tpu._replace(devices=1)
    check_count(args.tpu_cores, tpu.devices, tpu.devices)
    return tpu


def _note(plan: dict[str, Any]) -> str:
    if "gpu_type" in plan:
        return ON_A_GPU
    return WITHOUT_COMPILER if plan["needs_compiler"] else LEFT_OUT


def _report(plan: dict[str, Any]) -> list[str]:
    shapes = ", ".join(f"{shape['rows']} x {shape['samples']:,} samples" for shape in plan["shapes"])
    passes = "" if plan["passes"] is None else f", or {plan['passes']:,.1f} passes"
    least_cost = "" if plan["min_cost"] is None else f" and costs at least {plan['min_cost']:,.2f}"
    lines = [
        f"{plan.get('tpu_type') or plan['gpu_type']}, {count(plan['devices'], 'device')}: micro-batches of {shapes}, "
        f"{plan['accumulation_steps']} on each device for an update.",
        f"Run: {count(plan['updates'], 'update')} on {plan['audio_hours']:,.1f} hours of audio{passes}.",
        f"State: the weights, gradients and moments take {plan['state_gib']:.2f} GiB of each device's "
        f"{plan['device_gib']:.1f}{', with the optimizer sharded' if plan['sharded'] else ''}.",
        f"Lower bound: an update's {plan['model_tflop']:,.2f} TFLOP on each device take {plan['min_step_ms']:,.1f} ms "
        f"at the chip's peak, and the run takes at least {plan['min_run_hours']:,.2f} hours{least_cost}. A real run "
        "takes several times as long, unless it stops early.",
    ]
    if plan["needs_compiler"]:
        if plan["fits"] is False:
            lines.append(f"Memory: DOES NOT FIT. {plan['advice']}")
        return [*lines, _note(plan)]
    lines.append(
        f"Memory: {'fits' if plan['fits'] else 'DOES NOT FIT'}, with a peak of {plan['peak_gib']:.1f} GiB of "
        f"{plan['device_gib']:.1f}. {plan.get('advice', '')}".strip()
    )
    if plan["step_ms"] is None:
        return lines
    cost = "" if plan["cost"] is None else f", costing {plan['cost']:,.2f}"
    uncounted = f" They also leave out {count(plan['uncounted'], 'custom kernel')}." if plan["uncounted"] else ""
    return [
        *lines,
        f"Update: an estimated {plan['step_ms']:,.1f} ms at {plan['mfu']:.0%} MFU; each device does "
        f"{plan['tflop']:,.2f} TFLOP and accesses {plan['gb_accessed']:,.1f} GB.",
        f"Run of {count(plan['updates'], 'update')}: an estimated {plan['run_hours']:,.1f} hours, or "
        f"{plan['chip_hours']:,.1f} chip-hours{cost}.",
        "",
        "By part of the model:",
        *(f"{ms:10.2f} ms {ms / plan['step_ms']:4.0%}  {part}" for part, ms in plan["parts_ms"].items()),
        "",
        "The costliest operations, added up over the layers:",
        *(f"{x['ms']:10.2f} ms  {x['part']}: {x['operation']}, giving {x['result'][:60]}" for x in plan["operations"]),
        "",
        LEFT_OUT + uncounted,
    ]


if __name__ == "__main__":
    sys.exit(main())
