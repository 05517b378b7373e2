import io
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch

import speechpt
from speechpt import UserError
from speechpt.backend.choose import open_backend
from tests.inference.support import ctc_folder
from tests.support import LARGE_STYLE, ROOT, assert_close, needs_xla, python, save, voice

FEW_CONVOLUTIONS = "model.conv_feature_layers=[(4, 20, 20), (8, 64, 64)]"


@pytest.mark.parametrize("style", [[], LARGE_STYLE])
def test_a_batch_gives_what_each_clip_gives_alone(style, monkeypatch):
    ctc_folder("model", *style)
    monkeypatch.setattr("speechpt.inference.runner.GROUP_SAMPLES", 0)
    monkeypatch.setattr("speechpt.inference.runner.GROUP_STEPS", 1)
    model, sizes = speechpt.load("model", "cpu"), (5000, 0, 399, 700000, 400, 30000)
    waves = [voice(size, size) for size in sizes]
    together = model.features(waves)
    assert [x.shape for x in together] == [(frames, 32) for frames in (15, 0, 0, 2187, 1, 93)]
    for features, wave in zip(together, waves, strict=True):
        assert_close(features, model.features(wave))
    assert model.transcribe(waves[1]) == "" and model.transcribe([]) == []


def test_arrays_of_every_kind_give_what_their_file_gives():
    ctc_folder("model", "model.extractor_mode=layer_norm", "model.conv_bias=true")  # which hears the volume
    model, pcm = speechpt.load("model", "cpu"), (voice(22050, rate=22050) * 32768).astype(np.int16)
    soundfile.write("a.wav", pcm, 22050)
    wave = pcm / 32768
    for audio in (pcm, wave, wave.tolist(), torch.tensor(wave)[None], np.stack([2 * wave, 0 * wave], 1)):
        assert_close(model.features(audio, 22050), model.features("a.wav"))


def test_what_libraries_and_data_sets_give(recogniser):
    model, wave = speechpt.load(recogniser, "cpu"), voice(22050, rate=22050)
    soundfile.write("a.wav", wave, 22050, "FLOAT")
    data, stereo = Path("a.wav").read_bytes(), torch.tensor(np.stack([wave, wave]))
    soundfile.write(written := io.BytesIO(), wave, 22050, "FLOAT", format="WAV")
    decoder = SimpleNamespace(get_all_samples=lambda: SimpleNamespace(data=stereo, sample_rate=22050))
    value = {"array": wave, "sampling_rate": 22050, "path": "gone.mp3"}
    with open("a.wav", "rb") as file, soundfile.SoundFile("a.wav") as sound:
        pairs = [soundfile.read("a.wav"), (22050, wave), (stereo, 22050)]
        values = [value, {"audio": value, "text": "A"}, {"bytes": data, "path": "x"}, {"bytes": None, "path": "a.wav"}]
        for audio in (file, sound, data, written, decoder, *pairs, *values):
            assert_close(model.logits(audio), model.logits("a.wav"))
    expected = [model.transcribe("a.wav")] * 2
    assert model.transcribe(x for x in values[:2]) == model.transcribe(np.array(["a.wav"] * 2)) == expected
    assert model.transcribe((wave, wave), 22050) == expected
    for audio, message in ((io.StringIO("a"), "'rb'"), ({"text": "a"}, "holds no audio"), (b"junk", "the file object")):
        with pytest.raises(UserError, match=message):
            model.transcribe(audio)


def test_threads_that_ask_for_different_layers_do_not_disturb_each_other():
    ctc_folder("model", "model.encoder_layers=3")
    model, wave, layers = speechpt.load("model", "cpu"), voice(8000), [1, None, 2, 1]
    expected = [model.features(wave, layer=layer) for layer in layers]
    all_inside = threading.Barrier(len(layers), timeout=30)

    def wait_for_the_others(*_):
        all_inside.wait()

    first_layer = model.module.encoder.transformer.layers[0]
    with first_layer.register_forward_hook(wait_for_the_others), ThreadPoolExecutor(len(layers)) as pool:
        np.testing.assert_array_equal(list(pool.map(lambda x: model.features(wave, layer=x), layers)), expected)
    np.testing.assert_array_equal(model.features(wave), expected[1])


def test_bad_input_is_named():
    save("run", 1)
    model = speechpt.load("run", "cpu")
    for call, message in [
        (lambda: model.transcribe(voice(800)), "no CTC head"),
        (lambda: model.features(np.zeros((2, 800))), "Transpose"),
        (lambda: model.features(np.full(800, np.nan)), "NaN"),
        (lambda: model.features("gone.wav"), "gone.wav"),
        (lambda: model.features(voice(800), layer=2), "no layer 2"),
        (lambda: model.features(voice(800), 0), "sample_rate"),
        (lambda: speechpt.load("run", "gpu"), "not a device"),
    ]:
        with pytest.raises(UserError, match=message):
            call()


def check_on_xla(folder, devices):
    on_xla, on_cpu, backend = speechpt.load(folder, "tpu"), speechpt.load(folder, "cpu"), open_backend("tpu")
    backend.launch()
    before, rng = backend.counters(), np.random.default_rng(0)
    for clips in (1, 11):
        waves = [voice(size, size) for size in rng.integers(300, 80000, clips)]
        for ours, expected in zip(on_xla.features(waves), on_cpu.features(waves), strict=True):
            assert_close(ours, expected)
    assert on_xla.transcribe(waves) == on_cpu.transcribe(waves)
    assert backend.devices == devices and backend.counters() == before | {"compiles": before["compiles"] + 2}


@needs_xla
def test_xla_gives_the_same_from_one_program_for_each_task():
    ctc_folder("model", FEW_CONVOLUTIONS)
    check_on_xla("model", 1)


@needs_xla
def test_xla_does_so_on_eight_devices(tmp_path):
    ctc_folder("model", FEW_CONVOLUTIONS)
    code = "import sys; from tests.inference.test_speech_model import check_on_xla; check_on_xla(sys.argv[1], 8)"
    result = python("-c", code, tmp_path / "model", cwd=ROOT, env=os.environ | {"CPU_NUM_DEVICES": "8"})
    assert result.returncode == 0, result.stderr
