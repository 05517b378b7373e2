"""See whether pretraining helps: fit a linear CTC head on each frozen layer, and print the valid CER."""

import argparse
import json
import sys
from typing import TYPE_CHECKING

from speechpt.checkpoint import CHECKPOINTS
from speechpt.cli.args import add_device_flags, chosen_device, new_parser, open_devices, run_command, say_starting
from speechpt.errors import UserError, without_secrets
from speechpt.inference.inputs import as_field
from speechpt.util.console import say
from speechpt.util.outputs import OutputFile
from speechpt.util.paths import locate

if TYPE_CHECKING:
    from speechpt.inference.probing import Score

EXAMPLES = [
    "runs/pretrain_base --data labelled",
    "facebook/wav2vec2-xls-r-300m runs/pretrain_continue/checkpoint_20000 --data labelled --json",
]


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("probe", __doc__, EXAMPLES)
    parser.add_argument("checkpoints", nargs="+", help=f"{CHECKPOINTS}; a run folder stands for all of its checkpoints")
    parser.add_argument("--data", required=True, metavar="DIR", help="manifests with labelled train and valid splits")
    parser.add_argument("--minutes", type=float, default=10, metavar="M", help="the most of each split; default: 10")
    parser.add_argument(
        "--plot", default="probe.png", metavar="FILE", help="where to draw the curves; default: probe.png"
    )
    parser.add_argument("--language", metavar="CODE", help="the adapter of an MMS model, such as swh")
    parser.add_argument("--json", action="store_true", help="print JSON lines")
    add_device_flags(parser)
    return run_command(parser, _probe, argv)


def _probe(args: argparse.Namespace) -> int:
    if not args.minutes > 0:
        raise UserError(f"--minutes {args.minutes:g} leaves no audio. Give a number above 0, such as 10.")
    plot = OutputFile(args.plot, "--plot", "a picture in PNG", rb"\x89PNG")
    say_starting()
    from speechpt.checkpoint.run_folder import RunFolder
    from speechpt.inference.engine import Engine
    from speechpt.inference.probing import Probe, curves
    from speechpt.tasks import open_model

    backend = open_devices(chosen_device(args.tpu, args.tpu_cores, args.device), args.tpu_cores)
    if backend.ranks.count > 1:
        raise UserError("a probe is small, and runs in one process. Start it on one machine, without torchrun.")
    names = []
    for name in args.checkpoints:
        saved = {} if name.startswith("hf://") else RunFolder(locate(name)).checkpoints()
        names += [str(saved[update]) for update in sorted(saved)] or [name]
    probe = Probe(args.data, args.minutes)
    for name in names:  # a wrong name should not show only after the others' work
        open_model(name, args.language).close()

    scores = [probe.log_mel()]
    for name in dict.fromkeys(names):
        say(f"Probing {name} on {backend.name}.")
        scores += probe.layers(without_secrets(name), Engine(open_model(name, args.language), backend))
    print("\n".join(map(_json_line, scores) if args.json else _table(scores)))
    best = min(scores[1:], key=lambda score: (score.cer, score.loss))
    (say if args.json else print)(
        f"The best is layer {best.layer} of {best.checkpoint}, with a CER of {best.cer:.1f}; "
        f"log-mel has {scores[0].cer:.1f}."
    )
    with plot.open() as file:
        file.write(curves(scores))
    say(f"Drew the curves in {args.plot}.")
    return 0


def _json_line(score: "Score") -> str:
    return json.dumps(score._asdict())


def _table(scores: list["Score"]) -> list[str]:
    """Return a row for each layer, and a numbered column for each checkpoint."""
    baseline, *scores = scores
    names = list(dict.fromkeys(score.checkpoint for score in scores))
    cers = {(score.checkpoint, score.layer): f"{score.cer:.1f}" for score in scores}
    lines = [f"[{number}] {as_field(name or '')}" for number, name in enumerate(names, 1)]
    lines.append("CER, %  " + "".join(f"{f'[{number}]':>8}" for number in range(1, len(names) + 1)))
    lines.append(f"{baseline.layer:<8}" + f"{baseline.cer:8.1f}" * len(names))
    for layer in dict.fromkeys(score.layer for score in scores):
        lines.append(f"{f'layer {layer}':<8}" + "".join(f"{cers.get((name, layer), ''):>8}" for name in names))
    return lines


if __name__ == "__main__":
    sys.exit(main())
