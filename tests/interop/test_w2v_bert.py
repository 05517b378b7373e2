"""What only w2v-BERT has. `test_families.py` holds its logits and gradients to transformers'."""

import json
from pathlib import Path

import numpy as np
import pysubs2
import pytest
import soundfile
import torch
import transformers

import speechpt
from speechpt import finetune
from speechpt.backend import cpu, cuda
from speechpt.checkpoint.open import open_pretrained
from speechpt.config.load import changed
from speechpt.config.recipe import recipe_for
from speechpt.kernels.conformer import ShiftedDepthwise, ShiftedDistanceKeys, SplitProduct
from speechpt.model.conformer import CausalDepthwise, Conformer
from speechpt.model.log_mel import LogMel
from speechpt.model.noise import Noise
from speechpt.model.relative_attention import DistanceKeys
from tests.inference.support import ctc_folder
from tests.inference.tones import VOCABULARY, hear_tones, record, sentences
from tests.interop.test_families import log_mel, save
from tests.interop.test_onnx import in_sherpa
from tests.kernels.support import assert_same_function, shaken
from tests.support import CPU, assert_close, command, finetuning, needs_xla, read_log, tiny, voice

TPU = {DistanceKeys: ShiftedDistanceKeys, CausalDepthwise: ShiftedDepthwise}


@pytest.mark.parametrize("samples", [720, 12000, 12160])
def test_features_are_transformers_whatever_the_padding(samples):
    wave = voice(samples)
    wave[3000:5000] = 0
    padded = torch.from_numpy(np.stack([np.pad(wave, (0, 999), constant_values=3), np.zeros(samples + 999, "f")]))
    features, expected = LogMel()(padded, torch.tensor([samples, 0])), log_mel(wave)
    assert len(expected) == LogMel().geometry.frames(samples) and not features[1].any()
    assert_close(features[0, : len(expected)], expected)


def test_the_split_product_survives_rounding_to_bf16(monkeypatch):
    generator = torch.Generator().manual_seed(0)
    x, matrix = (torch.randn(shape, generator=generator) for shape in ((5, 400), (400, 9)))
    expected = x.double() @ matrix.double()
    monkeypatch.setattr(torch.Tensor, "__matmul__", lambda a, b: a.bfloat16().double().matmul(b.bfloat16().double()))
    assert_close(SplitProduct()(x, matrix), expected, 1e-6)


@pytest.mark.parametrize("frames", [1, 4, 30])
@pytest.mark.parametrize("device", ["cpu", "gpu", "tpu"])
def test_each_devices_kernels_give_the_plain_blocks_with_their_dropout(device, frames):
    torch.manual_seed(0)
    settings = {"model.family": "w2v_bert", "model.relative_left": 6, "model.relative_right": 2}
    settings |= {"model.attention_dropout": 0.0 if device == "gpu" else 0.2, "model.activation_dropout": 0.1}
    config = changed(tiny(), settings).model
    x = torch.randn(3, frames, config.encoder_embed_dim, requires_grad=True)
    real = torch.arange(frames) < torch.tensor([frames, 0, (frames + 1) // 2])[:, None]
    noise = Noise(torch.tensor([1, 2, 3], dtype=torch.int32))
    kernels = {"cpu": cpu.KERNELS, "gpu": cuda.KERNELS, "tpu": TPU}[device]
    assert_same_function(shaken(Conformer(config)), kernels, lambda model: model(x, real, None, noise)[0][real], x)


def test_an_added_adapter_trains_and_gives_one_text_everywhere(labelled, capsys):
    save("w2v_bert").wav2vec2_bert.save_pretrained("model")
    more = ["model.output_adapter=true", "model.apply_mask=true", "optimization.lr=1e-4"]
    assert finetune.main(finetuning(labelled, "model", "run", *CPU, *more)) == 0
    assert command("convert", "run/checkpoint_4", "out", "--onnx") == 0
    wave, ours = voice(560 + 640 * 60), speechpt.load("out", "cpu")
    processor, theirs = (x.from_pretrained("out") for x in (transformers.AutoProcessor, transformers.AutoModelForCTC))
    logits = theirs(**processor(wave, sampling_rate=16000, return_tensors="pt")).logits
    assert type(theirs) is transformers.Wav2Vec2BertForCTC and theirs.config.layerdrop == 0
    assert_close(ours.logits(wave), logits[0])
    assert (len(logits[0]), len(ours.features(wave))) == (61, 121)
    texts = processor.batch_decode(logits.argmax(-1))[0], in_sherpa("out/onnx", wave)
    for special in ("<s>", "</s>", "<unk>"):
        texts = [text.replace(special, "") for text in texts]
    assert texts[0].split() == texts[1].split() == ours.transcribe(wave).split() != []


def test_words_have_their_times_at_40_ms(capsys):
    save("w2v_bert_adapter")
    soundfile.write("a.wav", np.concatenate([voice(400000), np.zeros(160000), voice(400001, 1)]), 16000)
    assert command("transcribe", "model", "a.wav", "--json") == 0
    words = json.loads(capsys.readouterr().out)["words"]
    assert 59 < words[-1]["end"] <= 60.04 and not [x for x in words if 25.6 < x["start"] < 34.4]
    assert len(speechpt.load("model", "cpu").logits("a.wav")) == (960001 - 560) // 640 + 1


def test_alignments_and_subtitles_have_their_times_at_40_ms(monkeypatch, capsys):
    hear_tones(monkeypatch)
    ctc_folder("model", vocabulary=VOCABULARY, family="w2v_bert", output_adapter=True)
    spans = record("a.wav", lines := sentences(12), slower=2)
    Path("a.txt").write_text("\n".join(lines))
    found = speechpt.align.run("model", "a.wav", device="cpu")
    assert spans[-1][1] > 50
    np.testing.assert_allclose([(x["start"], x["end"]) for x in found], spans, atol=0.1)
    for name in ("align", "transcribe"):
        assert command(name, "model", "a.wav", "--format", "srt") == 0
        starts = [cue.start / 1000 for cue in pysubs2.SSAFile.from_string(capsys.readouterr().out)]
        np.testing.assert_allclose(starts, [start for start, _ in spans], atol=0.1)


def test_it_has_its_own_recipe():
    save("w2v_bert")
    recipe = recipe_for(open_pretrained("model").config, 5, knows_letters=False)
    assert (recipe.lr, recipe.masks, recipe.model) == (5e-5, False, "w2v-BERT")


@needs_xla
def test_xla_compiles_it_at_the_start_and_has_the_cpus_losses(labelled):
    save("w2v_bert_adapter")
    more = ["model.checkpoint_activations=true", "common.log_interval=1", "task.num_batch_buckets=1"]
    for run, device in (("cpu", CPU), ("xla", ["--tpu"])):
        command = finetuning(labelled, "model", run, *device, *more, "model.freeze_finetune_updates=0", updates=3)
        assert finetune.main(command) == 0
    ours, expected = read_log("xla", "train"), read_log("cpu", "train")
    assert_close([x["loss"] for x in ours], [x["loss"] for x in expected], 1e-3)
    assert len({(x["compiles"], x["fallbacks"]) for x in ours}) == 1
