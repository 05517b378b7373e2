"""The search, on made-up frames."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from speechpt.errors import UserError
from speechpt.inference.aligning import corridor, viterbi
from speechpt.inference.aligning.clips import LONGEST_CLIP, clips_of
from speechpt.inference.aligning.frames import Frames
from speechpt.inference.aligning.lines import align
from speechpt.inference.aligning.reports import summary
from speechpt.inference.aligning.script import UNKNOWN, script_of
from speechpt.inference.aligning.unspoken import spoken_words
from speechpt.inference.aligning.viterbi import Column, Emissions, Graph
from speechpt.text.orthography import Orthography
from speechpt.text.vocabulary import SPECIALS, Vocabulary
from tests.inference.tones import FRAME, VOCABULARY, sentences, spoken


def aligned(said, text, pause=0.6, misheard=0.0):
    path, spans = spoken(said, pause)
    rng = np.random.default_rng(0)
    wrong = (path > 4) & (rng.random(len(path)) < misheard)
    path[wrong] = rng.integers(5, len(VOCABULARY), wrong.sum())
    scores = np.where(np.arange(len(VOCABULARY)) == path[:, None], 0, -12.0)
    ids = np.argsort(-scores, axis=1)[:, :4]
    frames = Frames.of(np.stack([ids, np.take_along_axis(scores, ids, 1)], axis=1))
    return align(frames, script_of(text, VOCABULARY, Orthography()), VOCABULARY, FRAME), spans


def assert_at(line, span, within=0.1):
    assert line.span and np.abs(np.array(line.span) * FRAME - span).max() <= within, (line, span)


def best_score(emissions, graph):
    """The plain search, with every state in every frame."""
    size, row = len(graph.tokens), np.empty(emissions.floors.shape[1], np.float32)
    scores = np.full(2 * size + 1, -np.inf)
    scores[0] = 0
    for frame in range(len(emissions.heard) + 1):
        for (before, after), skip in zip(itertools.pairwise(graph.gaps), graph.skips, strict=True):
            scores[2 * after] = max(scores[2 * after], scores[2 * before] + skip)
        if frame == len(emissions.heard):
            return max(scores[-2:])
        viterbi._frame_scores(emissions, frame, row)
        old = np.concatenate([[-np.inf] * 2, scores])
        differs = np.append(True, graph.tokens[1:] != graph.tokens[:-1])
        scores = np.maximum(old[2:], old[1:-1])
        scores[1::2] = np.maximum(scores[1::2], np.where(differs, old[1:-2:2], -np.inf)) + row[graph.tokens]
        scores[::2] += row[graph.blanks]


@pytest.mark.parametrize("frames", [1, 30, 256, 257, 700])
def test_the_path_is_the_best_one(frames):
    rng, width = np.random.default_rng(frames), len(Column) + 3
    gaps = np.append(0, rng.integers(1, 9, 25).cumsum())
    blanks = np.full(gaps[-1] + 1, Column.IN_WORD, np.int32)
    blanks[gaps] = Column.GAP
    graph = Graph(rng.integers(len(Column), width, gaps[-1], np.int32), blanks, gaps, -9 * rng.random(25, np.float32))
    columns = rng.choice([0, *range(len(Column), width)], (frames, 2)).astype(np.int32)
    heard, quiet = np.zeros(frames, np.int32), rng.integers(0, 3, frames, np.int8)
    emissions = Emissions(columns, -rng.random((frames, 2), np.float32), heard, quiet, np.full((1, width), -4, "f"))
    states, scores = viterbi.best_path(emissions, graph)
    is_skipped = np.diff(np.searchsorted(states[states % 2 == 1], 2 * gaps)) == 0
    assert (np.diff(states) >= 0).all()
    assert scores.sum() + graph.skips[is_skipped].sum() == pytest.approx(best_score(emissions, graph), abs=0.01)


@pytest.mark.parametrize("misheard", [0, 0.35])
@pytest.mark.parametrize("few_cells", [1e12, 0], ids=["whole", "corridor"])
def test_each_fault_of_a_text_is_reported_and_moves_no_neighbour(misheard, few_cells, monkeypatch):
    monkeypatch.setattr(corridor, "_FEW_CELLS", few_cells)
    said, unspoken = sentences(90), sentences(60, seed=1)
    text = [*said[2:20], *unspoken, *said[20:40], *said[65:]]
    text[5] = said[7].replace(said[7].split()[2], "wxyzzyxw")
    lines, spans = aligned(said, text, misheard=misheard)
    own = [line for line in lines if line.number]
    assert [line.text for line in own] == text
    assert [line.text for line in own if not line.span] == unspoken
    for line in (line for line in own if line.span):
        assert_at(line, spans[7 if line.number == 6 else said.index(line.text)], within=0.2)
    assert "`wxyzzyxw` does not fit the speech" in own[5].doubt
    assert sum(bool(line.doubt) for line in own) <= (8 if misheard else 1)  # of 63
    first, second = (line for line in lines if not line.number)
    assert_at(first, (spans[0][0], spans[1][1]))
    assert_at(second, (spans[40][0], spans[64][1]))
    assert misheard or first.heard == " ".join(said[:2]).lower().replace(".", "")


def test_a_text_that_repeats_itself_is_placed_in_a_corridor(monkeypatch):
    monkeypatch.setattr(corridor, "_FEW_CELLS", 0)
    said = sentences(8) * 15
    for line, span in zip(*aligned(said, said), strict=True):
        assert_at(line, span)


@pytest.mark.parametrize("size", [1, 3, 60])
def test_the_text_of_another_recording_is_refused(size):
    with pytest.raises(UserError, match="this recording's text"):
        aligned(sentences(size), sentences(size, seed=1))


def test_a_number_takes_its_speech_and_puts_only_its_line_in_doubt():
    said = [
        *sentences(6),
        "Es war neunzehnhundert vierzig damals",
        "Zwanzig prozent kamen nicht wieder",
        *sentences(3, 1),
    ]
    text = [*said[:6], "Es war 1940, damals!", "20 % kamen nicht wieder", *said[8:]]
    lines, spans = aligned(said, text)
    for line, span in zip(lines, spans, strict=True):
        assert_at(line, span)
    assert [line.number for line in lines if line.doubt] == [7, 8]
    assert lines[6].doubt == "`1940,` is not written in letters"
    assert (lines[6].words[2].end - lines[6].words[2].start) * FRAME == pytest.approx(23 * 0.06, abs=0.15)


@pytest.mark.parametrize("between", ["\n", " "])
def test_names_notes_and_verse_numbers_stay_in_the_text_and_out_of_the_labels(between):
    said = sentences(8)
    text = between.join(f"{n} {line}" for n, line in enumerate(said, 1)).split("\n")
    text += ["", "[music]", f"ANNA: {sentences(1, 1)[0]} [laughs]"]
    lines, _ = aligned([*said, *sentences(1, 1)], text)
    assert " ".join(line.text for line in lines).split() == " ".join(text).split()
    assert lines[-1].number == len(text) and not any(line.doubt for line in lines)
    assert (
        " ".join(clip.text for clip in clips_of(lines, FRAME, 100)).split()
        == " ".join([*said, *sentences(1, 1)]).split()
    )


@pytest.mark.parametrize("form", ["A\t{line}\n", "Old man\t{line}\n", "\\v {n} {line}\n", "{n}{line} ", "{up}{line} "])
def test_a_first_column_markers_and_joined_verse_numbers_stay_out_of_the_labels(form):
    said = sentences(6)
    text = "".join(form.format(n=n + 1, up="¹²³⁴⁵⁶"[n], line=line) for n, line in enumerate(said))
    lines, _ = aligned(said, text.split("\n"))
    assert " ".join(line.text for line in lines).split() == text.split()
    assert [clip.text for clip in clips_of(lines, FRAME, 100)] == said


@pytest.mark.parametrize("text", ["7a 7ats 7iy 7a", "¹ka ²ni ¹ta ²si ³ma ¹ko", "1st 2nd", "one\ttab\nin\nfour\nlines"])
def test_digits_that_are_letters_or_tones_and_a_stray_tab_are_kept(text):
    assert spoken_words(text.split("\n")) == [line.split() for line in text.split("\n")]


def test_a_word_that_a_line_break_divides_reaches_no_label():
    said = [*sentences(4), "We slept until the morning came", *sentences(2, 1)]
    text = [f"{said[0][:-1]}-", *said[1:4], "We slept until the morn-", "", "ing came", *said[5:]]
    lines, _ = aligned(said, text)
    assert [line.number for line in lines if "half of a word" in line.doubt] == [5, 7]
    assert [clip.text for clip in clips_of(lines, FRAME, 100)] == [*text[:4], *said[5:]]


def test_the_parts_of_a_line_run_past_an_abbreviation_and_are_named_by_their_words():
    said = ["Then we all went to see Dr. Hale at his home in town.", "Nobody there had heard of Tom.", *sentences(2)]
    lines, _ = aligned(said, [" ".join([*said[:3], "Wxwxw qxqxq zyzyz xqxq.", said[3]])])
    assert [line.text for line in lines if line.span] == said
    report = summary("a.wav", lines, FRAME)
    assert "placed 4 of 5 parts of 1 line." in report and "Not spoken: line 1 (Wxwxw qxqxq zyzyz...)." in report


@pytest.mark.parametrize("ending", [".", ""])
def test_a_text_with_no_line_breaks_is_divided_at_its_sentences_and_pauses(ending):
    said = [line[:-1] + ending for line in sentences(25)]
    lines, spans = aligned(said, [" ".join(said)], pause=0.8)
    assert [line.text for line in lines] == said
    for line, span in zip(lines, spans, strict=True):
        assert_at(line, span)


def test_clips_are_cut_only_in_pauses_and_are_short():
    said = sentences(6) + sentences(1, seed=1, words=110)
    words = said[1].split()
    text = [said[0], " ".join(words[:3]), " ".join(words[3:]), said[2].replace(said[2].split()[1], "xqxqxq"), *said[3:]]
    lines, spans = aligned(said, text)
    clips = list(clips_of(lines, FRAME, 100))
    assert [clip.text for clip in clips[:5]] == [said[n] for n in (0, 1, 3, 4, 5)]
    assert spans[0][1] < clips[1].start < spans[1][0] - 0.1 and spans[1][1] + 0.1 < clips[1].end < spans[2][0]
    assert " ".join(clip.text for clip in clips[5:]) == said[6]
    assert max(clip.end - clip.start for clip in clips) <= LONGEST_CLIP


def spelling(text, vocabulary=VOCABULARY, **rules):
    script = script_of([text], vocabulary, Orthography(**rules))
    words = [word for passage in script.passages for word in passage.words]
    return [(x.text, "".join("*" if n == UNKNOWN else vocabulary.symbols[n] for n in x.symbols)) for x in words]


def test_letters_that_the_model_lacks_are_romanised():
    text = "« Straße, ɛ́ŋɔ привет नमस्ते » 你好。"
    assert spelling(text) == [
        ("« Straße,", "strasse"),
        ("ɛ́ŋɔ", "engo"),
        ("привет", "privet"),
        ("नमस्ते »", "namaste"),
        ("你", "ni"),
        ("好。", "hao"),
    ]


def test_a_model_of_the_language_spells_by_its_orthography():
    rules = {"keep": (":",), "delete": ("-",), "multigraphs": ("ch",), "map": (("ng", "ŋ"),)}
    vocabulary = replace(Vocabulary((*SPECIALS, "|", "ch", *"ta:ŋ")), orthography=Orthography(**rules))
    assert spelling("Cha:-nga, ta 7", vocabulary, **rules) == [("Cha:-nga,", "cha:ŋa"), ("ta", "ta"), ("7", "*")]
