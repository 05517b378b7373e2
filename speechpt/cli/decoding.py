"""The flags of the commands that run a model: its precision, its recordings and its decoder."""

import argparse
from typing import TYPE_CHECKING

from speechpt.errors import UserError
from speechpt.text.decoder import Decoding
from speechpt.util.console import say
from speechpt.util.paths import locate

if TYPE_CHECKING:
    from speechpt.inference.inputs import Inputs


def add_precision_flag(parser: argparse.ArgumentParser, default: str | None = "fp32") -> None:
    parser.add_argument(
        "--precision",
        choices=("fp32", "bf16", "fp16"),
        default=default,
        help="default: fp32; bf16, or fp16 on an older GPU, is faster on an accelerator",
    )


def add_input_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("audio", nargs="*", help="audio files, or folders of them")
    parser.add_argument("--data", metavar="DIR", help="a folder of manifests, in place of the audio")
    parser.add_argument("--split", metavar="NAME", help="the manifest in that folder; default: valid")


def inputs_from_flags(args: argparse.Namespace) -> "Inputs":
    from speechpt.inference.inputs import Inputs

    if bool(args.audio) == bool(args.data) or (args.split and not args.data):
        raise UserError("give either audio files and folders, or a manifest with --data DIR [--split NAME].")
    return Inputs.of_manifest(args.data, args.split or "valid") if args.data else Inputs.of_files(args.audio)


def add_decoding_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--lm", metavar="FILE", help="decode with this ARPA or KenLM language model")
    parser.add_argument("--beam", type=int, metavar="N", help=f"texts that the search keeps; default: {Decoding.beam}")
    parser.add_argument("--lm-weight", type=float, metavar="W", help=f"default: {Decoding.lm_weight}")
    parser.add_argument(
        "--word-score", type=float, metavar="S", help=f"added for each word; default: {Decoding.word_score}"
    )
    parser.add_argument("--hotwords", metavar="FILE", help="words or phrases to prefer, one on each line")


def decoding_from_flags(args: argparse.Namespace) -> Decoding:
    numbers = {
        name: getattr(args, name) for name in ("beam", "lm_weight", "word_score") if getattr(args, name) is not None
    }
    for name in numbers:
        if not args.lm and not (name == "beam" and args.hotwords):
            say(f"Warning: --{name.replace('_', '-')} has no effect without --lm.")
    if not args.hotwords:
        return Decoding(args.lm, **numbers)
    from speechpt.prepare.phrases import read_hotwords

    return Decoding(args.lm, hotwords=read_hotwords(locate(args.hotwords)), **numbers)
