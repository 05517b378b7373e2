# ruff: noqa: RUF001
"""The orthography file, and the text under its rules."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechpt.errors import UserError
from speechpt.text.error_rates import count_errors
from speechpt.text.normalise import normalise, normalise_words
from speechpt.text.orthography import Orthography, format_orthography, parse_orthography, shared_by
from speechpt.text.proposal import propose
from speechpt.text.vocabulary import SPECIALS, Vocabulary, spell


def rules(text):
    return parse_orthography(text.split("\n"), "file")


@pytest.mark.parametrize(
    "text",
    [
        "keep: : !\nmap: ng > ŋ\nmap: c > k\nmultigraphs: ch ts\ntones: ◌́\nlanguage: no",
        'Keep = !:  # length\nMAPS: ng->ŋ, c → k\nmultigraph\tch,ts\ntone: U+0301\nLanguage: "no"',
        '# mine\n\nkeep: [":", "!"]\nmap:\n  ng = ŋ\n  - c => k\n'
        "multigraphs:\n - ch\n - ts\ntones: \u0301\nlanguage: no\ndelete: []",
    ],
)
def test_the_file_is_read_as_people_type_it(text):
    assert rules(text) == Orthography(
        "no", keep=("!", ":"), map=(("c", "k"), ("ng", "ŋ")), multigraphs=("ch", "ts"), tones=("\u0301",)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nkepe: :", "line 2.*Did you mean `keep:`"),
        ("map: a b", "not one replacement"),
        ("map: a > b > c", "not one replacement"),
        ("map: a > b\nmap: a > c", "already mapped"),
        ("keep: -\ndelete: -", "two rules"),
        ("keep: |", "ends a word"),
        ("case: small", "lower, upper or keep"),
        ("language: English", "code"),
        ("language: en\nlanguage: de", "twice"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(UserError, match=message):
        rules(text)


ITEMS = st.text("ab#,;>=-:[]\"'U+0◌→\u0301\u200c", min_size=1, max_size=3).map(
    lambda x: unicodedata.normalize("NFC", x)
)


@given(st.sets(ITEMS, max_size=3), st.dictionaries(ITEMS, ITEMS | st.just("a b"), max_size=3))
def test_what_is_written_is_read_back(items, mapping):
    written = Orthography(multigraphs=tuple(sorted(items)), map=tuple(sorted(mapping.items())), dotless_i=True)
    assert rules(format_orthography(written)) == written


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("delete: - =", "Ní-mo=ko - a", "nímoko a"),
        ("map: j > y\nmap: y > ü\nmap: dj > ǰ", "Djay JA", "ǰaü ya"),
        ("map: N > ŋ", "Na na", "ŋa na"),
        ("map: ʔ > ?", "aʔa", "a?a"),
        ("map: ? >", "a?a", "aa"),
        ("map: ' > ʔ", "‘No,’ ma’a", "no maʔa"),
        ("keep: '", "'ala' ' ha", "'ala' ha"),
        ("keep: ’", "‘ma’a’", "'ma’a’"),
        ("multigraphs: a:", "ta:ta : b", "ta:ta b"),
        ("delete: ◌́", "é ɛ́ ệ́", "e ɛ ệ"),
        ("map: 하 > 가", "하 한", "가 한"),
        ("dotless i: yes", "IRMAK ve", "ırmak ve"),
        ("raw: yes\ndelete: ,", "Oh, [no]!", "Oh [no]!"),
    ],
)
def test_the_rules_apply(file, text, expected):
    for form in ("NFC", "NFD"):
        assert normalise([unicodedata.normalize(form, text)], orthography=rules(file))[0] == [expected]


def test_a_letter_with_marks_is_one_symbol_whether_or_not_unicode_composes_it():
    assert spell("ɛ́é t͡sọ̀ ngang कि", rules("multigraphs: ng")) == "ɛ́ é | t͡s ọ̀ | ng a ng | क ि |"
    assert spell("ɛ́") == "ɛ ́ |"
    head = Vocabulary((*SPECIALS, *"|ɛ\u0301ng"), orthography=rules("multigraphs: ng"))
    assert head.spell("ngɛ́") == "n g ɛ ́ |"
    for reference, hypothesis in (("bé", "ba"), ("bɛ́", "ba")):
        counts = count_errors(reference, hypothesis, whole_letters=True)
        assert (counts["characters"], counts["wrong_characters"]) == (2, 1)


def test_tones_are_stripped():
    assert rules("tones: ◌́ ◌̀ ˥ 55").without_tones("é ɛ̀ ọ́ ma˥ ˥ ka55 ê") == "e ɛ ọ ma ka ê"


def test_each_written_word_gets_its_normalised_form():
    text = "ANNA: Well-known [door slam] door, — 21 ta:ta"
    pairs = normalise_words([text, ""], orthography=rules("language: en\nkeep: :"))
    assert [form for _, form in pairs[0]] == ["", "well known", "", "", "door", "", "twenty one", "ta:ta"]
    assert [word for word, _ in pairs[0]] == text.split() and pairs[1] == []


PIECES = [
    *"aB:!'‘‚-|(). \n3",
    "ANNA: ",
    "[a b]",
    "<b c> [/]",
    "&#32;",
    "((x y))",
    "1 000",
    "0:01 --> 0:02",
    "￣",
    "ﹰ",
    "<i>",
]


@given(st.lists(st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8")).map("".join), max_size=4))
def test_the_words_forms_are_the_lines_form(texts):
    for orthography in (propose(texts), rules("language: en\nmap: a > b c"), rules("raw: yes")):
        assert rules(format_orthography(orthography)) == orthography
        lines, _ = normalise(texts, orthography=orthography)
        for text, line, pairs in zip(texts, lines, normalise_words(texts, orthography=orthography), strict=True):
            assert [word for word, _ in pairs] == text.split()
            assert " ".join(form for _, form in pairs if form) == line


def test_a_model_of_two_corpora_changes_only_what_both_change():
    both = shared_by(
        [rules("keep: :\nmap: a > b\nmap: c > d\nlanguage: en"), rules("keep: !\nmap: a > b\nlanguage: de")]
    )
    assert both == rules("keep: : !\nmap: a > b") and shared_by([None]) is None
