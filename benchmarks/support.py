"""What several benchmarks use."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile

RATE = 16000
PUBLISHED = "facebook/wav2vec2-base-960h"


def speechpt(*arguments: object) -> str:
    """Run a command, and return its standard output."""
    command = [sys.executable, "-m", "speechpt", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def librispeech(folder: Path) -> dict[Path, str]:
    """Return each clip's transcript, in a folder that is laid out as LibriSpeech is."""
    lines = ((file, line) for file in sorted(folder.rglob("*.trans.txt")) for line in file.read_text().splitlines())
    return {file.with_name(f"{line.split()[0]}.flac"): line.partition(" ")[2] for file, line in lines}


def read_clips(files: list[Path]) -> list[np.ndarray]:
    return [soundfile.read(file, dtype="float32")[0] for file in files]


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def exit_status(targets: dict[str, bool]) -> int:
    for target, met in targets.items():
        print(f"{target}: {'met' if met else 'MISSED'}")
    return 0 if all(targets.values()) else 1


def measured(*arguments: object) -> tuple[float, float, float]:
    """Seconds, the peak GiB of the command's largest process, and the most GiB that a worker does not share."""
    began, private = time.perf_counter(), 0.0
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        time.sleep(0.2)
        try:
            for child in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
                fields = Path(f"/proc/{child}/smaps_rollup").read_text().split()
                private = max(private, int(fields[fields.index("Private_Dirty:") + 1]) / 2**20)
        except (OSError, ValueError):  # it has just ended
            pass
    if ended[1]:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - began, ended[2].ru_maxrss / 2**20, private
