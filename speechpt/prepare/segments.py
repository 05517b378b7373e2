"""Measure a recording's loudness, drop what is silent or not speech, and cut what remains at the quietest moments."""

import hashlib
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from speechpt.audio.clips import AudioError
from speechpt.audio.decoder import OpenAudio
from speechpt.audio.reading import at_16k, mono
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.prepare.options import SILENCE_FLOOR
from speechpt.prepare.vad import FRAME, SpeechDetector

FULL_SCALE = 0.99  # a little below 1, for 8-bit audio
BELOW_SPEECH = 35  # dB under the nearby speech at which silence begins
QUIETEST_SPEECH, DIGITAL_SILENCE = -85.0, -100.0  # dBFS
SPEECH_RANGE = 15  # dB between the loud and the quiet moments of speech. A room's noise is steadier.
STEPS_PER_SECOND = 50  # of the loudness curve. The lengths below count these steps.
NEARBY = 30 * STEPS_PER_SECOND  # the speech level is local, so that a loud passage does not hide a quiet speaker
LONGEST_PAUSE = 3 * STEPS_PER_SECOND // 2  # a longer pause is dropped
MARGIN = STEPS_PER_SECOND // 5  # kept around speech
PAUSE = STEPS_PER_SECOND // 5  # a cut goes in the quietest window of this length
MIN_SOUND = STEPS_PER_SECOND // 4  # a shorter sound is a click

Span = tuple[int, int]  # the first sample at 16 kHz, and the one after the last


class Analysis(NamedTuple):
    samples: int  # at 16 kHz
    loudness: np.ndarray  # [steps] dBFS, without any DC offset
    step: float  # the length of a step, in samples at 16 kHz
    clipped: float  # the share of samples that are at full scale
    digest: bytes  # of the samples
    speech: np.ndarray | None = None  # [steps] what the voice activity detector says, if it ran


def analyse(decoder: OpenAudio, channel: int | None, vad: bool = False) -> Analysis:
    """Measure a recording's length, loudness, clipping and digest, in one pass."""
    hop = decoder.rate // STEPS_PER_SECOND
    digest = hashlib.sha256()
    detector = SpeechDetector(decoder.rate) if vad else None
    frames = clipped = 0
    powers = []
    rest = np.zeros(0, np.float32)  # the frames after the last whole step
    for block in decoder.blocks():
        wave = mono(block, channel)
        frames += len(wave)
        clipped += int(np.count_nonzero(np.abs(block if channel is None else wave) >= FULL_SCALE))
        digest.update(wave.data)
        if detector:
            detector.feed(wave)
        wave = np.concatenate([rest, wave])
        whole, rest = np.split(wave, [len(wave) // hop * hop])
        powers.append(whole.reshape(-1, hop).var(axis=1))
    if not frames:
        raise AudioError("it holds no samples")
    if len(rest):
        powers.append(rest.var(keepdims=True))
    loudness = 10 * np.log10(np.concatenate(powers) + 1e-12)
    share = clipped / frames / (decoder.channels if channel is None else 1)
    step = hop * SAMPLE_RATE / decoder.rate
    middles = ((np.arange(len(loudness)) + 0.5) * step / FRAME).astype(int)
    speech = detector.finish().take(middles, mode="clip") if detector else None
    return Analysis(at_16k(frames, decoder.rate), loudness, step, share, digest.digest(), speech)


def is_silent(audio: Analysis, span: Span, floor: float | None) -> bool:
    steps = audio.loudness[int(span[0] / audio.step) : math.ceil(span[1] / audio.step)]
    return not len(steps) or not (steps > _floors(audio, steps, floor)).any()


def _nearby(loudness: np.ndarray, percentile: float) -> np.ndarray:
    """Return for each step a percentile of the half minute around it."""
    parts = np.array_split(loudness, max(1, len(loudness) // NEARBY))
    return np.concatenate([np.full(len(part), np.percentile(part, percentile)) for part in parts])


def _floors(audio: Analysis, loudness: np.ndarray, floor: float | None) -> np.ndarray | float:
    """Return the level under which each step is silence. By default it is lower wherever quiet speech may be."""
    if floor is not None or audio.speech is not None:
        return QUIETEST_SPEECH if floor is None else floor
    rises_and_falls = _nearby(loudness, 95) - _nearby(loudness.clip(DIGITAL_SILENCE), 10) > SPEECH_RANGE
    return np.where(rises_and_falls, QUIETEST_SPEECH, SILENCE_FLOOR)


def speech_in(audio: Analysis, span: Span, floor: float | None, shortest: int) -> Iterator[Span]:
    """Yield the stretches that are above `floor`, in dBFS, and are speech by the detector or by their loudness."""
    first = int(span[0] / audio.step)
    loudness = audio.loudness[first : math.ceil(span[1] / audio.step)]
    if audio.speech is None:
        is_speech = loudness > _nearby(loudness, 95) - BELOW_SPEECH
    else:
        is_speech = audio.speech[first : first + len(loudness)]
    loud = first + np.flatnonzero(is_speech & (loudness > _floors(audio, loudness, floor)))
    for run in np.split(loud, np.flatnonzero(np.diff(loud) > LONGEST_PAUSE) + 1):
        if len(run) >= MIN_SOUND:
            start, end = round((run[0] - MARGIN) * audio.step), round((run[-1] + 1 + MARGIN) * audio.step)
            # Extend a short utterance to `shortest`, by at most half of the pause on each side.
            spare = int((LONGEST_PAUSE // 2 - MARGIN) * audio.step)
            lowest, highest = max(span[0], start - spare), min(span[1], end + spare)
            start, end = max(span[0], start), min(span[1], end)
            start = max(lowest, min(start, (start + end - shortest) // 2, highest - shortest))
            yield start, min(highest, max(end, start + shortest))


def cut_at_pauses(audio: Analysis, span: Span, shortest: int, longest: int) -> list[Span]:
    """Cut a span into clips of `longest` / 2 to `longest` samples. The last has at least `shortest`."""
    cuts = [span[0]]
    while span[1] - cuts[-1] > longest:
        latest = min(cuts[-1] + longest, span[1] - shortest)
        first = math.ceil((cuts[-1] + longest // 2) / audio.step)
        last = int(latest / audio.step)
        if last <= first or first < PAUSE:
            cuts.append(latest)
            continue
        power = 10 ** (audio.loudness[first - PAUSE // 2 : last + PAUSE // 2].astype(np.float64) / 10)
        around = np.convolve(power, np.ones(PAUSE), "valid")[: last - first + 1]
        # Of the pauses within 3 dB of the quietest, take the last, for the longest clip.
        quiet = np.flatnonzero(around <= 2 * around.min())
        pause = np.split(quiet, np.flatnonzero(np.diff(quiet) > 1) + 1)[-1]
        cuts.append(int((first + pause[len(pause) // 2]) * audio.step))
    return list(itertools.pairwise([*cuts, span[1]]))
