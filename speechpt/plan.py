"""Estimate a run's memory, time and cost on a TPU slice, with no TPU. Without libtpu, give lower bounds."""

import argparse
import json
import math
import sys
from typing import Any

from speechpt.backend.cores import check_count, choose_core
from speechpt.cli.args import new_parser, run_command, say_starting
from speechpt.cli.training import add_config_flags, request_from_flags
from speechpt.config.load import Request
from speechpt.config.schema import Config
from speechpt.cost.slices import parse_slice
from speechpt.errors import UserError
from speechpt.util.console import count
from speechpt.util.text_files import make_folder, user_path

EXAMPLES = [
    "--tpu-type v5e-8 --config base task.data=data_manifests --price-per-chip-hour 1.2",
    "--tpu-type v6e-8 --finetune task.data=labelled model.w2v_path=facebook/wav2vec2-xls-r-300m",
]
LEFT_OUT = (
    "Times are the compiler's estimates, not measurements. They leave out the sum of gradients between devices, "
    "asynchronous copies, any wait for the host or the loader, start-up, validation, saving and preemptions."
)
WITHOUT_COMPILER = (
    "The peak memory, the estimated time, the bytes accessed, MFU and the run's hours and cost need the TPU compiler. "
    "It comes with pip install '.[plan]' in the checkout, for Python 3.11 to 3.13."
)


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("plan", __doc__, EXAMPLES)
    parser.add_argument("--tpu-type", required=True, metavar="TYPE", help="such as v3-8, v4-32, v5e-8, v5p-8 or v6e-16")
    parser.add_argument("--tpu-cores", metavar="N", help="1 plans for one device of that type; default: all")
    add_config_flags(parser)
    parser.add_argument("--finetune", action="store_true", help="plan a run of `speechpt finetune`")
    parser.add_argument("--all-buckets", action="store_true", help="plan each bucket, not only the largest")
    parser.add_argument("--price-per-chip-hour", type=float, metavar="PRICE", help="adds the run's cost")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--dump", type=user_path, metavar="DIR", help="write each program as DIR/<name>.stablehlo")
    return run_command(parser, _plan, argv)


def _plan(args: argparse.Namespace) -> int:
    tpu, price = parse_slice(args.tpu_type), args.price_per_chip_hour
    if choose_core(args.tpu_cores, tpu.devices) is None:
        check_count(args.tpu_cores, tpu.devices, tpu.devices)
    else:
        tpu = tpu._replace(devices=1)
    if price is not None and not 0 <= price < math.inf:
        raise UserError(f"--price-per-chip-hour {price:g} is not a price. Give a number such as 1.2.")
    request = request_from_flags("finetune" if args.finetune else "pretrain", args)
    request.draft()  # refuses the other command's recipe
    say_starting()
    from speechpt.cost.estimate import compile_update, missing_packages, shapes_to_plan, summarise

    config, symbols = _config_and_symbols(request)
    shapes = shapes_to_plan(config, args.all_buckets)
    can_dump = "jax" not in missing_packages()
    if args.dump and can_dump:
        make_folder(args.dump, "--dump")
    plan = summarise(config, tpu, shapes, compile_update(config, tpu, shapes, args.dump, symbols), price)
    if args.json:
        print(json.dumps(plan | {"note": WITHOUT_COMPILER if plan["needs_compiler"] else LEFT_OUT}))
    else:
        print("\n".join(_report(plan, config.optimization.max_update)))
    if args.dump and not can_dump:
        raise UserError(
            f"--dump needs jax, so nothing was written to {args.dump}. In the checkout, run pip install '.[dev]' or "
            "'.[plan]', with Python 3.11 to 3.13."
        )
    return 0


def _config_and_symbols(request: Request) -> tuple[Config, int]:
    """Return the run's config, and the size of the head that it keeps, or 0."""
    if not request.origin_name():
        return request.resolve(), 0
    from speechpt.train.start import find_start

    config, start = find_start(request, with_moments=False)
    model = start.checkpoint or (None if getattr(config.model, "reset_head", True) else start.origin)
    return config, len(model.vocabulary) if model and model.vocabulary else 0


def _report(plan: dict[str, Any], updates: int) -> list[str]:
    shapes = ", ".join(f"{shape['rows']} x {shape['samples']:,} samples" for shape in plan["shapes"])
    lines = [
        f"{plan['tpu_type']}, {count(plan['devices'], 'device')}: micro-batches of {shapes}, "
        f"{plan['accumulation_steps']} on each device for an update.",
        f"State: the weights, gradients and moments take {plan['state_gib']:.2f} GiB of each device's "
        f"{plan['device_gib']:.1f}{', with the optimizer sharded' if plan['sharded'] else ''}.",
        f"Lower bound: the model's {plan['model_tflop']:,.2f} TFLOP on each device take {plan['min_step_ms']:,.1f} ms "
        "at the chip's peak. A real update takes longer.",
    ]
    if plan["needs_compiler"]:
        if plan["fits"] is False:
            lines.append(f"Memory: DOES NOT FIT. {plan['advice']}")
        return [*lines, WITHOUT_COMPILER]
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
        f"Run of {count(updates, 'update')}: an estimated {plan['run_hours']:,.1f} hours, or "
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
