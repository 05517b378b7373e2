"""Score a checkpoint on a split: error rates for a CTC model, and validation's scores for a pretrained one."""

import argparse
import shlex
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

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
from speechpt.cli.decoding import add_decoding_flags, add_precision_flag, decoding_from_flags
from speechpt.config.load import changed, with_overrides
from speechpt.errors import UserError, without_secrets
from speechpt.util.console import say
from speechpt.util.outputs import OutputFile

if TYPE_CHECKING:
    from speechpt.interop.pretrained import Pretrained
    from speechpt.train.task import Task

EXAMPLES = [
    "runs/finetune_auto --data labelled --split test --against runs/earlier",
    "facebook/wav2vec2-base-960h --data labelled --lm lm.arpa --tune --errors errors.csv",
    "runs/pretrain_base --tpu --data data_manifests",
]


def main(argv: list[str] | None = None) -> int:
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
    return run_command(parser, _evaluate, argv)


def _evaluate(args: argparse.Namespace) -> int:
    if args.tune and not args.lm:
        raise UserError("--tune searches a language model's weights. Name one with --lm FILE.")
    check_against_flags(args)
    errors = None
    if args.errors:
        errors = OutputFile(args.errors, "--errors", "a table of errors", rb'(\xef\xbb\xbf)?"?path"?[,;\t]"?errors\b')
    decoding = decoding_from_flags(args)
    say_starting()
    from speechpt.inference.ctc_scoring import ScoringOptions
    from speechpt.inference.scoring import score
    from speechpt.interop.pretrained import HEAD
    from speechpt.tasks import open_model
    from speechpt.text.comparison import compare, verdict
    from speechpt.text.error_report import summary
    from speechpt.train.log import json_line, plain_line

    backend = open_devices(chosen_device(args.tpu, args.tpu_cores, args.device), args.tpu_cores)
    models = [open_model(args.checkpoint, args.language)]
    if args.against is not None:
        models.append(open_model(args.against, args.against_language))
        for model in models:
            model.require(HEAD)
    tasks = [_task_for(model, args) for model in models]
    runs = [run for task in tasks for run in task.start.runs]  # so that both models are scored on the same clips
    results = []
    for model, task in zip(models, tasks, strict=True):
        say(f"Scoring {model.source} on {backend.name}.")
        results.append(score(model, task, args.split, backend, ScoringOptions(decoding, args.tune, bool(errors)), runs))
    if not backend.ranks.leader:
        return 0
    values, report, clips = results[0]
    lines = [*summary(values), *_about_the_decoder(values, args)] if report else []
    if args.against and report and (other := results[1].report):
        values |= {"against": compare(report, other, [clip.speaker for clip in clips])}
        lines += map(without_secrets, verdict(values, args.checkpoint, args.against))
    print(json_line(args.split, values) if args.json else plain_line(args.split, values, tasks[0].shown), flush=True)
    show = partial(print, flush=True) if (args.tune or errors or args.against) and not args.json else say
    for line in lines:
        show(line)
    if report and errors:  # last, so that a full disk loses no score
        table = report.table(clips, "," if errors.place.name.lower().endswith(".csv") else "\t")
        with errors.open() as file:
            file.write(table.encode("utf-8-sig", "backslashreplace"))  # Excel needs the mark to read UTF-8
    return 0


def _task_for(model: "Pretrained", args: argparse.Namespace) -> "Task":
    from speechpt.checkpoint.format import Checkpoint
    from speechpt.tasks import make_task
    from speechpt.train.task import Start

    settings = {"task.data": args.data, "task.audio_root": None, "task.weights": None, "task.sampling_alpha": 1.0}
    if model.vocabulary:  # as `transcribe` does, whatever it was trained in
        settings["common.precision"] = "fp32"
    config = with_overrides(changed(model.config, settings), args.overrides)
    config.task.data = args.data
    config.common.precision = args.precision or config.common.precision
    return make_task(config, Start(checkpoint=model) if isinstance(model, Checkpoint) else Start(origin=model))


def _about_the_decoder(values: dict[str, Any], args: argparse.Namespace) -> list[str]:
    if "greedy_wer" not in values:
        return []
    lines = [f"Greedy decoding has a WER of {values['greedy_wer']:.2f}, and the search {values['wer']:.2f}."]
    if args.tune:
        weights = ["--lm-weight", f"{values['lm_weight']:g}", "--word-score", f"{values['word_score']:g}"]
        lines += [
            f"Use: {shlex.join(['--lm', without_secrets(args.lm), *weights])}",
            "For the score, each part of the split was decoded with the weights that are best on the other parts.",
        ]
    if args.lm and not values["seen_by_lm"] and values["wer"] >= values["greedy_wer"] > 0:
        lines.append("The language model does not help. " + ("Give it more text." if args.tune else "Try --tune."))
    return lines


if __name__ == "__main__":
    sys.exit(main())
