"""Check that this machine trains correctly, measure an update, and print a report to paste into a bug."""

import argparse
import json
import sys

from speechpt.cli.args import chosen_device, new_parser, open_devices, run_command, say_starting
from speechpt.cli.nproc import run_on_ranks
from speechpt.cli.training import (
    add_config_flags,
    add_job_flags,
    device_in,
    request_from_flags,
    resolve_without_training,
)
from speechpt.config.load import Request
from speechpt.errors import BAD_INPUT
from speechpt.util.process import ask_for_huge_pages

EXAMPLES = [
    "--tpu --config base task.data=data_manifests checkpoint.save_dir=runs/base",
    "--nproc 4 --finetune task.data=labelled model.w2v_path=facebook/wav2vec2-xls-r-300m",
    "--device cpu --config small",
]


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("doctor", __doc__, EXAMPLES)
    add_job_flags(parser)
    add_config_flags(parser)
    parser.add_argument("--finetune", action="store_true", help="check a run of `speechpt finetune`")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    return run_command(parser, _doctor, argv)


def _doctor(args: argparse.Namespace) -> int:
    request = request_from_flags("finetune" if args.finetune else "pretrain", args)
    draft = request.draft()
    device = chosen_device(args.tpu, args.tpu_cores, args.device) or device_in(draft)
    arguments = (request, device, args.tpu_cores, args.json)
    if args.nproc == 1:
        return check_as_rank(*arguments)
    return run_on_ranks("doctor", "speechpt.doctor:check_as_rank", arguments, args.nproc, device)


def check_as_rank(request: Request, device: str | None, tpu_cores: str | None, as_json: bool) -> int:
    say_starting()
    if device != "tpu":
        ask_for_huge_pages()
    from speechpt.diagnostics.checks import run_checks

    config, _ = resolve_without_training(request)
    with run_checks(config, device, lambda: open_devices(device, tpu_cores)) as (report, leader):
        if leader:
            print(json.dumps(report.as_json()) if as_json else report.as_text(), flush=True)
    return 0 if report.ok else BAD_INPUT


if __name__ == "__main__":
    sys.exit(main())
