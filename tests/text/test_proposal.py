# ruff: noqa: RUF001
"""What `manifest` makes of a corpus's signs, notation, look-alike letters and numbers, with no file to say."""

from collections import Counter

import pytest

from speechpt.text.lookalikes import doubts, folds_into
from speechpt.text.normalise import normalise
from speechpt.text.numbers import has_number
from speechpt.text.orthography import Orthography
from speechpt.text.proposal import propose


def labels(text):
    texts = text.split(" / ")
    return " / ".join(normalise(texts, orthography=propose(texts))[0])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ka:ni mo: / pe:, su:na.", "ka:ni mo: / pe: su:na"),
        ("ka：ni mo", "ka:ni mo"),
        ("?ana ma?i? / ba? lo?o ne", "?ana ma?i? / ba? lo?o ne"),
        ("?ana ma?i? / ne lo?o?", "?ana ma?i / ne lo?o"),
        ("!Gâi tsēs! / Mati re? / ti !nona", "!gâi tsēs / mati re / ti !nona"),
        ("|Gôa ge ||khā / ti |ons", "ǀgôa ge ǁkhā / ti ǀons"),
        ("ni·pi ka·hki", "ni·pi ka·hki"),
        ("a-li-soma ki-tabu=ke / wa-toto", "a-li-soma ki-tabu=ke / wa-toto"),
        ("tSa Na m@n / aNa b@t eN k@s@", "tSa Na m@n / aNa b@t eN k@s@"),
        ("A well-known man: Bob! / Who?No one. / and/or R&D", "a well known man bob / who no one / and or r d"),
        ("See https://a.org/b?c=d now", "see https a org b c d now"),
        ("l'any de col·lecció", "l'any de collecció"),
        ("好!走吧?不:行", "好 走吧 不 行"),
        ("The iPhone of McDonald", "the iphone of mcdonald"),
    ],
)
def test_a_sign_that_stands_between_letters_is_part_of_the_word(text, expected):
    assert labels(text) == expected


def test_one_slip_in_a_large_corpus_makes_no_letter():
    assert propose(["we went home and slept"] * 2000 + ["it is a:b"]).keep == ()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Er rief ‚Halt‘ und geht’s / bis morgen‘, rief er", "er rief halt und geht's / bis morgen rief er"),
        ("sie sagt ,ja‘ dazu / „Das ist ‚gut‘“", "sie sagt ja dazu / das ist gut"),
        (
            "\x1b[1;31mre\x1b[0md sky\x1b[K / ^[[32mgo^[[0m on / \\033[92mup\\033[0m [33mto[0m",
            "red sky / go on / up to",
        ),
        ("ＯＫ　ｇｏ［ｃｏｕｇｈ］ / ｶﾞｯｺｳ【音楽】（笑）", "ok go / ガッコウ"),
        ("ﬁne ﻛﺘﺎب كتـــاب ⼈", "fine كتاب كتاب 人"),
        ("<i want> [/] i want &-um milk &=cries xxx (.) +...", "i want i want um milk"),
        ("so (laughs) we ((door)) left *sighs* (and ran)", "so we left and ran"),
        ("ja (räuspert) a / (räuspert) b / c (räuspert)", "ja a / b / c"),
        ("王明：你好 / 李：再见 / 王明：好", "你好 / 再见 / 好"),
        ("jo_k: hi there / Li van Dam (they): yes / jo_k: bye", "hi there / yes / bye"),
        ("He said: go / He said: stop", "he said go / he said stop"),
    ],
)
def test_notation_becomes_no_words(text, expected):
    assert labels(text) == expected


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("അവർ കൺ", "അവര്\u200d കണ്\u200d"),
        ("উৎসব", "উত্\u200dসব"),
        ("आम", "अ\u093eम"),
        ("น้ำ แม่", "น\u0e4d\u0e49\u0e32 เเม่"),
        ("کی مسئله", "\u0643\u064a مسئله"),
        ("Știință", "Ştiinţă"),
        ("bəla", "bǝla"),
        ("ọ̀rọ̀", "o\u0329\u0300ro\u0329\u0300"),
        ("maʼa", "ma’a"),
        ("bɛlɛ", "bεlε"),
        ("Сосед вышел", "Cocед вышел"),
        ("він", "вiн"),
        ("кӏант", "кIант"),
        ("гӕды", "гæды"),
    ],
)
def test_two_encodings_of_a_letter_become_the_usual_one(one, other):
    assert labels(f"{one} / {other}") == f"{one} / {one}".lower()
    assert labels(other) == normalise([other])[0][0]


@pytest.mark.parametrize("text", ["سړی سړي ښځې", "على علي", "мой code и coffee дома", "oʻzbek maʼno", "það đi"])
def test_look_alikes_that_are_two_letters_stay(text):
    assert labels(text) == text


def test_a_stray_okina_does_not_replace_the_apostrophe():
    assert propose(["wir gehen heute nach hause"] * 100 + ["geht's", "gibtʻs"]).map == (("ʻ", "'"),)


def test_a_doubtful_pair_is_found_by_a_word_with_both_spellings():
    assert list(doubts(Counter(["ǃnona", "!nona", "ʔa"]))) == [("!nona", "ǃnona")]
    assert not list(doubts(Counter(["ǃnona", "!gai"])))


def test_text_is_folded_into_the_letters_that_a_model_has():
    assert folds_into("asşt")["ș"] == "ş" and "ş" not in folds_into("asşșt")


@pytest.mark.parametrize(
    ("text", "tones"),
    [
        ("kɔ́ bà", "\u0300\u0301"),
        ("ma˥˩ ka˧", "˥˧˩"),
        ("ni3 hao3 ma1", "13"),
        ("été à la forêt", ""),
        ("qué más dará", ""),
    ],
)
def test_tone_marks_are_proposed_for_tone_languages_only(text, tones):
    assert propose([text]).tones == tuple(tones)


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        (
            "en",
            "21 cats, 1,250 dogs (3) in 1984.",
            "twenty one cats one thousand two hundred fifty dogs three in nineteen eighty four",
        ),
        ("en-GB", "A 5-YEAR PLAN", "A FIVE YEAR PLAN"),
        ("de", "10 000 Mann und 21.", "zehntausend mann und einundzwanzig"),
        ("sw", "watu 21", "watu ishirini na moja"),
        ("zh", "有１０１个", "有一百零一个"),
        ("fa", "۲ کتاب", "دو کتاب"),
    ],
)
def test_numbers_are_spelled_out(language, text, expected):
    assert normalise([text], orthography=Orthography(language))[0] == [expected]


@pytest.mark.parametrize(
    "text", ["3.5", "um 9:30", "007", "$5", "5 %", "am 3. Mai", "1.250", "3-4", "-4", "½", "9" * 5000]
)
def test_a_number_with_several_readings_is_left_to_be_found(text):
    assert has_number(normalise([text], orthography=Orthography("de"))[0][0])


def test_digits_that_are_letters_are_no_number():
    assert not has_number("ma55 3ala sḵwx̱wú7mesh") and not has_number("na 7 ta", "7") and has_number("有3个")
    assert normalise(["na 7 8"], orthography=Orthography("en", keep=("7",)))[0] == ["na 7 eight"]


def test_the_language_is_proposed_where_the_corpus_counts_in_it():
    counting = "zwei drei vier fünf sechs sieben acht neun"
    assert labels(f"{counting} / 12 Tage") == f"{counting} / zwölf tage"
    assert propose(["zwei drei vier", "12 Tage"]).language == ""
