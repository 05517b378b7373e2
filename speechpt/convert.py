"""Write any checkpoint as a transformers folder for sharing, with a model card and no training state."""

import argparse
import sys
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

from speechpt.cli.args import add_checkpoint_flags, new_parser, run_command, say_starting
from speechpt.errors import UserError, without_secrets
from speechpt.util.console import count, say
from speechpt.util.ledger import Ledger
from speechpt.util.outputs import check_destination
from speechpt.util.paths import Place, locate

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
    dest = locate(args.dest)
    if dest.on_disk and dest.on_disk.is_file():
        raise UserError(f"{dest} is a file. Give a new or empty folder to write in.")
    check_destination(dest, "DEST")
    _check_empty(dest, dest.names())
    say_starting()
    from speechpt.checkpoint.format import Checkpoint
    from speechpt.interop.sharing import write_for_sharing
    from speechpt.tasks import check_heads, open_model

    pretrained = open_model(args.checkpoint, args.language)
    check_heads(pretrained)
    facts = _training_facts(pretrained) if isinstance(pretrained, Checkpoint) else {}
    write_for_sharing(pretrained, dest, facts, partial(_check_empty, dest))
    say(f"Converted {pretrained.source}. Complete the model card, README.md, before you share it.")
    print(without_secrets(str(dest)))
    return 0


def _check_empty(dest: Place, replaced: Collection[str]) -> None:
    """Refuse a folder that holds more than hidden files, as a fresh Git clone does, and a killed conversion's files."""
    ledger = Ledger(dest)
    for name in dest.names():
        if not name.startswith(".") and not (name in replaced and ledger.untouched(name)):
            raise UserError(f"{dest} already holds {name}. Give a new or empty folder to write in.")


def _training_facts(checkpoint: "Checkpoint") -> dict[str, str]:
    """Return the card's rows for what the run knows: its data, its length, and what chose these weights."""
    from speechpt.checkpoint.run_folder import RunFolder
    from speechpt.tasks import make_task

    progress, task = checkpoint.progress, make_task(checkpoint.config)
    facts = {
        "Training": f"{count(progress.update, 'update')} on {progress.hours_seen:,.1f} hours of audio, with repeats"
    }
    if progress.corpus_hours:
        facts["Training data"] = f"{progress.corpus_hours:,.2f} hours"
    if checkpoint.vocabulary:
        facts["Transcripts"] = _who_labelled(checkpoint)
    run = RunFolder(checkpoint.folder.parent)
    if progress.averaged:
        facts["Weights"] = f"the mean of updates {', '.join(map(str, progress.averaged))}"
    facts["Chosen by"] = "no score on record"
    if progress.averaged or progress.update in run.best():
        score = "WER" if checkpoint.vocabulary else "loss"
        facts["Chosen by"] = (
            f"the lowest {score} on the run's valid split, so new speech may score worse than that split"
        )
    if line := (run.averages() if progress.averaged else run.validations()).get(progress.update):
        shown = {"loss": ".3f"} | task.shown
        scores = [f"{name} {line[name]:{style}}" for name, style in shown.items() if line.get(name) is not None]
        facts["On the run's valid split"] = ", ".join(scores)
    return facts


def _who_labelled(checkpoint: "Checkpoint") -> str:
    """Say whose transcripts were trained on. Format 2 did not record it, but its corpora may still show it."""
    from speechpt.checkpoint.format import BY_MODEL
    from speechpt.data.manifest import MODEL_LABELLED

    recorded, mark = checkpoint.progress.labelled_by, f"{checkpoint.config.dataset.train_subset}.{MODEL_LABELLED}"
    if recorded == BY_MODEL or (not recorded and any((locate(x.data) / mark).exists() for x in checkpoint.corpora())):
        return "model-labelled, in part or in whole"
    return "people's, as far as speechpt knows" if recorded else "not recorded"


if __name__ == "__main__":
    sys.exit(main())
