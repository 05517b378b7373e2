"""Timed words as SRT or WebVTT subtitles."""

import html
import itertools
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len

from speechpt.text.decoding import Word, text_of

LONGEST_CUE = 7.0  # seconds
PAUSE = 0.7  # seconds of silence that always end a cue
LINGER = 0.3  # seconds that a cue stays after its last letter, if the next one leaves room
LINE_WIDTH = 42  # columns, of which a Chinese character takes two
NOTICE = 3.0  # seconds that a notice is shown
_SRT_MARKUP = str.maketrans("<>{}", "[][]")  # players hide what these enclose, and SRT has no escapes


def subtitles(
    words: Sequence[Word], frame_seconds: float, kind: str, duration: float, notices: Iterable[tuple[float, str]] = ()
) -> str:
    """Return the content of an `srt` or `vtt` file, for a recording of `duration` seconds.

    Each of the `notices` is a time and a text that is shown then.
    """
    spoken = list(_cues(words, frame_seconds))
    starts = [cue[0].start * frame_seconds for cue in spoken]
    cues = [(time, time + NOTICE, text) for time, text in notices]
    for cue, start, following in zip(spoken, starts, [*starts[1:], duration], strict=False):
        said = cue[-1].end * frame_seconds
        cues.append((start, min(max(said, min(said + LINGER, following)), start + LONGEST_CUE), "\n".join(_lines(cue))))
    blocks = ["WEBVTT\n\n"] if kind == "vtt" else []
    for number, (start, end, text) in enumerate(sorted(cues), 1):
        if kind == "vtt":
            blocks.append(f"{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(text, quote=False)}\n\n")
        else:
            text = text.replace("-->", "\N{RIGHTWARDS ARROW}").translate(_SRT_MARKUP)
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
