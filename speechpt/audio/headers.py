"""Compare a header's length with the file. libsndfile stops at that length, and silently drops any audio after it."""

import io
import math
import re
import struct
import sys
from typing import BinaryIO, NamedTuple

from speechpt.audio.clips import AudioError

_SLACK = 4096  # bytes of padding or tags after the audio
_OPEN_ENDED = 0x7FFF0000  # programs that write WAV to a pipe put this size or more
_CHUNK_OR_TAG = re.compile(rb"\0?(ID3|TAG|APETAGEX|[\w ]{4}...\0)", re.DOTALL)
_MPEG_SYNC = re.compile(rb"\xff[\xe2-\xe7\xf2-\xf7\xfa-\xff]")
_FLAC_SYNC = rb"\xff\xf8"
_MP3_IN_WAV = b"\x55\0"
_LARGEST_OGG_PAGE = 65307
_SIZE_FIELDS = {  # by magic number: the struct format of the size fields, and the bytes that they leave out
    b"FORM": (">4xI", 8),  # AIFF
    b"RF64": ("<20xQ", 8),
    b"riff": ("<16xQ", 0),  # Wave64
    b".snd": (">4xII", 0),  # AU
}


class Header(NamedTuple):
    trusted: bool = True  # the header states a length, and no audio follows that length
    cut: float = 0  # if truncated: the audio that it lacks over the audio that it holds, or infinity if that is unknown
    lame: bool = False  # an MP3 with the encoder's delay and padding in a LAME tag, so that av knows its length
    ignore_length: bool = False  # FFmpeg needs its option of this name to read past the stated length


def check_header(file: BinaryIO, name: str) -> Header:
    size = file.seek(0, io.SEEK_END)
    first = 0  # the offset after any ID3 tag
    head = _read(file, 0, 256)
    if head.startswith(b"ID3") and len(head) > 10:
        first = 10 + sum((byte & 127) << shift for byte, shift in zip(head[6:10], (21, 14, 7, 0), strict=True))
        head = _read(file, first, 256)
    if head.startswith(b"RIFF") and head[8:12] == b"WAVE":
        return _wav(file, first + 12, size)
    if head.startswith(b"fLaC") and len(head) > 26:
        return _flac(file, head, size)
    if head.startswith(b"OggS"):
        return _ogg(head, _read(file, max(0, size - _LARGEST_OGG_PAGE), _LARGEST_OGG_PAGE))
    if head.startswith(b"NIST_1A") and re.search(rb"(ulaw|mu-law),embedded-shorten", _read(file, 0, 1024)):
        raise AudioError("it is shorten-compressed mu-law. Convert it first, with `sph2pipe -f wav -p IN OUT`")
    if stated := _stated_size(file, head):
        trusted = size - stated <= _SLACK or head.startswith(b"FORM")  # AIFF may end with tags
        return Header(
            trusted,
            cut=(stated - size > 8) * (stated - size) / size,
            ignore_length=not trusted and head.startswith(b"RF64"),
        )
    if first or _MPEG_SYNC.match(head) or name.lower().endswith((".mp3", ".mp2")):
        return _mp3(head, size - first)
    return Header()


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _wav(file: BinaryIO, position: int, size: int) -> Header:
    """Check the data chunk's size, which is too small after a recorder's crash, and in a file of over 4 GiB."""
    for _ in range(64):
        if len(chunk := _read(file, position, 10)) < 10:
            break
        kind, claimed, codec = struct.unpack("<4sI2s", chunk)
        if kind == b"fmt " and codec == _MP3_IN_WAV:
            return Header(trusted=False)
        position += 8 + claimed
        if kind == b"data":
            more_audio = size - position > _SLACK and not _CHUNK_OR_TAG.match(_read(file, position, 9))
            trusted = claimed > 0 and not more_audio
            lacking = max(0, position - size) if claimed < _OPEN_ENDED else 0
            return Header(trusted, lacking / max(1, claimed - lacking), ignore_length=not trusted)
        position += claimed % 2
    return Header()


def _stated_size(file: BinaryIO, head: bytes) -> int:
    """Return the file size that an AIFF, RF64, Wave64, AU or uncompressed SPHERE header states, or else 0."""
    if len(head) < 32:
        return 0
    if head.startswith(b"NIST_1A"):
        text = _read(file, 0, 1024)
        numbers = re.findall(rb"^(?:sample_count|sample_n_bytes|channel_count) -i (\d{1,15})", text, re.MULTILINE)
        return 1024 + math.prod(map(int, numbers)) if len(numbers) == 3 and b"shorten" not in text else 0
    if head[:4] not in _SIZE_FIELDS:
        return 0
    layout, uncounted = _SIZE_FIELDS[head[:4]]
    sizes = struct.unpack_from(layout, head)
    return 0 if sizes[-1] == 2**32 - 1 else sum(sizes) + uncounted


def _ogg(head: bytes, tail: bytes) -> Header:
    """Check that the last page is whole, and belongs to the first stream. A chained file has several."""
    page = tail[max(0, tail.rfind(b"OggS\0")) :]
    if len(page) < 27 or not page.startswith(b"OggS"):
        return Header(cut=math.inf if page.startswith(b"OggS") else 0)
    cut = len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    return Header(page[14:18] == head[14:18], math.inf if cut else 0)


def _flac(file: BinaryIO, head: bytes, size: int) -> Header:
    """Check that the file ends with the block that the stated length implies. Block numbers are coded as UTF-8."""
    block_size = int.from_bytes(head[10:12], "big")
    last = (int.from_bytes(head[21:26], "big") % 2**36 - 1) // max(1, block_size)
    if not 0 <= last < sys.maxunicode:
        return Header(trusted=False)
    largest_block = int.from_bytes(head[15:18], "big") or 1 << 16  # bytes
    tail = _read(file, max(0, size - largest_block - _SLACK), largest_block + _SLACK)
    starts = [tail[match.end() + 2 : match.end() + 6] for match in re.finditer(_FLAC_SYNC, tail)]

    def has_block(number: int) -> bool:
        return any(start.startswith(chr(number).encode(errors="surrogatepass")) for start in starts)

    return Header(trusted=has_block(last) and not has_block(last + 1))


def _mp3(head: bytes, size: int) -> Header:
    """Check the size in the Xing frame, an MP3's only stated length. In joined files it covers only the first."""
    xing = re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)", head[:64], re.DOTALL)
    if not xing:
        return Header(trusted=False)
    extra = size - int.from_bytes(xing[1], "big")
    cut = -extra / size if -extra > min(_SLACK, size // 10) else 0
    return Header(not cut and extra <= _SLACK, cut, lame=bool(re.search(rb"LAME|Lav[cf]", head)))
