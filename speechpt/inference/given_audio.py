"""The audio that a Python caller gives: paths, arrays, file objects, and what `datasets` and other libraries return."""

import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from speechpt.audio.clips import AudioError, Clip
from speechpt.audio.damage import Hole, describe_holes
from speechpt.audio.decoder import MAX_RATE, MIN_RATE
from speechpt.audio.reading import from_array, stream
from speechpt.errors import UserError, without_secrets
from speechpt.util.text_files import user_path

MAX_CHANNELS = 8
_BYTES = (bytes, bytearray, memoryview)


def is_batch(audio: Any) -> bool:
    """Return whether this stands for several recordings, as a list, a generator or a data set's column does."""
    if isinstance(audio, list | tuple):
        return not (_with_its_rate(audio) or (audio and isinstance(audio[0], Real)))
    if isinstance(audio, np.ndarray) or _is_tensor(audio):
        return getattr(audio.dtype, "kind", "") in ("O", "U")
    is_one = isinstance(audio, (str, Mapping, *_BYTES)) or hasattr(audio, "read") or hasattr(audio, "get_all_samples")
    is_numbers = getattr(getattr(audio, "dtype", None), "kind", "O") in "fiu" or hasattr(audio, "typecode")
    return not (is_one or is_numbers) and isinstance(audio, Iterable)


def recordings(audio: Any, rate: int) -> Iterator[Iterable[np.ndarray]]:
    """Yield each recording's samples at 16 kHz, in blocks. `rate` is that of arrays which bring none."""
    rate = _checked_rate(rate)
    return (_blocks(item, rate) for item in (audio if is_batch(audio) else [audio]))


def _blocks(audio: Any, rate: int) -> Iterator[np.ndarray]:
    audio = _unwrapped(audio)
    is_path, is_file = isinstance(audio, str | os.PathLike), isinstance(audio, _BYTES) or hasattr(audio, "read")
    name = str(audio) if is_path else str(getattr(audio, "name", "the file object")) if is_file else "the array"
    try:
        if is_path:
            yield from stream(Clip(str(user_path(audio))), partial(_warn_of_damage, name))
        elif is_file:
            yield from _file_blocks(audio, name)
        elif pair := _with_its_rate(audio):
            yield from_array(_samples(pair[0], is_one_clip=True), _checked_rate(pair[1]))
        else:
            yield from_array(_samples(audio), rate)
    except AudioError as error:
        raise UserError(f"cannot use {name}: {error}.") from None


def _unwrapped(audio: Any) -> Any:
    """Return what a library's object holds: a path, a file's bytes, or samples with their rate."""
    if hasattr(audio, "get_all_samples"):  # torchcodec's decoder, which `datasets` gives from version 4
        decoded = audio.get_all_samples()
        return decoded.data, decoded.sample_rate
    if hasattr(audio, "samplerate") and hasattr(audio, "read"):  # an open file of soundfile's
        return audio.read(dtype="float32"), audio.samplerate
    if not isinstance(audio, Mapping):
        return audio
    if (samples := audio.get("array", audio.get("raw"))) is not None:
        return (samples, audio["sampling_rate"]) if audio.get("sampling_rate") else samples
    for key in ("audio", "bytes", "path"):
        if audio.get(key) is not None:
            return _unwrapped(audio[key])
    raise UserError(f"a dictionary with the keys {list(audio)} holds no audio. Give `array` and `sampling_rate`.")


def _with_its_rate(audio: Any) -> tuple[Any, Any] | None:
    """Return the samples and the rate of such a pair, in either order: soundfile's or scipy's."""
    if isinstance(audio, list | tuple) and len(audio) == 2 and sum(isinstance(x, Real) for x in audio) == 1:
        return (audio[1], audio[0]) if isinstance(audio[0], Real) else (audio[0], audio[1])
    return None


def _file_blocks(file: Any, name: str) -> Iterator[np.ndarray]:
    """Decode a copy on the disk, which then gets the same checks as any file."""
    with tempfile.TemporaryDirectory(prefix="speechpt_") as folder:
        with open(path := os.path.join(folder, "audio"), "wb") as copy:
            if isinstance(file, _BYTES):
                copy.write(file)
            elif not isinstance(file.read(0), bytes):
                raise AudioError("it is open as text, and must be opened with the mode 'rb'")
            else:
                if getattr(file, "seekable", bool)():  # one that has just been written stands at its end
                    file.seek(0)
                shutil.copyfileobj(file, copy)
        yield from stream(Clip(path), partial(_warn_of_damage, name))


def _warn_of_damage(name: str, holes: list[Hole]) -> None:
    warnings.warn(without_secrets(f"{name}: {describe_holes(holes)}."), stacklevel=1)


def _checked_rate(rate: Any) -> int:
    if not isinstance(rate, Real) or not MIN_RATE <= float(rate) <= MAX_RATE or float(rate) % 1:
        raise UserError(f"sample_rate={rate!r} must be a whole number of samples a second, such as 16000.")
    return int(float(rate))


def _is_tensor(audio: Any) -> bool:
    return "torch" in sys.modules and isinstance(audio, sys.modules["torch"].Tensor)


def _samples(audio: Any, is_one_clip: bool = False) -> np.ndarray:
    """Return [samples] or [samples, channels]. A few long rows are channels only where they cannot be clips."""
    if _is_tensor(audio):
        audio = (audio.float() if audio.is_floating_point() else audio).detach().cpu()
    samples = np.asarray(audio)
    if samples.dtype.kind not in "fiu" or (samples.dtype.kind != "f" and samples.itemsize > 4):
        raise UserError(f"audio of the type {samples.dtype} has no known scale. Give floats from -1 to 1, or int16.")
    if samples.ndim == 2 and (len(samples) == 1 or (is_one_clip and len(samples) <= MAX_CHANNELS < samples.shape[1])):
        return samples.T
    if samples.ndim != 1 and not (samples.ndim == 2 and 0 < samples.shape[1] <= MAX_CHANNELS):
        raise UserError(
            f"audio of the shape {samples.shape} is neither [samples] nor [samples, channels]. Transpose it if its "
            "rows are channels; if they are clips, give a list of them."
        )
    return samples
