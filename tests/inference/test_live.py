"""`speechpt transcribe -`."""

import io
import json
import os
import struct
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pysubs2
import pytest
import soundfile
import soxr

from speechpt.inference import live
from speechpt.inference.endpoints import LONGEST, STEP, utterances
from tests.inference.support import ctc_folder
from tests.inference.tones import VOCABULARY, hear_tones, record, sentences
from tests.support import command, voice

RNG = np.random.default_rng(0)


def speech(seconds, level=1.0):
    time = np.arange(round(16000 * seconds)) / 16000
    return level * voice(len(time)) * np.abs(np.sin(7 * time)).astype(np.float32)


def pause(seconds):
    return np.zeros(round(16000 * seconds), np.float32)


@pytest.mark.parametrize("noise", [0, 1e-3, 1e-2])
@pytest.mark.parametrize("block", [333, 10**7])
def test_each_utterance_comes_whole_within_a_second_of_its_end(noise, block):
    parts = [speech(2), pause(0.9), speech(5, 0.4), pause(40), speech(0.4), pause(3), speech(1)]
    wave, edges = np.concatenate(parts), np.cumsum([0, *map(len, parts)])
    wave += np.float32(noise) * RNG.standard_normal(len(wave), np.float32)
    given = 0

    def blocks():
        nonlocal given
        for first in range(0, len(wave), block):
            given = first + block
            yield wave[first:given]

    found = [(x.start, x.start + len(x.wave), given) for x in utterances(blocks())]
    assert len(found) == 4
    for (start, end, when), first, last in zip(found, edges[::2], edges[1::2], strict=True):
        assert first - 16000 < start <= first and last - 1600 <= end < last + 16000
        assert when < last + 16000 or block > 333


def test_speech_without_a_pause_is_cut_and_none_is_lost():
    wave = speech(50)
    found = list(utterances([wave]))
    assert max(len(x.wave) for x in found) <= LONGEST * STEP
    np.testing.assert_array_equal(np.concatenate([x.wave for x in found]), wave)


def test_ctrl_c_ends_the_last_utterance():
    def interrupted():
        yield np.concatenate([pause(0.3), speech(2)])
        raise KeyboardInterrupt

    found = utterances(interrupted())
    assert len(next(found).wave) > 32000
    with pytest.raises(KeyboardInterrupt):
        next(found)


@pytest.fixture
def transcribe(monkeypatch, capsys):
    hear_tones(monkeypatch)
    ctc_folder("model", vocabulary=VOCABULARY)

    def piped(data, *options):
        reader, writer = os.pipe()
        monkeypatch.setattr(live, "STDIN", reader)

        def send():
            with open(writer, "wb") as pipe:
                pipe.write(data)

        threading.Thread(target=send, daemon=True).start()
        return command("transcribe", "model", "-", *options), *capsys.readouterr()

    return piped


def test_every_kind_of_stream_and_format(transcribe):
    spans = record("a.wav", lines := sentences(3), pause=1)
    expected, wave = [line.lower().rstrip(".") for line in lines], soundfile.read("a.wav", dtype="int16")[0]
    soundfile.write(stereo := io.BytesIO(), np.stack([wave, wave], 1), 16000, format="FLAC")
    for data, options in (
        (Path("a.wav").read_bytes(), ()),
        (stereo.getvalue(), ()),
        (wave.tobytes(), ("--raw", 16000)),
    ):
        status, out, _ = transcribe(data, *options)
        assert (status, out.splitlines()) == (0, expected)
    soundfile.write(faster := io.BytesIO(), soxr.resample(wave, 16000, 44100), 44100, format="WAV")
    assert transcribe(faster.getvalue())[1].splitlines() == expected
    found = map(json.loads, transcribe(stereo.getvalue(), "--json")[1].splitlines())
    np.testing.assert_allclose([(x["start"], x["end"]) for x in found], spans, atol=0.03)
    for kind in ("srt", "vtt"):
        out = transcribe(stereo.getvalue(), "--format", kind)[1]
        assert [cue.plaintext for cue in pysubs2.SSAFile.from_string(out)] == expected
        assert out.count("WEBVTT") == (kind == "vtt") and ("\n\n3\n" in out) == (kind == "srt")


def test_bad_streams_are_named(transcribe):
    for data, options, message in [
        (b"", (), "cannot use standard input"),
        (bytes(20000), (), "--raw RATE"),
        (b"", ("--dest", "drafts"), "tee"),
        (b"", ("a.wav",), "alone"),
    ]:
        status, out, said = transcribe(data, *options)
        assert (status, out) == (2, "") and message in said


def test_a_line_comes_while_the_recorder_is_still_running(recogniser):
    header = b"RIFF" + struct.pack("<I4s4sIHHIIHH", 2**31 + 35, b"WAVE", b"fmt ", 16, 1, 1, 16000, 32000, 2, 16)
    wave = np.concatenate([pause(0.3), speech(1), pause(1)])
    words = [sys.executable, "-m", "speechpt", "transcribe", recogniser, "-", "--device", "cpu"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        watchdog = threading.Timer(200, process.kill)
        watchdog.start()
        process.stdin.write(header + b"data" + struct.pack("<I", 2**31 - 1) + (wave * 32767).astype("<i2").tobytes())
        process.stdin.flush()
        assert process.stdout.readline().strip()
        watchdog.cancel()
    assert process.returncode == 0
