"""The flags that shape timed text, which `transcribe` and `align` share."""

import argparse

from speechpt.errors import UserError
from speechpt.inference.formats import ANNOTATIONS, SUBTITLES, Format
from speechpt.text.drafts import UTTERANCES, is_helper_tier
from speechpt.text.subtitles import LINE_WIDTH, LONGEST_CUE, Cues
from speechpt.util.console import say


def add_format_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--tier", metavar="NAME", help=f"the utterances' tier in ELAN or Praat; default: {UTTERANCES}")
    add("--line-width", type=int, metavar="N", help=f"of subtitles, in columns; default: {LINE_WIDTH}")
    add("--longest-cue", type=float, metavar="S", help=f"of subtitles, in seconds; default: {LONGEST_CUE:g}")


def format_from_flags(args: argparse.Namespace, kind: str, fills: bool = False) -> Format:
    """With `fills`, the tier is one that the user's files have."""
    for flag, kinds in (("tier", ANNOTATIONS), ("line_width", SUBTITLES), ("longest_cue", SUBTITLES)):
        if getattr(args, flag) is not None and kind not in kinds:
            say(f"Warning: --{flag.replace('_', '-')} has no effect without --format {' or '.join(kinds)}.")
    if args.tier is not None and not fills and (is_helper_tier(args.tier) or not args.tier.strip()):
        raise UserError(f"--tier {args.tier!r} is empty, or the name of another tier in the file. Choose another.")
    sizes = {"line_width": args.line_width, "longest": args.longest_cue}
    return Format(kind, args.tier or UTTERANCES, Cues(**{name: x for name, x in sizes.items() if x is not None}))
