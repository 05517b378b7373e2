from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from speechpt.audio.clips import Clip
from speechpt.audio.reading import read
from speechpt.manifest import main
from speechpt.prepare.segments import Analysis, cut_at_pauses, speech_in
from tests.support import encode, listed, voice


def talk(*seconds, rate=16000):
    """Speech and pauses in turn, over faint noise."""
    parts = [voice(int(x * rate), i, rate) * (1 - i % 2) for i, x in enumerate(seconds)]
    wave = np.concatenate(parts)
    return wave + np.random.default_rng(0).normal(0, 1e-4, len(wave)).astype(np.float32)


def times(clips):
    return [(clip.start / 16000, (clip.start + clip.samples) / 16000) for clip in clips]


@pytest.mark.parametrize(("name", "rate"), [("a.flac", 16000), ("a.MP3", 11025), ("a.m4a", 22050)])
def test_a_recording_is_cut_at_its_pauses_and_loses_its_silence(name, rate):
    Path("audio").mkdir()
    wave = talk(6, 0.5, 6, 0.4, 9, 20, 5, 3, rate=rate)
    if name == "a.m4a":
        encode(f"audio/{name}", wave, rate, "aac")
    else:
        soundfile.write(f"audio/{name}", wave, rate)
    assert main(["audio", "--segment", "--split", "train"]) == 0
    clips, whole = listed(), read(Clip(f"audio/{name}"))
    np.testing.assert_allclose(times(clips), [(0, 12.7), (12.7, 22.1), (41.7, 47.1)], atol=0.15)
    for clip in clips:
        np.testing.assert_allclose(read(clip), whole[clip.start :][: clip.samples], atol=1e-5)
    assert sorted(path.name for path in Path("data_manifests").glob("[!.]*")) == ["origins.npy", "train.tsv"]


def test_silence_has_an_absolute_floor_and_a_relative_one(capsys):
    Path("audio").mkdir()
    soundfile.write("audio/hiss.wav", talk(0, 30) + 0.1, 16000)
    soundfile.write("audio/short.wav", talk(4, 2), 16000)
    soundfile.write("audio/noisy.wav", talk(5, 20, 5) + np.random.default_rng(1).normal(0, 0.0012, 480_000), 16000)
    soundfile.write("audio/quiet.wav", np.concatenate([talk(30) * 2, talk(30) / 50]), 16000)
    assert main(["audio", "--segment", "--split", "train"]) == 0
    seconds = {}
    for clip in listed():
        seconds[Path(clip.file).stem] = seconds.get(Path(clip.file).stem, 0) + clip.samples / 16000
    assert seconds == pytest.approx({"short": 6, "noisy": 10.4, "quiet": 60}, abs=0.3)
    assert "it is silent: never above -60 dB (--silence-floor): hiss.wav" in capsys.readouterr().out


def test_short_utterances_take_some_of_their_pauses_and_shorter_ones_are_reported(capsys):
    soundfile.write("a.wav", talk(0, 4, 1, 4, 0.3, 4), 16000)
    assert main(["a.wav", "--segment", "--split", "train"]) == 0
    np.testing.assert_allclose(times(listed()), [(3.5, 5.5)], atol=0.03)
    assert "lone sound" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["a.flac", "a.ogg", "a.mp3"])
def test_a_glitch_costs_a_long_recording_neither_its_rest_nor_its_times(name, capsys, monkeypatch):
    monkeypatch.setattr("speechpt.audio.with_av.DECODED_THROUGH", 2)
    soundfile.write(name, talk(6, 2, 6, 2, 6), 16000)
    data = bytearray(Path(name).read_bytes())
    data[len(data) // 6 : len(data) // 6 + 2000] = bytes(2000)
    Path(name).write_bytes(data)
    assert (
        main([name, "--segment", "--split", "train"])
        == main([name, "packed", "--segment", "--pack", "--split", "train"])
        == 0
    )
    clip, packed = listed()[-1], listed(folder="packed")[-1]
    np.testing.assert_allclose(times([clip]), [(15.8, 22)], atol=0.6 if name == "a.mp3" else 0.05)  # no timestamps
    whole = read(Clip(name, read="av"))
    for part in (clip, packed):
        np.testing.assert_allclose(read(part), whole[clip.start :][: clip.samples], atol=1e-4)
    assert "damaged in places" in capsys.readouterr().out


def test_uneven_timestamps_are_marked_so_that_segments_stay_right(capsys, monkeypatch):
    monkeypatch.setattr("speechpt.audio.with_av.DECODED_THROUGH", 2)
    encode("a.webm", talk(9, 3, 9, rate=48000), 48000, "libopus", gap=0.06)
    assert main(["a.webm", "--segment", "--split", "train"]) == 0
    clip = listed()[-1]
    np.testing.assert_allclose(read(clip), read(Clip("a.webm"))[clip.start :][: clip.samples], atol=1e-5)
    assert "slow to seek in" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.rttm", "".join(f"SPEAKER a 1 {x} <NA> <NA> s <NA> <NA>\n" for x in ("1 3", "3 2", "7.5 22", "40 1"))),
        ("s.csv", "path,start,end\n/old/day/a.wav,1,5\nday\\a.wav,7.5,29.5\nday/gone.wav,0,1\n"),
    ],
)
def test_spans_are_merged_and_long_ones_are_cut(name, text, capsys):
    Path("audio/day").mkdir(parents=True)
    for stem in "ab":
        soundfile.write(f"audio/day/{stem}.wav", talk(19, 0.4, 11), 16000)
    Path(name).write_text(text)
    assert main(["audio", "--spans", name, "--split", "train"]) == 0
    np.testing.assert_allclose(times(listed()), [(1, 5), (7.5, 19.2), (19.2, 29.5)], atol=0.05)
    assert "has no span in it: day/b.wav" in capsys.readouterr().out


@given(st.integers(0, 999), st.integers(1, 5000), st.integers(0, 40000), st.integers(16000, 99999), st.floats(0, 0.5))
def test_cuts_cover_the_span_with_clips_of_the_asked_lengths(seed, steps, start, longest, share):
    rng, shortest = np.random.default_rng(seed), int(share * longest)
    audio = Analysis(int(steps * 319.3), rng.uniform(-90, -10, steps).astype(np.float32), 319.3, 0, b"")
    whole = min(start, audio.samples - 1), audio.samples
    for span in [whole, *speech_in(audio, whole, -12, shortest)]:
        clips = cut_at_pauses(audio, span, shortest, longest)
        assert whole[0] <= span[0] == clips[0][0] and clips[-1][1] == span[1] <= whole[1]
        assert len(clips) == 1 or all(max(1, shortest) <= end - start <= longest for start, end in clips)
