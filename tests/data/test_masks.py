import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechpt.config.schema import EncoderConfig
from speechpt.data.masks import SpanMask, slot_count, thin
from speechpt.tasks.wav2vec2 import draw_negative_counts

RECIPE = SpanMask.over_time(EncoderConfig())
generators = st.integers(0, 1000).map(np.random.default_rng)
span_masks = st.builds(
    SpanMask,
    prob=st.floats(0.01, 1),
    length=st.integers(1, 12),
    selection=st.sampled_from(["static", "uniform", "normal", "poisson"]),
    other=st.sampled_from([0.0, 2.0]),
    no_overlap=st.booleans(),
    min_space=st.integers(0, 3),
    min_spans=st.sampled_from([0, 2]),
)


def runs(positions):
    return np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)


@given(span_masks, st.integers(15, 300), generators)
def test_masks_are_ascending_positions_inside_the_row(mask, size, rng):
    positions = mask.draw(size, rng)
    assert np.all(np.diff(positions) > 0) and np.all((positions >= 0) & (positions < size))


@given(st.integers(13, 1000), generators)
def test_the_recipes_masks_are_whole_spans_that_spare_the_last_frame(size, rng):
    positions = RECIPE.draw(size, rng)
    assert min(map(len, runs(positions))) >= 10 and positions[-1] < size - 1
    assert 11 <= len(positions) <= 10 * max(2, math.ceil(0.065 * size))


@given(st.integers(30, 400), st.integers(1, 4), generators)
def test_spans_that_may_not_overlap_keep_their_distance(size, space, rng):
    spans = runs(replace(RECIPE, no_overlap=True, min_space=space).draw(size, rng))
    assert {len(span) for span in spans} == {10}
    assert all(later[0] - earlier[-1] > space for earlier, later in zip(spans, spans[1:], strict=False))  # noqa: RUF007


@pytest.mark.parametrize(("frames", "rows", "before", "after"), [(781, 5, 0.491, 0.468), (99, 40, 0.498, 0.346)])
def test_coverage_is_fairseqs_before_and_after_thinning(frames, rows, before, after):
    rng = np.random.default_rng(0)
    counts = np.array([[len(RECIPE.draw(frames, rng)) for _ in range(rows)] for _ in range(200)]) / frames
    assert (counts.mean(), counts.min(axis=1).mean()) == pytest.approx((before, after), abs=0.008)


@given(st.integers(0, 80), generators)
def test_thinning_keeps_a_subset(keep, rng):
    positions = RECIPE.draw(99, rng)
    kept = thin(positions, keep, rng)
    assert len(kept) == min(keep, len(positions)) and set(kept) <= set(positions) and np.all(np.diff(kept) > 0)


def exact_overflow(mask, frames, slots):
    """The chance of more than `slots` masked frames. Spans cover `length`, plus each gap between starts up to that."""
    expected, length, chance = mask.prob * frames / mask.length, mask.length, 0.0
    for spans, weight in ((math.floor(expected), 1 - expected % 1), (math.floor(expected) + 1, expected % 1)):
        spans = max(spans, 2)
        short = np.array([1.0])  # ways for the gaps below `length` to have each sum
        for shorts in range(spans):
            longs = spans - 1 - shorts
            for total, ways in enumerate(short):
                spare = frames - length - 1 - total - longs * length  # to share among the long gaps and the two ends
                if spare >= 0 and length + total + longs * length > slots:
                    layouts = math.comb(spans - 1, shorts) * math.comb(spare + longs + 1, longs + 1)
                    chance += weight * ways * (layouts / math.comb(frames - length, spans))
            short = np.convolve(short, [0] + [1] * (length - 1))
    return chance


@pytest.mark.parametrize(("prob", "length"), [(0.65, 10), (0.3, 10), (0.8, 5)])
@pytest.mark.parametrize("frames", [49, 99, 199, 499, 781, 999])
def test_under_one_row_in_a_million_overflows_its_slots(prob, length, frames):
    mask = replace(RECIPE, prob=prob, length=length)
    slots = slot_count(mask, frames)
    assert exact_overflow(mask, frames, 0) == pytest.approx(1)
    assert exact_overflow(mask, frames, slots) < 1e-6 < exact_overflow(mask, frames, slots - 32)


@given(st.integers(2, 60), st.integers(1, 300), generators)
def test_each_slot_draws_its_negatives_from_the_other_candidates(candidates, negatives, rng):
    targets = np.sort(rng.choice(candidates, max(1, candidates // 2), replace=False))
    counts = draw_negative_counts(targets, candidates, negatives, rng)
    assert counts.shape == (len(targets), candidates) and np.all(counts.sum(axis=1) == negatives)
    assert not counts[np.arange(len(targets)), targets].any()


def test_negatives_are_uniform():
    counts = draw_negative_counts(np.arange(5), 5, 40_000, np.random.default_rng(0))
    np.testing.assert_allclose(counts, 10_000 * (1 - np.eye(5)), rtol=0.04)
