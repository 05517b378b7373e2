"""Write one offline page on which a speaker can hear a split's most suspect clips, and correct them."""

import argparse
import json
import math
import shlex
from typing import TYPE_CHECKING

from speechpt.cli.against import add_against_flags, check_against_flags
from speechpt.cli.args import add_checkpoint_flags, new_parser, run_command
from speechpt.cli.jobs import add_job_flags, open_job, start
from speechpt.config.schema import TaskConfig
from speechpt.errors import UserError, without_secrets
from speechpt.util.console import say
from speechpt.util.outputs import OutputFile

if TYPE_CHECKING:
    from speechpt.inference.suspects import Fits

EXAMPLES = [
    "runs/finetune_auto --data labelled --dest page.html",
    "runs/finetune_auto --data labelled --split valid --against runs/earlier --dest both.html",
    "facebook/wav2vec2-base-960h --data labelled --json",
]
MEGABYTES = 18.0  # as an attachment it grows by a third, and many mail services allow 25
MOST_MEGABYTES = 500.0  # a browser holds the whole page in memory
_OUR_PAGE = rb'<!DOCTYPE html>\s*<html lang="en" data-speechpt="review">'


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("review", __doc__, EXAMPLES)
    add_checkpoint_flags(parser)
    add = parser.add_argument
    add("--data", required=True, metavar="DIR", help="the folder of manifests")
    add("--split", default="train", help="default: train")
    add("--dest", metavar="FILE", help="the page to write, such as page.html")
    add("--max-megabytes", type=float, default=MEGABYTES, metavar="MB", help="the page's limit; default: %(default)g")
    add("--json", action="store_true", help="print one object for each clip, the most suspect first")
    add_against_flags(parser)
    add_job_flags(parser)
    return run_command(parser, _review, argv)


def _review(args: argparse.Namespace) -> int:
    if not args.dest and not args.json:
        raise UserError("name the page to write, as in --dest page.html, or print the ranking alone with --json.")
    if not 0.2 <= args.max_megabytes <= MOST_MEGABYTES:
        raise UserError(f"--max-megabytes {args.max_megabytes:g} must be from 0.2 to {MOST_MEGABYTES:g}.")
    check_against_flags(args)
    page = OutputFile(args.dest, "--dest", "a review page", _OUR_PAGE) if args.dest else None
    start(args)
    from speechpt.data.open_split import open_split
    from speechpt.inference.inputs import Inputs
    from speechpt.review.corpus import read_corpus

    task = TaskConfig(data=args.data, labels="ltr")
    if len(task.folders) > 1:
        raise UserError("a page's corrections go back to one folder of manifests. Review each of --data on its own.")
    manifest = open_split(task, args.split, "Name one with --split.")
    corpus = read_corpus(manifest, args.split)

    from speechpt.inference.job import Job
    from speechpt.inference.opening import open_any
    from speechpt.inference.suspects import Ranker
    from speechpt.review.content import describe
    from speechpt.review.writing import write_page

    inputs = Inputs.of_rows(manifest)
    jobs = [job := open_job(args, inputs, needs_torch=True)]
    with job.ranks.sync_errors():
        if args.against is not None:
            jobs.append(Job(open_any(args.against, args.against_language), job.backend, inputs, args.precision))
        rankers = [Ranker(x, manifest, args.split, args.precision) for x in jobs]
    results = [rankers[0].fits(job.rows, ranks_them=True)]
    results += (ranker.fits(list(results[0].clips), ranks_them=False) for ranker in rankers[1:])
    rows = results[0].most_suspect_first(results[-1].clips)
    with job.ranks.sync_errors():
        if job.ranks.leader and page:
            content = describe(corpus, results, rows, page.place.name)
            with page.open() as file:
                held = write_page(file, content, inputs.clips, round(args.max_megabytes * 1e6))
            applying = shlex.join(["speechpt", "manifest", "--corrections", "FILE", "--dest", args.data])
            say(f"Wrote {page.place}. {held}\nTo apply the file that it saves: {applying}")
        if job.ranks.leader and args.json:
            for row in rows:
                record = {"row": row, "path": without_secrets(inputs.clips[row].name), **_fit(row, *results)}
                print(json.dumps(record | {"checked": corpus.clips[row].checked}))
    inputs.check_all_were_read()
    return 0


def _fit(row: int, fits: "Fits", other: "Fits | None" = None) -> dict[str, object]:
    clip = fits.clips[row]
    record: dict[str, object] = {
        "score": _score(fits.score(row)),
        "reference": fits.references[row],
        "hypothesis": clip.greedy,
    }
    record |= {"losses": {name: _score(loss) for name, loss in fits.losses(row).items()}}
    return record | ({"against": other.clips[row].greedy} if other else {})


def _score(loss_per_letter: float) -> float | None:
    """JSON has no infinity, so a transcript that cannot fit its audio gets a number above any real one."""
    return None if math.isnan(loss_per_letter) else min(round(loss_per_letter, 5), 1e6)
