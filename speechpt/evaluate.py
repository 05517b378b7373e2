"""Score a checkpoint on a split: error rates for a CTC model, and validation's scores for a pretrained one."""

import argparse
import json
import shlex
import sys
from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import Any

from speechpt.cli.against import add_against_flags, check_against_flags
from speechpt.cli.args import (
    add_checkpoint_flags,
    add_device_flags,
    chosen_device,
    new_parser,
    open_devices,
    run_command,
    say_starting,
)
from speechpt.cli.calls import call
from speechpt.cli.decoding import add_decoding_flags, add_precision_flag, decoding_from_flags
from speechpt.errors import UserError, without_secrets
from speechpt.util.console import say
from speechpt.util.outputs import OutputFile

__all__ = ["run"]

EXAMPLES = [
    "runs/finetune_auto --data labelled --split test --against runs/earlier",
    "facebook/wav2vec2-base-960h --data labelled --lm lm.arpa --tune --errors errors.csv",
    "runs/pretrain_base --tpu --data data_manifests",
]


def run(checkpoint: str | PathLike[str], data: str | PathLike[str], **options: Any) -> dict[str, Any]:
    """Return the scores, as `--json` prints them. `options` are the command's flags, as in `split="test"`."""
    lines: list[str] = []
    call(_parser(), partial(_evaluate, give=lines.append), [checkpoint], options | {"data": data, "json": True})
    return json.loads(lines[0]) if lines else {}  # only the leader of several ranks has them


def main(argv: list[str] | None = None) -> int:
    return run_command(_parser(), partial(_evaluate, give=partial(print, flush=True)), argv)


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("evaluate", __doc__, EXAMPLES)
    add_checkpoint_flags(parser)
    add_device_flags(parser)
    parser.add_argument("--data", required=True, metavar="DIR", help="the folder of manifests")
    parser.add_argument("--split", default="valid", help="default: valid")
    add_against_flags(parser)
    add_precision_flag(parser, default=None)
    add_decoding_flags(parser)
    parser.add_argument("--tune", action="store_true", help="search for the best --lm-weight and --word-score")
    parser.add_argument("--errors", metavar="FILE", help="write each clip's errors as a table: .csv, or with tabs")
    parser.add_argument("--json", action="store_true", help="print the keys of a `valid` log line as JSON")
    parser.add_argument("overrides", nargs="*", metavar="section.key=value", help="changes to the checkpoint's config")
    return parser


def _evaluate(args: argparse.Namespace, give: Callable[[str], None]) -> int:
    """`give` takes each line of the result."""
    check_against_flags(args)
    errors = None
    if args.errors:
        errors = OutputFile(args.errors, "--errors", "a table of errors", rb'(\xef\xbb\xbf)?"?path"?[,;\t]"?errors\b')
    decoding = decoding_from_flags(args)
    say_starting()
    from speechpt.inference.ctc_scoring import ScoringOptions
    from speechpt.inference.opening import open_any
    from speechpt.inference.scoring import score, scoring_task
    from speechpt.text.comparison import compare, verdict
    from speechpt.text.error_report import summary
    from speechpt.train.log import json_line, plain_line

    backend = open_devices(chosen_device(args.tpu, args.tpu_cores, args.device), args.tpu_cores)
    models = [open_any(args.checkpoint, args.language)]
    if args.against is not None:
        models.append(open_any(args.against, args.against_language))
        for model in models:
            model.require_vocabulary()
    decodings = [decoding.completed(model.own_language_model) for model in models]
    if args.tune and not decodings[0].lm:
        raise UserError("--tune searches a language model's weights. Name one with --lm FILE.")
    tasks = [scoring_task(model, args.data, args.overrides, args.precision) for model in models]
    runs = [run for task in tasks for run in task.start.runs]  # so that both models are scored on the same clips
    results = []
    for model, task, own in zip(models, tasks, decodings, strict=True):
        say(f"Scoring {model.source} on {backend.name}.")
        options = ScoringOptions(own, args.tune and bool(own.lm), bool(errors))
        results.append(score(model, task, args.split, backend, options, runs))
    if not backend.ranks.leader:
        return 0
    values, report, clips, _ = results[0]
    lines = [*summary(values), *_about_the_decoder(values, decodings[0].lm, args.tune)] if report else []
    if args.against and report and (other := results[1].report):
        values |= {"against": compare(report, other, [clip.speaker for clip in clips])}
        lines += map(without_secrets, verdict(values, args.checkpoint, args.against))
    give(json_line(args.split, values) if args.json else plain_line(args.split, values, tasks[0].shown))
    show = give if (args.tune or errors or args.against) and not args.json else say
    for line in lines:
        show(line)
    if report and errors:  # last, so that a full disk loses no score
        table = report.table(clips, "," if errors.place.name.lower().endswith(".csv") else "\t")
        with errors.open() as file:
            file.write(table.encode("utf-8-sig", "backslashreplace"))  # Excel needs the mark to read UTF-8
    return 0


def _about_the_decoder(values: dict[str, Any], lm: str | None, tuned: bool) -> list[str]:
    if "greedy_wer" not in values:
        return []
    lines = [f"Greedy decoding has a WER of {values['greedy_wer']:.2f}, and the search {values['wer']:.2f}."]
    if tuned and lm:
        weights = ["--lm-weight", f"{values['lm_weight']:g}", "--word-score", f"{values['word_score']:g}"]
        lines += [
            f"Use: {shlex.join(['--lm', without_secrets(lm), *weights])}",
            "For the score, each part of the split was decoded with the weights that are best on the other parts.",
        ]
    if lm and not values["seen_by_lm"] and values["wer"] >= values["greedy_wer"] > 0:
        lines.append("The language model does not help. " + ("Give it more text." if tuned else "Try --tune."))
    return lines


if __name__ == "__main__":
    sys.exit(main())
