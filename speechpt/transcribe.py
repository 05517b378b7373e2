"""Transcribe recordings with a CTC model: one line of path, tab and text for each."""

import argparse
import json
import sys

from speechpt.checkpoint import CHECKPOINTS
from speechpt.cli.args import add_device_flags, chosen_device, new_parser, open_devices, run_command, say_starting
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.inference.inputs import Inputs, as_field, audio_progress
from speechpt.text.decoding import Word, greedy, text_of
from speechpt.util.console import count, say

EXAMPLES = [
    "runs/finetune_finetune_10h interview.mp3",
    "facebook/wav2vec2-base-960h recordings --json",
]


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("transcribe", __doc__, EXAMPLES)
    parser.add_argument("checkpoint", help=CHECKPOINTS)
    parser.add_argument("audio", nargs="+", help="audio files, or folders of them")
    add_device_flags(parser)
    parser.add_argument("--json", action="store_true", help="print JSON lines, with the times of the words")
    return run_command(parser, _transcribe, argv)


def _transcribe(args: argparse.Namespace) -> int:
    say_starting()
    device = chosen_device(args.tpu, args.tpu_cores, args.device)
    inputs = Inputs(args.audio)  # before torch is imported, so that a wrong path shows at once

    from speechpt.inference.engine import Engine
    from speechpt.tasks import open_model

    backend = open_devices(device, args.tpu_cores)
    pretrained = open_model(args.checkpoint)
    backend.ranks.check_equal({"the audio's length": inputs.samples})
    vocabulary = pretrained.require_vocabulary()
    engine = Engine(pretrained, backend)
    say(f"Transcribing {count(len(inputs.paths), 'file')} with {pretrained.source} on {backend.name}.")
    with audio_progress(inputs.samples) as progress:
        for path, parts in zip(inputs.paths, engine.log_probs(inputs.recordings(), progress), strict=True):
            with inputs.reading(path):
                words = greedy(parts, vocabulary)
                if backend.ranks.leader:
                    print(_line(path, words, engine.config.geometry.hop, args.json), flush=True)
    inputs.check_all_were_read()
    return 0


def _line(path: str, words: list[Word], hop: int, as_json: bool) -> str:
    text = text_of(words)
    if not as_json:
        return f"{as_field(path)}\t{text}"
    timed = [{"word": x.text, "start": x.start * hop / SAMPLE_RATE, "end": x.end * hop / SAMPLE_RATE} for x in words]
    escape = (sys.stdout.encoding or "").lower() != "utf-8"
    return json.dumps({"path": path, "text": text, "words": timed}, ensure_ascii=escape)


if __name__ == "__main__":
    sys.exit(main())
