"""What `--vad` and `--segment` keep of speech that is joined with generated music, tones and noise.

    python benchmarks/vad.py SPEECH

The words' times are the published model's. The exit status is 1 unless --vad keeps at least 95% of the words' time,
and under 5% of the other sounds'.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from support import PUBLISHED, RATE, exit_status, read_clips, speechpt

from speechpt import load
from speechpt.data.manifest import read_manifest
from speechpt.util.paths import locate

SECONDS = 10  # of each other sound


def other_sound(kind: int, rng: np.random.Generator) -> np.ndarray:
    time = np.arange(SECONDS * RATE) / RATE
    if kind == 0:  # plucked chords, three a second
        pitch = 220 * 2 ** (rng.integers(0, 13, 3 * SECONDS)[(3 * time).astype(int)] / 12)
        notes = (np.sin(2 * np.pi * pitch * step * n * time) / n for step in (1, 1.26, 1.5) for n in range(1, 6))
        return sum(notes) * np.exp(-9 * (time % (1 / 3)))
    if kind == 1:  # beeps over a hum
        return np.sin(2 * np.pi * rng.uniform(400, 1200) * time) * (time % 1 < 0.5) + np.sin(2 * np.pi * 50 * time)
    spectrum = np.fft.rfft(rng.normal(size=len(time)))  # white or pink noise
    return np.fft.irfft(spectrum / np.arange(1, len(spectrum) + 1) ** (0.5 * (kind - 2)))


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    clips, rng = read_clips(sorted(Path(sys.argv[1]).rglob("*.flac"))[::4]), np.random.default_rng(0)
    parts, is_word, is_other = [], [], []
    for number, (clip, words) in enumerate(zip(clips, load(PUBLISHED).words(clips), strict=True)):
        sound = other_sound(number % 4, rng)
        parts += [clip, sound * clip.std() / sound.std()]
        is_other.append(np.arange(len(clip) + len(sound)) >= len(clip))
        is_word.append(np.zeros_like(is_other[-1]))
        for word in words:
            is_word[-1][round(word["start"] * RATE) : round(word["end"] * RATE)] = True
    joined, shares = np.concatenate(parts), {}
    with tempfile.TemporaryDirectory() as work:
        soundfile.write(f"{work}/joined.wav", joined, RATE, "FLOAT")
        for flag in ("--segment", "--vad"):
            speechpt("manifest", f"{work}/joined.wav", work, flag, "--split", "train")
            manifest, kept = read_manifest(locate(work) / "train.tsv"), np.zeros(len(joined), bool)
            for clip in map(manifest.clip, range(len(manifest))):
                kept[clip.start or 0 :][: clip.samples] = True
            shares[flag] = [kept[np.concatenate(marks)].mean() for marks in (is_word, is_other)]
            print("{} keeps {:.1%} of the words' time, and {:.1%} of the other sounds'".format(flag, *shares[flag]))
    return exit_status(
        {"95% of the words": shares["--vad"][0] >= 0.95, "under 5% of the rest": shares["--vad"][1] < 0.05}
    )


if __name__ == "__main__":
    sys.exit(main())
