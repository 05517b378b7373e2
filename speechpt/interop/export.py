"""Write a model as a transformers folder. Our checkpoints are such folders too."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import Config, flatten
from speechpt.interop.families import ALIBI_MODULE, OMNILINGUAL, family_of
from speechpt.interop.pretrained import HEAD, MASK_EMBEDDING, QUANTIZER, Pretrained, adapters
from speechpt.interop.tensor_files import Stored, safetensors_chunks
from speechpt.interop.tokenizers import omnilingual_files, wav2vec2_files
from speechpt.text.orthography import ORTHOGRAPHY, format_orthography

WEIGHTS = "model.safetensors"
# transformers' defaults. Its users mostly fine-tune a model, and pretraining's masks are too heavy for that.
_FOR_FINE_TUNING = {
    "hidden_dropout": 0.1,
    "attention_dropout": 0.1,
    "activation_dropout": 0.1,
    "feat_proj_dropout": 0.0,
    "final_dropout": 0.1,
    "layerdrop": 0.1,
    "mask_time_prob": 0.05,
    "mask_time_length": 10,
    "mask_feature_prob": 0.0,
    "mask_feature_length": 10,
}
_FOR_PRETRAINING = {  # their key: ours
    "feat_quantizer_dropout": "model.dropout_features",
    "num_negatives": "model.num_negatives",
    "contrastive_logits_temperature": "model.logit_temp",
}
_LOG_MEL_SETTINGS = {
    "feature_extractor_type": "SeamlessM4TFeatureExtractor",
    "processor_class": "Wav2Vec2BertProcessor",
    "feature_size": 80,
    "num_mel_bins": 80,
    "stride": 2,
    "sampling_rate": SAMPLE_RATE,
    "padding_side": "right",
    "padding_value": 1.0,
    "return_attention_mask": True,
}
_NOT_COPIED = ("_name_or_path", "auto_map", "dtype", "torch_dtype", "transformers_version", "processor_class")


def model_files(model: Pretrained) -> dict[str, Iterable[bytes | memoryview]]:
    """Return the content of each file, in pieces. Tensors that transformers has no name for are left out."""
    encoder = model.config.model
    family = family_of(encoder)
    language = encoder.language if encoder.adapter_dim else None
    settings = {"config.json": _model_settings(model), "preprocessor_config.json": _preprocessor_settings(model)}
    if model.has(HEAD):
        vocabulary = model.require_vocabulary()
        settings |= omnilingual_files(vocabulary) if family is OMNILINGUAL else wav2vec2_files(vocabulary, language)
        if encoder.is_conformer:
            settings["tokenizer_config.json"]["processor_class"] = _LOG_MEL_SETTINGS["processor_class"]
    files: dict[str, Iterable[bytes | memoryview]] = {WEIGHTS: _weights(model)}
    files |= {name: [json_bytes(content)] for name, content in settings.items()}
    if model.has(HEAD) and (orthography := model.require_vocabulary().orthography):
        files[ORTHOGRAPHY] = [format_orthography(orthography).encode()]
    if language and model.has(HEAD):
        files[f"adapter.{language}.safetensors"] = _weights(model, only=adapters(encoder) + HEAD)
    if encoder.alibi:
        files[f"{ALIBI_MODULE}.py"] = [Path(__file__).with_name(f"{ALIBI_MODULE}.py").read_bytes()]
    return files


def json_bytes(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


def _weights(model: Pretrained, only: tuple[str, ...] = ("",)) -> Iterable[bytes | memoryview]:
    """Return a safetensors file of the tensors whose names begin with one of `only`."""
    encoder = model.config.model
    tensors = dict(model.tensors)
    if not encoder.has_projection:  # transformers always has one
        tensors["encoder.projection.weight"] = Stored.of(torch.eye(encoder.encoder_embed_dim))
        tensors["encoder.projection.bias"] = Stored.of(torch.zeros(encoder.encoder_embed_dim))
    family = family_of(encoder)
    unwanted_prefix = family.prefix if family.encoder_type and not model.has(HEAD) else ""
    weights = {
        theirs.removeprefix(unwanted_prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(only) and (theirs := family.rename(name, "ours", "transformers"))
    }
    return safetensors_chunks(weights, dict.fromkeys(weights, torch.float32))


def _class_name(model: Pretrained) -> str:
    classes = family_of(model.config.model).classes
    if model.has(HEAD):
        return classes.ctc
    return classes.pretraining if model.has(QUANTIZER) and classes.pretraining else classes.encoder


def _model_settings(model: Pretrained) -> dict[str, Any]:
    family = family_of(model.config.model)
    own = _own_settings(model, "config.json")
    settings = (own or _training_settings(model)) | {"architectures": [_class_name(model)]}
    encoder_settings = architecture_settings(model.config)
    if family.encoder_type:
        encoder_settings["model_type"] = family.encoder_type
    if not model.has(HEAD):
        return settings | encoder_settings
    vocabulary = model.require_vocabulary()
    settings |= {"vocab_size": len(vocabulary), "pad_token_id": vocabulary.blank}
    settings.setdefault("bos_token_id", vocabulary.ids.get("<s>"))
    settings.setdefault("eos_token_id", vocabulary.ids.get("</s>"))
    if not family.encoder_type:
        return settings | encoder_settings
    return settings | {
        "model_type": family.model_type,
        "audio_config": (own.get("audio_config") or {}) | encoder_settings,
        "blank_token_id": vocabulary.blank,
        "pad_token_id": vocabulary.ids.get("<pad>", vocabulary.blank),
        "speechpt_identity_projection": encoder_settings["speechpt_identity_projection"],
    }


def _own_settings(model: Pretrained, file: str) -> dict[str, Any]:
    return {key: value for key, value in model.own_settings.get(file, {}).items() if key not in _NOT_COPIED}


def _training_settings(model: Pretrained) -> dict[str, Any]:
    """Return the keys that matter only in further training, for a model that does not come from transformers."""
    settings: dict[str, Any] = _FOR_FINE_TUNING | {"ctc_loss_reduction": "sum", "ctc_zero_infinity": True}
    if not model.has(MASK_EMBEDDING):  # with masks on, transformers would make one up
        settings["mask_time_prob"] = 0.0
    if model.has(QUANTIZER):
        values = flatten(model.config)
        settings |= {theirs: values[ours] for theirs, ours in _FOR_PRETRAINING.items()}
        settings["diversity_loss_weight"] = model.config.criterion.loss_weights[0]
    return settings


def architecture_settings(config: Config) -> dict[str, Any]:
    encoder = config.model
    family = family_of(encoder)
    channels, kernels, strides = zip(*encoder.conv_layers, strict=True)
    settings: dict[str, Any] = {"model_type": family.model_type}
    if not encoder.is_conformer:
        settings |= {"conv_dim": channels, "conv_kernel": kernels, "conv_stride": strides}
    if encoder.output_adapter:  # transformers' LayerDrop skips the adapter too, which changes the frame rate
        settings["layerdrop"] = 0.0
    values: dict[str, Any] = encoder.architecture() | {
        "conv_pos": encoder.position_kernel,
        "adapter_dim": encoder.adapter_dim or None,
    }
    for key, value in values.items():
        if setting := family.settings.get(key):
            value = "gelu_accurate" if value == "gelu_fast" else value  # fairseq's two names for one function
            settings[setting.name] = next((theirs for theirs, ours in setting.values.items() if ours == value), value)
    return settings | family.written | {"speechpt_identity_projection": not encoder.has_projection}


def _preprocessor_settings(model: Pretrained) -> dict[str, Any]:
    if model.config.model.is_conformer:
        return _LOG_MEL_SETTINGS
    is_omnilingual = family_of(model.config.model) is OMNILINGUAL
    usual = {
        "feature_extractor_type": "OmniASRFeatureExtractor" if is_omnilingual else "Wav2Vec2FeatureExtractor",
        "feature_size": 1,
        "sampling_rate": SAMPLE_RATE,
        "padding_side": "right",
        "padding_value": 0.0,
        "return_attention_mask": model.config.model.extractor_mode == "layer_norm",
    }
    normalisation = {"do_normalize": model.config.task.normalize, "speechpt_normalize_eps": model.normalize_eps}
    return usual | _own_settings(model, "preprocessor_config.json") | normalisation
