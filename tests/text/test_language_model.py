"""The estimator and the beam search."""

import gzip
import itertools
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speechpt import UserError, lm
from speechpt.text import beam_search
from speechpt.text.decoder import Decoder, Decoding
from speechpt.text.decoding import text_of
from speechpt.text.kneser_ney import arpa, estimate
from speechpt.text.units import UNKNOWN_COST
from speechpt.text.vocabulary import Vocabulary

kenlm = pytest.importorskip("kenlm")
AB = Vocabulary(("<pad>", "|", "a", "b"))


def write_model(text, *flags):
    Path("text.txt").write_text(text, "utf-8")
    assert lm.main(["text.txt", "--dest", "lm.arpa", *flags]) == 0
    return "lm.arpa"


def decode(log_probs, vocabulary=AB, **options):
    return next(Decoder(vocabulary, Decoding(**options)).decode([[np.float32(log_probs)]]))


def frames(vocabulary, *choices):
    """Each choice is one symbol, or the probabilities of some."""
    rows = [{choice: 1.0} if isinstance(choice, str) else choice for choice in choices]
    return np.log([[row.get(symbol, 1e-9) for symbol in vocabulary.symbols] for row in rows])


@settings(max_examples=40)
@given(st.lists(st.lists(st.sampled_from("abcd"), min_size=1, max_size=9), min_size=1, max_size=30), st.integers(2, 4))
def test_kenlm_loads_the_file_and_every_historys_probabilities_sum_to_one(tmp_path_factory, lines, order):
    model = estimate(lines, order)
    (file := tmp_path_factory.getbasetemp() / "property.arpa").write_text("".join(arpa(model)))
    loaded = kenlm.Model(str(file))
    words = [word for word in model.words if word != "<s>"]
    for length, begin in itertools.product(range(order), (loaded.BeginSentenceWrite, loaded.NullContextWrite)):
        for history in itertools.product("abcdz", repeat=length):
            begin(state := kenlm.State())
            for word in history:
                loaded.BaseScore(state, word, after := kenlm.State())
                state = after
            assert sum(10 ** loaded.BaseScore(state, word, kenlm.State()) for word in words) == pytest.approx(
                1, abs=1e-5
            )


def test_a_real_text_gives_as_many_n_grams_as_lmplz(reference_data, capsys):
    assert (
        lm.main([str(reference_data / "lm" / "lm_text_librispeech.txt.gz"), "--dest", "lm.arpa.gz", "--order", "3"])
        == 0
    )
    assert "148,081 n-grams" in capsys.readouterr().err
    assert gzip.decompress(Path("lm.arpa.gz").read_bytes()).startswith(b"\\data\\")


@pytest.mark.parametrize("seed", range(12))
def test_a_wide_beam_equals_brute_force(seed, monkeypatch):
    monkeypatch.setattr(beam_search, "MARGIN", math.inf)
    model = kenlm.Model(write_model("a ab\nab b a\nba ab\na\n", "--order", "2"))
    rng = np.random.default_rng(seed)
    probabilities = 0.96 * rng.dirichlet(np.ones(4), 6) + 0.01
    weight, word_score = rng.uniform(0, 1), rng.uniform(-1, 2)
    texts = defaultdict(float)
    for path in itertools.product(range(4), repeat=6):
        letters = "".join(AB.symbols[index] for index, _ in itertools.groupby(path) if index)
        texts[" ".join(letters.replace("|", " ").split())] += probabilities[range(6), path].prod()

    def score(text):
        language = model.score(text) * math.log(10) + UNKNOWN_COST * sum(word not in model for word in text.split())
        return math.log(texts[text]) + weight * language + word_score * len(text.split())

    words = decode(np.log(probabilities), lm="lm.arpa", beam=5000, lm_weight=weight, word_score=word_score)
    assert " ".join(text_of(words).split()) == max(texts, key=score)


def test_the_model_settles_doubt_keeps_times_and_lets_a_clear_unknown_word_through():
    doubtful = frames(AB, "<pad>", "a", "<pad>", {"a": 0.6, "b": 0.4}, "|", "b", "<pad>", "b", "<pad>", "b")
    assert text_of(decode(doubtful)) == "aa bbb"
    words = decode(doubtful, lm=write_model("ab ba\nab\n"))
    assert [word[:3] for word in words] == [("ab", 1, 4), ("bbb", 5, 10)]
    assert [word.confidence for word in words] == pytest.approx([0.4, 1])


def test_a_hotword_wins_as_a_whole_word_only():
    doubt = {"a": 0.95, "b": 0.05}
    assert text_of(decode(frames(AB, "a", "<pad>", doubt), hotwords=["AB"])) == "ab"
    assert text_of(decode(frames(AB, "b", "a", "<pad>", doubt), hotwords=["AB"])) == "baa"


def test_a_script_without_spaces_is_modelled_by_characters():
    vocabulary = Vocabulary(("<pad>", *"河很狠宽"))
    model = write_model("河很宽。\n很宽\n")
    assert "很" in kenlm.Model(model)
    assert text_of(decode(frames(vocabulary, "河", {"狠": 0.6, "很": 0.4}, "宽"), vocabulary, lm=model)) == "河很宽"


def test_a_long_recording_is_cut_between_words():
    part = frames(AB, *["a", "b", "<pad>", "|", "<pad>"] * 500)
    decoder = Decoder(AB, Decoding(write_model("ab ab\n")))
    assert len(list(decoder.chunks([part] * 4))) > 1
    words = next(decoder.decode([[part] * 4]))
    assert [word[:3] for word in words] == [("ab", 5 * n, 5 * n + 2) for n in range(2000)]


def test_a_model_that_does_not_fit_is_named(capsys):
    assert text_of(decode(frames(AB, "a", "<pad>", {"a": 0.6, "b": 0.4}), lm=write_model("AB BA\nAB\n"))) == "ab"
    assert "upper case" in capsys.readouterr().err
    with pytest.raises(UserError, match="spell only 0%"):
        decode(frames(AB, "a"), lm=write_model("река широка\n"))
    with pytest.raises(UserError, match="not a whole ARPA"):
        decode(frames(AB, "a"), lm="text.txt")
