"""Open a clip's bytes, and choose their decoder: soundfile where it reads the whole file, and otherwise av."""

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, TypeVar, cast

from speechpt.audio.clips import AudioError, Clip
from speechpt.audio.decoder import OpenAudio
from speechpt.audio.headers import check_header
from speechpt.audio.with_soundfile import open_with_soundfile
from speechpt.errors import UserError
from speechpt.util.byte_range import ByteRange
from speechpt.util.paths import Place, locate

MISSING = "there is no such file"
RETRY_SECONDS = (0.2, 2.0)
_PERMANENT = (errno.EACCES, errno.ENODATA, errno.ENAMETOOLONG, errno.ELOOP, errno.EINVAL)
T = TypeVar("T")


def place_of(clip: Clip) -> Place:
    """Return the clip's file. A leading `~` is part of its name."""
    return locate(clip.file) if "://" in clip.file else Place(clip.file)


@contextmanager
def open_bytes(clip: Clip) -> Iterator[BinaryIO]:
    try:
        place = place_of(clip)
        if place.on_disk and not os.path.isfile(place.path):  # a pipe would block
            raise FileNotFoundError
        with cast(BinaryIO, ByteRange(place.read_range, *clip.member)) if clip.member else place.open() as file:
            yield file
    except FileNotFoundError:
        raise AudioError(MISSING) from None
    except OSError as error:
        raise AudioError(f"it cannot be read ({error.strerror})", transient=error.errno not in _PERMANENT) from None
    except UserError as error:
        raise AudioError(str(error).rstrip(".")) from None


@contextmanager
def open_decoder(clip: Clip, require_length: bool = False) -> Iterator[OpenAudio]:
    """Open the clip's file. With `require_length`, refuse one that would have to be decoded to be measured."""
    with open_bytes(clip) as file:
        header = check_header(file, clip.file)
        if clip.read:
            header = header._replace(trusted=False)
        file.seek(0)
        # libsndfile's MP3 decoder prints to stderr. It gets only the rare MP3s with a Xing frame but no LAME tag,
        # because av starts those some samples earlier, which would move the segments of existing manifests.
        if header.trusted and not header.lame:
            with open_with_soundfile(file if isinstance(file, ByteRange) else file.name, header.cut) as decoder:
                if decoder:
                    yield decoder
                    return
        if require_length and not (header.trusted and header.lame):
            raise AudioError("its header gives no length")
        from speechpt.audio.with_av import open_with_av

        with open_with_av(file, header) as decoder:
            yield decoder


def retry(read: Callable[[], T]) -> T:
    """Call `read`, and call it again after a failure of the disk or the network."""
    for seconds in RETRY_SECONDS:
        try:
            return read()
        except AudioError as error:
            if not error.transient:
                raise
        time.sleep(seconds)
    return read()
