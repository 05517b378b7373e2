"""Transcribe recordings with a CTC model: one line of path, tab and text for each."""

import argparse
import json
import sys

from speechpt.backend.launch import mute_non_leader
from speechpt.cli.args import CHECKPOINTS, add_device_flags, chosen_device, new_parser, run_command
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.util.console import count, say
from speechpt.text.vocabulary import Word, text_of


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("transcribe", __doc__)
    parser.add_argument("checkpoint", help=CHECKPOINTS)
    parser.add_argument("audio", nargs="+", help="audio files, or folders of them")
    add_device_flags(parser)
    parser.add_argument("--json", action="store_true", help="print JSON lines, with the times of the words")
    return run_command(parser, _transcribe, argv)


def _transcribe(args: argparse.Namespace) -> int:
    from speechpt.inference.inputs import Inputs, audio_progress

    mute_non_leader()
    device, inputs = chosen_device(args), Inputs(args.audio)  # scanning forks, so it comes before the device

    from speechpt.backend.choose import open_backend
    from speechpt.inference.engine import Engine, best_path
    from speechpt.train.start import open_model

    backend, pretrained = open_backend(device, args.tpu_cores), open_model(args.checkpoint)
    backend.ranks.check_equal({"the audio's length": inputs.samples})
    vocabulary, engine = pretrained.require_vocabulary(), Engine(pretrained, backend)
    say(f"Transcribing {count(len(inputs.paths), 'file')} with {pretrained.source} on {backend.name}.")
    with audio_progress(inputs.samples) as heard:
        for path, parts in zip(inputs.paths, engine.log_probs(inputs.recordings(), heard), strict=True):
            with inputs.reading(path):
                words = vocabulary.words(best_path(parts))
                if backend.ranks.leader:
                    print(_line(path, words, engine.config.geometry.hop, args.json), flush=True)
    inputs.check_all_were_read()
    return 0


def _line(path: str, words: list[Word], hop: int, as_json: bool) -> str:
    text = text_of(words)
    if not as_json:
        return f"{path}\t{text}"
    timed = [{"word": x.text, "start": x.start * hop / SAMPLE_RATE, "end": x.end * hop / SAMPLE_RATE} for x in words]
    escape = (sys.stdout.encoding or "").lower() != "utf-8"
    return json.dumps({"path": path, "text": text, "words": timed}, ensure_ascii=escape)


if __name__ == "__main__":
    sys.exit(main())
