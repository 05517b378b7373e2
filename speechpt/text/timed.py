"""A recording's lines and words with their times, from which each format for timed text is written."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from speechpt.text.decoding import Word, text_of

PAUSE = 0.5  # seconds between words that end an utterance
LONGEST_UTTERANCE = 15.0  # seconds


class Line(NamedTuple):
    """An utterance. Its text may be empty, for speech that has none."""

    text: str
    start: int  # its first frame
    end: int  # the frame after its last
    score: float  # from 0 to 1
    words: Sequence[Word] = ()
    is_draft: bool = False  # a person has yet to check it


class TimedText(NamedTuple):
    lines: Sequence[Line]  # in order, and not overlapping
    frame_seconds: float
    duration: float  # of the recording, in seconds

    def milliseconds(self, item: Line | Word) -> tuple[int, int]:
        start, end = (round(1000 * min(frame * self.frame_seconds, self.duration)) for frame in (item.start, item.end))
        return start, end


def line_of(words: Sequence[Word]) -> Line:
    """Return a model's words as a draft."""
    score = sum(word.confidence for word in words) / len(words)
    return Line(" ".join(text_of(words).split()), words[0].start, words[-1].end, score, words, is_draft=True)


def utterances(words: Sequence[Word], frame_seconds: float) -> Iterator[Sequence[Word]]:
    def fits(run: Sequence[Word]) -> bool:
        return (run[-1].end - run[0].start) * frame_seconds <= LONGEST_UTTERANCE

    return split_at_pauses(words, PAUSE / frame_seconds, fits)


def split_at_pauses(
    words: Sequence[Word], pause: float, fits: Callable[[Sequence[Word]], bool]
) -> Iterator[Sequence[Word]]:
    """Break at every gap of `pause` frames, and break what then does not fit at its best gap."""
    pauses = [n for n in range(1, len(words)) if words[n].start - words[n - 1].end >= pause]
    for first, end in itertools.pairwise([0, *pauses, len(words)]):
        while first < end:
            most = first + 1
            while most < end and fits(words[first : most + 1]):
                most += 1
            if most < end:  # the longest gap in the later two thirds, so that no part is a scrap
                places = range(first + 1 + (most - first - 1) // 3, most + 1)
                most = max(places, key=lambda n: (words[n].start - words[n - 1].end, n))
            yield words[first:most]
            first = most


def padded(lines: Sequence[Line], frames: int, last: int) -> list[Line]:
    """Widen each line by `frames`, up to the middle of a pause, since a CTC model ends speech too early."""
    middles = [0, *((one.end + other.start) // 2 for one, other in itertools.pairwise(lines)), last]
    return [
        line._replace(start=max(line.start - frames, before), end=max(line.end, min(line.end + frames, after)))
        for line, (before, after) in zip(lines, itertools.pairwise(middles), strict=False)
    ]
