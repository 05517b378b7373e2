import csv
import errno
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import librosa
import numpy as np
import pytest
import soundfile

from speechpt.audio import opening, reading, with_av, with_soundfile
from speechpt.audio.clips import EXTENSIONS, AudioError, Clip
from speechpt.audio.reading import probe, read, read_crop, stream
from speechpt.util.paths import Place
from tests.support import encode, voice, write_audio


def assert_parts_equal_the_whole(path, error=1e-5, how=""):
    whole = read(Clip(str(path), read=how))
    for start in np.linspace(0, max(0, len(whole) - 5000), 12).astype(int).tolist():
        part = read(Clip(str(path), 5000, start, read=how))
        np.testing.assert_allclose(part, whole[start : start + 5000], atol=error, err_msg=f"{path} at {start}")
    return whole


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.mp3"])
@pytest.mark.parametrize("rate", [8000, 16000, 22050, 44100])
def test_a_crop_or_segment_is_that_part_of_the_whole_file(name, rate, tmp_path):
    clip = Clip(str(write_audio(tmp_path / name, 6 * rate + 7, rate=rate)))
    whole = assert_parts_equal_the_whole(clip.file)
    assert len(whole) == probe(clip).samples == -(-(6 * rate + 7) * 16000 // rate)
    for position in (0, 0.01, 0.37, 0.9, 0.99999):
        start = int(position * (len(whole) - 5000 + 1))
        np.testing.assert_allclose(read_crop(clip, 5000, position, False).wave, whole[start : start + 5000], atol=1e-5)
    np.testing.assert_allclose(read_crop(clip, 10**6, 0.5, False).wave, whole, atol=1e-5)
    inner = read_crop(clip._replace(start=20000, samples=9000), 5000, 0.99999, False)
    np.testing.assert_allclose(inner.wave, whole[24000:29000], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "codec", "rate", "options"),
    [
        ("a.m4a", "aac", 44100, {}),
        ("a.aac", "aac", 16000, {}),
        ("a.mkv", "aac", 44100, {}),
        ("a.m4a", "alac", 22050, {}),
        ("a.webm", "libopus", 48000, {}),
        ("a.opus", "libopus", 48000, {}),
        ("a.mp3", "libmp3lame", 44100, {"write_xing": "0"}),
        ("a.mp3", "libmp3lame", 16000, {}),
    ],
)
def test_a_seek_in_a_compressed_file_finds_the_very_sample(name, codec, rate, options, monkeypatch):
    encode(name, voice(12 * rate, rate=rate), rate, codec, options=options)
    monkeypatch.setattr(with_av, "DECODED_THROUGH", 2)
    whole = assert_parts_equal_the_whole(name, error=1e-4)  # one sample late would be off by 0.05
    assert probe(Clip(name)).samples == pytest.approx(len(whole), abs=400)
    assert len(whole) == pytest.approx(12 * 16000, abs=2400)
    decoded, floats = [], with_av.AvAudio._as_floats
    monkeypatch.setattr(with_av.AvAudio, "_as_floats", lambda *x: (decoded.append(y) or y for y in floats(*x)))
    read(Clip(name, 5000, 180_000))
    assert sum(piece.samples for piece in decoded) < 7 * rate


def test_uneven_timestamps_are_noticed_and_then_only_counting_is_trusted(monkeypatch):
    monkeypatch.setattr(with_av, "DECODED_THROUGH", 2)
    encode("a.webm", voice(8 * 48000, rate=48000), 48000, "libopus", gap=0.06)
    with opening.open_decoder(Clip("a.webm")) as decoder:
        assert sum(map(len, decoder.blocks())) == 8 * 48000 and not decoder.even
    assert_parts_equal_the_whole("a.webm", how="through")


def test_a_dropout_keeps_what_follows_at_its_time(monkeypatch):
    monkeypatch.setattr(with_av, "DECODED_THROUGH", 2)
    wave = voice(8 * 48000, rate=48000)
    clean = read(Clip(encode("clean.webm", wave, 48000, "libopus")))
    whole = assert_parts_equal_the_whole(encode("a.webm", wave, 48000, "libopus", gap=1.5), error=1e-4)
    np.testing.assert_allclose(whole[56000:], clean[32000:], atol=1e-4)


@pytest.mark.parametrize("claimed", [60000, 200_000])
def test_a_flac_is_read_whole_whatever_length_its_header_gives(claimed, tmp_path):
    data, whole = bytearray(write_audio(tmp_path / "a.flac", 80000).read_bytes()), read(Clip("a.flac"))
    data[22:26] = claimed.to_bytes(4, "big")
    Path("a.flac").write_bytes(data)
    assert probe(Clip("a.flac")) == (80000, 16000, 1, max(0, claimed - 80000) / 16000)
    np.testing.assert_array_equal(read(Clip("a.flac")), whole)


@pytest.mark.parametrize("kind", ["wav", "flac", "aiff", "au", "rf64", "w64", "nist", "ogg", "mp3", "webm"])
def test_a_file_that_has_lost_its_end_is_known_by_its_header(kind, tmp_path):
    file = tmp_path / f"a.{kind}"
    encode(file, voice(480_000), 48000, "libopus") if kind == "webm" else write_audio(file, 160_000)
    assert len(read(Clip(str(file), 200_000))) == 160_000  # the row is wrong, and the file whole
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(AudioError, match="cut short"):
        read(Clip(str(file), 160_000))


def test_only_the_crop_is_decoded(tmp_path, monkeypatch):
    path, asked, original = str(write_audio(tmp_path / "a.flac", 160_000)), [], soundfile.SoundFile.read
    monkeypatch.setattr(soundfile.SoundFile, "read", lambda f, n, *x, **y: asked.append(n) or original(f, n, *x, **y))
    read_crop(Clip(path), 5000, 0.5, False)
    assert asked == [5000]


@pytest.mark.parametrize(("name", "rate"), [("a.wav", 16000), ("a.flac", 44100), ("a.ogg", 22050), ("a.mp3", 48000)])
def test_a_stream_is_librosas_resampling_of_the_channels_mean(name, rate, monkeypatch):
    soundfile.write(name, np.stack([voice(3 * rate + 5, seed, rate) for seed in (0, 1)], 1), rate)
    monkeypatch.setattr(with_soundfile, "BLOCK_VALUES", rate)
    monkeypatch.setattr(with_av, "BLOCK_VALUES", rate)
    blocks, both = list(stream(Clip(name))), soundfile.read(name, dtype="float32")[0]
    expected = librosa.resample(both.mean(axis=1), orig_sr=rate, target_sr=16000)
    assert len(blocks) > 3 and blocks[0].dtype == np.float32
    np.testing.assert_allclose(np.concatenate(blocks), expected, atol=1e-5)
    second = librosa.resample(both[:, 1], orig_sr=rate, target_sr=16000)
    np.testing.assert_allclose(read(Clip(name, channel=1)), second, atol=1e-5)


@pytest.mark.parametrize("held", [10**6, 100])
def test_normalisation_is_over_the_whole_file(held, monkeypatch):
    monkeypatch.setattr(reading, "_HELD", held)
    wave = np.concatenate([voice(8000) * 0.1, voice(8000) + 0.05])
    soundfile.write("a.wav", wave, 16000, "FLOAT")
    crop = read_crop(Clip("a.wav"), 4000, 0, True).wave
    assert crop.dtype == np.float32
    np.testing.assert_allclose(crop, ((wave - wave.mean()) / np.sqrt(wave.var() + 1e-5))[:4000], atol=1e-5)


@pytest.mark.parametrize("claimed", [0, 20000, 10**6, 2**32 - 1])
def test_a_wav_is_read_whole_whatever_length_its_header_gives(claimed, tmp_path):
    data, whole = bytearray(write_audio(tmp_path / "a.wav", 80000).read_bytes()), read(Clip("a.wav"))
    data[4:8], data[40:44] = min(claimed + 36, 2**32 - 1).to_bytes(4, "little"), claimed.to_bytes(4, "little")
    Path("a.wav").write_bytes(data)
    assert probe(Clip("a.wav")).samples == 80000
    np.testing.assert_array_equal(assert_parts_equal_the_whole("a.wav"), whole)


def test_what_follows_a_wavs_audio_is_not_taken_for_audio(tmp_path):
    data = write_audio(tmp_path / "a.wav", 8000).read_bytes()
    for tail in (b"LIST" + (9000).to_bytes(4, "little"), b"ID3\x03"):
        Path("a.wav").write_bytes(data + tail + b"x" * 9000)
        assert len(read(Clip("a.wav"))) == 8000


@pytest.mark.parametrize(
    ("name", "rates"), [("a.mp3", (16000, 16000)), ("a.mp3", (44100, 22050)), ("a.ogg", (16000,) * 2)]
)
def test_joined_files_are_read_to_their_end(name, rates, tmp_path, capfd):
    parts = [write_audio(tmp_path / name, 4 * rate, seed, rate).read_bytes() for seed, rate in enumerate(rates)]
    Path(name).write_bytes(b"".join(parts))
    assert len(read(Clip(name))) == pytest.approx(8 * 16000, abs=4000)
    assert probe(Clip(name)).samples == pytest.approx(8 * 16000, abs=4000)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("encoder", [b"LAME", b"GOGO"])
@pytest.mark.parametrize("rate", [16000, 44100])
def test_an_mp3_has_libsndfiles_length_and_samples_on_which_older_manifests_rely(encoder, rate, tmp_path):
    file = write_audio(tmp_path / "a.mp3", 5 * rate + 7, rate=rate)
    file.write_bytes(file.read_bytes().replace(b"LAME", encoder, 1))
    expected = soundfile.read(file, dtype="float32", always_2d=True)[0]
    for first in (0, rate // 3, 4 * rate + 1):
        with opening.open_decoder(Clip("a.mp3"), require_length=True) as decoder:
            assert decoder.frames == len(expected)
            np.testing.assert_allclose(np.concatenate(list(decoder.blocks(first))), expected[first:], atol=1e-5)


def test_threads_read_mp3s_quietly_and_never_redirect_stderr(tmp_path, capfd, monkeypatch):
    files = [write_audio(tmp_path / name, 80000) for name in ("a.mp3", "a.flac", "tagged.mp3")]
    files[2].write_bytes(files[2].read_bytes() + b"APETAGEX" + bytes(2000))  # libsndfile warns of the extra size
    clips = [Clip(str(file), 8000, start) for file in files for start in range(0, 72000, 9000)]
    expected = [read(clip) for clip in clips]
    stderr = os.fstat(2)
    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as pool:
        patch.delattr(os, "dup2")
        np.testing.assert_array_equal(list(pool.map(read, clips)), expected)
    assert os.path.samestat(os.fstat(2), stderr) and capfd.readouterr().err == ""


def test_a_variable_rate_mp3_without_a_header_is_read_to_its_end():
    soundfile.write("a.mp3", np.concatenate([voice(16000) * 4, np.zeros(160_000), voice(16000)]), 16000)
    data = Path("a.mp3").read_bytes()
    Path("a.mp3").write_bytes(data[data.index(data[:2], 200) :])
    assert len(read(Clip("a.mp3"))) == pytest.approx(192_000, abs=2400)


def test_a_glitch_does_not_cost_the_recording():
    data = bytearray(Path(encode("a.m4a", voice(160_000), 16000, "aac")).read_bytes())
    whole = read(Clip("a.m4a"))
    data[20000:21000] = b"\xff" * 1000
    Path("a.m4a").write_bytes(data)
    np.testing.assert_allclose(read(Clip("a.m4a"))[-30000:], whole[-30000:], atol=2e-3)


def test_a_member_of_an_archive_is_read_in_place(tmp_path, monkeypatch):
    monkeypatch.setattr("speechpt.util.byte_range.FETCHED_WHOLE", 1000)
    monkeypatch.setattr("speechpt.util.byte_range.BLOCK", 3000)
    for file in (write_audio(tmp_path / "a.flac", 40000), Path(encode("a.m4a", voice(40000), 16000, "aac"))):
        with zipfile.ZipFile("a.ZIP", "w") as archive:
            archive.writestr("member", data := file.read_bytes())
        clip = Clip.named(f"a.ZIP:36:{len(data)}", 40000)
        np.testing.assert_array_equal(read(clip), read(Clip(str(file))))
        Path("a.ZIP").write_bytes(Path("a.ZIP").read_bytes()[: len(data) // 2])
        with pytest.raises(AudioError, match="cut short"):
            read(clip)


def test_unusable_files_say_why(tmp_path):
    Path("text.wav").write_text("not audio")
    Path("text.mp3").write_text("not audio" * 999)
    Path("empty.flac").touch()
    soundfile.write("nan.wav", np.full(9000, np.nan), 16000, "FLOAT")
    soundfile.write("slow.wav", np.zeros(9000), 1)
    soundfile.write("wide.wav", np.zeros((9, 257)), 16000)
    for name in ("cut.flac", "cut.wav", "cut.mp3"):
        Path(name).write_bytes(write_audio(tmp_path / name, 64000).read_bytes()[:9000])
    absurd = bytearray(write_audio(tmp_path / "absurd.flac", 16000).read_bytes())
    absurd[21] |= 0x0F  # the top bits of the sample count
    Path("absurd.flac").write_bytes(absurd)
    causes = {"text.wav": "decoded", "text.mp3": "decoded", "empty.flac": "empty", "nan.wav": "NaN"}
    causes |= {"slow.wav": "1 Hz, is outside", "wide.wav": "257 channels", "gone.wav": "no such file"}
    for name, cause in (causes | dict.fromkeys(("cut.flac", "cut.wav", "cut.mp3", "absurd.flac"), "cut short")).items():
        for normalize in (False, True):
            with pytest.raises(AudioError, match=cause):
                read_crop(Clip(name, 64000), 8000, 0.9, normalize)


@pytest.mark.parametrize("failures", [2, 3])
def test_a_failed_read_is_tried_again_and_never_taken_for_the_end(failures, tmp_path, monkeypatch):
    size, left, read_range = write_audio(tmp_path / "a.zip.wav", 9000).stat().st_size, [failures], Place.read_range

    def failing(place, start, end):
        if end > 10000 and left[0]:
            left[0] -= 1
            raise OSError(errno.EIO, "the line is down")
        return read_range(place, start, end)

    monkeypatch.setattr(Place, "read_range", failing)
    monkeypatch.setattr(opening, "RETRY_SECONDS", (0, 0))
    monkeypatch.setattr("speechpt.util.byte_range.FETCHED_WHOLE", 0)
    monkeypatch.setattr("speechpt.util.byte_range.BLOCK", 1000)
    clip = Clip("a.zip.wav", member=(0, size))
    if failures == 2:
        assert len(opening.retry(lambda: read(clip))) == 9000
    else:
        with pytest.raises(AudioError, match="the line is down"):
            opening.retry(lambda: read(clip))


def test_format_samples_have_their_durations_and_their_parts(reference_data, capfd):
    with (reference_data / "formats" / "expected.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) > 30
    for row in rows:
        clip = Clip(str(reference_data / "formats" / row["file"]))
        info, whole = probe(clip), assert_parts_equal_the_whole(clip.file, error=1e-4)
        assert row["file"].rpartition(".")[2] in EXTENSIONS
        assert not info.cut, clip
        assert (info.rate, info.channels) == (int(row["sample_rate"]), int(row["channels"])), clip
        assert len(whole) == pytest.approx(int(row["frames"]) * 16000 / info.rate, abs=1), clip
        assert info.samples == pytest.approx(len(whole), abs=400), clip  # a header can leave out the codec's padding
        assert len(read_crop(clip, 3000, 0.99999, False).wave) == min(3000, len(whole)), clip
    assert capfd.readouterr().err == ""
