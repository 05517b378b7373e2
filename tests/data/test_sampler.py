from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from speechpt.data.corpus import Bucket
from speechpt.data.sampler import BatchSampler, Share, validation_steps


@st.composite
def bucket_lists(draw):
    shapes = draw(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 25)), min_size=1, max_size=4))
    return [Bucket(index, rows, 100 * index + np.arange(clips)) for index, (rows, clips) in enumerate(shapes)]


@settings(max_examples=40)
@given(bucket_lists(), st.integers(1, 3), st.integers(0, 5))
def test_updates_are_full_and_clips_are_seen_equally_often(buckets, micro_batches, seed):
    plan, streams = BatchSampler(buckets, micro_batches, seed), [[] for _ in buckets]
    epochs_per_turn = [bucket.rows * micro_batches / len(bucket.clips) for bucket in buckets]
    for update in range(1, 61):
        planned = [plan.micro_batch(update, index) for index in range(micro_batches)]
        bucket = planned[0].bucket
        assert all(micro.bucket is bucket and len(micro.clips) == bucket.rows for micro in planned)
        streams[bucket.length] += [clip for micro in planned for clip in micro.clips]
        assert plan.clips_seen(update) == sum(map(len, streams))
        # At some one epoch, every bucket is within half a turn of it.
        epochs = np.array([len(stream) / len(b.clips) for stream, b in zip(streams, buckets, strict=True)])
        assert max(epochs - np.divide(epochs_per_turn, 2)) <= min(epochs + np.divide(epochs_per_turn, 2)) + 1e-9
    for stream, bucket in zip(streams, buckets, strict=True):
        for start in range(0, len(stream), len(bucket.clips)):
            one_pass = stream[start : start + len(bucket.clips)]
            assert len(set(one_pass)) == len(one_pass) and set(one_pass) <= set(bucket.clips)


@given(bucket_lists(), st.lists(st.integers(1, 10**7), min_size=2, max_size=5))
def test_an_update_does_not_depend_on_those_asked_before(buckets, updates):
    used = BatchSampler(buckets, 2, seed=1)
    for update in updates:
        assert used.micro_batch(update, 1).clips == BatchSampler(buckets, 2, seed=1).micro_batch(update, 1).clips
        assert used.micro_batch(update, 2).clips == ()


def test_passes_and_seeds_are_shuffled_differently():
    buckets = [Bucket(1, 20, np.arange(20))]
    orders = {BatchSampler(buckets, 1, seed).micro_batch(update, 0).clips for seed in (1, 2) for update in (1, 2)}
    assert len(orders) == 4


@given(bucket_lists(), st.integers(1, 5))
def test_validation_has_each_clip_once_in_the_same_micro_batches_at_any_width(buckets, width):
    def micro_batches(steps):
        return [micro.clips for step in steps for micro in step if micro.clips]

    steps = validation_steps(buckets, Share(width, 0, width))
    assert all(len(step) == width and len({micro.bucket.length for micro in step}) == 1 for step in steps)
    assert micro_batches(steps) == micro_batches(validation_steps(buckets, Share()))
    assert Counter(np.concatenate(micro_batches(steps))) == Counter(np.concatenate([b.clips for b in buckets]))


def test_a_bucket_too_large_to_shuffle_in_memory_is_still_seen_once_in_each_pass(monkeypatch):
    monkeypatch.setattr("speechpt.data.sampler.SHUFFLED_IN_MEMORY", 100)
    plan = BatchSampler([Bucket(100, 1000, np.arange(3000))], 3, seed=1)
    first, second = (np.concatenate([plan.micro_batch(n, i).clips for i in range(3)]) for n in (1, 2))
    assert sorted(first) == sorted(second) == list(range(3000))
    for other in (second, np.arange(3000), np.roll(first, 1)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.07
