"""Read clips and crops of them. A part has the same samples as that part of the whole decoded file."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import soxr

from speechpt.audio.clips import CODEC_PADDING, AudioError, Clip
from speechpt.audio.decoder import Decoder, check_values, part_of
from speechpt.audio.opening import open_decoder
from speechpt.config.geometry import SAMPLE_RATE

NORMALIZE_EPS = 1e-5
_RESAMPLER_REACH = 1024  # samples at 16 kHz, on each side of a crop; longer than the resampler's filter
_CANCELLED = 0.2  # of the power that the mean of unrelated channels would have
_POWER_STRIDE = 7  # frames between those that a channel's power is measured on
_SHORT = 60 * SAMPLE_RATE  # a clip up to this long is cheap to decode whole
_HELD = 600 * SAMPLE_RATE  # a clip up to this long is cheap to keep in memory


class AudioInfo(NamedTuple):
    samples: int  # counted at 16 kHz
    rate: int
    channels: int
    cut: bool = False  # truncated: its header states more audio than it holds


class Crop(NamedTuple):
    wave: np.ndarray
    of: int  # the true length of the clip that it was cropped from


def probe(clip: Clip) -> AudioInfo:
    """Measure the whole file, from its header, or by decoding it if the header gives no length."""
    with open_decoder(clip) as decoder:
        return measure(decoder)


def measure(decoder: Decoder, samples: int | None = None) -> AudioInfo:
    """Measure an open file. Pass `samples` if it has already been decoded."""
    return AudioInfo(samples or at_16k(decoder.count(), decoder.rate), decoder.rate, decoder.channels, decoder.cut)


def stream(clip: Clip) -> Iterator[np.ndarray]:
    """Yield the clip in blocks, so that a recording of any length takes little memory."""
    samples = 0
    with open_decoder(clip) as decoder:
        for block in _span(decoder, clip, 0, None if clip.start is None else clip.samples):
            samples += len(block)
            yield block
    _check_whole(decoder, clip, samples)


def read(clip: Clip) -> np.ndarray:
    return _joined(stream(clip))


def read_crop(clip: Clip, limit: int, position: float, normalize: bool) -> Crop:
    """Read at most `limit` samples. `position`, in [0, 1), slides the crop from the clip's start to its end."""
    if not normalize and (crop := _decode_crop(clip, limit, position)):
        return crop
    held = []
    samples = 0
    total = squares = 0.0
    for block in stream(clip):
        samples += len(block)
        if normalize:
            precise = block.astype(np.float64)
            total += precise.sum()
            squares += np.square(precise).sum()
        if samples <= _HELD:
            held.append(block)
    start = _crop_start(samples, limit, position)
    wave = _joined(part_of(iter(held) if samples <= _HELD else stream(clip), start, limit))
    if normalize:  # with the whole clip's statistics, as in fairseq
        mean = float(total) / samples
        wave = (wave - mean) / math.sqrt(max(0.0, squares / samples - mean**2) + NORMALIZE_EPS)
    return Crop(wave, samples)


def from_array(samples: np.ndarray, rate: int) -> np.ndarray:
    """Convert [samples] or [samples, channels] to mono at 16 kHz. Integers are PCM at the scale of their type."""
    wave = samples.astype(np.float32)
    if samples.dtype.kind in "iu":
        half = 2.0 ** (8 * samples.itemsize - 1)
        wave = wave / half - 1 if samples.dtype.kind == "u" else wave / half
    return _joined(_resampled([mono(check_values(wave if wave.ndim == 2 else wave[:, None]), None)], rate))


def normalized(wave: np.ndarray, eps: float = NORMALIZE_EPS) -> np.ndarray:
    """Scale to zero mean and unit variance."""
    if not len(wave):
        return wave
    return (wave - float(wave.mean(dtype=np.float64))) / math.sqrt(wave.var(dtype=np.float64) + eps)


def mono(block: np.ndarray, channel: int | None) -> np.ndarray:
    """Return one channel or the mean of all. Where they cancel, as a miswired stereo pair does, take a loud one."""
    channels = block.shape[1]
    check_channel(channel, channels)
    if channel is not None or channels == 1:
        return np.ascontiguousarray(block[:, channel or 0])
    mixed = sum(block.T[1:], block.T[0]) / channels  # numpy's mean is slow over so short an axis
    powers = np.einsum("tc,tc->c", block[::_POWER_STRIDE], block[::_POWER_STRIDE])
    if np.square(mixed[::_POWER_STRIDE]).sum() < _CANCELLED * powers.mean() / channels:
        return np.ascontiguousarray(block[:, np.argmax(powers >= powers.max() / 2)])
    return mixed


def check_channel(channel: int | None, channels: int) -> None:
    if channel is not None and channel >= channels:
        raise AudioError(f"it has no channel {channel}, counted from 0")


def at_16k(frames: int, rate: int) -> int:
    """Convert a length to samples at 16 kHz, rounding up."""
    return -(-frames * SAMPLE_RATE // rate)


def _crop_start(length: int, limit: int, position: float) -> int:
    return int(position * (max(0, length - limit) + 1))


def _decode_crop(clip: Clip, limit: int, position: float) -> Crop | None:
    """Decode only the crop. Return None if the clip's length is unknown, or turns out to be wrong."""
    with open_decoder(clip) as decoder:
        length = clip.samples or 0
        if clip.start is None and decoder.frames:
            length = at_16k(decoder.frames, decoder.rate)
            _check_whole(decoder, clip, length)
        elif clip.start is None and length <= _SHORT:
            return None
        size = min(limit, length)
        wave = _joined(_span(decoder, clip, _crop_start(length, limit, position), size))
    return Crop(wave, length) if len(wave) == size else None


def _check_whole(decoder: Decoder, clip: Clip, samples: int) -> None:
    """Raise if the clip is empty or has lost audio. Accept a truncated file if the manifest has its true length."""
    if (decoder.cut or decoder.damaged) and samples < (clip.samples or 0) - CODEC_PADDING:
        raise AudioError(f"it is cut short, to {samples} of the manifest's {clip.samples} samples")
    if decoder.cut and decoder.damaged and clip.samples is None:
        raise AudioError("it is cut short, in the middle of its audio")
    if not samples:
        raise AudioError("it holds no samples" if clip.start is None else "it ends before this segment begins")


def _span(decoder: Decoder, clip: Clip, start: int, size: int | None) -> Iterator[np.ndarray]:
    """Yield `size` mono samples at 16 kHz, from the clip's sample `start` on."""
    rate = decoder.rate
    start += clip.start or 0
    # Begin where the two sample grids meet, so that the resampler has the same phase as on the whole file.
    reach = 0 if rate == SAMPLE_RATE else _RESAMPLER_REACH
    period = SAMPLE_RATE // math.gcd(rate, SAMPLE_RATE)
    first = max(0, start - reach) // period * period
    frames = None if size is None else math.ceil((start + size + reach - first) * rate / SAMPLE_RATE)
    blocks = decoder.blocks(first * rate // SAMPLE_RATE, frames, seek=clip.read != "through")
    return part_of(_resampled((mono(block, clip.channel) for block in blocks), rate), start - first, size)


def _resampled(blocks: Iterable[np.ndarray], rate: int) -> Iterator[np.ndarray]:
    """Resample a stream to 16 kHz with soxr, which is librosa's default resampler."""
    if rate == SAMPLE_RATE:
        yield from blocks
        return
    resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1, quality="HQ")
    frames_in = samples_out = 0
    for block in blocks:
        wave = resampler.resample_chunk(block)
        frames_in += len(block)
        samples_out += len(wave)
        yield wave
    missing = at_16k(frames_in, rate) - samples_out
    yield np.pad(resampler.resample_chunk(np.zeros(0, np.float32), True), (0, missing))[:missing]


def _joined(blocks: Iterable[np.ndarray]) -> np.ndarray:
    parts = list(blocks)
    return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0, np.float32), *parts])
