"""A clip of audio, and its name in a manifest."""

import re
from typing import NamedTuple

from speechpt.config.geometry import SAMPLE_RATE

EXTENSIONS = frozenset(
    """3gp 3gpp aac ac3 aif aifc aiff amr ape au awb caf flac m4a m4b mka mkv mov mp2 mp3 mp4 mpga nist oga ogg opus
    rf64 snd sph spx w64 wav wave weba webm wma wv""".split()  # noqa: SIM905
)
VIDEO_EXTENSIONS = frozenset("3g2 avi flv m2ts m4v mpeg mpg mts mxf ogv vob wmv".split())  # noqa: SIM905
CODEC_PADDING = SAMPLE_RATE * 3 // 20  # samples by which two decoders' lengths for one file can differ
_AUDIO = re.compile(rf"\.({'|'.join(sorted(EXTENSIONS))}|zip(?=:))\b", re.IGNORECASE)
_NUMBER = "([0-9]{1,15})"
_MEMBER = re.compile(rf"(?<=\.zip):{_NUMBER}:{_NUMBER}$", re.IGNORECASE)
_PART = re.compile(rf"#(?:start={_NUMBER}(?:&read=(av|through))?(?:&channel={_NUMBER})?|channel={_NUMBER})$")


def mentions_audio(text: str) -> bool:
    return _AUDIO.search(text) is not None


class AudioError(Exception):
    """A file that cannot be used. The message says why."""

    def __init__(self, cause: str, transient: bool = False) -> None:
        super().__init__(cause)
        self.transient = transient  # the disk or the network failed, so another try may succeed


class Clip(NamedTuple):
    """A file, or a segment or channel of one. Samples are counted at 16 kHz."""

    file: str  # a path or a URL
    samples: int | None = None  # as in the manifest. Only a segment is cut to this length.
    start: int | None = None  # a segment's first sample; None for a whole file
    channel: int | None = None  # counted from 0; None mixes them down
    read: str = ""  # "av": decode a damaged file with av. "through": also never seek, as its timestamps are uneven.
    member: tuple[int, int] | None = None  # the offset and size of its bytes in an archive

    @classmethod
    def named(cls, name: str, samples: int) -> "Clip":
        """Parse a manifest's name, such as `a.wav`, `a.mp3#start=16000&channel=1` or `a.zip:OFFSET:SIZE`."""
        start = channel = member = None
        read = ""
        if part := _PART.search(name):
            name = name[: part.start()]
            start = int(part[1]) if part[1] else None
            read = part[2] or ""
            channel = int(number) if (number := part[3] or part[4]) else None
        if packed := _MEMBER.search(name):
            name = name[: packed.start()]
            member = int(packed[1]), int(packed[2])
        return cls(name, samples, start, channel, read, member)

    @property
    def recording(self) -> str:
        """The name without the segment and the channel."""
        return f"{self.file}:{self.member[0]}:{self.member[1]}" if self.member else self.file

    @property
    def name(self) -> str:
        """The inverse of `named`."""
        parts = []
        if self.start is not None:
            parts.append(f"start={self.start}&read={self.read}" if self.read else f"start={self.start}")
        if self.channel is not None:
            parts.append(f"channel={self.channel}")
        return f"{self.recording}#{'&'.join(parts)}" if parts else self.recording
