"""Text in a transcript's file that nobody said, and speech that is in another recording."""

import random
from pathlib import Path

import pytest

from speechpt.text.drafts import mark_of
from tests.prepare.formats import eaf, imported, srt, textgrid

A, B = "the tide is out", "we dig for clams"


@pytest.mark.parametrize(
    "text",
    [
        f"Transcription: {A}\n{B}\nTranslation: la mer est basse\n",
        f"Text:  {A} {B}\nConf:  4\n\nWORD START END\nthe 0.1 0.2\n",
        f"\\ref 1\n\\tx {A}\n\\ft la mer est basse\n\n\\ref 2\n\\tx {B}\n\\ft on creuse\n",
    ],
)
def test_only_the_field_with_the_text_is_a_label(text):
    assert imported({"a.wav": 2, "a.txt": text}).texts == [f"{A} {B}"]


def test_a_heading_is_not_taken_for_the_text():
    (text,) = imported({"a.wav": 3, "a.txt": f"Transcript: shore\nAnna: {A}\nBo: yes\nAnna: {B}"}).texts
    assert text.endswith(f"{A} yes {B}")


def test_text_that_was_saved_in_a_wrong_encoding_is_named():
    whole = ["co mi přinášíš", "là\u00a0! déjà…", "PŘIBLÍŽÍŠ se"]
    garbled = [x.encode().decode("cp1252") for x in ("le café", "да нет", "日本語")] + ["tr\ufffds bien"]
    texts = dict(enumerate(whole + garbled))
    result = imported({f"{n}.wav": 1 for n in texts} | {f"{n}.txt": text for n, text in texts.items()})
    assert result.texts == ["co mi přinášíš", "là déjà", "přiblížíš se"] and "a wrong encoding" in result.said


def test_subtitles_in_two_languages_of_one_script_need_a_tier():
    def cues(below):
        return srt(*((n, n + 1, f"We saw {x}s.\n{below} {x}e.") for n, x in enumerate("abcdefghij")))

    result = imported({"a.wav": 10, "a.srt": cues("Wir sahen")})
    assert result.status == 2 and "--tier 'line 1'" in result.said
    assert imported({}, "--tier", "line 1").texts[0] == "we saw as"
    assert imported({"a.srt": cues("We had")}).texts[0] == "we saw as we had ae"


def test_subtitles_with_no_punctuation_are_in_two_languages_if_words_keep_to_their_line():
    rng = random.Random(0)
    english = "the tide is out we dig for clams"
    german = "die flut ist weg wir graben nach muscheln"

    def cues(above, below):
        return srt(
            *(
                (2 * n, 2 * n + 2, "\n".join(" ".join(rng.sample(x.split(), 4)) for x in (above, below)))
                for n in range(8)
            )
        )

    assert "--tier 'line 1'" in imported({"a.wav": 16, "a.srt": cues(english, german)}).said
    assert len(imported({"a.srt": cues(english, english)}).texts) == 8


@pytest.mark.parametrize("name", ["Text", "sentence", "Text@A"])
def test_a_name_that_fits_a_translation_does_not_beat_an_unknown_one(name):
    tiers = {"Kisi": [(0, 2, "maji yamekwenda mbali")], name: [(0, 2, A)]}
    result = imported({"a.wav": 2, "a.eaf": eaf(tiers)})
    assert result.status == 2 and "--tier" in result.said
    assert imported({"a.eaf": eaf(tiers | {"Kisi": [(0, 2, f"{A} uh")]})}).texts == [A]


@pytest.mark.parametrize(("other", "is_apart"), [("Spanish", False), ("Kisi", True)])
def test_nor_does_it_beat_a_language_or_a_tier_of_other_files(other, is_apart):
    said, translated = [(0, 2, "la marea baja")], [(0, 2, A)]
    files = {"a.eaf": eaf({other: said, "Text": [] if is_apart else translated})}
    files["b.eaf"] = eaf({other: [], "Text": translated})
    assert "could both be" in imported({"a.wav": 2, "b.wav": 2} | files).said


def talk(*links):
    tiers = {"x": [(0, 1, A)], "y": [(1, 2, B)]}
    media = [(f"./{name}.wav", 500 * n) for n, name in enumerate(links)]
    document = eaf(tiers, media, x='PARTICIPANT="Al Li"', y='PARTICIPANT="Bo"')
    return {f"{name}.wav": 3 for name in links} | {"talk.eaf": document}


def test_each_speaker_is_cut_from_the_microphone_of_that_name():
    assert imported(talk("day1_bo", "day1_al")).clips == [("day1_al", 0.5, 1.5, A), ("day1_bo", 1, 2, B)]
    assert imported({}, source="day1_al.wav").clips == [("day1_al", 0.5, 1.5, A)]
    Path("c/day1_bo.wav").unlink()
    assert imported({}).texts == [A]


def test_a_microphone_may_be_named_by_its_folder():
    imported(talk("bo/take", "al/take"))
    assert [line.split("/")[0] for line in Path("out0/train.tsv").read_text().splitlines()[1:]] == ["al", "bo"]


def test_microphones_that_name_nobody_are_asked_about():
    result = imported(talk("mic1", "mic2"))
    assert result.status == 2 and "--path-must-contain mic1.wav" in result.said
    assert imported({}, "--path-must-contain", "mic2", "--tier", "y").clips == [("mic2", 1.5, 2.5, B)]
    assert imported(talk("talk", "mic1", "mic2")).clips == [("talk", 0, 1, A), ("talk", 1, 2, B)]


@pytest.mark.parametrize(("kind", "has_marks"), [("eaf", True), ("eaf", False), ("TextGrid", True)])
def test_the_corrected_copy_of_a_filled_file_is_taken(kind, has_marks):
    def document(second, third, **marks):
        tiers = {"tx": [(0, 1, A), (1, 2, second), (2, 3, third)]} | marks
        return eaf(tiers, [("./story.wav", 0)]) if kind == "eaf" else textgrid(tiers, end=3)

    marks = {"drafts of tx": [(1, 2, mark_of("we dig four")), (2, 3, mark_of("at dawn"))]} if has_marks else {}
    files = {f"story.{kind}": document("", ""), f"story-2.{kind}": document(B, "at dawn", **marks)}
    result = imported({"story.wav": 3} | files)
    assert result.texts == [A, B, "at dawn"][: 3 - has_marks] and f"story.{kind} (for story-2" in result.said
