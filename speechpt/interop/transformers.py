"""Read transformers' model folders, with safetensors or pickled weights, whole or in shards."""

from dataclasses import replace
from typing import Any

import torch
from safetensors import SafetensorError

from speechpt.audio.reading import NORMALIZE_EPS
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.errors import UserError
from speechpt.interop.families import FAMILIES, OMNILINGUAL, W2V_BERT, Family
from speechpt.interop.pretrained import HEAD, Pretrained, dictionary_in, foreign_model, unsupported
from speechpt.interop.safe_pickle import TorchFile
from speechpt.interop.tensor_files import LocalFile, Stored, open_safetensors
from speechpt.interop.tokenizers import read_vocabulary, tokenizer_settings
from speechpt.text.orthography import orthography_in
from speechpt.util.console import say
from speechpt.util.paths import Place
from speechpt.util.text_files import read_json

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # in order of preference
THEIR_NORMALIZE_EPS = 1e-7

_CONVOLUTIONS = {"conv_dim": [512] * 7, "conv_kernel": [10, 3, 3, 3, 3, 2, 2], "conv_stride": [5, 2, 2, 2, 2, 2, 2]}
_CONFORMERS = ("seamless_m4t", "seamless_m4t_v2", "parakeet_ctc", "parakeet_encoder")
_WEIGHT_NORM = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}
# The heads of the models for classification and speaker verification.
_OTHER_HEADS = ("projector.", "classifier.", "layer_weights", "tdnn.", "feature_extractor.", "objective.")


def read_transformers(folder: Place, source: str, language: str | None = None) -> Pretrained:
    """Open the model. With `language`, take that adapter and its head if the folder has them."""
    family, settings = read_settings(folder, source)
    encoder_settings = settings.get("audio_config") or settings
    architecture = _architecture(source, encoder_settings, family)
    stored = _open_weights(folder, source, family)
    architecture["always_project"] = _keep_or_drop_projection(stored, settings, family)
    own_language = tokenizer_settings(folder).get("target_lang") if architecture.get("adapter_dim") else None
    if language and language != own_language and (file := _adapter_file(folder, language)):
        stored |= _open_adapter(file, stored)
        own_language = language
    if family is W2V_BERT:  # whose features are the same at any volume, and have no settings
        extractor = {"do_normalize": False}
    else:
        extractor = _extractor_settings(folder, source, usual=architecture["extractor_mode"] == "layer_norm")
    model = foreign_model(source, stored, family, "transformers", architecture, extractor.get("do_normalize", True))
    model.config.model.language = own_language
    their_eps = NORMALIZE_EPS if family is OMNILINGUAL else THEIR_NORMALIZE_EPS
    model.normalize_eps = extractor.get("speechpt_normalize_eps", their_eps)
    model.own_settings = {"config.json": settings, "preprocessor_config.json": extractor}
    if model.has(HEAD):
        vocabulary = read_vocabulary(folder, model.symbols, settings, own_language)
        vocabulary = vocabulary or dictionary_in(folder, model.symbols)
        is_own = own_language == tokenizer_settings(folder).get("target_lang") or not own_language
        model.vocabulary = vocabulary and replace(vocabulary, orthography=orthography_in(folder) if is_own else None)
    return model


def read_settings(folder: Place, source: str) -> tuple[Family, dict[str, Any]]:
    """Return the model's family and its config.json. Refuse an unsupported architecture."""
    settings = read_json(folder / "config.json")
    if not settings:
        raise UserError(f"{source} has no config.json with settings, so it is not a transformers model.")
    model_type = settings.get("model_type") or "wav2vec2"
    marked = settings.get("speechpt_family")
    rows = (x for x in FAMILIES if model_type in (x.model_type, x.encoder_type))
    family = next((x for x in rows if x.written.get("speechpt_family", marked) == marked), None)
    if not family:
        is_conformer = "conformer" in str(model_type) or model_type in _CONFORMERS
        what = "other Conformer layers than w2v-BERT's" if is_conformer else "another architecture"
        raise unsupported(source, f"{what} (model_type={model_type})")
    encoder_settings = settings.get("audio_config") or settings
    for key, (usual, meaning) in family.fixed.items():
        if encoder_settings.get(key) not in (None, usual):
            raise unsupported(source, f"{meaning} ({key}={encoder_settings[key]})")
    return family, settings


def _adapter_file(folder: Place, language: str) -> Place | None:
    files = (folder / f"adapter.{language}.{suffix}" for suffix in ("safetensors", "bin"))
    return next((file for file in files if file.exists()), None)


def _open_adapter(file: Place, model: dict[str, Stored]) -> dict[str, Stored]:
    """List an adapter file's tensors. It must replace all of the model's own, which are another language's."""
    adapter = _open_tensors(file)
    wanted = {name for name in model if ".adapter_layer." in name or name.startswith("lm_head.")}
    if missing := wanted - adapter.keys():
        raise UserError(f"{file} lacks {min(missing)}. Fetch it again, or check that it belongs to this model.")
    return adapter


def _architecture(source: str, settings: dict[str, Any], family: Family) -> dict[str, Any]:
    """Translate config.json into our `model` keys."""
    architecture = dict(family.options)
    for key, setting in family.settings.items():
        value = settings.get(setting.name, setting.default)
        if value is not None or setting.default is not None:
            architecture[key] = setting.values.get(str(value), value)
    if family is W2V_BERT:
        return architecture
    try:
        layers = list(zip(*(settings.get(key, default) for key, default in _CONVOLUTIONS.items()), strict=True))
    except (TypeError, ValueError):
        raise UserError(f"{source}: in config.json, {', '.join(_CONVOLUTIONS)} must be lists of one length.") from None
    if type(depth := architecture.get("pos_conv_depth")) is int and type(architecture["conv_pos"]) is int:
        architecture["conv_pos"] *= depth
    return architecture | {"conv_feature_layers": layers}


def _keep_or_drop_projection(stored: dict[str, Stored], settings: dict[str, Any], family: Family) -> bool:
    """Return whether the features are projected although they are as wide as the transformer.

    The identity that we write for transformers is dropped from `stored`, unless it has been trained since.
    """
    prefix = family.rename("encoder.projection.", "ours", "transformers")
    weight, bias = f"{prefix}weight", f"{prefix}bias"
    if weight not in stored or bias not in stored or family is W2V_BERT:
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
    extractor = read_json(folder / "processor_config.json").get("feature_extractor")
    if not isinstance(extractor, dict):
        extractor = read_json(folder / "preprocessor_config.json")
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
    stored = family.with_prefix(stored)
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
        if shards := sorted(set(read_json(folder / f"{name}.index.json").get("weight_map", {}).values())):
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
