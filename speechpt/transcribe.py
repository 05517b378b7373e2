"""Transcribe recordings with a CTC model: as lines of path, tab and text, or as JSON, subtitles or annotations."""

import argparse
import sys

from speechpt.audio.decoder import MAX_RATE, MIN_RATE
from speechpt.backend.launch import launched
from speechpt.cli.args import add_checkpoint_flags, new_parser, run_command
from speechpt.cli.decoding import add_decoding_flags, add_input_flags, decoding_from_flags, inputs_from_flags
from speechpt.cli.formats import add_format_flags, format_from_flags
from speechpt.cli.jobs import add_job_flags, open_job, start
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.errors import UserError, without_secrets
from speechpt.inference.filling import filled, find_blanks
from speechpt.inference.formats import ANNOTATIONS, SUBTITLES, SUFFIXES, Format, deliver, json_line
from speechpt.inference.inputs import Inputs, as_field
from speechpt.inference.result_files import ResultFiles
from speechpt.prepare.vad import load_model
from speechpt.text.decoder import Decoder, Decoding
from speechpt.text.decoding import Word, text_of, timed
from speechpt.text.timed import TimedText, line_of, utterances
from speechpt.util.console import count, say
from speechpt.util.ledger import file_digest
from speechpt.util.outputs import check_destination
from speechpt.util.paths import Place
from speechpt.util.text_files import user_path

EXAMPLES = [
    "runs/finetune_auto interview.mp3",
    "runs/finetune_auto recordings --lm lm.arpa --format srt --dest subtitles",
    "runs/finetune_auto recordings --fill --dest drafts",
]
_PIPES = {"-", "/dev/stdin"}


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("transcribe", __doc__, EXAMPLES)
    add_checkpoint_flags(parser)
    add_input_flags(parser, "audio files, or folders of them; or - for a live stream on standard input")
    add_job_flags(parser)
    add_decoding_flags(parser)
    parser.add_argument("--format", choices=SUFFIXES, help="default: text")
    parser.add_argument("--json", action="store_const", const="json", dest="format", help="the same as --format json")
    parser.add_argument(
        "--dest", type=user_path, metavar="DIR", help="write a file for each recording that lacks this one"
    )
    parser.add_argument(
        "--fill", action="store_true", help="fill the empty annotations of each .eaf or TextGrid, in a copy"
    )
    parser.add_argument("--vad", action="store_true", help="skip what a neural model does not find to be speech")
    parser.add_argument(
        "--raw", type=int, metavar="RATE", help="`-` has 16-bit mono samples at this rate, and no header"
    )
    add_format_flags(parser)
    return run_command(parser, _transcribe, argv)


def _transcribe(args: argparse.Namespace) -> int:
    start(args)
    decoding = decoding_from_flags(args)
    if args.fill and (args.data or not args.dest or args.format not in (None, *ANNOTATIONS)):
        raise UserError("--fill copies the .eaf or TextGrid beside each recording. Give recordings and --dest DIR.")
    if args.dest:
        check_destination(Place(str(args.dest)), "--dest")
    if args.vad:
        load_model()  # fails now if the extra is missing
    if _PIPES.intersection(args.audio) or args.raw is not None:
        return _transcribe_live(args, decoding)
    inputs = inputs_from_flags(args)
    kind, blanks = find_blanks(inputs, args.format, args.tier) if args.fill else (args.format or "text", {})
    form = format_from_flags(args, kind, args.fill)
    form.check_destination(inputs, args.dest)

    from speechpt.inference.recognition import recognise

    job = open_job(args, inputs)
    job.only_speech = args.vad
    with job.ranks.sync_errors():
        decoder = Decoder(job.model.require_vocabulary(), decoding.completed(job.model.own_language_model))
    originals = []
    if args.fill:
        originals = [(x := blanks.get(row)) and (file_digest(Place(str(x.path))), x.tiers) for row in job.rows]
        job.leave_out(set(job.rows) - blanks.keys())
    files = None
    if args.dest:
        options = decoder.method(), *form.options()
        sources = [blank.path for blank in blanks.values()]
        files, done = job.result_files(args.dest, SUFFIXES[kind], *options, besides_audio=originals, keep=sources)
        if done:
            say(f"Skipping {count(len(done), 'recording')} whose result by this model and decoding is in {args.dest}.")
    job.announce("Transcribing")
    for row, words in recognise(job, decoder):
        if not job.ranks.leader:
            continue
        if files and args.fill:
            result = filled(blanks[row], words, job.frame_seconds, files.folder(row))
        else:
            result = _result(inputs, row, words, job.frame_seconds, form, files)
        deliver(result, inputs, row, files, is_utf8=kind in ANNOTATIONS)
    inputs.check_all_were_read()
    return 0


def _transcribe_live(args: argparse.Namespace, decoding: Decoding) -> int:
    from speechpt.inference.live import listening, results

    if len(args.audio) != 1 or args.audio[0] not in _PIPES or args.data or launched().ranks > 1:
        raise UserError("`-` stands for standard input, which --raw describes. Give it alone, to one process.")
    if args.dest or args.format in ANNOTATIONS:
        raise UserError(
            "`-` prints each utterance as it ends: as text, json, srt or vtt. To keep them, add `| tee FILE`."
        )
    if args.raw is not None and not MIN_RATE <= args.raw <= MAX_RATE:
        raise UserError(f"--raw {args.raw} must be the number of samples in a second, such as 16000.")
    form = format_from_flags(args, args.format or "text")
    with listening(args.raw) as audio:
        job = open_job(args, Inputs())
        job.only_speech = args.vad
        decoder = Decoder(job.model.require_vocabulary(), decoding.completed(job.model.own_language_model))
        for result in results(job, decoder, form, audio):
            print(result, end="", flush=True)
    return 0


def _result(
    inputs: Inputs, row: int, words: list[Word], frame_seconds: float, form: Format, files: ResultFiles | None
) -> str:
    path, text, flaw = without_secrets(inputs.clips[row].name), text_of(words), inputs.flaws.get(row)
    if form.kind == "text":
        return f"{text}\n" if files else f"{as_field(path)}\t{text}\n"
    if form.kind == "json":
        result = {"path": path, "text": text, "words": timed(words, frame_seconds)}
        return json_line(result | ({"damage": flaw.cause} if flaw else {}), bool(files))
    runs = [words] if form.kind in SUBTITLES else utterances(words, frame_seconds)  # cues have their own pauses
    lines = [line_of(run) for run in runs if run]
    return form.timed_text(TimedText(lines, frame_seconds, inputs.lengths[row] / SAMPLE_RATE), inputs, row, files)


if __name__ == "__main__":
    sys.exit(main())
