"""Decode with libsndfile, which is faster than av and seeks to the exact sample."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
import soundfile

from speechpt.audio.clips import CODEC_PADDING, AudioError
from speechpt.audio.decoder import BLOCK_VALUES, LEAD_IN, OpenAudio, check_values, part_of
from speechpt.config.geometry import SAMPLE_RATE

_UNKNOWN_LENGTH = 2**63 - 1  # libsndfile's frame count for a stream whose header has none
_SYSTEM_ERROR = 2  # its code for a failed read


class _File(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Keep soundfile from seeking after each read, which disturbs the lossy decoders."""
        return False


class SoundfileAudio(OpenAudio):
    def __init__(self, file: _File, cut: float) -> None:
        super().__init__(file.samplerate, file.channels, file.frames, cut)
        self._file = file

    def blocks(self, first: int = 0, frames: int | None = None, seek: bool = True) -> Iterator[np.ndarray]:
        file = self._file
        lead_in = int(LEAD_IN * self.rate) if file.format in ("MP3", "OGG") else 0
        begin = max(0, first - lead_in) if soundfile.SoundFile.seekable(file) else 0
        end = file.frames if frames is None else min(file.frames, first + frames)
        return part_of(self._read(begin, end), first - begin, None) if first < end else iter(())

    def _read(self, position: int, end: int) -> Iterator[np.ndarray]:
        if position:
            self._file.seek(position)
        while position < end:
            block = self._file.read(min(end - position, BLOCK_VALUES // self.channels), "float32", always_2d=True)
            if not len(block):
                if end - position > self.rate * CODEC_PADDING / SAMPLE_RATE:
                    raise AudioError("it is damaged or cut short")
                return
            position += len(block)
            yield block if self._file.subtype.startswith("PCM") else check_values(block)


@contextmanager
def open_with_soundfile(source: str | BinaryIO, cut: float) -> Iterator[OpenAudio | None]:
    """Yield a decoder, or None if libsndfile cannot open the file or finds no length in it."""
    try:
        file = _File(source)
    except (soundfile.SoundFileError, TypeError):  # TypeError: a name that ends in .raw
        yield None
        return
    try:
        with file:
            yield SoundfileAudio(file, cut) if 0 < file.frames < _UNKNOWN_LENGTH else None
    except soundfile.SoundFileError as error:
        if getattr(error, "code", None) == _SYSTEM_ERROR:
            raise AudioError(f"it cannot be read ({error})", transient=True) from None
        raise AudioError(f"it is damaged or cut short ({error})") from None
