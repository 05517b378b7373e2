"""Write any checkpoint as a folder for sharing: a transformers model with its card, language model and ONNX export."""

import argparse
import re
import sys
from collections.abc import Collection
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

from speechpt.checkpoint import CHECKPOINTS
from speechpt.cli.args import add_device_flags, chosen_device, new_parser, open_devices, run_command, say_starting
from speechpt.errors import UserError, without_secrets
from speechpt.text.decoder import NO_MODEL, Decoding
from speechpt.util.console import count, say
from speechpt.util.ledger import Ledger
from speechpt.util.outputs import Outputs, check_destination, folder_if_used
from speechpt.util.paths import Place, locate

if TYPE_CHECKING:
    from speechpt.checkpoint.format import Checkpoint
    from speechpt.interop.pretrained import Pretrained

EXAMPLES = [
    "runs/finetune_auto my-recogniser --lm lm.arpa --data labelled --onnx --language de",
    "wav2vec_small.pt wav2vec2-base",
]


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("convert", __doc__, EXAMPLES)
    add = parser.add_argument
    add("checkpoint", help=CHECKPOINTS)
    add("dest", help="a new or empty folder, or its URL")
    add(
        "--lm",
        metavar="FILE|FOLDER|none",
        help="tune this language model, and keep it if it helps; default: the model's",
    )
    add("--data", metavar="DIR", help="labelled manifests, for the tuning and for the card's scores")
    add("--split", default="valid", help="default: valid")
    add("--onnx", action="store_true", help="also export it, in fp32 and in 8 bits, for programs without torch")
    add("--language", metavar="CODE", help="for the card, such as de or swh; of an MMS model, also its adapter")
    add("--license", default="unknown", metavar="ID", help="for the card, as the hub names it, such as cc-by-4.0")
    add_device_flags(parser)
    return run_command(parser, _convert, argv)


def _convert(args: argparse.Namespace) -> int:
    dest = locate(args.dest)
    if dest.on_disk and dest.on_disk.is_file():
        raise UserError(f"{dest} is a file. Give a new or empty folder to write in.")
    check_destination(dest, "DEST")
    _check_empty(dest, None)
    is_new = args.lm not in (None, NO_MODEL)
    if is_new and not args.data and not locate(args.lm).names():
        raise UserError(
            "--lm needs --data DIR: labelled speech on which to tune its weights, and to see that it helps."
        )
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", args.license.lower()):
        raise UserError(f"--license {args.license!r} is not a licence's name on the hub. Give one such as cc-by-4.0.")
    device = chosen_device(args.tpu, args.tpu_cores, args.device)
    say_starting()
    from speechpt.checkpoint.format import Checkpoint
    from speechpt.inference.shipping import Shipment
    from speechpt.interop.card import About
    from speechpt.interop.onnx_files import require_onnx
    from speechpt.interop.sharing import write_for_sharing

    if args.onnx:
        require_onnx()
    backend = open_devices(device if args.data else "cpu", args.tpu_cores)
    if backend.ranks.count > 1:
        raise UserError("convert is for one process. Start it without torchrun or srun.")
    model = _open(args.checkpoint, args.language)
    about = About(args.language, args.license.lower(), _training_facts(model) if isinstance(model, Checkpoint) else {})
    decoding = Decoding(args.lm).completed(model.own_language_model)
    shipment = Shipment(model, about, backend, args.data, args.split)
    with folder_if_used(dest.on_disk) if dest.on_disk else nullcontext(), Outputs(dest).staging() as scratch:
        if decoding.lm or args.data or args.onnx:
            shipment.add_language_model(decoding, tune=is_new and bool(args.data))
        if args.onnx:
            shipment.add_exports(scratch)
        shipment.add_test_score()
        write_for_sharing(model, dest, about, shipment.files, partial(_check_empty, dest))
    if model.kept_vocabulary:
        say(f"The folder lacks the CTC head that {model.source} keeps, so fine-tune from that checkpoint instead.")
    say(f"Converted {model.source}. Complete the model card, README.md, before you share it.")
    print(without_secrets(str(dest)))
    return 0


def _open(name: str, language: str | None) -> "Pretrained":
    """The language chooses an adapter only in a model that has them."""
    from speechpt.config.rules import LANGUAGE
    from speechpt.tasks import check_heads, open_model

    if language is not None and not LANGUAGE.accepts(language):
        raise UserError(f"{language!r} is not a language. Give {LANGUAGE.wanted}.")
    model = open_model(name)
    if model.config.model.adapter_dim and language not in (None, model.config.model.language):
        model = open_model(name, language)
    check_heads(model)
    return model


def _check_empty(dest: Place, replaced: Collection[str] | None) -> None:
    """Refuse a folder that holds more than hidden files, as a fresh Git clone does, and a killed conversion's files.

    Those must be among the files that will be `replaced`, once that is known.
    """
    ledger = Ledger(dest)
    for entry in (name for name in dest.names() if not name.startswith(".")):
        for name in [f"{entry}/{x}" for x in (dest / entry).names()] or [entry]:
            if not (ledger.untouched(name) and (replaced is None or name in replaced)):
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
