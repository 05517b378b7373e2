"""Cut the lines that are not in doubt into clips for fine-tuning: only in pauses, and with some of each pause."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from speechpt.inference.aligning.lines import Aligned
from speechpt.text.decoding import Word, text_of

LONGEST_CLIP = 20.0  # seconds
_PAUSE = 0.12  # seconds between words, with their margins, in which a cut harms neither
_LONG_PAUSE = 2.0  # is left out, even within a line
_PADDING = 0.25


class LabelledClip(NamedTuple):
    start: float  # seconds
    end: float
    text: str  # in the user's spelling


class _Piece(NamedTuple):
    """A word, or other speech."""

    word: Word
    line: int  # counts the aligned lines
    is_sure: bool


def clips_of(lines: Sequence[Aligned], frame_seconds: float, duration: float) -> Iterator[LabelledClip]:
    """Yield a clip for each line. Lines with no pause between them share one, and a long line has several."""
    pieces = [
        _Piece(word._replace(text=said, spaces=word.spaces if n else 1), index, bool(line.words and not line.doubt))
        for index, line in enumerate(lines)
        if line.span
        for n, (word, said) in enumerate(zip(line.words or [Word("", *line.span)], line.said or [""], strict=True))
    ]
    starts = [*(piece.word.start * frame_seconds for piece in pieces), 2 * duration]
    ends = [-duration, *(piece.word.end * frame_seconds for piece in pieces)]
    pauses = [start - end for start, end in zip(starts, ends, strict=True)]  # before each piece, and after the last

    def fitting(first: int, end: int) -> Iterator[tuple[int, int]]:
        """Cut a long run at the longest pause in the later three quarters of what fits."""
        while (most := max(first + 1, bisect.bisect(ends, starts[first] + LONGEST_CLIP - 2 * _PADDING) - 1)) < end:
            cut = max(range(first + 1 + (most - first) // 4, most + 1), key=pauses.__getitem__)
            yield first, cut
            first = cut
        yield first, end

    runs: list[list[int]] = []  # the first piece of each, and the one after its last
    cuts = [n for n, pause in enumerate(pauses) if pause >= _PAUSE - 1e-9 or n in (0, len(pieces))]
    for first, end in itertools.pairwise(cuts):
        if not all(piece.is_sure for piece in pieces[first:end]):
            continue
        goes_on = runs and runs[-1][1] == first and pieces[first - 1].line == pieces[first].line
        if goes_on and pauses[first] < _LONG_PAUSE:
            runs[-1][1] = end
        else:
            runs.append([first, end])
    for first, end in (part for run in runs for part in fitting(*run)):
        start = max(0.0, starts[first] - min(_PADDING, pauses[first] / 2))
        stop = min(duration, ends[end] + min(_PADDING, pauses[end] / 2))
        text = text_of(piece.word for piece in pieces[first:end] if piece.word.text)
        if text and stop - start <= LONGEST_CLIP + 1e-6:
            yield LabelledClip(round(start, 3), round(stop, 3), text)
