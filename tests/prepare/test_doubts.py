"""Labels are checked against their audio, whatever their source."""

import pytest

from tests.prepare.formats import eaf, imported, srt, textgrid, vtt

A, B, C = "the mill stood by the ford", "its wheel had not turned for years", "we slept in the loft"


def table(*lines):
    return "path,start,end,text\n" + "".join(f"a.wav,{a},{b},{text}\n" for a, b, text in lines)


WRITERS = {"a.srt": srt, "a.eaf": lambda *x: eaf({"tx": x}), "metadata.csv": table}


@pytest.mark.parametrize(
    ("doubtful", "reason"),
    [
        ([(9, 9.2, "all of this in no time")], "too many letters"),
        (
            [(9, 11, "今天早上我们一起去河边钓鱼然后又去山上采蘑菇最后回家做饭吃完饭以后还看了一场电影")],
            "too many letters",
        ),
        ([(9, 29, "yes")], "far too few"),
        ([(8, 11, B.upper()), (11, 14, f"{B}.")], "repeats"),
        ([(9, 13, "and then the roof fell"), (10, 14, "who told you that")], "another speaker"),
    ],
)
@pytest.mark.parametrize("name", WRITERS)
def test_a_label_that_cannot_be_right_is_left_out_and_named(name, doubtful, reason):
    sound = [(1, 4, A), (5, 8, B), (30, 33, C), (34, 35, "yes"), (35.5, 36, "yes")]
    result = imported({"a.wav": 40, name: WRITERS[name](*sorted(sound + doubtful))})
    line = next(line for line in result.said.splitlines() if reason in line)
    assert result.lines == sound and all(f"a.wav from {start} s" in line for start, _, _ in doubtful)
    result = imported({}, "--keep-doubtful")
    assert len(result.lines) == len(sound + doubtful) and "Listed, but" in result.said and reason in result.said


def test_whole_files_are_checked_too():
    result = imported({"a.wav": 3, "a.txt": A, "b.wav": 1, "b.txt": B * 3, "c.wav": 300, "c.txt": "Interview with Al"})
    assert result.texts == [A] and "b.wav (1.0 s" in result.said and "c.wav (300.0 s" in result.said


ANNA, BO = [(1, 4, A), (5, 8, B), (9, 12, C)], [(3.8, 4.6, "really"), (6, 7, "oh no"), (10, 11, "[laughs]")]


@pytest.mark.parametrize(
    ("name", "content", "options", "others"),
    [
        ("a.eaf", eaf({"tx@A": ANNA, "tx@B": BO}), [], ["really"]),
        ("a.eaf", eaf({"tx@A": ANNA, "tx@B": [(6, 7, "")]}), [], []),
        ("a.TextGrid", textgrid({"anna": ANNA, "bo": BO}), ["--tier", "anna"], []),
        (
            "a.vtt",
            vtt(*sorted((a, b, f"<v {x}>{y}") for x, own in (("A", ANNA), ("B", BO)) for a, b, y in own)),
            [],
            ["really"],
        ),
    ],
    ids=range(4),
)
def test_talking_over_counts_also_from_a_tier_that_is_not_taken(name, content, options, others):
    result = imported({"a.wav": 15, name: content}, *options)
    assert result.texts == [A, *others, C] and "another speaker's speech overlaps it" in result.said


def test_padded_segments_and_windows_of_one_speech_are_no_overlap():
    padded = [(0.75, 4.25, A), (3.75, 7.25, B), (6.75, 10.25, C)]
    windows = [(20, 24, "a bee came in at dusk"), (22, 26, "in at dusk and sat down"), (24, 28, "and sat down by us")]
    for lines in (padded, windows):
        assert imported({"a.wav": 30, "metadata.csv": table(*lines)}).lines == lines
