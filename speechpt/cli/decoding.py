"""The flags of the commands that run a model: its precision, its recordings and its decoder."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from speechpt.errors import UserError
from speechpt.text.decoder import USUAL_WEIGHTS, Decoding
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


def add_input_flags(parser: argparse.ArgumentParser, audio: str = "audio files, or folders of them") -> None:
    parser.add_argument("audio", nargs="*", help=audio)
    parser.add_argument("--data", metavar="DIR", help="a folder of manifests, in place of the audio")
    parser.add_argument("--split", metavar="NAME", help="the manifest in that folder; default: valid")


def inputs_from_flags(args: argparse.Namespace) -> "Inputs":
    from speechpt.inference.inputs import Inputs

    if bool(args.audio) == bool(args.data) or (args.split and not args.data):
        raise UserError("give either audio files and folders, or a manifest with --data DIR [--split NAME].")
    return Inputs.of_manifest(args.data, args.split or "valid") if args.data else Inputs.of_files(args.audio)


def add_decoding_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--lm",
        metavar="FILE|FOLDER|none",
        help="an ARPA or KenLM language model; default: the one in the model's folder",
    )
    add(
        "--beam", type=int, default=Decoding.beam, metavar="N", help="texts that the search keeps; default: %(default)s"
    )
    stored = "default: that stored with the language model, or else"
    add("--lm-weight", type=float, metavar="W", help=f"{stored} {USUAL_WEIGHTS.lm_weight}")
    add("--word-score", type=float, metavar="S", help=f"added for each word; {stored} {USUAL_WEIGHTS.word_score}")
    add("--hotwords", metavar="FILE", help="words or phrases to prefer, one on each line")


def decoding_from_flags(args: argparse.Namespace) -> Decoding:
    """Return the options as they were given. Complete them once the model is open."""
    hotwords: Sequence[str] = ()
    if args.hotwords:
        from speechpt.prepare.phrases import read_hotwords

        hotwords = read_hotwords(locate(args.hotwords))
    return Decoding(args.lm, args.beam, args.lm_weight, args.word_score, hotwords)
