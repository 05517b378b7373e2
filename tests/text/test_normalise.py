# ruff: noqa: RUF001
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechpt.errors import UserError
from speechpt.prepare.options import CASES
from speechpt.text.normalise import normalise

KEPT_TOO = {*".,:\u066b\u066c", *(c for c in map(chr, range(0x10000)) if "MODIFIER LETTER" in unicodedata.name(c, ""))}
KEPT_TOO |= set("၌၍၎၏")  # Burmese words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Well-known,  isn’t it?|No_", "Well known isn't it No"),
        ("cafe\u0301 co\u00adop 42", "café coop 42"),
        ("He said 'don't go,' and ‘left’.", "He said don't go and left"),
        ("'...and so' it ends", "and so it ends"),
        ("'tis the boys' own, said 'Anna' to me", "'tis the boys' own said Anna to me"),
        ("rock 'n' roll", "rock 'n' roll"),
        ("သူ၏ စာအုပ်၌ ရှိ၍ ၎င်း။", "သူ၏ စာအုပ်၌ ရှိ၍ ၎င်း"),
        ("漢字（かんじ）を東京《とうきょう》で", "漢字を東京で"),
        ("we_x000D_ walk (pause 0.93) home_x000D_", "we walk home"),
        ("ma˧˥ ma˩ !Xóõ", "ma˧˥ ma˩ Xóõ"),
        ("R&D &amp;amp; it&#39;s 9:30.", "R D it's 9:30"),
        ("un po’ di", "un po' di"),
        ("'n hond en 'n kat", "'n hond en 'n kat"),
        ("Hawaiʻi ʻōlelo o‘zbek", "Hawaiʻi ʻōlelo o'zbek"),
        ("नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("می\u200cروم\u200c \u200fبِهِ؟", "می\u200cروم بِهِ"),
        ("അവന്\u200d", "അവന്\u200d"),
        ("བོད་སྐད།", "བོད སྐད"),
        ("ሰላም፡ዓለም።", "ሰላም ዓለም"),
        ("col·lecció 约翰·史密斯。", "collecció 约翰 史密斯"),
        ('ג׳ירפה צה״ל צה"ל בית־ספר', "גירפה צהל צהל בית ספר"),
        ("Ինչո՞ւ", "Ինչու"),
        ("ภาษา\u200bไทย ❤\ufe0f", "ภาษา ไทย"),
        ("a<unk>b [door slam] {NOISE} 1 < 2 > 0", "a b 1 2 0"),
    ],
)
def test_each_script_keeps_its_words(text, expected):
    assert normalise([text], "keep")[0] == [expected]


def test_what_was_removed_is_counted():
    assert normalise(["<unk> ‘a’, it’s b,", "<unk>"]) == (["a it's b", ""], {"<unk>": 2, ",": 2, "‘": 1, "’": 1})


def test_the_corpus_decides_about_a_doubtful_pair():
    assert normalise(["he said 'go home' now", "go", "home"])[0][0] == "he said go home now"
    assert normalise(["‘ala ha’", "ka ‘ala"])[0][0] == "'ala ha'"


def test_librispeech_is_unchanged():
    texts = ["'TIS THE BOYS' OWN", "GOIN' TO SEE 'EM", "I DON'T"]
    assert normalise(texts) == (texts, {})


@pytest.mark.parametrize(
    ("texts", "case", "expected"),
    [
        (["It is", "OK"], "auto", ["it is", "ok"]),
        (["STRAßE"] * 19 + ["Fuß"], "auto", ["STRAßE"] * 19 + ["FUß"]),
        (["Işık İyi"], "auto", ["ışık iyi"]),
        (["ışık iyi"], "upper", ["IŞIK İYİ"]),
        (
            ["I did it in İzmir, I think, in spring, in Illinois"],
            "lower",
            ["i did it in izmir i think in spring in illinois"],
        ),
        (["ΟΔΟΣ, ΣΟΦΟΣ."], "lower", ["οδος σοφος"]),
        ([], "auto", []),
    ],
)
def test_case(texts, case, expected):
    assert normalise(texts, case)[0] == expected


def test_an_endless_run_of_marks_is_refused():
    with pytest.raises(UserError, match="marks on one letter"):
        normalise(["a" + "\u0301\u0323" * 100_000])


@given(st.lists(st.text() | st.text("aI'’ <>[]|\\^-\u200d\u0301\n")), st.sampled_from(CASES))
def test_any_text_becomes_one_line_of_words(texts, case):
    cleaned, _ = normalise(texts, case)
    assert len(cleaned) == len(texts)
    for line in cleaned:
        assert line == " ".join(line.split()) == unicodedata.normalize("NFC", line)
        assert all(unicodedata.category(c)[0] in "LMN" or c in " '\u200c\u200d\u180e" or c in KEPT_TOO for c in line)


def test_parentheses_within_a_word_leave_it_whole_and_a_long_remark_is_a_tag():
    texts = ["(be)cause we were goin(g)", "to the(2) ford [here she turns away and says something to the child]"]
    assert normalise(texts)[0] == ["because we were going", "to the ford"]
