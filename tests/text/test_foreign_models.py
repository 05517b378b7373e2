"""Language models that other tools wrote, in their forms and in their units."""

import bz2
import gzip
import io
import itertools
import lzma
import math
import tarfile
import unicodedata
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from speechpt import UserError
from speechpt.text import beam_search, units
from speechpt.text.decoding import text_of
from speechpt.text.error_rates import count_errors
from speechpt.text.kneser_ney import arpa, estimate
from speechpt.text.language_model import LanguageModel
from speechpt.text.vocabulary import Vocabulary
from tests.text.test_language_model import decode, frames

kenlm = pytest.importorskip("kenlm")
SENTENCES = ["ab ba ab", "ba b", "ab b ba ba"]
ARPA = "".join(arpa(estimate(map(str.split, SENTENCES), 3)))


def model_of(*lines, order=3):
    return saved("".join(arpa(estimate(map(str.split, lines), order))))


def saved(content):
    Path("lm").write_bytes(content.encode() if isinstance(content, str) else content)
    return "lm"


def scores(content, sentences=(*SENTENCES, "b b zz ab")):
    model, found = LanguageModel(saved(content)), []
    for sentence in sentences:
        state = model.start()
        for word in [*sentence.split(), "</s>"]:
            score, state = model.score(state, word if word in [*model.words, "</s>"] else "<unk>")
            found.append(score)
    return found


def archived(kind):
    data = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(data, "w") as file:
            file.writestr("README", "A model")
            file.writestr("lm.arpa", ARPA)
    else:
        with tarfile.open(fileobj=data, mode="w:gz") as file:
            (member := tarfile.TarInfo("lm.arpa")).size = len(ARPA)
            file.addfile(member, io.BytesIO(ARPA.encode()))
    return data.getvalue()


FORMS = {
    "a preamble": "Made by a toolkit\nThis file begins with \\data\\ below\n\n" + ARPA,
    "spaces": ARPA.replace("\t", "  "),
    "trailing spaces": ARPA.replace("\n", " \n"),
    "Windows": "\ufeff" + ARPA.replace("\n", "\r\n"),
    "UTF-16": ARPA.encode("utf-16"),
    "IRSTLM's header": "\n" + ARPA.replace("ngram ", "ngram  ").replace("=", "=\t  ").replace("\n\n", "\n"),
    "decimal commas": ARPA.replace(".", ","),
    "capital markers": ARPA.replace("s>", "S>").replace("<unk>", "<UNK>"),
    "HTK's markers": ARPA.replace("<s>", "!ENTER").replace("</s>", "!EXIT"),
    "no end": ARPA.replace("\\end\\", ""),
    "wrong counts": ARPA.replace("ngram 1=6", "ngram 1=4"),
    "a positive probability": ARPA.replace("\n0\t<s>", "\n0.3\t<s>"),
    "empty orders": ARPA.replace("\n\n", "".join(f"\nngram {n}=0" for n in range(4, 9)) + "\n\n", 1),
    "an n-gram with no history": ARPA.replace("\\3-grams:\n", "\\3-grams:\n-1\tb b b\n-1\tab ba zz\n"),
    "a back-off at the top": ARPA.replace("<s> ab ba\n", "<s> ab ba\t-0.5\n"),
    "gzip": gzip.compress(ARPA.encode()),
    "bzip2": bz2.compress(ARPA.encode()),
    "xz": lzma.compress(ARPA.encode()),
    "lzma": lzma.compress(ARPA.encode(), lzma.FORMAT_ALONE),
    "UTF-16 with half a character": ("\ud800 by hand\n" + ARPA).encode("utf-16", "surrogatepass"),
    "zip": archived("zip"),
    "tar": archived("tar"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_scores(form):
    assert FORMS[form] != ARPA and scores(FORMS[form]) == pytest.approx(scores(ARPA), abs=1e-5)


def test_a_model_of_single_words_with_no_markers_leaves_unknown_words_possible():
    found = scores("\\data\\\nngram 1=2\n\\1-grams:\n-0.25 ab\n-0.5 b\n\\end\\\n", ["ab b zz"])
    assert np.divide(found, math.log(10)) == pytest.approx([-0.25, -0.5, -7, -1])
    closed = "\n".join(x for x in ARPA.replace("1=6", "1=5").split("\n") if "<unk>" not in x)
    assert -10 < scores(closed, ["zz"])[0] / math.log(10) < -7


def test_a_heavily_pruned_model_keeps_its_scores():
    words = "abcdefgh"
    unigrams = "".join(f"-1\t{x}\t-0.5\n" for x in [*words, "<s>", "</s>", "<unk>"])
    trigrams = "".join(f"-0.125\t<s> a {x}\n" for x in words)
    header = "\\data\\\nngram 1=11\nngram 2=1\nngram 3=8\n"
    text = f"{header}\n\\1-grams:\n{unigrams}\n\\2-grams:\n-0.25\t<s> a\t0\n\n\\3-grams:\n{trigrams}\n\\end\\\n"
    with pytest.raises(OSError):
        kenlm.Model(saved(text))
    assert np.divide(scores(text, ["a c a d"]), math.log(10)) == pytest.approx([-0.25, -0.125, -1.5, -1.5, -1.5])


def test_a_high_order_is_used_up_to_the_limit(capsys):
    line = "a b c d e f g h i j"
    found = scores("".join(arpa(estimate([line.split()], 9))), [line, line[::-1]])
    assert sum(found[:11]) > sum(found[11:]) + 10 and "has order 9" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ARPA[: ARPA.index("\\3-grams")], "cut off"),
        (ARPA.replace("\tab ba\t", "\tab ba ba\t"), r"line \d+ is not a probability and 2 words"),
        (gzip.compress(ARPA.encode())[:60], "cut off or damaged"),
        (bz2.compress(ARPA.encode())[:-20] + bytes(20), "cut off or damaged"),
        ("", "no line"),
        ("iARPA\n" + ARPA, "compile-lm"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"Trie Language Model\x03", "Sphinx"),
        (b"mmap lm http://kheafield.com/code format version 5\n\0", "KenLM binary"),
    ],
    ids=range(9),
)
def test_what_cannot_be_read_is_named_in_our_words(content, message):
    with pytest.raises(UserError, match=message) as caught:
        LanguageModel(saved(content))
    assert "Exception" not in str(caught.value)


LETTERS = Vocabulary(("<pad>", "|", *"abcdefgh"))


@pytest.mark.parametrize(
    "line",
    [
        "b a d | c a f e |",
        "b a d <space> c a f e",
        "B A D _ C A F E",
        "b a d c a f e g h",
        "▁b ad ▁ca fe",
        "b@@ ad ca@@ fe",
        "b ##ad ca ##fe",
    ],
)
def test_a_model_of_letters_or_pieces_is_searched_in_those(line, capsys):
    doubtful = frames(LETTERS, "b", {"e": 0.6, "a": 0.4}, "d", "|", "c", "a", {"d": 0.6, "f": 0.4}, "e")
    assert text_of(decode(doubtful, LETTERS)) == "bed cade"
    assert text_of(decode(doubtful, LETTERS, lm=model_of(line))) == "bad cafe"
    assert "is a model of" in capsys.readouterr().err


@pytest.mark.parametrize("space", ["", "|"])
def test_a_model_of_words_serves_a_script_without_spaces(space):
    vocabulary = Vocabulary(("<pad>", *space, *"我们门去河和边"))
    doubtful = frames(vocabulary, "我", {"门": 0.7, "们": 0.3}, "去", {"和": 0.7, "河": 0.3}, "边")
    assert text_of(decode(doubtful, vocabulary, lm=model_of("我们 去 河边", "门 和 我"))) == "我们去河边"


@pytest.mark.parametrize("seed", range(4))
def test_a_wide_beam_finds_the_best_division_into_words(seed, monkeypatch):
    monkeypatch.setattr(beam_search, "MARGIN", math.inf)
    monkeypatch.setattr(units, "MOST_READINGS", 1000)
    vocabulary = Vocabulary(("<pad>", *"山水"))
    model = kenlm.Model(model_of("山水 山", "水 水山水 山水", order=2))
    rng = np.random.default_rng(seed)
    probabilities = 0.94 * rng.dirichlet(np.ones(3), 6) + 0.02
    texts = defaultdict(float)
    for path in itertools.product(range(3), repeat=6):
        text = "".join(vocabulary.symbols[index] for index, _ in itertools.groupby(path) if index)
        texts[text] += probabilities[range(6), path].prod()

    def score(text):
        cuts = itertools.product(("", " "), repeat=len(text))
        divisions = ("".join(map(str.__add__, text, cut)).split() for cut in cuts)
        known = (words for words in divisions if all(word in model for word in words))
        return math.log(texts[text]) + max(0.7 * math.log(10) * model.score(" ".join(x)) + len(x) for x in known)

    words = decode(np.log(probabilities), vocabulary, lm="lm", beam=5000, lm_weight=0.7, word_score=1.0)
    assert text_of(words) == max(texts, key=score)


@pytest.mark.parametrize("word", [unicodedata.normalize("NFD", "șa"), "şa"])
def test_a_model_in_another_encoding_of_the_letters_is_used(word):
    vocabulary = Vocabulary(("<pad>", *"|sșa"))
    assert text_of(decode(frames(vocabulary, {"s": 0.7, "ș": 0.3}, "a"), vocabulary, lm=model_of(word))) == "șa"


def test_a_script_without_spaces_is_scored_by_characters():
    counts = count_errors("我们 用 git 吧", "我门用 git 吧")
    assert (counts["words"], counts["wrong_words"], counts["wrong_characters"]) == (5, 1, 1)
