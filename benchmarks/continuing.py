"""Does more pretraining help a model with no quantizer? Fine-tune on ten minutes of German, with and without it.

    python benchmarks/continuing.py REFERENCE_DATA [--work DIR] [--seeds 1 2] [--sides without with]

`--config continue` makes one pass over the train split. Each seed draws its own labelled minutes from that split, and
both sides fine-tune on them for three passes. No run is validated, so the valid split is heard only for the scores.

Results stay in the work folder, and runs resume. The exit status is 1 if the step makes the mean WER or CER worse.
"""

import argparse
import json
import math
import statistics
import sys
from pathlib import Path

from support import PUBLISHED, exit_status, sample_corpus, speechpt

LABELLED_SECONDS = 600
SIDES = ("without", "with")
RATES = ("wer", "cer")


def train(command: str, manifests: Path, run: Path, passes: int, *more: str) -> Path:
    settings = [f"task.data={manifests}", f"checkpoint.save_dir={run}", f"optimization.max_epoch={passes}"]
    speechpt(command, "--device=cpu", *more, *settings, "dataset.disable_validation=true")
    return run


def scores(corpus: Path, work: Path, side: str, seed: int) -> dict[str, float]:
    if not (file := work / f"{side}_{seed}.json").exists():
        model: str | Path = PUBLISHED
        if side == "with":
            audio, origin = sample_corpus(corpus, work / "audio", math.inf), f"checkpoint.finetune_from_model={model}"
            model = train("pretrain", audio, work / "continued", 1, "--config=continue", origin)
        labelled = sample_corpus(corpus, work / f"labelled_{seed}", LABELLED_SECONDS, seed)
        run = train("finetune", labelled, work / file.stem, 3, f"model.w2v_path={model}", f"common.seed={seed}")
        errors = file.with_suffix(".csv")
        file.write_text(speechpt("evaluate", run, "--device=cpu", "--data", labelled, "--json", "--errors", errors))
    return json.loads(file.read_text())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/continuing"))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    args = parser.parse_args()

    means = {}
    for side in args.sides:
        results = [scores(args.data / "languages" / "german", args.work, side, seed) for seed in args.seeds]
        for rate in RATES:
            means[side, rate] = statistics.fmean(result[rate] for result in results)
            each = ", ".join(f"{result[rate]:.2f}" for result in results)
            print(f"{rate.upper()} {side} more pretraining: {each}; mean {means[side, rate]:.2f}")
    if set(args.sides) != set(SIDES):
        return 0
    return exit_status({f"no worse a mean {x.upper()}": means["with", x] <= means["without", x] for x in RATES})


if __name__ == "__main__":
    sys.exit(main())
