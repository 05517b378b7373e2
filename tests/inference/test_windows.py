import numpy as np
import pytest

from speechpt.config.geometry import Geometry
from speechpt.inference.windows import CONTEXT, WHOLE, WINDOW, windows


@pytest.mark.parametrize("geometry", [Geometry(320, 400), Geometry(210, 999)])
@pytest.mark.parametrize("size", [0, 399, WHOLE, WHOLE + 1, 3 * WINDOW + 77, 7 * WINDOW])
@pytest.mark.parametrize("blocks", [1, 50])
def test_every_frame_is_kept_once_and_in_order(geometry, size, blocks):
    cut = list(windows(np.array_split(np.arange(size, dtype=np.float32), blocks), geometry))
    starts = [x.wave[:: geometry.hop][: geometry.frames(len(x.wave))][x.kept] for x in cut]
    assert np.array_equal(np.concatenate(starts), np.arange(geometry.frames(size)) * geometry.hop)
    assert (len(cut) == 1) == (size <= WHOLE)
    for window, kept in zip(cut[1:], starts[1:], strict=True):
        assert len(window.wave) <= WINDOW and kept[0] - window.wave[0] > CONTEXT - geometry.hop


def test_an_endless_recording_is_not_read_ahead():
    blocks = iter([np.zeros(WINDOW, np.float32)] * 100)
    cut = windows(blocks, Geometry(320, 400))
    assert all(WINDOW / 2 < len(next(cut).wave) <= WINDOW for _ in range(10)) and len(list(blocks)) >= 88


def kept_starts(cut, hop=320):
    sizes = [len(range(Geometry(hop, 400).frames(len(x.wave)))[x.kept]) for x in cut]
    return np.cumsum([0, *sizes]) * hop / 16000


def test_speech_is_cut_in_its_pauses():
    wave = np.random.default_rng(0).normal(size=100 * 16000).astype(np.float32)
    wave.reshape(25, -1)[:, 16000:20000] *= 0.05  # a pause from 1 to 1.25 s, every 4 s
    cuts = kept_starts(list(windows([wave], Geometry(320, 400))))[1:-1]
    assert len(cuts) > 4 and ((cuts % 4 > 1) & (cuts % 4 < 1.25)).all()


@pytest.mark.parametrize("seed", range(10))
def test_long_silences_get_windows_of_their_own_whatever_the_blocks(seed):
    rng, geometry = np.random.default_rng(seed), Geometry(320, 400)
    sizes = (16000 * np.exp(rng.uniform(-2, 4.2, 1 + seed))).astype(int)
    wave = np.concatenate([rng.normal(size=n) * (1e-5, 0.1)[rng.integers(2)] for n in sizes]).astype(np.float32)
    cut, again = (list(windows(np.array_split(wave, n), geometry, short_too=True)) for n in (1, 37))
    starts = np.concatenate([x.wave[::320][: geometry.frames(len(x.wave))][x.kept] for x in cut])
    assert np.array_equal(starts, wave[::320][: geometry.frames(len(wave))])
    assert np.array_equal(kept_starts(cut), kept_starts(again))
    for window in cut:
        loud = np.flatnonzero(np.abs(window.wave) > 1e-3)
        assert not (window.is_empty and len(loud)) and len(window.wave) <= WHOLE
        assert not len(loud) or np.diff(loud, prepend=0, append=len(window.wave)).max() < 2.1 * 16000
