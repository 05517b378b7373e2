"""Write a model's features of each recording as DIR/<stem>.npy, in float32 and of the shape [frames, width]."""

import argparse
import heapq
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from speechpt.cli.args import add_checkpoint_flags, new_parser, run_command
from speechpt.cli.decoding import add_input_flags, inputs_from_flags
from speechpt.cli.jobs import add_job_flags, open_job, start
from speechpt.inference.inputs import as_field, is_intact
from speechpt.inference.result_files import write_features
from speechpt.util.console import count, say
from speechpt.util.outputs import check_destination
from speechpt.util.paths import Place
from speechpt.util.text_files import user_path

EXAMPLES = [
    "runs/pretrain_base recordings --dest features",
    "facebook/wav2vec2-xls-r-300m a.wav b.flac --layer 12 --dest features",
]


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("extract", __doc__, EXAMPLES)
    add_checkpoint_flags(parser)
    add_input_flags(parser)
    parser.add_argument("--dest", required=True, metavar="DIR", help="where to write")
    parser.add_argument("--layer", type=int, metavar="N", help="after N transformer layers; default: the final output")
    add_job_flags(parser)
    return run_command(parser, _extract, argv)


def _extract(args: argparse.Namespace) -> int:
    start(args)
    check_destination(Place(str(dest := user_path(args.dest))), "--dest")
    inputs = inputs_from_flags(args)

    from speechpt.inference.job import one_by_one
    from speechpt.inference.opening import with_torch

    job = open_job(args, inputs)
    with job.ranks.sync_errors():
        engine = with_torch(job.engine, job.model)
        engine.check_layer(args.layer)
    files, finished = job.result_files(dest, ".npy", args.layer)
    if finished:
        say(f"Skipping {count(len(finished), 'recording')} whose features by this model and layer are in {dest}.")
    job.announce("Extracting from")

    def write(row: int, parts: Iterable[np.ndarray]) -> Path:
        def fill(out: BinaryIO) -> bool:
            write_features(out, parts, engine.config.encoder_embed_dim)
            return is_intact(inputs.flaws.get(row))

        assert files
        return files.write(row, fill)

    # A single process writes the frames as they come. Ranks send theirs to the leader.
    results = job.for_each_recording(
        one_by_one(lambda row, parts: write(row, parts) if job.ranks.count == 1 else list(parts)),
        lambda audio, progress: engine.features(audio, args.layer, progress),
    )
    for row, result in heapq.merge(finished.items(), results):
        if files:
            file = result if isinstance(result, Path) else write(row, result)
            print(f"{as_field(inputs.clips[row].name)}\t{as_field(str(file))}", flush=True)
    inputs.check_all_were_read()
    return 0


if __name__ == "__main__":
    sys.exit(main())
