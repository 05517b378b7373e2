"""Seconds for a `tiny` fine-tuning update on XLA with 6,000 symbols, against the same with 30.

    PJRT_DEVICE=CPU python benchmarks/vocabulary.py

The clips have 4 s and 20 symbols. The exit status is 1 if the median ratio is over 5.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from support import RATE, exit_status, speechpt, spread

TURNS, CLIPS = 3, 8
SETTINGS = """--config tiny dataset.disable_validation=true task.max_sample_size=64000 dataset.max_tokens=256000
task.num_batch_buckets=1 common.log_interval=10"""


def seconds_per_update(work: Path, symbols: int, run: Path) -> float:
    letters = [chr(0x4E00 + index) for index in range(symbols - 4)]
    (work / "dict.ltr.txt").write_text("".join(f"{letter} 1\n" for letter in letters), "utf-8")
    rows = np.random.default_rng(0).choice(letters, (CLIPS, 20))
    (work / "train.ltr").write_text("".join(" ".join(row) + "\n" for row in rows), "utf-8")
    own = f"model.w2v_path={work}/origin model.freeze_finetune_updates=0 optimization.max_update=40"
    speechpt("finetune", "--tpu", *SETTINGS.split(), *own.split(), f"task.data={work}", f"checkpoint.save_dir={run}")
    return statistics.median(1 / json.loads(line)["ups"] for line in (run / "log.jsonl").read_text().splitlines()[1:])


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        soundfile.write(work / "a.flac", np.random.default_rng(0).normal(0, 0.1, 4 * RATE), RATE)
        (work / "train.tsv").write_text(f"{work}\n" + f"a.flac\t{4 * RATE}\n" * CLIPS)
        origin = [f"task.data={work}", f"checkpoint.save_dir={work}/origin", "optimization.max_update=1"]
        speechpt("pretrain", "--device", "cpu", *SETTINGS.split(), *origin)
        ratios = []
        for turn in range(TURNS):
            few, many = (seconds_per_update(work, symbols, work / f"{turn}_{symbols}") for symbols in (30, 6000))
            print(f"30 symbols: {few:.3f} s; 6,000 symbols: {many:.3f} s", flush=True)
            ratios.append(many / few)
    print(f"{spread(ratios)} times the time")
    return exit_status({"at most 5 times the time": statistics.median(ratios) <= 5})


if __name__ == "__main__":
    sys.exit(main())
