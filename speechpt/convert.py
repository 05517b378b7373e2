"""Write any checkpoint as a transformers folder for sharing, with a model card and no training state."""

import argparse
import sys
from typing import TYPE_CHECKING

from speechpt.cli.args import add_checkpoint_flags, new_parser, run_command, say_starting
from speechpt.errors import UserError
from speechpt.util.console import count, say
from speechpt.util.paths import locate

if TYPE_CHECKING:
    from speechpt.checkpoint.format import Checkpoint

EXAMPLES = [
    "runs/finetune_auto my-recogniser",
    "wav2vec_small.pt wav2vec2-base",
]


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("convert", __doc__, EXAMPLES)
    add_checkpoint_flags(parser)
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
    pretrained = open_model(args.checkpoint, args.language)
    check_heads(pretrained)
    write_for_sharing(pretrained, dest, _training_facts(pretrained) if isinstance(pretrained, Checkpoint) else {})
    say(f"Converted {pretrained.source}. Complete the model card, README.md, before you share it.")
    print(dest)
    return 0


def _training_facts(checkpoint: "Checkpoint") -> dict[str, str]:
    """Return the card's rows for what the run knows: its data, its length and its validation at this update."""
    from speechpt.checkpoint.run_folder import RunFolder
    from speechpt.tasks import make_task

    progress = checkpoint.progress
    facts = {
        "Training": f"{count(progress.update, 'update')} on {progress.hours_seen:,.1f} hours of audio, with repeats"
    }
    if progress.corpus_hours:
        facts["Training data"] = f"{progress.corpus_hours:,.2f} hours"
    run = RunFolder(checkpoint.folder.parent)
    if progress.averaged:
        facts["Weights"] = f"the mean of updates {', '.join(map(str, progress.averaged))}"
    if line := (run.averages() if progress.averaged else run.validations()).get(progress.update):
        shown = {"loss": ".3f"} | make_task(checkpoint.config).shown
        scores = [f"{name} {line[name]:{style}}" for name, style in shown.items() if line.get(name) is not None]
        facts["On the run's valid split"] = ", ".join(scores)
    return facts


if __name__ == "__main__":
    sys.exit(main())
