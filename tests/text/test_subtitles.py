from itertools import pairwise

import numpy as np
import pytest

from speechpt.text.decoding import Word
from speechpt.text.subtitles import Cues, subtitles
from speechpt.text.timed import TimedText, line_of


def parsed(text, kind):
    """Each cue's start, end and lines, by parsers that are not ours."""
    if kind == "srt":
        return [
            (x.start / 1000, x.end / 1000, x.plaintext)
            for x in pytest.importorskip("pysubs2").SSAFile.from_string(text, "srt")
        ]
    cues = pytest.importorskip("webvtt").from_string(text)
    return [(x.start_time.in_milliseconds() / 1000, x.end_time.in_milliseconds() / 1000, x.text) for x in cues]


@pytest.mark.parametrize("kind", ["srt", "vtt"])
@pytest.mark.parametrize(("seed", "size"), [(0, (42, 7)), (1, (20, 7)), (2, (42, 2.5))])
def test_each_cue_is_short_and_holds_the_words_that_are_spoken_in_it(kind, seed, size):
    rng, words, frame = np.random.default_rng(seed), [], 179_000  # so that it crosses an hour
    for number in range(300):
        frame += int(rng.choice([1, 3, 10, 50], p=[0.5, 0.35, 0.1, 0.05]))
        words.append(Word(f"w{number}" + "é" * rng.integers(6), frame, frame := frame + int(rng.integers(5, 40))))
    cues = parsed(subtitles(TimedText([line_of(words)], 0.02, frame * 0.02), kind, Cues(*size)), kind)
    assert " ".join(text for *_, text in cues).split() == [word.text for word in words]
    for start, end, text in cues:
        spoken = [word for word in words if start < (word.start + word.end) * 0.01 < end]
        assert text.split() == [word.text for word in spoken]
        assert end - start <= size[1] + 0.001 and text.count("\n") <= 1
        assert max(map(len, text.split("\n"))) <= size[0]
        assert all(after.start - before.end < 50 for before, after in pairwise(spoken))


def test_a_tag_stays_text_in_webvtt():
    line = line_of([Word("<noise>", 0, 5), Word("R&D", 6, 9)])
    assert "&lt;noise&gt; R&amp;D" in subtitles(TimedText([line], 0.02, 1), "vtt", Cues())
