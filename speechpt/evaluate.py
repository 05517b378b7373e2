"""Score a checkpoint on a split: error rates for a CTC model, and validation's scores for a pretrained one."""

import argparse
import shlex
import sys
from functools import partial
from typing import Any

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

EXAMPLES = [
    "runs/finetune_auto --data labelled --split test",
    "facebook/wav2vec2-base-960h --data labelled --lm lm.arpa --tune --errors errors.csv",
    "runs/pretrain_base --tpu --data data_manifests",
]


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("evaluate", __doc__, EXAMPLES)
    add_checkpoint_flags(parser)
    add_device_flags(parser)
    parser.add_argument("--data", required=True, metavar="DIR", help="the folder of manifests")
    parser.add_argument("--split", default="valid", help="default: valid")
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
    errors = None
    if args.errors:
        errors = OutputFile(args.errors, "--errors", "a table of errors", rb'(\xef\xbb\xbf)?"?path"?[,;\t]"?errors\b')
    decoding = decoding_from_flags(args)
    say_starting()
    from speechpt.checkpoint.format import Checkpoint
    from speechpt.inference.ctc_scoring import ScoringOptions
    from speechpt.inference.scoring import score
    from speechpt.tasks import make_task, open_model
    from speechpt.text.error_report import summary
    from speechpt.train.log import json_line, plain_line
    from speechpt.train.task import Start

    backend = open_devices(chosen_device(args.tpu, args.tpu_cores, args.device), args.tpu_cores)
    model = open_model(args.checkpoint, args.language)
    settings = {"task.data": args.data, "task.audio_root": None, "task.weights": None, "task.sampling_alpha": 1.0}
    if model.vocabulary:  # as `transcribe` does, whatever it was trained in
        settings["common.precision"] = "fp32"
    config = with_overrides(changed(model.config, settings), args.overrides)
    config.task.data = args.data
    config.common.precision = args.precision or config.common.precision
    task = make_task(config, Start(checkpoint=model) if isinstance(model, Checkpoint) else Start(origin=model))
    say(f"Scoring {model.source} on {backend.name}.")
    values, report, names = score(model, task, args.split, backend, ScoringOptions(decoding, args.tune, bool(errors)))
    if not backend.ranks.leader:
        return 0
    print(json_line(args.split, values) if args.json else plain_line(args.split, values, task.shown), flush=True)
    show = partial(print, flush=True) if (args.tune or errors) and not args.json else say
    if report:
        for line in [*summary(values), *_about_the_decoder(values, args)]:
            show(line)
    if report and errors:  # last, so that a full disk loses no score
        table = report.table(names, "," if errors.place.name.lower().endswith(".csv") else "\t")
        with errors.open() as file:
            file.write(table.encode("utf-8-sig", "backslashreplace"))  # Excel needs the mark to read UTF-8
    return 0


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
