"""Write a model's features of each recording as DIR/<stem>.npy, in float32 and of the shape [frames, width]."""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from speechpt.audio.clips import AudioError
from speechpt.cli.args import (
    add_checkpoint_flags,
    add_device_flags,
    chosen_device,
    new_parser,
    open_devices,
    run_command,
    say_starting,
)
from speechpt.cli.decoding import add_input_flags, add_precision_flag, inputs_from_flags
from speechpt.inference.inputs import Flaw, Inputs, as_field, audio_progress, is_intact
from speechpt.inference.result_files import ResultFiles, write_features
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
    add_device_flags(parser)
    add_precision_flag(parser)
    return run_command(parser, _extract, argv)


def _extract(args: argparse.Namespace) -> int:
    say_starting()
    device = chosen_device(args.tpu, args.tpu_cores, args.device)
    check_destination(Place(str(dest := user_path(args.dest))), "--dest")
    inputs = inputs_from_flags(args)  # before torch is imported, so that a wrong path shows at once

    from speechpt.inference.engine import Engine
    from speechpt.inference.ranks import on_all_ranks
    from speechpt.tasks import open_model

    backend = open_devices(device, args.tpu_cores)
    ranks = backend.ranks
    pretrained = open_model(args.checkpoint, args.language)
    ranks.check_equal({"the audio's length": sum(inputs.lengths)})
    engine = Engine(pretrained, backend, args.precision)
    with ranks.sync_errors():
        engine.check_layer(args.layer)
    audio = inputs.digests(ranks)
    files, finished = None, {}
    with ranks.sync_errors():
        if ranks.leader:
            files = ResultFiles(inputs, audio, dest, ".npy", (pretrained.digest(), args.precision, args.layer))
            finished = {row: file for row in range(len(audio)) if (file := files.finished(row))}
    rows = ranks.gather([row for row in range(len(audio)) if row not in finished])[0]
    if finished:
        say(f"Skipping {count(len(finished), 'recording')} whose features by this model and layer are in {dest}.")
    say(f"Extracting from {count(len(rows), 'file')} with {pretrained.source} on {backend.name}.")
    with audio_progress(sum(inputs.lengths[row] for row in rows), ranks.count) as progress:

        def work(own: Sequence[int]) -> Iterator[tuple[Iterable[np.ndarray] | AudioError, Flaw | None]]:
            for row, parts in zip(own, engine.features(inputs.recordings(own), args.layer, progress), strict=True):
                yield parts if ranks.count == 1 else _in_memory(parts), inputs.flaws.get(row)

        results, wanted = on_all_ranks(backend, rows, inputs.lengths, work), set(rows)
        for row, clip in enumerate(inputs.clips):
            if row in wanted and (file := _write(files, inputs, row, *next(results), engine.config.encoder_embed_dim)):
                finished[row] = file
            if row in finished:
                print(f"{as_field(clip.name)}\t{as_field(str(finished[row]))}", flush=True)
        next(results, None)  # a pod's hosts end together
    inputs.check_all_were_read()
    return 0


def _write(
    files: ResultFiles | None,
    inputs: Inputs,
    row: int,
    parts: Iterable[np.ndarray] | AudioError,
    flaw: Flaw | None,
    width: int,
) -> Path | None:
    """Write a recording's features on the leader, and name it if it is damaged or cannot be read."""

    def fill(out: BinaryIO) -> bool:
        if isinstance(parts, AudioError):
            raise parts
        write_features(out, parts, width)
        return is_intact(flaw or inputs.flaws.get(row))  # a single process learns of a flaw as it reads the parts

    try:
        file = files.write(row, fill) if files else None
        if isinstance(parts, AudioError):  # on the other ranks
            raise parts
    except AudioError as error:
        inputs.skip(row, error)
        return None
    inputs.report(row, flaw or inputs.flaws.get(row))
    return file


def _in_memory(parts: Iterable[np.ndarray]) -> list[np.ndarray] | AudioError:
    """Return a recording's features in a form that can be sent to the leader."""
    try:
        return list(parts)
    except AudioError as error:
        return error


if __name__ == "__main__":
    sys.exit(main())
