"""Timed words as SRT or WebVTT subtitles."""

import html
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from speechpt.errors import UserError
from speechpt.text.decoding import Word, text_of
from speechpt.text.timed import TimedText, split_at_pauses

LONGEST_CUE = 7.0  # seconds
PAUSE = 0.7  # seconds of silence that always end a cue
LINGER = 0.3  # seconds that a cue stays after its last letter, if the next one leaves room
LINE_WIDTH = 42  # columns, of which a Chinese character takes two
NOTICE = 3.0  # seconds that a notice is shown
_SRT_MARKUP = str.maketrans("<>{}", "[][]")  # players hide what these enclose, and SRT has no escapes


@dataclass(frozen=True)
class Cues:
    """How large a cue may be. It has one or two lines."""

    line_width: int = LINE_WIDTH
    longest: float = LONGEST_CUE

    def __post_init__(self) -> None:
        if not 1 <= self.line_width <= 1000:
            raise UserError(f"--line-width {self.line_width} must be from 1 to 1000 columns, such as {LINE_WIDTH}.")
        if not (math.isfinite(self.longest) and 0.5 <= self.longest <= 60):
            raise UserError(f"--longest-cue {self.longest:g} must be from 0.5 to 60 seconds, such as {LONGEST_CUE:g}.")


def subtitles(text: TimedText, kind: str, size: Cues, notices: Iterable[tuple[float, str]] = (), after: int = 0) -> str:
    """Return the content of an `srt` or `vtt` file. A cue ends where one of the text's lines does.

    Each of the `notices` is a time and a text that is shown then. `after` counts the cues that a file already has.
    """
    frame_seconds = text.frame_seconds

    def fits(cue: Sequence[Word]) -> bool:
        is_brief = (cue[-1].end - cue[0].start) * frame_seconds <= size.longest
        return is_brief and max(map(cell_len, _lines(cue, size.line_width))) <= size.line_width

    spoken = [cue for line in text.lines for cue in split_at_pauses(line.words, PAUSE / frame_seconds, fits)]
    starts = [cue[0].start * frame_seconds for cue in spoken]
    cues = [(time, time + NOTICE, notice) for time, notice in notices]
    for cue, start, following in zip(spoken, starts, [*starts[1:], text.duration], strict=False):
        said = cue[-1].end * frame_seconds
        end = min(max(said, min(said + LINGER, following)), start + size.longest)
        cues.append((start, end, "\n".join(_lines(cue, size.line_width))))
    blocks = ["WEBVTT\n\n"] if kind == "vtt" and not after else []
    for number, (start, end, shown) in enumerate(sorted(cues), after + 1):
        if kind == "vtt":
            blocks.append(f"{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(shown, quote=False)}\n\n")
        else:
            shown = shown.replace("-->", "\N{RIGHTWARDS ARROW}").translate(_SRT_MARKUP)
            blocks.append(f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{shown}\n\n")
    return "".join(blocks)


def _lines(cue: Sequence[Word], width: int) -> list[str]:
    """Return one line, or the two that are nearest in length."""

    def line(words: Sequence[Word]) -> str:
        return " ".join(text_of(words).split())

    if len(cue) == 1 or cell_len(line(cue)) <= width:
        return [line(cue)]
    return min(([line(cue[:n]), line(cue[n:])] for n in range(1, len(cue))), key=lambda x: max(map(cell_len, x)))


def _clock(seconds: float, decimal_mark: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{decimal_mark}{milliseconds:03}"
