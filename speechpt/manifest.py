"""List a corpus as train, valid and test manifests, with labels if it has transcripts."""

import argparse
import sys
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

from speechpt.cli.args import new_parser, run_command
from speechpt.cli.calls import call
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import TaskConfig
from speechpt.errors import UserError, without_secrets
from speechpt.prepare.options import CASES, UNITS, Options, fraction
from speechpt.util.paths import locate

if TYPE_CHECKING:
    from speechpt.prepare.summary import Listed

__all__ = ["run"]

DEFAULT_DEST = "data_manifests"
EXAMPLES = [
    "LibriSpeech/train-clean-100",
    "interviews --segment --check --dest manifests/interviews",
    "corpus/metadata.csv --audio-root corpus/wavs --valid-by speaker",
]


def run(source: str | PathLike[str] | None, dest: str | PathLike[str] = DEFAULT_DEST, **options: Any) -> dict[str, Any]:
    """Write the manifests. `options` are the command's flags, as in `valid_percent=0.1`.

    Returns `splits`, with each one's `clips` and `seconds`; `left_out`, with the names for each reason; and `summary`.
    """
    parser = _parser()
    listed = call(parser, partial(_write_manifests, parser), [source] * (source is not None), options | {"dest": dest})
    return listed._asdict()


def main(argv: list[str] | None = None) -> int:
    def command(args: argparse.Namespace) -> int:
        print(without_secrets(_write_manifests(parser, args).summary))
        return 0

    return run_command(parser := _parser(), command, argv)


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("manifest", __doc__, EXAMPLES)
    add = parser.add_argument
    sources = "a folder of recordings, a Kaldi or Common Voice folder, a table, JSON lines"
    add("source", nargs="?", metavar="SOURCE", help=sources)
    add("folder", nargs="?", metavar="DEST", help="the same as --dest")
    add("--dest", metavar="DIR", help="a folder or URL to write to; default: data_manifests")
    add("--audio-root", metavar="DIR", help="where the audio of a list or of annotations is")
    add("--columns", metavar="path=NAME,text=NAME", help="what a table's columns mean, by their names or numbers")
    add("--tier", metavar="NAME", help="the tiers, or the subtitles' language, to take; default: the spoken ones")
    add("--text-ext", metavar="EXT", help="how the transcripts' names end, such as mb.cleaned")
    add("--speaker-pattern", metavar="REGEX", help="finds the speaker in a recording's name, as '^([^_]+)_' does")
    add("--ext", help="such as flac or wav,mp3; default: every audio format")
    add("--path-must-contain", default="", metavar="S", help="take only the paths that contain S")
    add("--check", action="store_true", help="decode everything; report damaged, silent, clipped and duplicate files")
    add("--pack", action="store_true", help="copy the audio into zip shards, for buckets and slow disks")

    add = parser.add_argument_group("splits").add_argument
    add("--valid-percent", type=fraction, metavar="F", help="as 0.05 or 5%%; default: 1%%, and at least 5 minutes")
    add(
        "--test-percent", type=fraction, metavar="F", help="default: from 2 labelled hours, 1%% and at least 10 minutes"
    )
    add("--valid-by", choices=("auto", *UNITS), default="auto", help="the unit to hold out; default: auto")
    add("--seed", type=int, metavar="N", help="chooses the held-out clips; default: 42")
    add("--split", metavar="NAME", help="write everything to this one split")

    add = parser.add_argument_group("long recordings").add_argument
    longest = TaskConfig.max_sample_size / SAMPLE_RATE
    shortest = TaskConfig.min_sample_size / SAMPLE_RATE
    add("--segment", action="store_true", help="cut them at pauses and drop silence, with no copy of the audio")
    add("--vad", action="store_true", help="cut them where a neural model finds speech, and drop music and noise")
    add("--spans", metavar="FILE", help="keep these spans, from RTTM or CSV, and cut the long ones")
    add("--max-seconds", type=float, default=longest, metavar="S", help="the longest clip; default: %(default)g")
    add("--min-seconds", type=float, default=shortest, metavar="S", help="the shortest; default: %(default)g")
    add("--silence-floor", type=float, metavar="DB", help="quieter is silence; default: -60, or lower for quiet speech")

    add = parser.add_argument_group("transcripts").add_argument
    add("--labelled-only", action="store_true", help="leave out the clips that have no transcript")
    add("--no-labels", action="store_true", help="read no transcript, and list every recording, for pretraining")
    add("--keep-doubtful", action="store_true", help="keep the labelled clips whose text does not seem to fit them")
    add("--orthography", metavar="FILE", help="the signs to keep, delete or map; default: proposed from the corpus")
    add("--text-case", choices=CASES, default="auto", help="default: auto")
    add("--keep-tags", action="store_true", help="keep each tag, such as <noise> or [laugh], as one symbol")
    add("--raw-text", action="store_true", help="do not normalise the text")
    corrections = "apply the file that a review page saved; with no SOURCE, to the manifests that --dest has"
    add("--corrections", action="append", default=[], metavar="FILE", help=corrections)
    return parser


def _write_manifests(parser: argparse.ArgumentParser, args: argparse.Namespace) -> "Listed":
    from speechpt.prepare.pipeline import write_manifests

    if args.dest and args.folder:
        raise UserError(f"both {args.folder} and --dest {args.dest} say where to write. Give one of them.")
    args.dest = args.dest or args.folder or DEFAULT_DEST
    if args.source is None:
        return _amend(parser, args)
    return write_manifests(Options(**{name: getattr(args, name) for name in Options._fields}))


def _amend(parser: argparse.ArgumentParser, args: argparse.Namespace) -> "Listed":
    from speechpt.prepare.amending import amend_manifests

    if not args.corrections:
        parser.error("the following arguments are required: SOURCE")
    for name in Options._fields:
        if name not in ("dest", "corrections") and getattr(args, name) != parser.get_default(name):
            raise UserError(f"--{name.replace('_', '-')} is for listing a corpus. Give its SOURCE, or leave that out.")
    return amend_manifests(locate(args.dest), args.corrections)


if __name__ == "__main__":
    sys.exit(main())
