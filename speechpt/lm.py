"""Estimate an n-gram language model from text, with modified Kneser-Ney smoothing, and write it as ARPA."""

import argparse
import sys

from speechpt.checkpoint import CHECKPOINTS
from speechpt.cli.args import new_parser, run_command, say_starting
from speechpt.errors import UserError
from speechpt.util.console import count, say
from speechpt.util.gzip_files import gzipped
from speechpt.util.paths import locate

EXAMPLES = [
    "labelled/train.wrd --dest lm.arpa --order 3",
    "news.txt.gz bible.txt --dest lm.arpa --vocabulary runs/finetune_auto",
]
ORDERS = range(2, 7)  # that KenLM's bindings read


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("lm", __doc__, EXAMPLES)
    parser.add_argument("text", nargs="+", help="files with a sentence on each line, plain or gzipped")
    parser.add_argument(
        "--dest", required=True, metavar="FILE", help="the ARPA file to write; gzipped if it ends in .gz"
    )
    parser.add_argument("--order", type=int, default=4, metavar="N", help="the longest n-gram; default: 4")
    parser.add_argument("--vocabulary", metavar="CHECKPOINT", help=f"fit the text to this CTC model: {CHECKPOINTS}")
    parser.add_argument("--language", metavar="CODE", help="that model's adapter, if it is MMS")
    return run_command(parser, _estimate, argv)


def _estimate(args: argparse.Namespace) -> int:
    from speechpt.text.kneser_ney import arpa, estimate
    from speechpt.text.lm_text import read_sentences

    if args.order not in ORDERS:
        raise UserError(
            f"--order {args.order} is out of range. Give {ORDERS[0]} to {ORDERS[-1]}; 3 suits a small text."
        )
    files, dest = [locate(name) for name in args.text], locate(args.dest)
    if any(map(dest.same_as, files)) or (dest.on_disk and dest.on_disk.is_dir()):
        raise UserError(f"--dest {dest} is a folder or one of the texts. Name a file to write, such as lm.arpa.")
    vocabulary = None
    if args.vocabulary:
        say_starting()
        from speechpt.checkpoint.open import open_pretrained

        vocabulary = open_pretrained(args.vocabulary, args.language).require_vocabulary()
    model = estimate(read_sentences(files, vocabulary), args.order)
    if len(model.orders) < args.order:
        say(f"The text's lines are too short for order {args.order}, so the model has order {len(model.orders)}.")
    chunks = (text.encode() for text in arpa(model))
    dest.stream(gzipped(chunks) if dest.name.endswith(".gz") else chunks)
    sizes = [len(grams.word) for grams in model.orders]
    say(f"Wrote {count(sum(sizes), 'n-gram')}: {', '.join(f'{size:,}' for size in sizes)} by their length.")
    print(dest)
    return 0


if __name__ == "__main__":
    sys.exit(main())
