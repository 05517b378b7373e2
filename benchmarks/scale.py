"""Time and memory at full scale: a run's start on millions of rows, cutting a long recording, scanning many files.

    python benchmarks/scale.py SPEECH [rows segment scan]

SPEECH is a folder of 16 kHz FLAC files, from which the long recording is made. It needs Linux and 2 GB of disk.
The exit status is 1 if a target is missed:

    rows     10 million rows add at most 45 s and 1.5 GiB to a run
    segment  10 hours are cut in at most 60 s and under 1 GiB, and the clips hold at least 80% of them
    scan     100,000 files are all listed, in at most 60 s and under 1 GiB
"""

import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile

HOURS, FILES, RATE = 10, 100_000, 16000
COMMAND = ("-m", "speechpt")
# Alone, because in a run a small manifest's peak hides below the run's own.
OPEN = """import sys; from speechpt.config.load import load_config; from speechpt.data.corpus import load_corpus
load_corpus(load_config("tiny", sys.argv[1:]), "train")"""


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


def rows(_speech: Path, work: Path) -> bool:
    """Each row has a name of its own, of 65 characters, which leads through links to a file of the listed length."""
    rng, results = np.random.default_rng(0), {}
    folders = [rng.bytes(7).hex() for _ in range(1000)]
    for folder in folders:
        (work / folder).symlink_to(".")
    lengths = rng.integers(32_000, 64_000, 2000)
    for length in lengths:
        soundfile.write(work / f"utterance_{length}.flac", rng.normal(0, 0.1, length), RATE)
    for size in (1000, 1000, 1_000_000, 3_000_000, 10_000_000):  # the first warms the caches
        with (work / "train.tsv").open("w") as file:
            file.write(f"{work}\n")
            for _ in range(size // 1000):
                picks = zip(rng.integers(0, 1000, (1000, 3)).tolist(), rng.choice(lengths, 1000).tolist(), strict=True)
                file.writelines(
                    f"{folders[a]}/{folders[b]}/{folders[c]}/utterance_{n}.flac\t{n}\n" for (a, b, c), n in picks
                )
        settings = f"""task.data={work} checkpoint.save_dir={work}/run{size} checkpoint.no_save=true
            task.max_sample_size=64000 dataset.max_tokens=128000 dataset.num_workers=2
            dataset.disable_validation=true optimization.max_update=20"""
        run = measured(*COMMAND, "pretrain", "--config", "tiny", "--device", "cpu", *settings.split())
        results[size] = np.array([*run, measured("-c", OPEN, *settings.split())[1]])
        seconds, peak, private, alone = results[size] - results[1000]
        print(f"{size:,} rows add {seconds:.1f} s, {peak:.2f} GiB at the peak, and {private:.2f} GiB to a worker")
        print(f"  opening them alone takes {alone:.2f} GiB")
    return seconds <= 45 and max(peak, alone) <= 1.5


def segment(speech: Path, work: Path) -> bool:
    files = cycle(sorted(speech.rglob("*.flac")))
    with soundfile.SoundFile(work / "long.flac", "w", RATE, 1) as recording:
        while recording.frames < HOURS * 3600 * RATE:
            recording.write(soundfile.read(next(files), dtype="int16")[0])
    seconds, peak, _ = measured(*COMMAND, "manifest", work / "long.flac", work, "--segment", "--split", "train")
    lengths = np.loadtxt(work / "train.tsv", skiprows=1, usecols=1, comments=None) / RATE
    print(f"{HOURS} hours cut in {seconds:.1f} s, {HOURS * 3600 / seconds:,.0f} times real time, in {peak:.2f} GiB")
    print(f"{len(lengths):,} clips of {lengths.mean():.1f} s on average hold {lengths.sum() / HOURS / 3600:.0%} of it")
    return seconds <= 60 and peak < 1 and lengths.sum() >= 0.8 * HOURS * 3600


def scan(_speech: Path, work: Path) -> bool:
    soundfile.write(work / ".one.flac", np.random.default_rng(0).normal(0, 0.001, RATE // 4), RATE)
    data = (work / ".one.flac").read_bytes()
    for index in range(FILES):
        (folder := work / str(index // 100)).mkdir(exist_ok=True)
        (folder / f"{index}.flac").write_bytes(data)
    seconds, peak, _ = measured(*COMMAND, "manifest", work, work)
    listed = sum(len((work / name).read_text().splitlines()) - 1 for name in ("train.tsv", "valid.tsv"))
    print(
        f"{listed:,} of {FILES:,} files listed in {seconds:.1f} s, {FILES / seconds:,.0f} a second, in {peak:.2f} GiB"
    )
    return listed == FILES and seconds <= 60 and peak < 1


def main() -> int:
    jobs = {"rows": rows, "segment": segment, "scan": scan}
    names = sys.argv[2:] or list(jobs)
    if len(sys.argv) < 2 or not set(names) <= set(jobs):
        sys.exit(__doc__)
    met = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            met.append(jobs[name](Path(sys.argv[1]), Path(folder)))
        print(f"{name}: target {'met' if met[-1] else 'MISSED'}")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
