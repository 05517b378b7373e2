"""Check that this machine trains correctly, measure an update, and print a report to paste into a bug."""

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from speechpt import finetune, pretrain
from speechpt.backend.launch import launched, leave_talking_to_the_leader, spawn
from speechpt.command import add_device_flags, chosen_device, new_parser, run_command
from speechpt.config.checks import check_finetuning, check_pretraining
from speechpt.errors import BAD_INPUT, UserError
from speechpt.system import ask_for_huge_pages
from speechpt.training_command import Request


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    parser = new_parser("doctor", __doc__)
    add_device_flags(parser)
    parser.add_argument("--nproc", type=int, default=1, metavar="N", help="start N ranks, on N GPUs or on the CPU")
    parser.add_argument("--config", "--config-name", metavar="NAME|FILE", help="as for pretrain, or for finetune")
    parser.add_argument("--config-dir", metavar="DIR", help="the folder that holds the config, as in Hydra")
    parser.add_argument("--finetune", action="store_true", help="check a run of `speechpt finetune`")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("overrides", nargs="*", metavar="section.key=value")
    return run_command(parser, partial(_doctor, arguments), arguments)


def _doctor(arguments: list[str], args: argparse.Namespace) -> int:
    leave_talking_to_the_leader()
    name = args.config or (finetune if args.finetune else pretrain).CONFIGS[0]
    source = Path(args.config_dir, name) if args.config_dir else name
    request = Request("finetune" if args.finetune else "pretrain", source, args.overrides)
    config = request.load()
    (check_finetuning if args.finetune else check_pretraining)(config)
    device = chosen_device(args) or ("tpu" if config.common.tpu else "cpu" if config.common.cpu else None)
    if args.nproc != 1:
        return _start_ranks(arguments, args.nproc, device)
    if device != "tpu":
        ask_for_huge_pages()
    if config.model.w2v_path or config.checkpoint.finetune_from_model:
        config, _ = request.complete(config)

    from speechpt.diagnostics.checks import run_checks

    with run_checks(config, device, args.tpu_cores) as (report, leader):
        if leader:
            print(json.dumps(report.as_json()) if args.json else report.as_text(), flush=True)
    return 0 if report.ok else BAD_INPUT


def _start_ranks(arguments: list[str], nproc: int, device: str | None) -> int:
    if not 1 <= nproc <= 1024:
        raise UserError(f"--nproc {nproc} is not a number of processes. Give 1 to 1024, such as the number of GPUs.")
    if device == "tpu" or launched().ranks > 1:
        raise UserError(
            "--nproc starts ranks, which neither --tpu nor a launcher such as torchrun needs. Leave it out."
        )
    with tempfile.TemporaryDirectory(prefix="speechpt_") as scratch:
        return spawn(["-m", "speechpt.doctor", *arguments, "--nproc=1"], nproc, Path(scratch))


if __name__ == "__main__":
    sys.exit(main())
