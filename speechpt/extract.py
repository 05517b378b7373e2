"""Write a model's features of each recording as DIR/<stem>.npy, in float32 and of the shape [frames, width]."""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence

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
from speechpt.inference.inputs import as_field, audio_progress
from speechpt.inference.result_files import claim_names, write_features
from speechpt.util.console import count, say
from speechpt.util.text_files import make_folder, user_path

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
    inputs = inputs_from_flags(args)  # before torch is imported, so that a wrong path shows at once

    from speechpt.inference.engine import Engine
    from speechpt.inference.ranks import on_all_ranks
    from speechpt.tasks import open_model

    backend = open_devices(device, args.tpu_cores)
    ranks = backend.ranks
    pretrained = open_model(args.checkpoint, args.language)
    ranks.check_equal({"the audio's length": sum(inputs.lengths)})
    engine = Engine(pretrained, backend, args.precision)
    dest = user_path(args.dest)
    files = []
    with ranks.sync_errors():
        engine.check_layer(args.layer)
        if ranks.leader:
            make_folder(dest, "--dest")
            files = claim_names(inputs.clips, dest, ".npy")
    say(f"Extracting from {count(len(inputs.clips), 'file')} with {pretrained.source} on {backend.name}.")
    with audio_progress(sum(inputs.lengths), ranks.count) as progress:

        def work(rows: Sequence[int]) -> Iterator[Iterable[np.ndarray] | AudioError]:
            results = engine.features(inputs.recordings(rows), args.layer, progress)
            return results if ranks.count == 1 else map(_in_memory, results)

        for row, parts in enumerate(on_all_ranks(backend, range(len(inputs.clips)), inputs.lengths, work)):
            try:
                if isinstance(parts, AudioError):
                    raise parts
                if ranks.leader:
                    write_features(files[row], parts, engine.config.encoder_embed_dim)
                    print(f"{as_field(inputs.clips[row].name)}\t{as_field(str(files[row]))}", flush=True)
            except AudioError as error:
                inputs.skip(row, error)
    inputs.check_all_were_read()
    return 0


def _in_memory(parts: Iterable[np.ndarray]) -> list[np.ndarray] | AudioError:
    """Return a recording's features in a form that can be sent to the leader."""
    try:
        return list(parts)
    except AudioError as error:
        return error


if __name__ == "__main__":
    sys.exit(main())
