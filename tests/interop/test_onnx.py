"""Exports, in onnxruntime and sherpa-onnx, and in speechpt without torch."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import sherpa_onnx
import soundfile
import torch
import yaml
from huggingface_hub import ModelCard

import speechpt
from speechpt import UserError
from speechpt.audio.reading import normalized
from speechpt.inference import shipping
from speechpt.interop import onnx_files
from speechpt.interop.sharing import write_for_sharing
from speechpt.kernels import traceable
from speechpt.text.vocabulary import SPECIALS, Vocabulary
from speechpt.util.paths import locate
from tests.inference.support import ctc_model
from tests.interop.test_families import STYLES, save
from tests.support import LARGE_STYLE, assert_close, command, contents, python, voice, write_audio, write_spoken_folder

ALPHABETS = {
    "Hausa": Vocabulary((*SPECIALS, *"|abƙ")),
    "blank last": Vocabulary((*"abñ|", "[UNK]", "[PAD]"), blank=5),
    "Cyrillic": Vocabulary((*SPECIALS, *"|жыд", "дж")),
    "Chinese": Vocabulary((*SPECIALS, *"你好中文")),
    "phonemes": Vocabulary((*SPECIALS, "tʃ", "ŋ", "k"), spaced=True),
}


def talkative(folder, vocabulary=ALPHABETS["Hausa"], overrides=LARGE_STYLE):
    """Write a random model that gives each printed symbol a turn."""
    model, pretrained = ctc_model(*overrides, vocabulary=vocabulary)
    wave = torch.from_numpy(normalized(voice(40000)))[None]
    model.head.weight *= 10
    model.head.bias -= model(wave, torch.tensor([40000])).logits[0].mean(0)
    model.head.bias[sorted(vocabulary.silent - {vocabulary.blank})] = -100
    write_for_sharing(pretrained, locate(folder))
    return folder


def in_sherpa(folder, wave, graph="model.onnx"):
    recogniser = sherpa_onnx.OfflineRecognizer.from_omnilingual_asr_ctc(f"{folder}/{graph}", f"{folder}/tokens.txt")
    stream = recogniser.create_stream()
    stream.accept_waveform(16000, wave)
    recogniser.decode_stream(stream)
    return stream.result.text


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    """Tests must not change it."""
    folder = tmp_path_factory.mktemp("shipped")
    assert command("convert", talkative(folder / "model"), folder / "out", "--onnx", "--language", "ha") == 0
    return folder / "out"


@pytest.mark.parametrize("style", [*STYLES, "base", "data2vec2"])
def test_every_family_exports_for_any_length_and_batch(style):
    if style in STYLES:
        save(style)
    else:
        alibi = ["model.family=data2vec2", "model.alibi=true", "model.extractor_mode=layer_norm"]
        talkative("model", overrides=[] if style == "base" else [*alibi, "model.pos_conv_depth=2"])
    assert command("convert", "model", "out", "--onnx") == 0
    original, waves = speechpt.load("model", "cpu"), [voice(n, n) for n in (0, 9000, 9010, 9015, 47001)]
    for graph, tolerance in (("onnx/model.onnx", 1e-4), ("onnx", 0.2)):
        for found, expected in zip(speechpt.load(f"out/{graph}").logits(waves), original.logits(waves), strict=True):
            assert_close(found, expected, tolerance)
    session, rows = onnxruntime.InferenceSession("out/onnx/model.onnx"), np.stack([voice(9000), voice(9000, 1)])
    alone = [session.run(["logits"], {"input_values": row[None]})[0][0] for row in rows]
    assert_close(session.run(["logits"], {"input_values": rows})[0], np.stack(alone))


@pytest.mark.parametrize("alphabet", ALPHABETS)
def test_sherpa_onnx_gives_our_text(alphabet):
    assert command("convert", talkative("model", ALPHABETS[alphabet]), "out", "--onnx") == 0
    wave = voice(40000)
    expected = speechpt.load("model", "cpu").transcribe(wave)
    assert set(expected) >= ALPHABETS[alphabet].letters
    assert in_sherpa("out/onnx", wave).split() == expected.split()


def test_8_bit_weights_cannot_overflow_a_processor_without_vnni(shipped):
    graph = onnx.load(shipped / "onnx/model_quantized.onnx").graph
    used = {node.input[1] for node in graph.node if node.op_type == "MatMulInteger"}
    weights = [onnx.numpy_helper.to_array(x) for x in graph.initializer if x.name in used]
    assert len(weights) >= 6 and {node.domain for node in graph.node} == {""}
    assert all(2 * 255 * np.abs(x.astype(int)).max() < 2**15 for x in weights)  # it adds two products in 16 bits


def test_a_large_model_keeps_its_weights_beside_the_graph(shipped, monkeypatch):
    monkeypatch.setattr(onnx_files, "LARGEST_GRAPH", 1000)
    assert command("convert", shipped, "out", "--onnx") == 0
    assert {"model.onnx_data", "model_quantized.onnx_data"} < contents("out/onnx").keys()
    for_javascript = json.loads(Path("out/config.json").read_text())["transformers.js_config"]
    assert for_javascript == {"use_external_data_format": {"model.onnx": True, "model_quantized.onnx": True}}
    expected = speechpt.load(shipped, "cpu").transcribe(voice(20000))
    assert speechpt.load("out/onnx/model.onnx").transcribe(voice(20000)) == expected
    assert in_sherpa("out/onnx", voice(20000)).split() == expected.split()
    Path("out/onnx/model.onnx_data").unlink()
    with pytest.raises(UserError, match=r"model\.onnx_data"):
        speechpt.load("out/onnx/model.onnx")


def test_an_export_is_written_to_a_url_and_runs_from_there(shipped, tmp_path):
    url = f"memory://{tmp_path}/out"
    assert command("convert", shipped, url, "--onnx") == 0
    assert_close(*(speechpt.load(f"{x}/onnx").logits(voice(9000)) for x in (url, shipped)))


def test_a_wrong_export_is_not_kept(shipped, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(traceable.WholeRowAttention, "forward", lambda self, x, *_: x)
        assert command("convert", shipped, "wrong", "--onnx") == 2
    assert "logits differ" in capsys.readouterr().err and not Path("wrong").exists()
    monkeypatch.setattr(shipping, "MOST_ERROR", 1e-6)
    assert command("convert", shipped, "out", "--onnx") == 0
    assert "leaving out the 8-bit" in capsys.readouterr().err
    assert contents("out/onnx").keys() == {"model.onnx", "tokens.txt"}
    assert "quantized" not in Path("out/README.md").read_text()


def test_8_bits_are_left_out_if_they_lose_words(shipped, monkeypatch, capsys):
    model = speechpt.load(shipped, "cpu")
    for number in range(12):
        file = write_audio(Path(f"audio/{number}.wav"), 16000, number)
        file.with_suffix(".txt").write_text(model.transcribe(file))
    speechpt.manifest.run("audio", "data", split="valid", keep_doubtful=True)
    monkeypatch.setattr(shipping, "MOST_ERROR", np.inf)
    quantized = onnx_files._quantized

    def spoilt(folder):
        graph = quantized(folder)
        for x in graph.graph.initializer:
            if x.data_type == onnx.TensorProto.INT8 and len(x.dims) == 2:
                x.raw_data = x.raw_data[::-1]
        return graph

    monkeypatch.setattr(onnx_files, "_quantized", spoilt)
    assert command("convert", shipped, "out", "--onnx", "--data", "data") == 0
    said = capsys.readouterr().err
    assert "valid, onnx/model.onnx, greedy: WER 0.00" in said and re.search(r"8-bit export, since its WER is", said)
    assert speechpt.evaluate.run("out/onnx", "data")["wer"] == 0


@pytest.mark.parametrize("options", [["--json"], ["--format", "srt"], ["--format", "textgrid"], ["--hotwords", "hot"]])
def test_transcribe_gives_the_same_windows_times_and_formats(options, shipped, capsys):
    silence = np.zeros(60000, np.float32)
    soundfile.write("long.wav", np.concatenate([voice(500000), silence, voice(200000, 1)]), 16000)
    Path("hot").write_text("abba\n")
    results = []
    for model in (shipped, shipped / "onnx/model.onnx"):
        assert command("transcribe", model, "long.wav", *options) == 0
        results.append(re.sub(r'"confidence": [\d.]+|"0\.\d+"', "", capsys.readouterr().out))
    assert results[0] == results[1] and "ƙ" in results[0]


def test_the_export_alone_runs_without_torch(shipped):
    shutil.copytree(shipped / "onnx", "copied")
    write_spoken_folder("audio", 2)
    Path("audio/clip1.wav").write_bytes(b"damaged")
    Path("audio/clip0.txt").write_text(speechpt.load("copied").transcribe("audio/clip0.wav"))
    code = """
import sys, speechpt
from speechpt.__main__ import main
assert main(["transcribe", "copied", "audio", "--dest", "drafts"]) == 2
assert speechpt.align.run("copied", "audio/clip0.wav")[0]["score"] > 0.5
print(speechpt.load("copied").transcribe("audio/clip0.wav"))
assert "torch" not in sys.modules
sys.modules["torch"] = None
assert main(["convert", "copied", "again"]) == 2
"""
    result = python("-c", code)
    assert result.returncode == 0 and "needs torch, which is not installed" in result.stderr, result.stderr
    texts = (result.stdout.splitlines()[-1], *(Path(x, "clip0.txt").read_text().strip() for x in ("drafts", "audio")))
    assert len(set(texts)) == 1


def test_what_an_export_cannot_do_is_named(shipped, capsys):
    export, audio = shipped / "onnx", write_audio(Path("a.wav"), 8000)
    graph = onnx.load(export / "model.onnx")
    del graph.metadata_props[:]
    onnx.save(graph, "foreign.onnx")
    Path("pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    for words, message in [
        (("extract", export, audio, "--dest", "features"), "only scores symbols"),
        (("convert", export, "again"), "can only recognise"),
        (("transcribe", export, audio, "--precision", "bf16"), "precision is fixed"),
        (("transcribe", export, audio, "--language", "swh"), "no adapter for swh"),
        (("transcribe", "foreign.onnx", audio), "another program's"),
        (("transcribe", "pointer.onnx", audio), "git lfs pull"),
    ]:
        assert command(*words) == 2 and message in capsys.readouterr().err
    with pytest.raises(UserError, match="runs on the CPU"):
        speechpt.load(export, "cuda")


def test_the_card_is_the_hubs_and_its_code_runs(shipped, monkeypatch, capsys):
    shutil.copytree(shipped, "copy")
    monkeypatch.chdir("copy")
    text = Path("README.md").read_text()
    assert (ModelCard(text).data.language, yaml.safe_load(text.split("---")[1])["license"]) == (["ha"], "unknown")
    write_audio(Path("recording.wav"), 30000)
    expected = speechpt.load(".", "cpu").transcribe("recording.wav")
    shutil.copy("onnx/model.onnx", "onnx/model_quantized.onnx")  # a random model's text does not survive rounding
    printed = []
    for code in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(code, {})
        printed.append(capsys.readouterr().out.split())
    assert printed == [expected.split()] * 3
