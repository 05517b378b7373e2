"""transformers' model folders, with safetensors or pickled weights, whole or in shards."""

import json
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, load_file
from torch import Tensor

from speechpt.interop.families import OTHER_HEADS, transformers_name, usual_transformers_names
from speechpt.interop.safe_pickle import open_torch_file
from speechpt.interop.pretrained import (
    HEAD,
    Pretrained,
    dictionary_in,
    foreign_config,
    lacking_architecture,
    our_tensors,
)
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.util.console import say
from speechpt.text.vocabulary import WORD_END, Vocabulary, from_tokens, is_special
from speechpt.errors import UserError
from speechpt.util.text_files import read_text
from speechpt.model.layers import NORM_EPS
from speechpt.util.paths import Place

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # in order of preference
THEIR_NORMALIZE_EPS = 1e-7

# Our key: theirs, and the default of theirs.
_KEYS: dict[str, tuple[str, Any]] = {
    "extractor_mode": ("feat_extract_norm", "group"),
    "conv_bias": ("conv_bias", False),
    "encoder_layers": ("num_hidden_layers", 12),
    "encoder_embed_dim": ("hidden_size", 768),
    "encoder_ffn_embed_dim": ("intermediate_size", 3072),
    "encoder_attention_heads": ("num_attention_heads", 12),
    "activation_fn": ("hidden_act", "gelu"),
    "layer_norm_first": ("do_stable_layer_norm", False),
    "conv_pos": ("num_conv_pos_embeddings", 128),
    "conv_pos_groups": ("num_conv_pos_embedding_groups", 16),
    "final_dim": ("proj_codevector_dim", 256),
    "latent_dim": ("codevector_dim", 256),
    "latent_vars": ("num_codevectors_per_group", 320),
    "latent_groups": ("num_codevector_groups", 2),
}
_CONVOLUTIONS = {"conv_dim": [512] * 7, "conv_kernel": [10, 3, 3, 3, 3, 2, 2], "conv_stride": [5, 2, 2, 2, 2, 2, 2]}
_VALUES = {
    "group": "default",
    "layer": "layer_norm",
    "gelu_python": "gelu",
    "gelu_new": "gelu_accurate",
    "gelu_pytorch_tanh": "gelu_accurate",
}
# Key: the value that means what we compute, and what any other asks for.
_FIXED = {
    "model_type": ("wav2vec2", "another architecture"),
    "adapter_attn_dim": (None, "MMS adapters"),
    "add_adapter": (False, "an adapter after the transformer"),
    "feat_extract_activation": ("gelu", "another activation in its convolutions"),
    "layer_norm_eps": (NORM_EPS, "another epsilon in its norms"),
}


def read_transformers(folder: Place, source: str) -> Pretrained:
    settings = read_settings(folder, source)
    architecture = _architecture(source, settings)
    stored = _read_weights(folder, source)
    architecture["always_project"] = _keep_or_drop_projection(stored, settings)
    normalize, eps = _normalisation(folder, source, usual=architecture["extractor_mode"] == "layer_norm")
    config = foreign_config(source, architecture, normalize)
    tensors = our_tensors(source, stored, config.model, transformers_name)
    pretrained = Pretrained(source, config, tensors, normalize_eps=eps)
    if pretrained.has(HEAD):
        symbols = len(tensors["head.bias"])
        pretrained.vocabulary = read_vocabulary(folder, symbols) or dictionary_in(folder, symbols)
    return pretrained


def read_settings(folder: Place, source: str) -> dict[str, Any]:
    """config.json, if it describes a model that we have."""
    settings = _read_json(folder / "config.json")
    if not settings:
        raise UserError(f"{source} has no config.json with settings, so it is not a transformers model.")
    for key, (usual, meaning) in _FIXED.items():
        if settings.get(key) not in (None, usual):
            conformer = "conformer" in str(settings[key])
            raise lacking_architecture(
                source, f"{'Conformer layers' if conformer else meaning} ({key}={settings[key]})"
            )
    return settings


def read_vocabulary(folder: Place, symbols: int | None = None) -> Vocabulary | None:
    """The tokenizer's symbols, for a head with this many outputs. The default is the number in config.json."""
    file = folder / "vocab.json"
    ids, settings = _read_json(file), _read_json(folder / "config.json")
    if not ids:
        return None
    tokenizer = _read_json(folder / "special_tokens_map.json") | _read_json(folder / "tokenizer_config.json")
    if isinstance(of_language := ids.get(str(tokenizer.get("target_lang"))), dict):
        ids = of_language
    if not all(type(index) is int for index in ids.values()):
        raise UserError(
            f"{file} does not give each symbol a whole number. Correct it; if it holds several languages, name one as "
            "target_lang in tokenizer_config.json."
        )
    described = tokenizer.get("added_tokens_decoder") or {}
    added = _read_json(folder / "added_tokens.json") | {_token(token): int(id_) for id_, token in described.items()}
    ids |= {token: index for token, index in added.items() if token not in ids and index not in ids.values()}

    size, blank = symbols or settings.get("vocab_size", len(ids)), settings.get("pad_token_id", 0)
    if type(blank) is not int or not 0 <= blank < size:
        raise UserError(f"{folder / 'config.json'}: pad_token_id={blank} must be the CTC blank's id, below {size}.")
    beyond = [token for token, index in ids.items() if index >= size and not is_special(token) and token != WORD_END]
    if beyond or len(set(ids.values())) < size:
        say(f"Warning: {file} names {len(ids)} symbols, but the model has {size}. Check that it is the model's own.")
    word_end = _token(tokenizer.get("word_delimiter_token") or WORD_END)
    return from_tokens(ids, size, blank, word_end, lower_case=bool(tokenizer.get("do_lower_case")))


def _token(token: Any) -> str:
    return str(token.get("content") if isinstance(token, dict) else token)


def _architecture(source: str, settings: dict[str, Any]) -> dict[str, Any]:
    values = {ours: settings.get(theirs, default) for ours, (theirs, default) in _KEYS.items()}
    try:
        layers = list(zip(*(settings.get(key, default) for key, default in _CONVOLUTIONS.items()), strict=True))
    except (TypeError, ValueError):
        raise UserError(f"{source}: in config.json, {', '.join(_CONVOLUTIONS)} must be lists of one length.") from None
    return {key: _VALUES.get(str(value), value) for key, value in values.items()} | {"conv_feature_layers": layers}


def _keep_or_drop_projection(stored: dict[str, Tensor], settings: dict[str, Any]) -> bool:
    """Whether there is one at equal widths. The identity that we write is dropped, unless it has been trained since."""
    names = [transformers_name(f"encoder.projection.{name}") for name in ("weight", "bias")]
    weight, bias = (stored.get(name) for name in names)
    if weight is None or bias is None or weight.shape != 2 * bias.shape:
        return False
    if settings.get("speechpt_identity_projection") and weight.float().equal(torch.eye(len(bias))) and not bias.any():
        del stored[names[0]], stored[names[1]]
        return False
    return True


def _normalisation(folder: Place, source: str, usual: bool) -> tuple[Any, float]:
    extractor = _read_json(folder / "processor_config.json").get("feature_extractor")
    if not isinstance(extractor, dict):
        extractor = _read_json(folder / "preprocessor_config.json")
    if not extractor:
        say(
            f"Warning: {source} has no preprocessor_config.json. Taking do_normalize={str(usual).lower()}, as is usual "
            "for its style of model."
        )
        return usual, THEIR_NORMALIZE_EPS
    if extractor.get("sampling_rate") not in (None, SAMPLE_RATE):
        raise lacking_architecture(source, f"a model for audio at {extractor['sampling_rate']} Hz")
    return extractor.get("do_normalize", True), extractor.get("speechpt_normalize_eps", THEIR_NORMALIZE_EPS)


def _read_weights(folder: Place, source: str) -> dict[str, Tensor]:
    present = folder.names()
    for name in WEIGHT_FILES:
        shards = [name] if name in present else _read_json(folder / f"{name}.index.json").get("weight_map", {}).values()
        if files := sorted(set(shards)):
            break
    else:
        raise UserError(f"{source} has no weights: neither {' nor '.join(WEIGHT_FILES)}, whole or in shards.")
    if missing := [name for name in files if name not in present]:
        raise UserError(f"{source} lacks the shard {missing[0]}. Fetch it again.")

    stored = {name: tensor for file in files for name, tensor in _read_tensors(folder / file).items()}
    stored = {usual: stored[name] for name, usual in usual_transformers_names(stored).items()}
    if other := sorted({name.partition(".")[0] for name in stored if name.startswith(OTHER_HEADS)}):
        say(f"Taking the encoder of {source}, without its head for another task ({', '.join(other)}).")
    return {name: tensor for name, tensor in stored.items() if not name.startswith(OTHER_HEADS)}


def _read_tensors(file: Place) -> dict[str, Tensor]:
    if not file.name.endswith(".safetensors"):
        with open_torch_file(file) as saved:
            return saved.tensors(saved.content)
    try:
        return load_file(file.path) if file.on_disk else load(file.read())
    except SafetensorError as error:
        raise UserError(f"{file} is damaged ({error}). Fetch it again; in a Git clone, with `git lfs pull`.") from None


def _read_json(file: Place) -> dict[str, Any]:
    """Empty if there is no such file."""
    if not file.exists():
        return {}
    try:
        content = json.loads(read_text(file))
    except ValueError as error:
        raise UserError(f"{file} is not JSON ({error}). Correct it, or fetch it again.") from None
    if not isinstance(content, dict):
        raise UserError(f"{file} must hold one JSON object, in braces. Correct it, or fetch it again.")
    return content
