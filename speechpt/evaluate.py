"""Score a checkpoint on a split: error rates for a CTC model, and validation's scores for a pretrained one."""

import argparse
import sys

from speechpt.backend.launch import mute_non_leader
from speechpt.cli.args import CHECKPOINTS, add_device_flags, chosen_device, new_parser, run_command
from speechpt.config.load import with_overrides
from speechpt.util.console import say


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("evaluate", __doc__)
    parser.add_argument("checkpoint", help=CHECKPOINTS)
    add_device_flags(parser)
    parser.add_argument("--data", required=True, metavar="DIR", help="the folder of manifests")
    parser.add_argument("--split", default="valid", help="default: valid")
    parser.add_argument("--json", action="store_true", help="print the keys of a `valid` log line as JSON")
    parser.add_argument("overrides", nargs="*", metavar="section.key=value", help="changes to the checkpoint's config")
    return run_command(parser, _evaluate, argv)


def _evaluate(args: argparse.Namespace) -> int:
    from speechpt.backend.choose import open_backend
    from speechpt.inference.scoring import score
    from speechpt.train.lines import json_line, plain_line
    from speechpt.train.start import open_model

    mute_non_leader()
    backend = open_backend(chosen_device(args), args.tpu_cores)
    pretrained = open_model(args.checkpoint)
    config = with_overrides(pretrained.config, ["task.audio_root=", *args.overrides])
    config.task.data = args.data
    say(f"Scoring {pretrained.source} on {backend.name}.")
    values = score(pretrained, config, args.split, backend)
    if backend.ranks.leader:
        print((json_line if args.json else plain_line)(args.split, values))
    return 0


if __name__ == "__main__":
    sys.exit(main())
