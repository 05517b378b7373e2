"""Does speechpt learn as fairseq does? Trains with fairseq's own config on the same speech, and plots both curves.

    python benchmarks/learning.py REFERENCE_DATA [--work DIR] [--plot FILE] [--tpu | --device D]

CONTRIBUTING.md describes the reference data. Each call trains from the start, in a new folder inside the work folder.
The exit status is 1 if a target is missed.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure

Curve = list[dict[str, float]]

TARGETS = {"accuracy": 0.9, "code_perplexity": 0.7}  # shares of fairseq's mean over the last three validations
PLOTTED = {"loss_0": "contrastive loss (bits)", "accuracy": "accuracy", "code_perplexity": "code perplexity"}


def speechpt(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "speechpt", *map(str, arguments)], check=True)


def train(data: Path, work: Path, device: list[str]) -> None:
    for split in ("train", "valid"):
        speechpt("manifest", data / "librispeech" / split, "--dest", work / "manifests", "--split", split)
    overrides = [f"task.data={work / 'manifests'}", f"checkpoint.save_dir={work}", "model.require_same_masks=true"]
    speechpt("pretrain", "--config", data / "fairseq/learning/config.yaml", *device, *overrides)


def our_curve(work: Path) -> Curve:
    lines = map(json.loads, (work / "log.jsonl").read_text().splitlines())
    return [line | {"update": line["num_updates"]} for line in lines if line["split"] == "valid"]


def fairseq_curves(data: Path) -> dict[str, Curve]:
    curves: dict[str, Curve] = {}
    with (data / "fairseq/learning/curve.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            curves.setdefault(row["seed"], []).append({name: float(value) for name, value in row.items()})
    return curves


def plot(ours: Curve, theirs: dict[str, Curve], file: Path) -> None:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    lines = [
        (f"fairseq, seed {seed}", curve, {"color": "gray", "alpha": 0.9 / int(seed)}) for seed, curve in theirs.items()
    ]
    lines.append(("speechpt", ours, {"color": "tab:orange", "linewidth": 2.5}))
    for axes, (key, title) in zip(figure.subplots(1, 3), PLOTTED.items(), strict=True):
        for label, curve, style in lines:
            axes.plot([point["update"] for point in curve], [point[key] for point in curve], label=label, **style)
        axes.set(title=f"Validation {title}", xlabel="update")
    figure.axes[0].legend()
    figure.savefig(file, dpi=90)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/learning"))
    parser.add_argument("--plot", type=Path, help="default: learning.png in the work folder")
    args, device = parser.parse_known_args()

    theirs = fairseq_curves(args.data)
    args.work.mkdir(parents=True, exist_ok=True)
    run = Path(tempfile.mkdtemp(prefix="run_", dir=args.work))
    train(args.data, run, device)
    ours = our_curve(run)
    plot(ours, theirs, args.plot or args.work / "learning.png")
    met = []
    for key, target in TARGETS.items():
        value = mean(point[key] for point in ours[-3:])
        reference = mean(point[key] for curve in theirs.values() for point in curve[-3:])
        met.append(value >= target * reference)
        verdict = "met" if met[-1] else "MISSED"
        print(f"{key}: {value:.4g}, {value / reference:.2f} of fairseq's {reference:.4g}; target {target} {verdict}")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
