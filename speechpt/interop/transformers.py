"""Read transformers' model folders, with safetensors or pickled weights, whole or in shards."""

import json
from typing import Any

import torch
from safetensors import SafetensorError

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.errors import UserError
from speechpt.interop.families import FAMILIES, Family
from speechpt.interop.pretrained import HEAD, Pretrained, dictionary_in, foreign_model, unsupported
from speechpt.interop.safe_pickle import TorchFile
from speechpt.interop.tensor_files import LocalFile, Stored, open_safetensors
from speechpt.text.vocabulary import WORD_END, Vocabulary, from_tokens, is_special
from speechpt.util.console import say
from speechpt.util.paths import Place
from speechpt.util.text_files import read_text

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # in order of preference
THEIR_NORMALIZE_EPS = 1e-7

_CONVOLUTIONS = {"conv_dim": [512] * 7, "conv_kernel": [10, 3, 3, 3, 3, 2, 2], "conv_stride": [5, 2, 2, 2, 2, 2, 2]}
_WEIGHT_NORM = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}
# The heads of the models for classification and speaker verification.
_OTHER_HEADS = ("projector.", "classifier.", "layer_weights", "tdnn.", "feature_extractor.", "objective.")


def read_transformers(folder: Place, source: str) -> Pretrained:
    family, settings = read_settings(folder, source)
    architecture = _architecture(source, settings, family)
    stored = _open_weights(folder, source, family)
    architecture["always_project"] = _keep_or_drop_projection(stored, settings, family)
    extractor = _extractor_settings(folder, source, usual=architecture["extractor_mode"] == "layer_norm")
    model = foreign_model(source, stored, family, "transformers", architecture, extractor.get("do_normalize", True))
    model.normalize_eps = extractor.get("speechpt_normalize_eps", THEIR_NORMALIZE_EPS)
    model.own_settings = {"config.json": settings, "preprocessor_config.json": extractor}
    if model.has(HEAD):
        blank = settings.get("pad_token_id", 0)
        model.vocabulary = _read_vocabulary(folder, model.symbols, blank) or dictionary_in(folder, model.symbols)
    return model


def read_settings(folder: Place, source: str) -> tuple[Family, dict[str, Any]]:
    """Return the model's family and its config.json. Refuse an unsupported architecture."""
    settings = _read_json(folder / "config.json")
    if not settings:
        raise UserError(f"{source} has no config.json with settings, so it is not a transformers model.")
    model_type = settings.get("model_type") or "wav2vec2"
    family = next((family for family in FAMILIES if family.model_type == model_type), None)
    if not family:
        what = "Conformer layers" if "conformer" in str(model_type) else "another architecture"
        raise unsupported(source, f"{what} (model_type={model_type})")
    for key, (usual, meaning) in family.fixed.items():
        if settings.get(key) not in (None, usual):
            raise unsupported(source, f"{meaning} ({key}={settings[key]})")
    return family, settings


def _read_vocabulary(folder: Place, size: int, blank: Any) -> Vocabulary | None:
    """Read the tokenizer's symbols, for a head with `size` outputs."""
    file = folder / "vocab.json"
    ids = _read_json(file)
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

    if type(blank) is not int or not 0 <= blank < size:
        raise UserError(f"{folder / 'config.json'}: pad_token_id={blank} must be the CTC blank's id, below {size}.")
    beyond = [token for token, index in ids.items() if index >= size and not is_special(token) and token != WORD_END]
    if beyond or len(set(ids.values())) < size:
        say(f"Warning: {file} names {len(ids)} symbols, but the model has {size}. Check that it is the model's own.")
    word_end = _token(tokenizer.get("word_delimiter_token") or WORD_END)
    return from_tokens(ids, size, blank, word_end, lower_case=bool(tokenizer.get("do_lower_case")))


def _token(token: Any) -> str:
    return str(token.get("content") if isinstance(token, dict) else token)


def _architecture(source: str, settings: dict[str, Any], family: Family) -> dict[str, Any]:
    """Translate config.json into our `model` keys."""
    architecture = dict(family.options)
    for key, setting in family.settings.items():
        value = settings.get(setting.name, setting.default)
        architecture[key] = setting.values.get(str(value), value)
    try:
        layers = list(zip(*(settings.get(key, default) for key, default in _CONVOLUTIONS.items()), strict=True))
    except (TypeError, ValueError):
        raise UserError(f"{source}: in config.json, {', '.join(_CONVOLUTIONS)} must be lists of one length.") from None
    return architecture | {"conv_feature_layers": layers}


def _keep_or_drop_projection(stored: dict[str, Stored], settings: dict[str, Any], family: Family) -> bool:
    """Return whether the features are projected although they are as wide as the transformer.

    The identity that we write for transformers is dropped from `stored`, unless it has been trained since.
    """
    prefix = family.rename("encoder.projection.", "ours", "transformers")
    weight, bias = f"{prefix}weight", f"{prefix}bias"
    if weight not in stored or bias not in stored:
        return False
    width = stored[bias].shape[0]
    if stored[weight].shape != (width, width):
        return False
    was_identity = settings.get("speechpt_identity_projection")
    if was_identity and stored[weight].read().float().equal(torch.eye(width)) and not stored[bias].read().any():
        del stored[weight], stored[bias]
        return False
    return True


def _extractor_settings(folder: Place, source: str, usual: bool) -> dict[str, Any]:
    """Return the feature extractor's settings. `usual` says whether such a model normalises, if they are missing."""
    extractor = _read_json(folder / "processor_config.json").get("feature_extractor")
    if not isinstance(extractor, dict):
        extractor = _read_json(folder / "preprocessor_config.json")
    if not extractor:
        say(
            f"Warning: {source} has no preprocessor_config.json. Taking do_normalize={str(usual).lower()}, as is usual "
            "for its style of model."
        )
        return {"do_normalize": usual}
    if extractor.get("sampling_rate") not in (None, SAMPLE_RATE):
        raise unsupported(source, f"a model for audio at {extractor['sampling_rate']} Hz")
    return extractor


def _open_weights(folder: Place, source: str, family: Family) -> dict[str, Stored]:
    """List the tensors, spelled as in the family's table."""
    stored = {name: x for file in _weight_files(folder, source) for name, x in _open_tensors(folder / file).items()}
    if not any(name.startswith(family.prefix) for name in stored):  # a bare encoder has no prefix
        stored = {family.prefix + name: tensor for name, tensor in stored.items()}
    for new, old in _WEIGHT_NORM.items():
        stored = {name.replace(new, old): tensor for name, tensor in stored.items()}
    if other := sorted({name.partition(".")[0] for name in stored if name.startswith(_OTHER_HEADS)}):
        say(f"Taking the encoder of {source}, without its head for another task ({', '.join(other)}).")
    return {name: tensor for name, tensor in stored.items() if not name.startswith(_OTHER_HEADS)}


def _weight_files(folder: Place, source: str) -> list[str]:
    present = folder.names()
    for name in WEIGHT_FILES:
        if name in present:
            return [name]
        if shards := sorted(set(_read_json(folder / f"{name}.index.json").get("weight_map", {}).values())):
            if missing := [shard for shard in shards if shard not in present]:
                raise UserError(f"{source} lacks the shard {missing[0]}. Fetch it again.")
            return shards
    raise UserError(f"{source} has no weights: neither {' nor '.join(WEIGHT_FILES)}, whole or in shards.")


def _open_tensors(file: Place) -> dict[str, Stored]:
    if not file.name.endswith(".safetensors"):
        saved = TorchFile(file)
        return saved.tensors(saved.content)
    try:
        return open_safetensors(LocalFile(file))
    except SafetensorError as error:
        raise UserError(f"{file} is damaged ({error}). Fetch it again; in a Git clone, with `git lfs pull`.") from None


def _read_json(file: Place) -> dict[str, Any]:
    """Return the file's object, or an empty one if there is no such file."""
    if not file.exists():
        return {}
    try:
        content = json.loads(read_text(file))
    except ValueError as error:
        raise UserError(f"{file} is not JSON ({error}). Correct it, or fetch it again.") from None
    if not isinstance(content, dict):
        raise UserError(f"{file} must hold one JSON object, in braces. Correct it, or fetch it again.")
    return content
