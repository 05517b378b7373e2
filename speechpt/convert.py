"""Write any checkpoint as a transformers folder for sharing, with a model card and no training state."""

import argparse
import sys

from speechpt.checkpoint import CHECKPOINTS
from speechpt.cli.args import new_parser, run_command, say_starting
from speechpt.errors import UserError
from speechpt.util.console import count, say
from speechpt.util.paths import locate

EXAMPLES = [
    "runs/finetune_finetune_10h my-recogniser",
    "wav2vec_small.pt wav2vec2-base",
]


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("convert", __doc__, EXAMPLES)
    parser.add_argument("checkpoint", help=CHECKPOINTS)
    parser.add_argument("dest", help="a new or empty folder, or its URL")
    return run_command(parser, _convert, argv)


def _convert(args: argparse.Namespace) -> int:
    say_starting()
    from speechpt.checkpoint.format import Checkpoint
    from speechpt.interop.export import write_for_sharing
    from speechpt.tasks import check_heads, open_model

    dest = locate(args.dest)
    if dest.on_disk and dest.on_disk.is_file():
        raise UserError(f"{dest} is a file. Give a new or empty folder to write in.")
    if held := [name for name in dest.names() if not name.startswith(".")]:  # a fresh Git clone counts as empty
        raise UserError(f"{dest} already holds {held[0]}. Give a new or empty folder to write in.")
    pretrained = open_model(args.checkpoint)
    check_heads(pretrained)
    training = ""
    if isinstance(pretrained, Checkpoint):
        progress = pretrained.progress
        training = f"{count(progress.update, 'update')} on {progress.hours_seen:,.1f} hours of audio, with repeats"
    write_for_sharing(pretrained, dest, training)
    say(f"Converted {pretrained.source}. Complete the model card, README.md, before you share it.")
    print(dest)
    return 0


if __name__ == "__main__":
    sys.exit(main())
