"""Long recordings and damaged texts for `aligning.py`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from support import PUBLISHED, RATE, librispeech

from speechpt.audio.clips import Clip
from speechpt.audio.reading import read

ROOM_NOISE = 10 ** (-65 / 20)


class Recording(NamedTuple):
    wave: np.ndarray
    names: list[str]  # of its clips
    texts: list[str]
    spans: np.ndarray  # [clips, 2] seconds


def corpus(data: Path, language: str, split: str) -> dict[Path, str]:
    if language == "english":
        return librispeech(data / "librispeech" / split)
    folder = data / "languages" / language / split
    rows = (line.split("|") for line in (folder / "metadata.csv").read_text("utf-8").splitlines())
    return {folder / f"{name}.opus": text for name, text in rows}


def joined(clips: dict[Path, str], seed: int, snr: float | None = None) -> Recording:
    """Join the clips in a random order, with pauses of 0.05 to 4 s. `snr` adds white noise, in dB."""
    rng = np.random.default_rng(seed)
    files = [list(clips)[index] for index in rng.permutation(len(clips))]
    waves = [read(Clip(str(file))) for file in files]
    pauses = (RATE * np.exp(rng.uniform(np.log(0.05), np.log(4), len(files) + 1))).astype(int)
    ends = np.cumsum(pauses[:-1] + [len(wave) for wave in waves])
    whole = ROOM_NOISE * rng.normal(size=ends[-1] + pauses[-1])
    for wave, end in zip(waves, ends, strict=True):
        whole[end - len(wave) : end] += wave
    if snr is not None:
        whole += np.concatenate(waves).std() * 10 ** (-snr / 20) * rng.normal(size=len(whole))
    spans = np.array([(end - len(wave), end) for wave, end in zip(waves, ends, strict=True)]) / RATE
    return Recording(whole.astype(np.float32), [x.stem for x in files], [clips[x] for x in files], spans)


def log_probs(wave: np.ndarray, file: Path) -> np.ndarray:
    """Return the published model's output, as `speechpt align` computes it. It is kept in `file`."""
    if not file.exists():
        from speechpt.backend.choose import open_backend
        from speechpt.inference.engine import Engine
        from speechpt.inference.silences import SilenceSkipper
        from speechpt.tasks import open_model

        model = open_model(PUBLISHED)
        engine = SilenceSkipper(Engine(model, open_backend(None)), model)
        np.save(file, np.concatenate(list(next(engine.log_probs([[wave]])))))
    return np.load(file)


class Line(NamedTuple):
    text: str
    clip: int | None  # None if nobody says it
    is_changed: bool = False  # it has a wrong word


def damaged(
    texts: list[str], others: list[str], seed: int, missing: float = 0, added: float = 0, run: int = 0, wrong: float = 0
) -> list[Line]:
    """Drop a share of the lines, add a share and a `run` of lines from `others`, and replace a share of the words."""
    rng = np.random.default_rng(seed)
    unspoken = iter(rng.permutation(sorted(set(others) - set(texts))).tolist())
    vocabulary = " ".join(others).split()
    dropped = set(rng.permutation(len(texts))[: round(missing * len(texts))].tolist())
    extra = rng.integers(0, len(texts), round(added * len(texts))).tolist() + [rng.integers(1, len(texts))] * run
    lines = []
    for clip, text in enumerate(texts):
        lines += [Line(next(unspoken), None) for _ in range(extra.count(clip))]
        if clip not in dropped:
            words = [vocabulary[rng.integers(len(vocabulary))] if rng.random() < wrong else x for x in text.split()]
            lines.append(Line(" ".join(words), clip, words != text.split()))
    return lines
