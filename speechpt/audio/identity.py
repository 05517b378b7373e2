"""Tell recordings apart by their sound, so that a copy is known under any name and in any lossless format."""

import hashlib

import numpy as np

from speechpt.audio.clips import AudioError, Clip
from speechpt.audio.decoder import OpenAudio
from speechpt.audio.opening import open_decoder
from speechpt.audio.reading import probe
from speechpt.config.geometry import SAMPLE_RATE

_LATEST_START = 2.0  # seconds. Reaching a later excerpt is slow in a compressed file.
_EXCERPT = 0.25  # seconds


def audio_id(clip: Clip) -> int:
    """Return 64 bits that stand for the clip's whole recording, or 0 if it cannot be read.

    They come from its length and a short excerpt, or from all its samples if that excerpt is digital silence.
    """
    recording = clip._replace(start=None, channel=None)
    try:
        samples = clip.samples if clip.samples and clip.start is None else probe(recording).samples
        digest = hashlib.blake2b(str(samples).encode(), digest_size=8)
        with open_decoder(recording) as decoder:
            excerpt = _excerpt(decoder, samples)
        if excerpt.size and np.ptp(excerpt):
            digest.update(excerpt.tobytes())
        else:
            with open_decoder(recording) as decoder:
                for block in decoder.blocks():
                    digest.update(as_pcm16(block).tobytes())
    except AudioError:
        return 0
    return int.from_bytes(digest.digest(), "little")


def as_pcm16(wave: np.ndarray) -> np.ndarray:
    return (wave * 32768).round().clip(-32768, 32767).astype("<i2")


def _excerpt(decoder: OpenAudio, samples: int) -> np.ndarray:
    start = min(_LATEST_START, samples / SAMPLE_RATE / 2)
    blocks = decoder.blocks(int(start * decoder.rate), int(_EXCERPT * decoder.rate))
    return np.concatenate([np.zeros((0, decoder.channels), "<i2"), *map(as_pcm16, blocks)])
