"""Scores by speaker, letter and tone, and the paired test."""

import itertools

import numpy as np
import pytest

from speechpt.text.comparison import compare, verdict
from speechpt.text.error_report import ErrorReport, summary
from speechpt.text.orthography import Orthography
from speechpt.text.paired_test import paired_test


def counts(errors, words=10):
    return np.stack([errors, np.broadcast_to(words, len(errors))], 1)


def test_scores_by_speaker_letter_and_tone():
    report = ErrorReport(["ɛ̀ ba", "tá ba", "ko", "", "du"], ["ɛ́ ba", "tà pa", "ko", "a", "du"], whole_letters=True)
    values = report.values() | {"speakers": report.by_speaker(["ana", "bo", "ana", "quiet", ""])}
    assert values["letter_confusions"] == [["ɛ̀", "ɛ́", 1], ["á", "à", 1], ["b", "p", 1]]
    assert values["cer_interval"][0] < values["cer"] == pytest.approx(400 / 13) and values["cer_interval"][1] > 40
    assert values["speakers"] == {
        "ana": pytest.approx({"wer": 100 / 3, "cer": 100 / 6, "words": 3}),
        "bo": {"wer": 100, "cer": 40, "words": 2},
        "quiet": {"wer": None, "cer": None, "words": 0},
    }
    assert [line.split()[-1] for line in summary(values)[-2:]] == ["bo", "ana"]
    assert report.without_tones(None, Orthography()) == {}
    toneless = report.without_tones(Orthography(), Orthography(tones=("\u0300", "\u0301")))
    assert toneless == pytest.approx({"toneless_wer": 200 / 6, "toneless_cer": 200 / 13})


@pytest.mark.parametrize("clips", [4, 10])
def test_the_p_value_is_that_of_swapping_results(clips):
    ours, theirs = np.random.default_rng(3).poisson([[2], [3.5]], (2, clips))
    swaps = np.array(list(itertools.product([1, -1], repeat=clips))) @ (ours - theirs)
    exact = np.mean(abs(swaps) >= abs((ours - theirs).sum()))
    assert 0 < exact < 1 and paired_test(counts(ours), counts(theirs)).p_value == pytest.approx(exact, abs=0.02)


def test_equal_systems_rarely_differ_and_the_interval_agrees():
    rng, found = np.random.default_rng(0), 0
    for _ in range(400):
        words = rng.integers(3, 30, 40)
        ours, theirs = rng.binomial(words, rng.beta(2, 5, 40), (2, 40))
        (low, high), p_value = paired_test(counts(ours, words), counts(theirs, words))
        assert (p_value <= 0.05) == (low > 0 or high < 0)
        found += p_value <= 0.05
    assert 8 <= found <= 32  # 20, with a standard deviation of 4.4


def said(ours, theirs, speakers=None):
    reports = [ErrorReport(["a b c d"] * len(texts), texts) for texts in (ours, theirs)]
    against = compare(*reports, speakers or [""] * len(ours))
    return against, " ".join(verdict(reports[0].values() | {"against": against}, "new", "old"))


def test_the_verdict_is_in_words():
    right, wrong = "a b c d", "a b c x"
    against, words = said([right] * 12, [wrong] * 12)
    assert against["wer"] == 25 and against["wer_difference_interval"] == [-25, -25]
    assert "more than chance: new is better" in words and "old is better" in said([wrong] * 12, [right] * 12)[1]
    against, words = said([wrong] * 12, [wrong] * 12)
    assert against["wer_difference_interval"] == [0, 0] and "within chance" in words and "more than" not in words
    against, words = said([right] * 5, [wrong] * 5)
    assert against["wer_difference_interval"] is None and "too few clips" in words and "more than" not in words
    one_gains = said([right] * 18, [wrong] * 12 + [right] * 6, ["ana"] * 12 + list("bcdefg"))[1]
    assert "new is better" in one_gains and "may not hold for new speakers" in one_gains
