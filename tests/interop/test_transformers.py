import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import speechpt
from speechpt import UserError, convert
from speechpt.checkpoint.open import open_pretrained
from speechpt.config.load import load_config
from speechpt.interop.pretrained import MASK_EMBEDDING, QUANTIZER
from speechpt.text.vocabulary import Vocabulary
from tests.inference.support import LETTERS, ctc_folder
from tests.support import LARGE_STYLE, assert_close, model_for, read_tensors, voice

SMALL = {
    "conv_dim": [16] * 7,
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 20,
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
    "vocab_size": 7,
}
LARGE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}


def save(kind="ForCTC", shard_size="1GB", **settings):
    torch.manual_seed(0)
    model = getattr(transformers, f"Wav2Vec2{kind}")(transformers.Wav2Vec2Config(**SMALL | settings))
    for parameter in model.eval().requires_grad_(False).parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained("model", max_shard_size=shard_size)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained("model")
    return model


def edit(name, **changes):
    file = Path("model", name)
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ForCTC", {"shard_size": "10KB", "mask_time_prob": 0.0}),
        ("ForPreTraining", LARGE),
        ("Model", {"hidden_size": 16, "hidden_act": "gelu_new"}),  # a real projection at equal widths
        ("ForSequenceClassification", {"do_stable_layer_norm": True}),
    ],
)
def test_every_layer_gives_transformers_output(kind, options):
    encoder, wave = save(kind, **options).base_model, voice(9000) / 10
    inputs = transformers.Wav2Vec2FeatureExtractor()(wave, sampling_rate=16000, return_tensors="pt").input_values
    seen = []
    encoder.encoder.layers[0].register_forward_pre_hook(lambda _, x: seen.append(x[0]))
    for layer in encoder.encoder.layers:
        layer.register_forward_hook(lambda _, __, x: seen.append(x[0] if isinstance(x, tuple) else x))
    final, ours = encoder(inputs).last_hidden_state, speechpt.load("model", "cpu")
    for layer, expected in [*enumerate(seen), (None, final)]:
        assert_close(ours.features(wave, layer=layer), expected[0])
    if kind != "ForCTC":
        assert convert.main(["model", "again"]) == 0
        assert np.array_equal(speechpt.load("again", "cpu").features(wave), ours.features(wave))


@pytest.mark.parametrize("sharded", [False, True])
def test_pickled_weights_with_the_old_weight_norm(sharded):
    tensors = save().state_dict()
    expected = read_tensors(open_pretrained("model"))
    Path("model/model.safetensors").unlink()
    assert any("original0" in name for name in tensors)
    for new, old in (("original0", "weight_g"), ("original1", "weight_v")):
        tensors = {name.replace(f"parametrizations.weight.{new}", old): x for name, x in tensors.items()}
    files = {name: f"part{index % 2}.bin" if sharded else "pytorch_model.bin" for index, name in enumerate(tensors)}
    for file in set(files.values()):
        torch.save({name: x for name, x in tensors.items() if files[name] == file}, f"model/{file}")
    if sharded:
        Path("model/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    torch.testing.assert_close(read_tensors(open_pretrained("model")), expected, rtol=0, atol=0)


def test_the_blank_is_the_pad_token_and_added_tokens_count():
    save(pad_token_id=4)
    Path("vocab.json").write_text(json.dumps({"a": 0, "b": 1, "|": 2, "[UNK]": 3, "[PAD]": 4}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer("vocab.json", unk_token="[UNK]", pad_token="[PAD]")
    tokenizer.save_pretrained("model")
    assert open_pretrained("model").vocabulary == Vocabulary(tuple(tokenizer.convert_ids_to_tokens(range(7))), 4)


def test_nothing_is_left_random_unasked():
    save(mask_time_prob=0.0)
    pretrained = open_pretrained("model")
    model = model_for(load_config("tiny", origin=pretrained.config))
    with pytest.raises(UserError, match="no quantizer"):
        pretrained.load_weights(model)
    with pytest.raises(UserError, match="no mask embedding"):
        pretrained.load_weights(model, fresh=QUANTIZER)
    pretrained.load_weights(model, fresh=QUANTIZER + MASK_EMBEDDING)
    assert model.encoder.projection.weight.equal(pretrained.tensors["encoder.projection.weight"].read())


def test_our_identity_projection_is_dropped_until_it_has_been_trained():
    ctc_folder("model", "model.encoder_embed_dim=16")
    assert not open_pretrained("model").config.model.has_projection
    tensors = {name: tensor + 0.01 for name, tensor in load_file("model/model.safetensors").items()}
    save_file(tensors, "model/model.safetensors")
    assert open_pretrained("model").config.model.has_projection


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "wav2vec2-conformer"}, "Conformer"),
        ({"model_type": "wav2vec2-bert", "position_embeddings_type": "rotary"}, "another kind of positions"),
        ({"add_adapter": True}, "an adapter after"),
        ({"hidden_act": "mish"}, "mish"),
        ({"num_hidden_layers": 2}, "lacks wav2vec2.encoder.layers.1"),
        ({"conv_kernel": [10]}, "one length"),
        ({"pad_token_id": None}, "pad_token_id"),
    ],
)
def test_what_cannot_be_loaded_whole_is_refused_by_name(changes, message):
    ctc_folder("model")
    edit("config.json", **changes)
    with pytest.raises(UserError, match=message):
        open_pretrained("model")


@pytest.mark.parametrize(
    ("style", "vocabulary"), [([], LETTERS), (LARGE_STYLE, Vocabulary((*"ab|c", "[UNK]", "[PAD]"), blank=5))]
)
def test_the_speech_recognition_pipeline_gives_our_text(style, vocabulary):
    ctc_folder("model", *style, vocabulary=vocabulary)
    assert open_pretrained("model").vocabulary == vocabulary
    pipeline = transformers.pipeline("automatic-speech-recognition", "model", device="cpu")
    assert len(pipeline.tokenizer) == len(vocabulary)
    waves = [voice(30000, seed) for seed in range(3)]
    ours = speechpt.load("model", "cpu").transcribe(waves)
    assert ours == [re.sub(r"</?s>|<unk>|\[UNK\]", "", pipeline(wave)["text"]).strip() for wave in waves]
    assert set("abc ") <= set("".join(ours).lower())


def test_converting_keeps_a_models_own_settings():
    own = {"mask_time_prob": 0.075, "layerdrop": 0.2, "hidden_dropout": 0.03, "ctc_loss_reduction": "mean"}
    save("ForPreTraining", **own)
    assert convert.main(["model", "again"]) == 0
    before, after = (transformers.Wav2Vec2Config.from_pretrained(x).to_dict() for x in ("model", "again"))
    assert {key: after[key] for key in before if key != "dtype"} == {
        key: x for key, x in before.items() if key != "dtype"
    }
    assert own.items() <= after.items()
