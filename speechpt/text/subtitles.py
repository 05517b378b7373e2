"""Timed words as SRT or WebVTT subtitles."""

import html
import itertools
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from speechpt.text.decoding import Word, text_of

LONGEST_CUE = 7.0  # seconds
PAUSE = 0.7  # seconds of silence that always end a cue
LINGER = 0.3  # seconds that a cue stays after its last letter, if the next one leaves room
LINE_WIDTH = 42  # columns, of which a Chinese character takes two


def subtitles(words: Sequence[Word], frame_seconds: float, kind: str, duration: float) -> str:
    """Return the content of an `srt` or `vtt` file, for a recording of `duration` seconds."""
    cues = list(_cues(words, frame_seconds))
    starts = [cue[0].start * frame_seconds for cue in cues]
    blocks = ["WEBVTT\n\n"] if kind == "vtt" else []
    for number, (cue, start, following) in enumerate(zip(cues, starts, [*starts[1:], duration], strict=False), 1):
        said = cue[-1].end * frame_seconds
        end = min(max(said, min(said + LINGER, following)), start + LONGEST_CUE)
        text = "\n".join(_lines(cue))
        if kind == "vtt":
            blocks.append(f"{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(text, quote=False)}\n\n")
        else:
            blocks.append(f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{text}\n\n")
    return "".join(blocks)


def _cues(words: Sequence[Word], frame_seconds: float) -> Iterator[Sequence[Word]]:
    """Break at every long pause, and break what is then too long at its best pause."""
    pauses = [n for n in range(1, len(words)) if (words[n].start - words[n - 1].end) * frame_seconds >= PAUSE]
    for first, end in itertools.pairwise([0, *pauses, len(words)]):
        while first < end:
            most = first + 1
            while most < end and _fits(words[first : most + 1], frame_seconds):
                most += 1
            if most < end:  # the longest gap in the later two thirds, so that no cue is a scrap
                places = range(first + 1 + (most - first - 1) // 3, most + 1)
                most = max(places, key=lambda n: (words[n].start - words[n - 1].end, n))
            yield words[first:most]
            first = most


def _fits(cue: Sequence[Word], frame_seconds: float) -> bool:
    return (cue[-1].end - cue[0].start) * frame_seconds <= LONGEST_CUE and max(map(cell_len, _lines(cue))) <= LINE_WIDTH


def _lines(cue: Sequence[Word]) -> list[str]:
    """Return one line, or the two that are nearest in length."""

    def line(words: Sequence[Word]) -> str:
        return " ".join(text_of(words).split())

    if len(cue) == 1 or cell_len(line(cue)) <= LINE_WIDTH:
        return [line(cue)]
    return min(([line(cue[:n]), line(cue[n:])] for n in range(1, len(cue))), key=lambda x: max(map(cell_len, x)))


def _clock(seconds: float, decimal_mark: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{decimal_mark}{milliseconds:03}"
