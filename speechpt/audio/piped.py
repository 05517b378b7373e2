"""Decode audio from a pipe as it arrives, such as a recorder's."""

import itertools
from collections.abc import Iterator
from typing import BinaryIO

import av
import numpy as np

from speechpt.audio.clips import AudioError
from speechpt.audio.decoder import MAX_RATE, MIN_RATE, check_values
from speechpt.audio.reading import mono
from speechpt.config.geometry import SAMPLE_RATE


def read_pipe(file: BinaryIO, raw_rate: int | None = None) -> Iterator[np.ndarray]:
    """Yield mono samples at 16 kHz. `file` is unbuffered. With `raw_rate`, it has 16-bit mono samples and no header."""
    options = {"protocol_whitelist": "none"}
    if not file.seekable():  # a recorder cannot know its length, and FFmpeg would wait for seconds to learn more
        options |= {"ignore_length": "1", "max_probe_packets": "1", "analyzeduration": "1"}
    if raw_rate:
        options["sample_rate"] = str(raw_rate)
    try:
        with av.open(file, "r", "s16le" if raw_rate else None, container_options=options) as container:
            if not container.streams.audio:
                raise AudioError("it has no audio track")
            pieces = container.decode(audio=0)
            if not (first := next(pieces, None)):
                raise AudioError("it holds no samples")
            if not MIN_RATE <= first.sample_rate <= MAX_RATE:
                raise AudioError(f"its sample rate, {first.sample_rate:,} Hz, is outside {MIN_RATE:,} to {MAX_RATE:,}")
            to_floats, channels = av.AudioResampler("flt", first.layout, SAMPLE_RATE), len(first.layout.channels)
            floats = (x for piece in itertools.chain([first], pieces, [None]) for x in to_floats.resample(piece))
            yield from (mono(check_values(x.to_ndarray().reshape(-1, channels)), None) for x in floats)
    except (av.FFmpegError, ValueError, EOFError) as error:
        raise AudioError(f"it cannot be decoded ({getattr(error, 'strerror', None) or error})") from None
