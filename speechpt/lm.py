"""Estimate an n-gram language model from text, with modified Kneser-Ney smoothing, and write it as ARPA."""

import argparse
import gzip
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from os import PathLike
from typing import TYPE_CHECKING, Any

from speechpt.checkpoint import CHECKPOINTS
from speechpt.cli.args import new_parser, run_command, say_starting
from speechpt.cli.calls import as_list, call
from speechpt.errors import UserError, without_secrets
from speechpt.util.console import count, say
from speechpt.util.outputs import OutputFile, is_stream
from speechpt.util.paths import Place, locate
from speechpt.util.text_files import is_gzipped, read_lines

if TYPE_CHECKING:
    from speechpt.text.lm_text import Text

__all__ = ["run"]
_Path = str | PathLike[str]

EXAMPLES = [
    "labelled --dest lm.arpa --order 3",
    "news.txt.gz bible.txt --dest lm.arpa --vocabulary runs/finetune_auto",
]
ORDERS = range(2, 7)  # that KenLM's bindings read
MANY_WORDS = 50_000_000  # which take several GB here. KenLM's `lmplz` works on a disk.


def run(text: _Path | Iterable[_Path], dest: _Path, **options: Any) -> dict[str, Any]:
    """Write a language model of one or several texts. `options` are the command's flags, as in `order=3`.

    Returns its `path`, and the number of its `ngrams` of each length.
    """
    return call(_parser(), _estimate, as_list(text), options | {"dest": dest})


def main(argv: list[str] | None = None) -> int:
    def command(args: argparse.Namespace) -> int:
        if not is_stream(locate(path := _estimate(args)["path"])):
            print(path)
        return 0

    return run_command(_parser(), command, argv)


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("lm", __doc__, EXAMPLES)
    parser.add_argument(
        "text", nargs="+", help="files of text, tables or subtitles, plain or gzipped; or folders of manifests"
    )
    parser.add_argument(
        "--dest", required=True, metavar="FILE", help="the ARPA file to write; gzipped if it ends in .gz"
    )
    parser.add_argument("--order", type=int, default=4, metavar="N", help="the longest n-gram; default: 4")
    parser.add_argument("--vocabulary", metavar="CHECKPOINT", help=f"fit the text to this CTC model: {CHECKPOINTS}")
    parser.add_argument("--language", metavar="CODE", help="that model's adapter, if it is MMS")
    return parser


def _estimate(args: argparse.Namespace) -> dict[str, Any]:
    from speechpt.data.held_out_text import held_out_sentences
    from speechpt.text.kneser_ney import arpa, estimate
    from speechpt.text.lm_text import HeldOutText, sentences_of
    from speechpt.text.orthography import Orthography, orthography_in, shared_by

    if args.order not in ORDERS:
        raise UserError(
            f"--order {args.order} is out of range. Give {ORDERS[0]} to {ORDERS[-1]}; 3 suits a small text."
        )
    dest = OutputFile(args.dest, "--dest", "a language model in ARPA", rb"\s*\\data\\")
    places = [locate(name) for name in args.text]
    if any(map(dest.place.same_as, places)):
        raise UserError(f"--dest {dest.place} is one of the texts. Name a file to write, such as lm.arpa.")
    files, folders = _texts_and_folders(places)
    vocabulary = None
    if args.vocabulary:
        say_starting()
        from speechpt.inference.opening import open_any

        recogniser = open_any(args.vocabulary, args.language)
        vocabulary = recogniser.require_vocabulary()
        folders += [locate(corpus.data) for corpus in recogniser.corpora()]
    folders = list(dict.fromkeys(folders))
    orthographies = list(dict.fromkeys(filter(None, map(orthography_in, folders))))
    held_out = HeldOutText(held_out_sentences(folders), orthographies)
    orthography = shared_by(orthographies)
    if not orthography and any(file.name.endswith(".wrd") for file in files):
        orthography = Orthography()  # labels that were made without one get no proposal
    model = estimate(sentences_of(_read(files), vocabulary, orthography, held_out), args.order)
    if len(model.orders) < args.order:
        say(f"The text's lines are too short for order {args.order}, so the model has order {len(model.orders)}.")
    with (
        dest.open() as file,
        gzip.GzipFile("", "wb", 6, file, 0) if is_gzipped(dest.place) else nullcontext(file) as out,
    ):
        out.writelines(text.encode() for text in arpa(model))
    sizes = [len(grams.word) for grams in model.orders]
    say(f"Wrote {count(sum(sizes), 'n-gram')}: {', '.join(f'{size:,}' for size in sizes)} by their length.")
    return {"path": without_secrets(str(dest.place)), "ngrams": sizes}


def _read(files: list[Place]) -> list["Text"]:
    from speechpt.data.orthographies import applied_orthography, orthography_of
    from speechpt.prepare.sentences import read_sentences
    from speechpt.text.lm_text import Text
    from speechpt.text.vocabulary import split_unspaced

    texts, words = [], 0
    for file in files:
        if file.name.endswith(".wrd") and orthography_of(file):
            texts.append(Text(str(file), list(read_lines(file)), applied_orthography(file)))
        else:
            texts.append(Text(str(file), read_sentences(file)))
        before, words = words, words + sum(len(split_unspaced(line)) for line in texts[-1].lines)
        if before <= MANY_WORDS < words:
            say(
                f"Warning: with {file}, the text has over {MANY_WORDS:,} words, and each million takes about "
                "0.15 GB of memory here. KenLM's `lmplz` needs far less, and --lm takes its files."
            )
    return texts


def _texts_and_folders(places: list[Place]) -> tuple[list[Place], list[Place]]:
    """Return the files to read, and the folders whose held-out transcripts must stay out of the model."""
    from speechpt.data.held_out_text import is_held_out_file, transcript_files

    files, folders = [], []
    for place in places:
        if place.on_disk and place.on_disk.is_dir():
            if not (own := transcript_files(place)):
                raise UserError(f"{place} is a folder with no labelled manifest. Name the files of text in it.")
            files += own
            folders.append(place)
        else:
            files.append(place)
            if place.on_disk or place.name.endswith(".wrd"):
                folders.append(place.parent)
    if held_out := list(filter(is_held_out_file, files)):
        names = ", ".join(map(str, held_out))
        if len(held_out) == len(files):
            raise UserError(f"{names} is held out, and a model of it would flatter its score. Give train.wrd instead.")
        say(f"Leaving out {names}: held-out transcripts would flatter their own score.")
    return [file for file in files if file not in held_out], folders


if __name__ == "__main__":
    sys.exit(main())
