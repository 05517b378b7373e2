"""Read clips and crops of them. A part has the same samples as that part of the whole decoded file."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import soxr

from speechpt.audio.clips import CODEC_PADDING, AudioError, Clip
from speechpt.audio.damage import Hole, lost_between
from speechpt.audio.decoder import OpenAudio, check_values, part_of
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
    cut: float = 0  # the seconds that a truncated file lacks, by its header; infinite if that is unknown


class Crop(NamedTuple):
    wave: np.ndarray
    of: int  # the true length of the clip that it was cropped from
    lost: float = 0  # seconds of what was decoded that are damaged


def probe(clip: Clip) -> AudioInfo:
    """Measure the whole file, from its header, or by decoding it if the header gives no length."""
    with open_decoder(clip) as decoder:
        return measure(decoder)


def measure(decoder: OpenAudio, samples: int | None = None) -> AudioInfo:
    """Measure an open file. Pass `samples` if it has already been decoded."""
    samples = samples or at_16k(decoder.count(), decoder.rate)
    return AudioInfo(samples, decoder.rate, decoder.channels, decoder.cut * max(1, samples) / SAMPLE_RATE)


def stream(clip: Clip, on_damage: Callable[[list[Hole]], object] | None = None) -> Iterator[np.ndarray]:
    """Yield the clip in blocks, so that a recording of any length takes little memory.

    At the end, `on_damage` gets the holes in it, if there are any, with times from the clip's start.
    """
    samples = 0
    with open_decoder(clip) as decoder:
        for block in _span(decoder, clip, 0, None if clip.start is None else clip.samples):
            samples += len(block)
            yield block
    _check_whole(decoder, clip, samples)
    if on_damage and (holes := _holes_in(decoder, clip, 0, samples)):
        on_damage(holes)


def _holes_in(decoder: OpenAudio, clip: Clip, start: int, samples: int) -> list[Hole]:
    """Return the holes in a part of the clip. A manifest's whole file also has one for what was cut off its end."""
    start += clip.start or 0
    first, end = start / SAMPLE_RATE, (start + samples) / SAMPLE_RATE
    lost = ((hole, lost_between([hole], first, end)) for hole in decoder.holes)
    holes = [Hole(max(0.0, hole.at - first), seconds, hole.shifts) for hole, seconds in lost if seconds]
    if decoder.cut and clip.start is None and clip.samples:
        holes.append(Hole(end - first, decoder.cut * clip.samples / SAMPLE_RATE, shifts=False, is_cut=True))
    return holes


def read(clip: Clip) -> np.ndarray:
    return _joined(stream(clip))


def read_crop(clip: Clip, limit: int, position: float, normalize: bool) -> Crop:
    """Read at most `limit` samples. `position`, in [0, 1), slides the crop from the clip's start to its end."""
    if not normalize and (crop := _decode_crop(clip, limit, position)):
        return crop
    held = []
    samples = 0
    total = squares = 0.0
    holes: list[Hole] = []
    for block in stream(clip, holes.extend):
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
    return Crop(wave, samples, sum(hole.seconds for hole in holes))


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
        start = _crop_start(length, limit, position)
        wave = _joined(_span(decoder, clip, start, size))
    lost = sum(hole.seconds for hole in _holes_in(decoder, clip, start, size))
    return Crop(wave, length, lost) if len(wave) == size else None


def _check_whole(decoder: OpenAudio, clip: Clip, samples: int) -> None:
    """Raise if the clip is empty or has lost audio. Accept a truncated file if the manifest has its true length."""
    if (decoder.cut or decoder.damaged) and samples < (clip.samples or 0) - CODEC_PADDING:
        raise AudioError(f"it is cut short, to {samples} of the manifest's {clip.samples} samples")
    if decoder.cut and decoder.damaged and clip.samples is None:
        raise AudioError("it is cut short, in the middle of its audio")
    if not samples:
        raise AudioError("it holds no samples" if clip.start is None else "it ends before this segment begins")


def _span(decoder: OpenAudio, clip: Clip, start: int, size: int | None) -> Iterator[np.ndarray]:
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
