import shutil
from argparse import Namespace
from dataclasses import asdict
from enum import Enum

import numpy as np
import pytest
import torch
import transformers
from omegaconf import OmegaConf

import speechpt
from speechpt import UserError, convert
from speechpt.checkpoint.open import open_pretrained
from speechpt.interop.families import WAV2VEC2
from speechpt.tasks import check_heads
from tests.support import LARGE_STYLE, model_for, read_tensors, tiny

Choices = Enum("Choices", {"layer_norm": "layer_norm"}, module=__name__)
GOLDEN = {
    "pretrain_base": "base",
    "pretrain_large": "large",
    "pretrain_argparse": "argparse",
    "pretrain_v0_10": "v0_10",
    "ctc_base": "ctc",
    "ctc_v0_10": "v0_10",
}


@pytest.mark.parametrize("name", GOLDEN)
@torch.no_grad()
def test_every_generation_gives_fairseqs_output_here_and_in_transformers(name, reference_data):
    file = reference_data / "fairseq" / "checkpoints" / f"{name}.pt"
    golden = np.load(reference_data / "fairseq" / "golden" / f"{GOLDEN[name]}.npz")
    waveform, has_head = torch.from_numpy(golden["waveform"]), name.startswith("ctc")
    lengths = torch.full((len(waveform),), waveform.shape[1])
    assert open_pretrained(file).config.task.normalize == (name == "pretrain_large")
    assert convert.main([str(file), "converted"]) == 0
    opener = transformers.Wav2Vec2ForCTC if has_head else transformers.Wav2Vec2ForPreTraining
    theirs, info = opener.from_pretrained("converted", output_loading_info=True)
    assert not any(info.values()), info

    ours = [speechpt.load(source, "cpu").module(waveform, lengths) for source in (file, "converted")]
    outputs = [x.logits[x.real] if has_head else x.context[x.real] for x in ours]
    outputs.append((theirs(waveform).logits if has_head else theirs.wav2vec2(waveform).last_hidden_state).flatten(0, 1))
    for output in outputs:
        np.testing.assert_allclose(output, np.concatenate(golden["logits" if has_head else "eval_output"]), 0, 1e-4)


def test_a_ctc_file_has_its_dictionary_or_takes_the_one_beside_it_or_asks(reference_data, tmp_path):
    folder = reference_data / "fairseq" / "checkpoints"
    own, without = (shutil.copy(folder / f"{name}.pt", tmp_path) for name in ("ctc_base", "ctc_v0_10"))
    vocabulary = open_pretrained(own).vocabulary
    assert list(vocabulary.symbols[2:]) == np.load(folder.parent / "golden" / "ctc.npz")["symbols"][2:].tolist()
    assert open_pretrained(folder / "ctc_v0_10.pt").vocabulary == vocabulary
    with pytest.raises(UserError, match=r"Put pretrain_v0_10\.pt beside it"):
        open_pretrained(without)
    shutil.copy(folder / "pretrain_v0_10.pt", tmp_path)
    with pytest.raises(UserError, match=r"Put the dict\.ltr\.txt"):
        open_pretrained(without).require_vocabulary()
    (tmp_path / "dict.ltr.txt").write_text("A 1\n")
    with pytest.raises(UserError, match="gives 5 symbols"):
        open_pretrained(without)


def save(form=lambda cfg: {"cfg": cfg}, change=lambda tensors: tensors, **settings):
    config = tiny(*LARGE_STYLE, "model.encoder_embed_dim=16")  # so with no post_extract_proj
    tensors = model_for(config).state_dict()
    cfg = {"model": asdict(config.model) | settings, "task": {"normalize": True}}
    named = {WAV2VEC2.rename(name, "ours", "fairseq"): tensor for name, tensor in tensors.items()}
    torch.save(form(cfg) | {"model": change(named)}, "model.pt", _use_new_zipfile_serialization=False)
    return config, tensors


FORMS = {
    "omegaconf": lambda cfg: {"cfg": OmegaConf.create(cfg)},
    "namespaces": lambda cfg: {"cfg": {name: Namespace(**section) for name, section in cfg.items()}},
    "argparse": lambda cfg: {"args": Namespace(**cfg["model"], task="speech_pretraining", normalize=True)},
}


@pytest.mark.parametrize("form", FORMS)
def test_settings_are_found_in_every_container(form, monkeypatch):
    monkeypatch.setattr(Choices, "__module__", "enum")  # where pickle can find it
    monkeypatch.setattr("enum.Choices", Choices, raising=False)
    config, tensors = save(FORMS[form], extractor_mode=Choices.layer_norm)
    opened = open_pretrained("model.pt")
    assert opened.config.model.architecture() == config.model.architecture() and opened.config.task.normalize
    assert opened.config.model.dropout_input != config.model.dropout_input
    torch.testing.assert_close(read_tensors(opened), dict(tensors), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer_type": "conformer"}, "Conformer"),
        ({"_name": "wav2vec2_seq2seq"}, "wav2vec2_seq2seq"),
        ({"conv_feature_layers": "open('written', 'w')"}, "conv_feature_layers"),
        ({"encoder_ffn_embed_dim": 8}, "fc1.weight in the shape"),
        ({"change": lambda x: x | {"encoder.adapter.W_a": torch.zeros(1)}}, "encoder.adapter.W_a"),
        ({"change": lambda x: {k: v for k, v in x.items() if k != "project_q.bias"}}, "lacks project_codes.bias"),
        ({"form": lambda cfg: {}}, "not a checkpoint of fairseq's"),
    ],
)
def test_what_cannot_be_loaded_whole_is_refused_by_name(options, message):
    save(**options)
    with pytest.raises(UserError, match=message):
        check_heads(open_pretrained("model.pt"))
