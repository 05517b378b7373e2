"""Score a checkpoint on a split: error rates for a CTC model, and validation's scores for a pretrained one."""

import argparse
import sys

from speechpt.checkpoint import CHECKPOINTS
from speechpt.cli.args import add_device_flags, chosen_device, new_parser, open_devices, run_command, say_starting
from speechpt.config.load import changed, with_overrides
from speechpt.util.console import say

EXAMPLES = [
    "runs/finetune_finetune_10h --data labelled --split test",
    "facebook/wav2vec2-base-960h --data labelled --json",
    "runs/pretrain_base --tpu --data data_manifests",
]


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("evaluate", __doc__, EXAMPLES)
    parser.add_argument("checkpoint", help=CHECKPOINTS)
    add_device_flags(parser)
    parser.add_argument("--data", required=True, metavar="DIR", help="the folder of manifests")
    parser.add_argument("--split", default="valid", help="default: valid")
    parser.add_argument("--json", action="store_true", help="print the keys of a `valid` log line as JSON")
    parser.add_argument("overrides", nargs="*", metavar="section.key=value", help="changes to the checkpoint's config")
    return run_command(parser, _evaluate, argv)


def _evaluate(args: argparse.Namespace) -> int:
    say_starting()
    from speechpt.checkpoint.format import Checkpoint
    from speechpt.inference.scoring import score
    from speechpt.tasks import make_task, open_model
    from speechpt.train.log import json_line, plain_line
    from speechpt.train.task import Start

    backend = open_devices(chosen_device(args.tpu, args.tpu_cores, args.device), args.tpu_cores)
    model = open_model(args.checkpoint)
    config = with_overrides(changed(model.config, {"task.audio_root": None}), args.overrides)
    config.task.data = args.data
    task = make_task(config, Start(checkpoint=model) if isinstance(model, Checkpoint) else Start(origin=model))
    say(f"Scoring {model.source} on {backend.name}.")
    values = score(model, task, args.split, backend)
    if backend.ranks.leader:
        print(json_line(args.split, values) if args.json else plain_line(args.split, values, task.shown))
    return 0


if __name__ == "__main__":
    sys.exit(main())
