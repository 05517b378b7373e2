"""Write a model's features of each recording as DIR/<stem>.npy, in float32 and of the shape [frames, width]."""

import argparse
import sys

from speechpt.backend.launch import mute_non_leader
from speechpt.cli.args import CHECKPOINTS, add_device_flags, chosen_device, new_parser, run_command
from speechpt.util.console import count, say
from speechpt.util.text_files import make_folder, user_path


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("extract", __doc__)
    parser.add_argument("checkpoint", help=CHECKPOINTS)
    parser.add_argument("audio", nargs="+", help="audio files, or folders of them")
    parser.add_argument("--dest", required=True, metavar="DIR", help="where to write")
    parser.add_argument("--layer", type=int, metavar="N", help="after N transformer layers; default: the final output")
    add_device_flags(parser)
    return run_command(parser, _extract, argv)


def _extract(args: argparse.Namespace) -> int:
    from speechpt.inference.inputs import Inputs, audio_progress

    mute_non_leader()
    device, inputs = chosen_device(args), Inputs(args.audio)  # scanning forks, so it comes before the device

    from speechpt.backend.choose import open_backend
    from speechpt.inference.engine import Engine
    from speechpt.inference.feature_files import claim_names, write_features
    from speechpt.train.start import open_model

    backend, pretrained = open_backend(device, args.tpu_cores), open_model(args.checkpoint)
    backend.ranks.check_equal({"the audio's length": inputs.samples})
    engine, dest, files = Engine(pretrained, backend), user_path(args.dest), []
    with backend.ranks.sync_errors():
        engine.check_layer(args.layer)
        if backend.ranks.leader:
            make_folder(dest, "--dest")
            files = claim_names(inputs.paths, dest)
    say(f"Extracting from {count(len(inputs.paths), 'file')} with {pretrained.source} on {backend.name}.")
    with audio_progress(inputs.samples) as heard:
        for index, parts in enumerate(engine.features(inputs.recordings(), args.layer, heard)):
            if backend.ranks.leader:
                with inputs.reading(inputs.paths[index]):
                    write_features(files[index], parts, engine.config.encoder_embed_dim)
                    print(f"{inputs.paths[index]}\t{files[index]}", flush=True)
    inputs.check_all_were_read()
    return 0


if __name__ == "__main__":
    sys.exit(main())
