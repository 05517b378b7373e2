from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from speechpt import manifest
from speechpt.config.load import load_config
from speechpt.data.corpus import choose_bucket_lengths
from tests.support import load_corpus, tiny


def padded_total(lengths, ends, rows):
    """None if a bucket is too small."""
    which = np.searchsorted(ends, lengths)
    if any((which == index).sum() < rows(end) for index, end in enumerate(ends)):
        return None
    return np.array(ends)[which].sum()


@given(st.lists(st.integers(1, 30), min_size=1, max_size=14), st.integers(1, 4), st.integers(30, 120))
def test_buckets_are_the_best_of_all_allowed_choices(lengths, most, max_tokens):
    def rows(length):
        return max_tokens // length

    *shorter, longest = sorted(set(lengths))
    choices = [[*ends, longest] for count in range(most) for ends in combinations(shorter, count)]
    totals = [total for ends in choices if (total := padded_total(lengths, ends, rows)) is not None]
    chosen = choose_bucket_lengths(np.array(lengths), most, rows)
    assert chosen in choices
    if totals:
        assert padded_total(lengths, chosen, rows) == min(totals)
    else:
        assert chosen == [longest]


def test_many_distinct_lengths_still_split_evenly():
    ends = choose_bucket_lengths(np.arange(1, 240_001), 6, lambda length: 1)
    np.testing.assert_allclose(ends, np.arange(1, 7) * 40_000, atol=500)


def test_rows_follow_max_tokens_and_batch_size(manifests):
    def shapes(*overrides):
        return [(b.rows, b.length) for b in load_corpus(tiny(*overrides, data=manifests), "train").buckets]

    assert shapes() == [(5, 22000), (4, 32000)]
    assert shapes("dataset.batch_size=2") == [(2, 22000), (2, 32000)]
    assert shapes("dataset.batch_size=1", "task.num_batch_buckets=0") == shapes(
        "dataset.batch_size=1", "task.num_batch_buckets=6"
    )


def test_base_pads_real_speech_by_under_six_percent(reference_data):
    assert manifest.main([str(reference_data / "librispeech" / "train"), "--split", "train"]) == 0
    corpus = load_corpus(load_config("base"), "train")
    assert len(corpus.buckets) == 6
    assert 0 < corpus.padding < 0.06
