"""Each family against transformers' own class, on small random models."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file

import speechpt
from speechpt import UserError, convert, finetune, pretrain
from speechpt.audio.reading import normalized
from speechpt.backend.choose import open_backend
from speechpt.checkpoint.open import open_pretrained
from speechpt.config.load import changed
from speechpt.interop.families import HUBERT, OMNILINGUAL, family_of
from speechpt.interop.pretrained import MASK_EMBEDDING
from speechpt.interop.tokenizers import omnilingual_files
from speechpt.tasks.ctc import CtcModel
from speechpt.text.vocabulary import SPECIALS, Vocabulary
from tests.interop.test_transformers import LARGE, SMALL, edit
from tests.support import (
    CPU,
    DEVICES,
    LARGE_STYLE,
    arguments,
    assert_all_close,
    assert_close,
    finetuning,
    model_for,
    read_log,
    read_tensors,
    tiny,
    tuned,
    voice,
)

SIZES = SMALL | {"vocab_size": 8, "mask_time_prob": 0.0}
NEAR = {"num_buckets": 16, "max_bucket_distance": 20}
CONFORMER = {"left_max_position_embeddings": 24, "right_max_position_embeddings": 3, "conv_depthwise_kernel_size": 5}
STYLES = {
    "hubert": ("Hubert", {}),
    "hubert_large": ("Hubert", LARGE),
    "wavlm": ("WavLM", NEAR),
    "wavlm_large": ("WavLM", LARGE | NEAR),
    "data2vec": ("Data2VecAudio", {"num_conv_pos_embeddings": 3, "conv_pos_kernel_size": 5}),
    "mms": ("Wav2Vec2", LARGE | {"adapter_attn_dim": 4}),
    "omnilingual": ("OmniASR", {}),
    "w2v_bert": ("Wav2Vec2Bert", CONFORMER),
    "w2v_bert_adapter": ("Wav2Vec2Bert", CONFORMER | {"add_adapter": True}),
}
IDS = {symbol: index for index, symbol in enumerate([*SPECIALS, *"|ABC"])}


def write_json(name, content):
    Path("model", name).write_text(json.dumps(content))


def save(style, **more):
    """Write a random CTC model of transformers' to `model`, with its tokenizer."""
    name, settings = STYLES[style]
    settings = SIZES | settings | more
    if not hasattr(transformers, f"{name}ForCTC"):
        pytest.skip(f"this transformers has no {name}")
    torch.manual_seed(0)
    if style == "omnilingual":
        config = transformers.OmniASRCTCConfig(vocab_size=settings.pop("vocab_size"), audio_config=settings)
    else:
        config = getattr(transformers, f"{name}Config")(**settings)
    model = getattr(transformers, f"{name}ForCTC")(config).eval()
    with torch.no_grad():
        for key, parameter in model.named_parameters():  # large enough for every part to matter
            parameter += (1 if "rel_attn" in key or "head.weight" in key else 0.1) * torch.randn_like(parameter)
        head = model.ctc_head if style == "omnilingual" else model.lm_head
        head.bias -= logits_of(model, torch.from_numpy(normalized(voice(30000)))).mean(0)  # every symbol gets a turn
    model.save_pretrained("model")
    extractor = "SeamlessM4T" if name == "Wav2Vec2Bert" else "Wav2Vec2"
    getattr(transformers, f"{extractor}FeatureExtractor")().save_pretrained("model")
    if style == "omnilingual":
        for file, content in omnilingual_files(Vocabulary(("<s>", "<pad>", "</s>", "<unk>", *"|ABC"))).items():
            write_json(file, content)
    else:
        write_json("vocab.json", IDS)
    return model


def log_mel(wave):
    """transformers' features, without the row that it pads an odd number of windows with."""
    inputs = transformers.SeamlessM4TFeatureExtractor()(np.asarray(wave), sampling_rate=16000, return_tensors="pt")
    return inputs.input_features[inputs.attention_mask.bool()]


def logits_of(model, wave):
    if model.config.model_type == "wav2vec2-bert":
        return model(log_mel(wave)[None]).logits[0]
    return model(wave[None, None] if model.config.model_type == "omniasr_ctc" else wave[None]).logits[0]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("style", STYLES)
def test_a_padded_batch_has_the_logits_loss_and_gradients_of_transformers_clips_alone(style, device):
    theirs, opened = save(style), open_pretrained("model")
    waves = [torch.from_numpy(voice(samples, samples)) for samples in (12000, 7000)]
    ids = torch.tensor([[5, 6, 6, 4], [7, 5, 0, 0]])
    expected = [logits_of(theirs, wave) for wave in waves]
    their_loss = sum(
        F.ctc_loss(logits.log_softmax(-1), row[:size], [len(logits)], [size], reduction="sum")
        for logits, row, size in zip(expected, ids, (4, 2), strict=True)
    )
    their_loss.backward()

    backend = open_backend(device)
    ours = tuned(CtcModel(changed(opened.config, {"model.feature_grad_mult": 1.0}).model, 8), backend)
    opened.load_weights(ours, MASK_EMBEDDING)
    ours.to(backend.device)
    padded = torch.nn.utils.rnn.pad_sequence(waves, batch_first=True, padding_value=3.0)
    inputs = padded, torch.tensor([12000, 7000]).int(), ids.int(), torch.tensor([4, 2]).int()
    waveform, lengths, targets, sizes = (x.to(backend.device) for x in inputs)
    logits, real = ours(waveform, lengths)
    loss = ours.criterion(logits.log_softmax(-1), real.sum(1).int(), targets, sizes, 0).sum()
    loss.backward()
    backend.launch()

    for row, alone in enumerate(expected):
        assert_close(logits.cpu()[row][real.cpu()[row]], alone)
    assert_close(loss, their_loss)
    family = family_of(opened.config.model)
    gradients = {}
    for name, parameter in theirs.named_parameters():
        for new, old in (("original0", "weight_g"), ("original1", "weight_v")):
            name = name.replace(f"parametrizations.weight.{new}", old)
        gradients[family.rename(name, "transformers", "ours")] = parameter.grad
    assert_all_close({name: ours.get_parameter(name).grad for name in gradients}, gradients)


@pytest.mark.parametrize("style", STYLES)
def test_transformers_opens_a_fine_tuned_model_and_gives_our_text(style, labelled):
    kind = type(save(style))
    assert finetune.main(finetuning(labelled, "model", "run", *CPU, "optimization.lr=1e-5", updates=3)) == 0
    assert convert.main(["run/checkpoint_3", "shared"]) == 0
    wave = voice(30000)
    for folder in ("run/checkpoint_3", "shared"):
        theirs, info = transformers.AutoModelForCTC.from_pretrained(folder, output_loading_info=True)
        assert type(theirs) is kind and not info["missing_keys"]
        logits, ours = logits_of(theirs, torch.from_numpy(normalized(wave))), speechpt.load(folder, "cpu")
        assert_close(ours.logits(wave), logits)
        path = logits.argmax(-1).unique_consecutive().tolist()
        symbols = transformers.AutoTokenizer.from_pretrained(folder).convert_ids_to_tokens(path)
        text = "".join(symbol for symbol in symbols if symbol not in SPECIALS).replace("|", " ")
        assert text.split() and ours.transcribe(wave).split() == text.split()


@pytest.mark.parametrize("style", ["hubert", "wavlm", "data2vec", "w2v_bert", "mms"])
def test_a_recipe_that_needs_a_quantizer_names_the_one_that_does_not(style, manifests, capsys):
    save(style)
    assert pretrain.main(arguments(manifests, "run", *CPU, "checkpoint.finetune_from_model=model")) == 2
    assert "--config continue" in capsys.readouterr().err


def test_adapters_train_alone_and_transformers_loads_their_file(labelled):
    base, wave = save("mms"), voice(20000)
    options = ["model.adapters_only=true", "model.language=xyz", "model.reset_head=true"]
    assert finetune.main(finetuning(labelled, "model", "run", *CPU, *options)) == 0
    before, after = load_file("model/model.safetensors"), load_file("run/checkpoint_4/model.safetensors")
    moved = {name for name in before.keys() & after.keys() if not before[name].equal(after[name])}
    adapter = Path("run/checkpoint_4/adapter.xyz.safetensors")
    assert moved == load_file(adapter).keys() == base._get_adapters().keys()

    Path("model", adapter.name).write_bytes(adapter.read_bytes())
    write_json("vocab.json", {"eng": IDS, "xyz": open_pretrained("run/checkpoint_4").vocabulary.ids})
    write_json("tokenizer_config.json", {"target_lang": "eng"})
    theirs = transformers.Wav2Vec2ForCTC.from_pretrained("model", target_lang="xyz")
    expected = theirs(torch.from_numpy(normalized(wave))[None]).logits[0]
    assert_close(speechpt.load("run/checkpoint_4", "cpu").logits(wave), expected)
    inputs = transformers.Wav2Vec2FeatureExtractor()(wave, sampling_rate=16000, return_tensors="pt")
    assert_close(speechpt.load("model", "cpu", language="xyz").logits(wave), theirs(**inputs).logits[0])
    with pytest.raises(UserError, match="abc"):
        speechpt.load("model", "cpu", language="abc")


def test_huberts_fairseq_file_opens_without_its_cluster_head():
    save("hubert")
    opened = open_pretrained("model")
    tensors = {name: x for name, x in read_tensors(opened).items() if name.startswith("encoder.")}
    state = {HUBERT.rename(name, "ours", "fairseq"): x for name, x in tensors.items()}
    state |= dict.fromkeys(("label_embs_concat", "final_proj.weight"), torch.zeros(3, 3))
    settings = opened.config.model.architecture() | {
        "_name": "hubert",
        "conv_feature_layers": str(list(map(tuple, opened.config.model.conv_layers))),
    }
    torch.save({"cfg": {"model": settings, "task": {"normalize": True}}, "model": state}, "hubert.pt")
    wave = voice(9000)
    assert_close(speechpt.load("hubert.pt", "cpu").features(wave), speechpt.load("model", "cpu").features(wave))


def test_a_pretrained_file_of_fairseq2s_keeps_its_quantizer_and_is_pretrained_further(manifests):
    config = tiny(*LARGE_STYLE, "model.family=omnilingual", "model.encoder_attention_heads=16")
    tensors = model_for(config).state_dict()
    state = {OMNILINGUAL.rename(name, "ours", "fairseq"): x for name, x in tensors.items()}
    weight = state.pop(name := "encoder_frontend.pos_encoder.conv.weight")
    state |= {f"{name}_v": 3 * weight, f"{name}_g": weight.norm(dim=(0, 1), keepdim=True)}
    torch.save({"model": state | {"quantizer.num_updates": torch.zeros(())}, "fs2": True}, "omni.pt")
    torch.testing.assert_close(read_tensors(open_pretrained("omni.pt")), dict(tensors))
    assert pretrain.main(arguments(manifests, "run", *CPU, "checkpoint.finetune_from_model=omni.pt", updates=1)) == 0
    assert [line["num_updates"] for line in read_log("run", "valid")] == [0, 1]
    assert "quantizer.codebook" in open_pretrained("run").tensors


def heard(symbols, path, **tokenizer):
    """The text of a path of ids, for a model with these symbols."""
    from speechpt.text.decoding import text_of, words_of_path

    write_json("vocab.json", {symbol: index for index, symbol in enumerate(symbols)})
    write_json("tokenizer_config.json", tokenizer)
    return text_of(words_of_path(path, open_pretrained("model").vocabulary))


def test_the_blank_and_the_symbols_are_read_right():
    save("hubert")
    assert heard([*SPECIALS, "河", "很", "宽", "ok"], [4, 1, 5, 3, 7, 6]) == "河很ok宽"
    assert heard([*SPECIALS, "s", "h", "sh", "a"], [4, 5, 6], tokenizer_class="Wav2Vec2PhonemeCTCTokenizer") == "s h sh"
    edit("config.json", pad_token_id=1)
    assert heard(["<s>", "<pad>", "</s>", "<unk>", *"|abc"], [5, 0, 5, 4, 6]) == "aa b"
    assert open_pretrained("model").vocabulary.blank == 0


def test_a_head_without_a_word_end_is_fine_tuned(labelled, tmp_path):
    save("hubert")
    write_json("vocab.json", {symbol: index for index, symbol in enumerate([*SPECIALS, *"河很宽船"])})
    Path("train.tsv").write_text((labelled / "train.tsv").read_text())
    Path("train.wrd").write_text("河很宽\n" * 14, "utf-8")
    assert finetune.main(finetuning(tmp_path, "model", "run", *CPU, "dataset.disable_validation=true")) == 0
    assert np.isfinite(read_log("run")[-1]["loss"]) and "|" not in open_pretrained("run").vocabulary.ids


def test_the_card_has_what_the_run_knows_and_no_path(labelled, tmp_path):
    save("hubert")
    assert finetune.main(finetuning(labelled, tmp_path / "model", "run", *CPU)) == convert.main(["run", "shared"]) == 0
    card = Path("shared/README.md").read_text()
    assert "wer " in card and "hours" in card.lower() and str(tmp_path.parent) not in card
