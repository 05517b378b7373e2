"""Transcribe a manifest's rows, and write the most confident ones as a model-labelled manifest for `finetune`."""

import argparse
import sys
from dataclasses import asdict

from speechpt.cli.args import (
    add_checkpoint_flags,
    add_device_flags,
    chosen_device,
    new_parser,
    open_devices,
    run_command,
    say_starting,
)
from speechpt.cli.decoding import add_decoding_flags, add_precision_flag, decoding_from_flags
from speechpt.config.schema import TaskConfig
from speechpt.data.open_split import open_split
from speechpt.errors import UserError
from speechpt.util.console import count, say
from speechpt.util.paths import locate

EXAMPLES = [
    "runs/finetune_auto --data data_manifests --dest model_labelled --lm lm.arpa",
    "runs/finetune_auto --tpu --data data_manifests --dest model_labelled --keep 0.8",
]


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("label", __doc__, EXAMPLES)
    add_checkpoint_flags(parser)
    parser.add_argument("--data", required=True, metavar="DIR", help="the folder of manifests")
    parser.add_argument("--split", default="train", help="default: train")
    parser.add_argument("--dest", required=True, metavar="DIR", help="the folder to write, on a disk")
    parser.add_argument("--keep", type=float, default=0.5, metavar="FRACTION", help="of the clips; default: 0.5")
    add_device_flags(parser)
    add_precision_flag(parser)
    add_decoding_flags(parser)
    return run_command(parser, _label, argv)


def _label(args: argparse.Namespace) -> int:
    if not 0 < args.keep <= 1:
        raise UserError(f"--keep {args.keep:g} is not a share of the clips. Give a number above 0 and up to 1.")
    dest = locate(args.dest).on_disk
    if not dest:
        raise UserError("--dest must be a folder on a disk, where the work is saved as it goes. Copy it afterwards.")
    say_starting()
    device, decoding = chosen_device(args.tpu, args.tpu_cores, args.device), decoding_from_flags(args)
    manifest = open_split(TaskConfig(data=args.data), args.split, "Name one with --split.")

    from speechpt.inference.engine import Engine
    from speechpt.inference.inputs import Inputs
    from speechpt.inference.labelling import Labels
    from speechpt.inference.recognition import recognise
    from speechpt.tasks import open_model
    from speechpt.text.decoder import Decoder

    backend = open_devices(device, args.tpu_cores)
    ranks = backend.ranks
    ranks.check_equal({"the manifest": manifest.fingerprint()})
    labels = None
    with ranks.sync_errors():
        model = open_model(args.checkpoint, args.language)
        decoder = Decoder(model.require_vocabulary(), decoding)
        if ranks.leader:
            work = {"model": model.fingerprint(), "manifest": manifest.fingerprint(), **asdict(decoding)}
            labels = Labels(dest, args.split, work | {"lm": decoder.model_fingerprint()})
    inputs = Inputs.of_rows(manifest)
    rows = ranks.gather([row for row in range(len(manifest)) if labels and row not in labels.done])[0]
    if finished := len(manifest) - len(rows):
        say(f"Going on from {count(finished, 'clip')} already labelled in {args.dest}.")
    say(f"Labelling {count(len(rows), 'clip')} with {model.source} on {backend.name}.")
    for row, words in recognise(Engine(model, backend, args.precision), decoder, inputs, rows):
        if labels:
            labels.add(row, words)
    with ranks.sync_errors():
        if labels:
            print(labels.write(manifest, decoder.vocabulary, args.keep, model.source))
    inputs.check_all_were_read()
    return 0


if __name__ == "__main__":
    sys.exit(main())
