"""Transcribe recordings with a CTC model: as lines of path, tab and text, as JSON, or as subtitles."""

import argparse
import json
import sys
from pathlib import Path

from speechpt.cli.args import (
    add_checkpoint_flags,
    add_device_flags,
    chosen_device,
    new_parser,
    open_devices,
    run_command,
    say_starting,
)
from speechpt.cli.decoding import (
    add_decoding_flags,
    add_input_flags,
    add_precision_flag,
    decoding_from_flags,
    inputs_from_flags,
)
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.errors import UserError
from speechpt.inference.inputs import Inputs, as_field
from speechpt.inference.result_files import claim_names
from speechpt.text.decoder import Decoder
from speechpt.text.decoding import Word, text_of, timed
from speechpt.text.subtitles import subtitles
from speechpt.util.console import count, say
from speechpt.util.paths import Place
from speechpt.util.text_files import make_folder, user_path

EXAMPLES = [
    "runs/finetune_auto interview.mp3",
    "facebook/wav2vec2-base-960h recordings --json",
    "runs/finetune_auto recordings --lm lm.arpa --format srt --dest subtitles",
]
SUFFIXES = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt"}  # by format


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("transcribe", __doc__, EXAMPLES)
    add_checkpoint_flags(parser)
    add_input_flags(parser)
    add_device_flags(parser)
    add_precision_flag(parser)
    add_decoding_flags(parser)
    parser.add_argument("--format", choices=SUFFIXES, help="default: text")
    parser.add_argument("--json", action="store_const", const="json", dest="format", help="the same as --format json")
    parser.add_argument("--dest", type=user_path, metavar="DIR", help="write a file for each recording that has none")
    return run_command(parser, _transcribe, argv)


def _transcribe(args: argparse.Namespace) -> int:
    say_starting()
    device, kind = chosen_device(args.tpu, args.tpu_cores, args.device), args.format or "text"
    decoding = decoding_from_flags(args)
    inputs = inputs_from_flags(args)  # before torch is imported, so that a wrong path shows at once
    if kind in ("srt", "vtt") and len(inputs.clips) > 1 and not args.dest:
        raise UserError(f"each of the {len(inputs.clips):,} recordings needs a file of subtitles. Add --dest DIR.")

    from speechpt.inference.engine import Engine
    from speechpt.inference.recognition import recognise
    from speechpt.tasks import open_model

    backend = open_devices(device, args.tpu_cores)
    ranks = backend.ranks
    ranks.check_equal({"the audio's length": sum(inputs.lengths)})
    files: list[Path] = []
    with ranks.sync_errors():
        pretrained = open_model(args.checkpoint, args.language)
        decoder = Decoder(pretrained.require_vocabulary(), decoding)
        if args.dest and ranks.leader:
            make_folder(args.dest, "--dest")
            files = claim_names(inputs.clips, args.dest, SUFFIXES[kind])
    rows = ranks.gather([row for row in range(len(inputs.clips)) if not (files and files[row].exists())])[0]
    if finished := len(inputs.clips) - len(rows):
        say(f"Skipping {count(finished, 'recording')} whose result is in {args.dest}. Delete one to make it again.")
    engine = Engine(pretrained, backend, args.precision)
    say(f"Transcribing {count(len(rows), 'file')} with {pretrained.source} on {backend.name}.")
    for row, words in recognise(engine, decoder, inputs, rows):
        if not ranks.leader:
            continue
        result = _result(inputs, row, words, engine.frame_seconds, kind, to_file=bool(files))
        if files:
            Place(str(files[row])).write(result.encode("utf-8", "backslashreplace"))
            result = f"{as_field(inputs.clips[row].name)}\t{as_field(str(files[row]))}\n"
        print(result, end="", flush=True)
    inputs.check_all_were_read()
    return 0


def _result(inputs: Inputs, row: int, words: list[Word], frame_seconds: float, kind: str, to_file: bool) -> str:
    path, text = inputs.clips[row].name, text_of(words)
    if kind == "text":
        return f"{text}\n" if to_file else f"{as_field(path)}\t{text}\n"
    if kind == "json":
        escape = not to_file and (sys.stdout.encoding or "").lower() != "utf-8"
        return (
            json.dumps({"path": path, "text": text, "words": timed(words, frame_seconds)}, ensure_ascii=escape) + "\n"
        )
    return subtitles(words, frame_seconds, kind, inputs.lengths[row] / SAMPLE_RATE)


if __name__ == "__main__":
    sys.exit(main())
