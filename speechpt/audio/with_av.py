"""Decode with FFmpeg's libraries: MP3, and whatever libsndfile cannot open or would cut off."""

import io
import itertools
import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from typing import BinaryIO

import av
import numpy as np

from speechpt.audio.clips import CODEC_PADDING, AudioError
from speechpt.audio.damage import Hole
from speechpt.audio.decoder import BLOCK_VALUES, LEAD_IN, OpenAudio, check_values, part_of
from speechpt.audio.headers import Header
from speechpt.config.geometry import SAMPLE_RATE

DECODED_THROUGH = 30  # seconds at the start that are never skipped by a seek, which changes AAC's synthetic noise
_MIN_GAP, _MAX_GAP = 0.1, 600  # seconds. A shorter gap may be a clock's jitter, and a longer one a wrong timestamp.
_MP4 = "mov,mp4,m4a,3gp,3g2,mj2"
_WITHOUT_TIMESTAMPS = ("mp3", "aac")  # FFmpeg makes theirs up, by counting packets
_TAG = re.compile(rb"ID3[\2-\4]\0|APETAGEX")
_NO_CLOCK = Fraction(0)
_ANCHOR = 2  # the piece that timestamps are counted from. Earlier ones are trimmed by the codec's delay.


class AvAudio(OpenAudio):
    """A decoder over an av container. A piece is an `av.AudioFrame`: the samples of one packet."""

    seeks_by_time = True

    def __init__(self, file: BinaryIO, header: Header, stack: ExitStack) -> None:
        self._file = file
        self._stack = stack
        self.holes: list[Hole] = []
        # No protocol is allowed, because FFmpeg would follow a playlist's entry as a URL.
        self._options = {"protocol_whitelist": "none"}
        if header.ignore_length:
            self._options["ignore_length"] = "1"
        self._pieces = self._from_the_start()
        self._first_pieces = list(itertools.islice(self._pieces, _ANCHOR + 1))
        if not self._first_pieces:
            raise AudioError("it cannot be decoded" if self.damaged else "it holds no samples")
        anchor = self._first_pieces[-1]
        super().__init__(anchor.sample_rate, len(anchor.layout.channels), None, header.cut)
        stream = self._container.streams.audio[0]
        self._layout = anchor.layout
        self._tick = float(stream.time_base or 0) * self.rate  # frames per unit of a timestamp
        if header.lame and header.trusted:
            self.frames = round((stream.duration or 0) * self._tick)
        self._anchor_pts = anchor.pts or 0
        self._anchor_frame = sum(piece.samples for piece in self._first_pieces[:-1])
        self._step = anchor.samples if self._tick > 1 else 1  # Matroska counts milliseconds, which must be rounded

    def blocks(self, first: int = 0, frames: int | None = None, seek: bool = True) -> Iterator[np.ndarray]:
        position = 0
        pieces = self._check_timestamps(self._fill_gaps(itertools.chain(self._first_pieces, self._pieces)))
        decoded_through = 4 * LEAD_IN if self.frames else DECODED_THROUGH  # only an MP3 has `frames`
        if seek and first > decoded_through * self.rate:
            position, pieces = self._seek(first) or (0, self._fill_gaps(self._from_the_start()))
        blocks = self._in_blocks(self._as_floats(pieces), math.inf if frames is None else first - position + frames)
        return map(check_values, part_of(blocks, first - position, frames))

    def count(self) -> int:
        """Add up the packets' durations where these are exact, which is faster than decoding."""
        if self.frames or not 0 < self._tick <= 1 or self._container.format.name not in ("mp3", "aac", _MP4):
            return super().count()
        ticks = sum(packet.duration or 0 for packet in self._container.demux(audio=0))
        return sum(piece.samples for piece in self._first_pieces) + round(ticks * self._tick)

    def _from_the_start(self) -> Iterator[av.AudioFrame]:
        self._file.seek(0)
        opened = av.open(self._file, "r", container_options=self._options, metadata_errors="ignore")
        self._container = self._stack.enter_context(opened)
        if not self._container.streams.audio:
            raise AudioError("it has no audio track")
        return self._decoded()

    def _decoded(self) -> Iterator[av.AudioFrame]:
        """Yield the pieces, with silence for a bad packet, so that one glitch does not lose a whole recording."""
        last = None
        has_timestamps = self._container.format.name not in _WITHOUT_TIMESTAMPS
        good_bytes = good_seconds = 0.0
        bad: list[av.Packet] = []  # since the last good one
        for packet in self._container.demux(audio=0):
            try:
                pieces = [piece for piece in packet.decode() if isinstance(piece, av.AudioFrame)]
            except av.FFmpegError:
                self.damaged = True
                pieces = [_silence(last, last.samples, packet.pts)] if last else []
                if last and has_timestamps:
                    self.holes.append(Hole(self._time_of(packet), last.samples / last.sample_rate, shifts=False))
                elif last:
                    bad.append(packet)
            else:
                if bad and pieces:  # what no audio follows is a tag, or padding
                    self._note_lost_bytes(bad, good_bytes / good_seconds)
                    bad = []
                good_bytes += packet.size
                good_seconds += sum(piece.samples / piece.sample_rate for piece in pieces)
            yield from pieces
            last = pieces[-1] if pieces else last

    def _note_lost_bytes(self, bad: list[av.Packet], bytes_per_second: float) -> None:
        """Estimate the audio that these packets held. FFmpeg gathers any length of junk into one."""
        if _TAG.search(bytes(bad[0])[:256]):  # between two files that were joined
            return
        lost = sum(packet.size for packet in bad) / bytes_per_second
        if self._container.format.name == "aac":  # whose junk is skipped unseen
            lost = math.inf
        self.holes.append(Hole(self._time_of(bad[0]), lost, shifts=True))

    def _time_of(self, packet: av.Packet) -> float:
        stream = self._container.streams.audio[0]
        return float(((packet.pts or 0) - (stream.start_time or 0)) * (stream.time_base or 0))

    def _position(self, piece: av.AudioFrame) -> int:
        """Return the piece's first frame, according to its timestamp."""
        frames = ((piece.pts or 0) - self._anchor_pts) * self._tick
        return self._anchor_frame + round(frames / self._step) * self._step

    def _fill_gaps(self, pieces: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
        """Fill gaps in the timestamps with silence, so that later audio stays at its time."""
        end = 0
        for index, piece in enumerate(pieces):
            gap = 0 if piece.pts is None else self._position(piece) - end
            if index > _ANCHOR and _MIN_GAP < gap / self.rate < _MAX_GAP:
                self.damaged = True
                self.holes.append(Hole(end / self.rate, gap / self.rate, shifts=False))
                yield from (_silence(piece, min(self.rate, gap - done), None) for done in range(0, gap, self.rate))
            end += gap + piece.samples
            yield piece

    def _check_timestamps(self, pieces: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
        """Yield the pieces unchanged, and record uneven timestamps and missing audio."""
        position = 0
        for index, piece in enumerate(pieces):
            misplaced = piece.pts is not None and self._position(piece) != position
            if index > _ANCHOR and (misplaced or piece.sample_rate != self.rate):
                self.even = False
            position += piece.samples
            yield piece
        kind = self._container.format.name
        missing = (self._container.duration or 0) / av.time_base - position / self.rate  # seconds
        if kind == "aac":  # its timestamps are only a count of packets
            self.even &= not self.damaged
        elif kind == "flac" or (kind in ("matroska,webm", _MP4) and not self._container.streams.video):
            if missing > (0.001 if kind == "flac" else 1):
                self.cut = missing * self.rate / max(1, position)
        elif self.frames and missing > CODEC_PADDING / SAMPLE_RATE:
            self.damaged = True
            if not self.holes:  # its end is junk
                self.holes.append(Hole(position / self.rate, missing, shifts=True))

    def _seek(self, first: int) -> tuple[int, Iterator[av.AudioFrame]] | None:
        """Seek to shortly before frame `first`. Return that position and the pieces from it, or None on failure."""
        try:
            target = self._anchor_pts + int((first - 2 * LEAD_IN * self.rate - self._anchor_frame) / self._tick)
            self._container.seek(target, stream=self._container.streams.audio[0])
        except (av.FFmpegError, ZeroDivisionError, OverflowError):
            return None
        pieces = self._fill_gaps(self._decoded())
        piece = next(itertools.islice(pieces, _ANCHOR, None), None)
        if piece is None or piece.pts is None or not 0 <= self._position(piece) <= first:
            return None
        return self._position(piece), itertools.chain([piece], pieces)

    def _as_floats(self, pieces: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
        """Convert to float32 at the file's first rate and channels, which can change in joined recordings."""
        form = "fltp" if self.channels <= 2 else "flt"  # lossy codecs give "fltp": an array for each channel
        for kind, run in itertools.groupby(pieces, lambda x: (x.format.name, x.layout.name, x.sample_rate)):
            if kind == (form, self._layout.name, self.rate):  # a converter starts threads
                yield from run
                continue
            converter = av.AudioResampler(form, self._layout, self.rate)
            for piece in itertools.chain(run, [None]):
                yield from converter.resample(piece)

    def _in_blocks(self, pieces: Iterator[av.AudioFrame], wanted: float) -> Iterator[np.ndarray]:
        """Join the pieces into blocks of about BLOCK_VALUES values, until they hold the `wanted` frames."""
        while wanted > 0:
            queue, size = av.AudioFifo(), min(wanted, BLOCK_VALUES // self.channels)
            for piece in pieces:
                piece.pts, piece.time_base = None, _NO_CLOCK  # the queue would refuse uneven timestamps
                queue.write(piece)
                if queue.samples >= size:
                    break
            if (block := queue.read()) is None:
                return
            wanted -= block.samples
            yield block.to_ndarray().T if block.format.is_planar else block.to_ndarray().reshape(-1, self.channels)


def _silence(like: av.AudioFrame, samples: int, pts: int | None) -> av.AudioFrame:
    piece = av.AudioFrame(like.format.name, like.layout.name, samples)
    for plane in piece.planes:
        plane.update(bytes(plane.buffer_size))
    piece.sample_rate, piece.pts = like.sample_rate, pts
    return piece


@contextmanager
def open_with_av(file: BinaryIO, header: Header) -> Iterator[OpenAudio]:
    if not file.seek(0, io.SEEK_END):
        raise AudioError("it is empty")
    try:
        with ExitStack() as stack:
            yield AvAudio(file, header, stack)
    except (av.FFmpegError, ValueError, EOFError) as error:
        raise AudioError(f"it cannot be decoded ({getattr(error, 'strerror', None) or error})") from None
