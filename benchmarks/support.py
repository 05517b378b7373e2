"""What several benchmarks use."""

import math
import random
import shutil
import signal
import statistics
import subprocess
import sys
import time
from contextlib import suppress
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


def sample_corpus(corpus: Path, folder: Path, seconds: float, seed: int = 0) -> Path:
    """Copy a language's valid split and these seconds of its train split. Return the folder of their manifests."""
    for split, most in (("train", seconds), ("valid", math.inf)):
        lines = (corpus / split / "metadata.csv").read_text().splitlines(keepends=True)
        random.Random(seed).shuffle(lines)
        files = [corpus / split / f"{line.partition('|')[0]}.opus" for line in lines]
        clips = np.searchsorted(np.cumsum([soundfile.info(file).duration for file in files]), most)
        (folder / split).mkdir(parents=True, exist_ok=True)
        (folder / split / "metadata.csv").write_text("".join(lines[:clips]))
        for file in files[:clips]:
            shutil.copyfile(file, folder / split / file.name)
    speechpt("manifest", folder, "--dest", manifests := folder.with_name(f"{folder.name}_manifests"))
    return manifests


def read_clips(files: list[Path]) -> list[np.ndarray]:
    return [soundfile.read(file, dtype="float32")[0] for file in files]


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def exit_status(targets: dict[str, bool]) -> int:
    for target, met in targets.items():
        print(f"{target}: {'met' if met else 'MISSED'}")
    return 0 if all(targets.values()) else 1


def measured(*arguments: object) -> tuple[float, float, float]:
    """Run Python. Return the seconds, the peak GiB of its largest process, and the most GiB that a worker has alone.

    The peak is read from /proc, because `ru_maxrss` would start from this process's own size.
    """
    began, peak, private = time.perf_counter(), 0.0, 0.0
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(OSError, ValueError):  # one has just ended
            family = [process.pid]
            for pid in family:
                peak = max(peak, gib_of(f"/proc/{pid}/status", "VmHWM:"))
                for thread in Path(f"/proc/{pid}/task").iterdir():
                    family += map(int, (thread / "children").read_text().split())
            private = max([private, *(gib_of(f"/proc/{pid}/smaps_rollup", "Private_Dirty:") for pid in family[1:])])
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - began, peak, private


def gib_of(file: str, key: str) -> float:
    fields = Path(file).read_text().split()
    return int(fields[fields.index(key) + 1]) / 2**20


class Side:
    """A Python process that prints `train N | ...` after every few updates, and runs only while it is timed."""

    def __init__(self, *arguments: object) -> None:
        self._arguments, self._process, self._said = [sys.executable, *map(str, arguments)], None, ""
        self.seconds: list[float] = []  # that each line took
        self.last_line, self.gib = "", 0.0

    def run_to_next_line(self) -> None:
        began = time.perf_counter()
        if self._process:
            self._process.send_signal(signal.SIGCONT)
        else:
            self._process = subprocess.Popen(
                self._arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
        for line in self._process.stdout:
            self._said += line
            if line.startswith("train "):
                self.seconds.append(time.perf_counter() - began)
                self._process.send_signal(signal.SIGSTOP)
                self.last_line, self.gib = line, gib_of(f"/proc/{self._process.pid}/status", "VmHWM:")
                return

    def close(self) -> None:
        if self._process:
            self._process.send_signal(signal.SIGCONT)
            self._said += self._process.stdout.read()
            if self._process.wait():
                sys.exit(f"{self._said}{self._arguments} failed")
