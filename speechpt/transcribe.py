"""Transcribe recordings with a CTC model: as lines of path, tab and text, as JSON, or as subtitles."""

import argparse
import json
import sys
from functools import partial
from typing import BinaryIO

from speechpt.cli.args import add_checkpoint_flags, new_parser, run_command
from speechpt.cli.decoding import (
    add_decoding_flags,
    add_input_flags,
    decoding_from_flags,
    inputs_from_flags,
)
from speechpt.cli.jobs import add_job_flags, open_job, start
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.errors import UserError, without_secrets
from speechpt.inference.inputs import Flaw, Inputs, as_field, is_intact
from speechpt.text.decoder import Decoder
from speechpt.text.decoding import Word, text_of, timed
from speechpt.text.subtitles import subtitles
from speechpt.util.console import count, say
from speechpt.util.outputs import check_destination
from speechpt.util.paths import Place
from speechpt.util.text_files import user_path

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
    add_job_flags(parser)
    add_decoding_flags(parser)
    parser.add_argument("--format", choices=SUFFIXES, help="default: text")
    parser.add_argument("--json", action="store_const", const="json", dest="format", help="the same as --format json")
    parser.add_argument(
        "--dest", type=user_path, metavar="DIR", help="write a file for each recording that lacks this one"
    )
    return run_command(parser, _transcribe, argv)


def _transcribe(args: argparse.Namespace) -> int:
    start(args)
    kind, decoding = args.format or "text", decoding_from_flags(args)
    if args.dest:
        check_destination(Place(str(args.dest)), "--dest")
    inputs = inputs_from_flags(args)
    if kind in ("srt", "vtt") and len(inputs.clips) > 1 and not args.dest:
        raise UserError(f"each of the {len(inputs.clips):,} recordings needs a file of subtitles. Add --dest DIR.")

    from speechpt.inference.recognition import recognise

    job = open_job(args, inputs)
    with job.ranks.sync_errors():
        decoder = Decoder(job.model.require_vocabulary(), decoding)
    files, finished = job.result_files(args.dest, SUFFIXES[kind], decoder.method()) if args.dest else (None, {})
    if finished:
        say(f"Skipping {count(len(finished), 'recording')} whose result by this model and decoding is in {args.dest}.")
    job.announce("Transcribing")
    for row, words in recognise(job, decoder):
        if not job.ranks.leader:
            continue
        flaw = inputs.flaws.get(row)
        result = _result(inputs, row, words, flaw, job.engine.frame_seconds, kind, to_file=bool(files))
        if files:
            file = files.write(row, partial(_fill, result, flaw))
            result = f"{as_field(inputs.clips[row].name)}\t{as_field(str(file))}\n"
        print(result, end="", flush=True)
    inputs.check_all_were_read()
    return 0


def _fill(result: str, flaw: Flaw | None, file: BinaryIO) -> bool:
    file.write(result.encode("utf-8", "backslashreplace"))
    return is_intact(flaw)


def _result(
    inputs: Inputs, row: int, words: list[Word], flaw: Flaw | None, frame_seconds: float, kind: str, to_file: bool
) -> str:
    path, text = without_secrets(inputs.clips[row].name), text_of(words)
    if kind == "text":
        return f"{text}\n" if to_file else f"{as_field(path)}\t{text}\n"
    if kind == "json":
        result = {"path": path, "text": text, "words": timed(words, frame_seconds)}
        escape = not to_file and (sys.stdout.encoding or "").lower() != "utf-8"
        return json.dumps(result | ({"damage": flaw.cause} if flaw else {}), ensure_ascii=escape) + "\n"
    shifts = [hole for hole in flaw.holes if hole.shifts] if flaw and flaw.loses_words else []
    notices = [(hole.at, "[Damaged audio: the times\nafter this are too early]") for hole in shifts[:1]]
    return subtitles(words, frame_seconds, kind, inputs.lengths[row] / SAMPLE_RATE, notices)


if __name__ == "__main__":
    sys.exit(main())
