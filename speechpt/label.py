"""Transcribe a manifest's rows, and write the most confident ones as a model-labelled manifest for `finetune`."""

import argparse
import sys
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from speechpt.cli.args import add_checkpoint_flags, new_parser, run_command
from speechpt.cli.decoding import add_decoding_flags, decoding_from_flags
from speechpt.cli.jobs import add_job_flags, open_job, start
from speechpt.config.schema import TaskConfig
from speechpt.data.held_out import HeldOut, held_out_splits
from speechpt.data.open_split import open_split
from speechpt.data.split_names import is_held_out
from speechpt.errors import UserError
from speechpt.util.console import count, say
from speechpt.util.ledger import digest_of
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
    add_job_flags(parser)
    add_decoding_flags(parser)
    return run_command(parser, _label, argv)


def _label(args: argparse.Namespace) -> int:
    if not 0 < args.keep <= 1:
        raise UserError(f"--keep {args.keep:g} is not a share of the clips. Give a number above 0 and up to 1.")
    dest = locate(args.dest).on_disk
    if not dest:
        raise UserError("--dest must be a folder on a disk, where the work is saved as it goes. Copy it afterwards.")
    start(args)
    decoding = decoding_from_flags(args)
    manifest = open_split(TaskConfig(data=args.data), args.split, "Name one with --split.")

    from speechpt.inference.inputs import Inputs
    from speechpt.inference.labelling import Labels, claim_folder
    from speechpt.inference.recognition import recognise
    from speechpt.text.decoder import Decoder

    inputs = Inputs.of_rows(manifest)
    job = open_job(args, inputs)
    ranks, model = job.ranks, job.model
    with ExitStack() as stack:
        with ranks.sync_errors():
            if ranks.leader:
                stack.enter_context(claim_folder(dest, args.split))
            decoder = Decoder(model.require_vocabulary(), decoding.completed(model.own_language_model))
            if ranks.leader and not is_held_out(args.split):
                corpora = [TaskConfig(data=args.data), *model.corpora()]
                splits = [split for task in corpora for split in held_out_splits(task)]
                manifest = replace(manifest, excluded=HeldOut(splits).rows_of(manifest))
        audio = job.digests
        labels = None
        with ranks.sync_errors():
            if ranks.leader:
                labels = Labels(dest, args.split, digest_of(*job.method(decoder.method())), audio)
                if labels.done:
                    say(f"Going on from {count(len(labels.done), 'clip')} already labelled in {args.dest}.")
        job.leave_out([*np.flatnonzero(~manifest.included).tolist(), *(labels.done if labels else ())])
        job.announce("Labelling", "clip")
        for row, words in recognise(job, decoder, needs_whole=True):
            if labels:
                labels.add(row, words)
        with ranks.sync_errors():
            if labels:
                print(labels.write(manifest, decoder.vocabulary, args.keep, model.source))
    inputs.check_all_were_read()
    return 0


if __name__ == "__main__":
    sys.exit(main())
