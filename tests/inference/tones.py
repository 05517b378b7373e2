"""A language whose letters are tones, and a network that hears them, so that tests know the right result."""

import numpy as np
import soundfile
import torch

from speechpt.inference.engine import Engine
from speechpt.text.vocabulary import SPECIALS, Vocabulary

VOCABULARY = Vocabulary((*SPECIALS, *"|abcdefghijklmnopqrstuvwxyz"))
HOP, FRAME = 320, 0.02


def sentences(count, seed=0, words=6):
    rng = np.random.default_rng(seed)
    lines = ([rng.choice(list("bcdfghklmnprstaeiou"), rng.integers(3, 7)) for _ in range(words)] for _ in range(count))
    return [" ".join(map("".join, line)).capitalize() + "." for line in lines]


def spoken(lines, pause=0.6):
    """Return a symbol for each frame, and each line's start and end in seconds."""
    path, spans = [0] * round(pause / FRAME), []
    for line in lines:
        words = "".join(x for x in line.lower() if x.isalpha() or x == " ").split()
        start = len(path)
        path += [x for letter in "|".join(words) for x in (VOCABULARY.ids[letter], 0, 0)]
        spans.append((start * FRAME, (len(path) - 2) * FRAME))
        path += [VOCABULARY.ids["|"], *[0] * round(pause / FRAME)]
    return np.array(path), spans


def record(file, lines, pause=0.6, slower=1):
    path, spans = spoken(lines, pause)
    path, spans = path.repeat(slower), [(start * slower, end * slower) for start, end in spans]
    time = np.arange(len(path) * HOP + 80)
    symbols = path.take(time // HOP, mode="clip")
    soundfile.write(file, 0.3 * np.sin(2 * np.pi * 3 * symbols * time / HOP), 16000)
    return spans


def hear_tones(monkeypatch):
    """Replace every model's network. Return a list that gets the seconds of audio in each call."""
    computed = []

    def log_probs(self, waveform, lengths):
        computed.append(float(lengths.sum()) / 16000)
        hop, window = self.config.output_geometry
        frames = waveform.unfold(1, window, hop)[..., :HOP]
        power = torch.fft.rfft(frames).abs()[..., : 3 * len(VOCABULARY) : 3]
        power[..., 0] = 5
        logits = 12 * power / power.amax(-1, keepdim=True)
        return logits.log_softmax(-1), torch.arange(frames.shape[1]) * hop + window <= lengths[:, None]

    monkeypatch.setattr(Engine, "_log_probs", log_probs)
    return computed
