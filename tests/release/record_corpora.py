"""Record a release's manifests and packed folder: `python record_corpora.py DEST`, with its checkout on PYTHONPATH.

The audio is made again from its seeds, and `ROOT` stands for the folder that it was in.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

FOLDERS = {"loose": [], "packed": ["--pack"]}


def write_source(clips):
    """Whole files, and equally long segments of one recording, each with its number as its transcript."""
    Path("audio").mkdir(exist_ok=True)
    soundfile.write("audio/long.wav", np.random.default_rng(0).integers(-300, 300, 60_000, np.int16), 1000)
    rows = ["path,start,end,text"]
    for number in range(clips):
        words = " ".join("abcdefghij"[int(digit)] for digit in f"{number:02}")
        if number % 2:
            rows.append(f"audio/long.wav,{number},{number + 0.4},{words}")
        else:
            soundfile.write(
                f"audio/{number}.wav", np.random.default_rng(number + 1).integers(-300, 300, 400, np.int16), 1000
            )
            rows.append(f"audio/{number}.wav,0,0.4,{words}")
    Path("corpus.csv").write_text("\n".join(rows))


if __name__ == "__main__":
    destination = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_source(16)
        for name, options in FOLDERS.items():
            words = ["corpus.csv", "--dest", name, "--valid-percent", "0.4", *options]
            subprocess.run([sys.executable, "-m", "speechpt.manifest", *words], check=True)
            for file in Path(name).iterdir():
                if file.suffix in (".tsv", ".sources"):
                    file.write_text(file.read_text().replace(os.getcwd(), "ROOT"))
            shutil.copytree(name, destination / name)
