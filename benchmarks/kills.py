"""Kill a run at random moments, restart it each time, and compare its end with that of a run left alone.

    python benchmarks/kills.py MANIFESTS [--kills 100] [--seed 0] [pretrain's flags and overrides]

It trains `tiny`, with dropout. The exit status is 1 unless the weights, the moments and the log are identical, and at
least half of the signals came before the run had finished.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle
from pathlib import Path

UPDATES_PER_KILL = 8
MOMENTS = ("in a save", "in training", "in training", "in a save", "at start-up")
COMPARED = ("split", "num_updates", "loss", "gnorm", "accuracy", "ntokens", "hours_seen")
SETTINGS = """--config tiny common.log_interval=1 checkpoint.save_interval_updates=2 checkpoint.keep_interval_updates=2
dataset.validate_interval_updates=5 dataset.num_workers=1 optimization.micro_batches=2"""


def command(run: Path, arguments: list[str]) -> list[str]:
    return [sys.executable, "-m", "speechpt.pretrain", *SETTINGS.split(), *arguments, f"checkpoint.save_dir={run}"]


def finish(run: Path, arguments: list[str]) -> None:
    result = subprocess.run(command(run, arguments), stderr=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(f"The run in {run} ended with {result.returncode}:\n{result.stderr}")


def interrupt(run: Path, arguments: list[str], moment: str, number: int, rng: random.Random) -> bool:
    """Start the run and signal all of its processes, as a shutdown does. Returns whether it was still running."""
    with subprocess.Popen(command(run, arguments), stderr=subprocess.PIPE, text=True, start_new_session=True) as job:
        said = ""
        if moment == "at start-up":
            time.sleep(rng.uniform(0, 4))
        else:
            lines = rng.randint(1, 4)
            while said.count("\ntrain ") < lines and (line := job.stderr.readline()):
                said += line
            while moment == "in a save" and job.poll() is None and not (run / ".unfinished").exists():
                time.sleep(0.0002)
            time.sleep(rng.uniform(0, 0.003 if moment == "in a save" else 0.1))
        with suppress(ProcessLookupError):
            os.killpg(job.pid, number)
        said += job.stderr.read()
    if job.returncode not in (0, 75, 130, -number) or "damaged" in said or "Traceback" in said:
        sys.exit(f"Signal {number} {moment} gave status {job.returncode}:\n{said}")
    return job.returncode != 0


def outcome(run: Path, updates: int) -> dict[str, Sequence]:
    lines = map(json.loads, (run / "log.jsonl").read_text().splitlines())
    files = {file.stem: file.read_bytes() for file in (run / f"checkpoint_{updates}").glob("*.safetensors")}
    return {
        "weights": (files["model"], files.get("task")),  # the second has any teacher
        "moments": files["optimizer"],
        "log": [[line.get(key) for key in COMPARED] for line in lines],
        "best": [file.read_text() for file in run.glob("best.json")],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifests")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args, more = parser.parse_known_args()
    rng, updates = random.Random(args.seed), UPDATES_PER_KILL * args.kills
    arguments = [f"task.data={args.manifests}", f"optimization.max_update={updates}", *more]

    with tempfile.TemporaryDirectory() as work:
        calm, killed = Path(work, "calm"), Path(work, "killed")
        finish(calm, arguments)
        done: Counter[str] = Counter()
        landed = 0
        signals = cycle([signal.SIGKILL, signal.SIGTERM, signal.SIGKILL])
        for _, moment, number in zip(range(args.kills), cycle(MOMENTS), signals):
            if interrupt(killed, arguments, moment, number, rng):
                landed += 1
                done[f"{number.name} {moment}"] += 1
                done["of these, left a half-written or half-deleted checkpoint"] += (
                    moment != "at start-up" and (killed / ".unfinished").exists()
                )
        finish(killed, arguments)
        expected, found = outcome(calm, updates), outcome(killed, updates)

    for kind, count in sorted(done.items()):
        print(f"{count:4} {kind}")
    for name in expected:
        print(f"{name} after {updates} updates: {'identical' if found[name] == expected[name] else 'DIFFERENT'}")
    for ours, theirs in zip(found["log"], expected["log"], strict=False):
        if ours != theirs:
            print(f"The first line that differs is {ours}, and should be {theirs}")
            break
    print(f"{landed} of {args.kills} signals came before the run had finished")
    return 0 if found == expected and landed >= args.kills / 2 else 1


if __name__ == "__main__":
    sys.exit(main())
