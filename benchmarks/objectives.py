"""Pretrain `data2vec2_small` and `small` for the same arithmetic, with two seeds each, and probe them.

    python benchmarks/objectives.py REFERENCE_DATA [--updates 3000] [--work DIR]

`--updates` is wav2vec 2.0's; data2vec 2.0 gets as many as have the same FLOPs. Two runs go at once, on a core each.
The untrained encoders are data2vec 2.0's at a learning rate of 0. The exit status is 1 unless data2vec 2.0's mean CER
is under theirs by more than the larger of the two spreads between seeds.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import exit_status, speechpt

from speechpt.config.load import load_config
from speechpt.tasks import make_task
from speechpt.train.task import Phase

SEEDS = (1, 2)


def flops(name: str) -> float:
    """Return the FLOPs of one full clip. Both configs have the same batches."""
    config = load_config(name)
    return make_task(config).flops(config.task.max_sample_size, None, Phase())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--updates", type=int, default=3000)
    parser.add_argument("--work", type=Path, help="keep the runs here")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    matched = round(args.updates * flops("small") / flops("data2vec2_small"))
    kinds = {
        "untrained": "--config data2vec2_small optimization.max_update=1 optimization.lr=1e-30",
        "data2vec2_small": f"--config data2vec2_small optimization.max_update={matched}",
        "small": f"--config small optimization.max_update={args.updates}",
    }
    print(f"{args.updates:,} updates of small have the arithmetic of {matched:,} of data2vec2_small")
    with tempfile.TemporaryDirectory() as scratch:
        work = args.work or Path(scratch)
        for split in ("train", "valid"):
            speechpt("manifest", args.data / "librispeech" / split, work, "--split", split)

        def best_cer(kind: str, seed: int) -> float:
            run = work / f"{kind}_{seed}"
            settings = f"common.seed={seed} dataset.num_workers=0 dataset.disable_validation=true"
            own = [f"task.data={work}", f"checkpoint.save_dir={run}", "checkpoint.keep_interval_updates=1"]
            speechpt("pretrain", "--device", "cpu", *kinds[kind].split(), *settings.split(), *own)
            lines = speechpt("probe", run, "--data", work, "--json", "--plot", run / "probe.png", "--device", "cpu")
            baseline, *layers = (json.loads(line) for line in lines.splitlines())
            by_layer = ", ".join(f"{x['cer']:.1f} (loss {x['loss']:.2f})" for x in layers)
            print(f"{kind}, seed {seed}: CER {by_layer} by layer; log-mel {baseline['cer']:.1f}", flush=True)
            return min(x["cer"] for x in layers)

        with ThreadPoolExecutor(len(SEEDS)) as pool:
            cers = {kind: list(pool.map(best_cer, [kind] * len(SEEDS), SEEDS)) for kind in kinds}
    trained, untrained = cers["data2vec2_small"], cers["untrained"]
    gain = statistics.mean(untrained) - statistics.mean(trained)
    seeds_spread = max(max(x) - min(x) for x in (trained, untrained))
    print(f"data2vec 2.0 gains {gain:.1f} points over no training; seeds differ by up to {seeds_spread:.1f}")
    return exit_status({"a gain beyond the seeds' spread": gain > seeds_spread})


if __name__ == "__main__":
    sys.exit(main())
