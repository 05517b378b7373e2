"""Write a model's features of each recording as DIR/<stem>.npy, in float32 and of the shape [frames, width]."""

import argparse
import sys

from speechpt.checkpoint import CHECKPOINTS
from speechpt.cli.args import add_device_flags, chosen_device, new_parser, open_devices, run_command, say_starting
from speechpt.util.console import count, say
from speechpt.util.text_files import make_folder, user_path

EXAMPLES = [
    "runs/pretrain_base recordings --dest features",
    "facebook/wav2vec2-xls-r-300m a.wav b.flac --layer 12 --dest features",
]


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("extract", __doc__, EXAMPLES)
    parser.add_argument("checkpoint", help=CHECKPOINTS)
    parser.add_argument("audio", nargs="+", help="audio files, or folders of them")
    parser.add_argument("--dest", required=True, metavar="DIR", help="where to write")
    parser.add_argument("--layer", type=int, metavar="N", help="after N transformer layers; default: the final output")
    add_device_flags(parser)
    return run_command(parser, _extract, argv)


def _extract(args: argparse.Namespace) -> int:
    say_starting()
    from speechpt.inference.inputs import Inputs, as_field, audio_progress

    device = chosen_device(args.tpu, args.tpu_cores, args.device)
    inputs = Inputs(args.audio)  # before torch is imported, so that a wrong path shows at once

    from speechpt.inference.engine import Engine
    from speechpt.inference.feature_files import claim_names, write_features
    from speechpt.tasks import open_model

    backend = open_devices(device, args.tpu_cores)
    pretrained = open_model(args.checkpoint)
    backend.ranks.check_equal({"the audio's length": inputs.samples})
    engine = Engine(pretrained, backend)
    dest = user_path(args.dest)
    files = []
    with backend.ranks.sync_errors():
        engine.check_layer(args.layer)
        if backend.ranks.leader:
            make_folder(dest, "--dest")
            files = claim_names(inputs.paths, dest)
    say(f"Extracting from {count(len(inputs.paths), 'file')} with {pretrained.source} on {backend.name}.")
    with audio_progress(inputs.samples) as progress:
        for index, parts in enumerate(engine.features(inputs.recordings(), args.layer, progress)):
            if backend.ranks.leader:
                with inputs.reading(inputs.paths[index]):
                    write_features(files[index], parts, engine.config.encoder_embed_dim)
                    print(f"{as_field(inputs.paths[index])}\t{as_field(str(files[index]))}", flush=True)
    inputs.check_all_were_read()
    return 0


if __name__ == "__main__":
    sys.exit(main())
