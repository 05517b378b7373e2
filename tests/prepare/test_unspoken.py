"""Text in a transcript's file that nobody said, and speech that is in another recording."""

import pytest

from tests.prepare.formats import eaf, imported, srt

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


def test_a_microphone_for_each_speaker_gets_a_warning():
    tiers, media = {"al": [(0, 1, A)], "bo": [(1, 2, B)]}, [("./al.wav", 0), ("./bo.wav", 0)]
    document = eaf(tiers, media, al='PARTICIPANT="al"', bo='PARTICIPANT="bo"')
    assert "speakers are cut from al.wav" in imported({"al.wav": 2, "bo.wav": 2, "talk.eaf": document}).said
