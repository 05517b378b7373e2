"""Write a model as a transformers folder. Our checkpoints are such folders too."""

import json
import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

import torch

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import Config, flatten
from speechpt.interop.families import family_of
from speechpt.interop.pretrained import HEAD, MASK_EMBEDDING, QUANTIZER, Pretrained
from speechpt.interop.tensor_files import Stored, safetensors_chunks
from speechpt.text.vocabulary import WORD_END, Vocabulary
from speechpt.util.paths import Place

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
_NOT_COPIED = ("_name_or_path", "auto_map", "dtype", "torch_dtype", "transformers_version", "processor_class")

_CARD = """\
---
library_name: transformers
pipeline_tag: {task}
tags:
- wav2vec2
- speech
---

# {name}

A wav2vec 2.0 {kind}, written by speechpt from {origin}.

| Property | Value |
|---|---|
{table}

## Use

```python
import speechpt

speechpt.load("path/to/this/folder").{method}("recording.wav")
```

transformers opens it with `{opener}.from_pretrained`.

## Training data, evaluation and licence

The checkpoint does not record these. Add them before you share it; the original model's licence still applies.
"""


def write_for_sharing(model: Pretrained, folder: Place, training: str = "") -> None:
    """Write the model and its card, with no training state and no local path. `training` is a row of the card."""
    files = model_files(model)
    settings = files.pop("config.json")
    for name, chunks in files.items():
        (folder / name).stream(chunks)
    (folder / "README.md").write(_card(model, folder.name, training).encode(errors="replace"))
    (folder / "config.json").stream(settings)  # last, since it makes the folder a model


def model_files(model: Pretrained) -> dict[str, Iterable[bytes | memoryview]]:
    """Return the content of each file, in pieces. Tensors that transformers has no name for are left out."""
    settings = {"config.json": _model_settings(model), "preprocessor_config.json": _preprocessor_settings(model)}
    if model.has(HEAD):
        vocabulary = model.require_vocabulary()
        settings |= {"vocab.json": vocabulary.ids, "tokenizer_config.json": _tokenizer_settings(vocabulary)}
    weights = _weights(model)
    files = {name: [json_bytes(content)] for name, content in settings.items()}
    return {WEIGHTS: safetensors_chunks(weights, dict.fromkeys(weights, torch.float32)), **files}


def json_bytes(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


def _weights(model: Pretrained) -> dict[str, Stored]:
    encoder = model.config.model
    tensors = dict(model.tensors)
    if not encoder.has_projection:  # transformers always has one
        tensors["encoder.projection.weight"] = Stored.of(torch.eye(encoder.encoder_embed_dim))
        tensors["encoder.projection.bias"] = Stored.of(torch.zeros(encoder.encoder_embed_dim))
    family = family_of(encoder)
    return {theirs: x for name, x in tensors.items() if (theirs := family.rename(name, "ours", "transformers"))}


def _class_name(model: Pretrained) -> str:
    classes = family_of(model.config.model).classes
    if model.has(HEAD):
        return classes.ctc
    return classes.pretraining if model.has(QUANTIZER) else classes.encoder


def _model_settings(model: Pretrained) -> dict[str, Any]:
    settings = _own_settings(model, "config.json") or _training_settings(model)
    settings |= {"architectures": [_class_name(model)], **architecture_settings(model.config)}
    if model.has(HEAD):
        vocabulary = model.require_vocabulary()
        settings |= {"vocab_size": len(vocabulary), "pad_token_id": vocabulary.blank}
        settings.setdefault("bos_token_id", vocabulary.ids.get("<s>"))
        settings.setdefault("eos_token_id", vocabulary.ids.get("</s>"))
    return settings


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
    settings = {"model_type": family.model_type, "conv_dim": channels, "conv_kernel": kernels, "conv_stride": strides}
    for key, value in encoder.architecture().items():
        if setting := family.settings.get(key):
            value = "gelu_accurate" if value == "gelu_fast" else value  # fairseq's two names for one function
            settings[setting.name] = next((theirs for theirs, ours in setting.values.items() if ours == value), value)
    return settings | {"speechpt_identity_projection": not encoder.has_projection}


def _preprocessor_settings(model: Pretrained) -> dict[str, Any]:
    usual = {
        "feature_extractor_type": "Wav2Vec2FeatureExtractor",
        "feature_size": 1,
        "sampling_rate": SAMPLE_RATE,
        "padding_side": "right",
        "padding_value": 0.0,
        "return_attention_mask": model.config.model.extractor_mode == "layer_norm",
    }
    normalisation = {"do_normalize": model.config.task.normalize, "speechpt_normalize_eps": model.normalize_eps}
    return usual | _own_settings(model, "preprocessor_config.json") | normalisation


def _tokenizer_settings(vocabulary: Vocabulary) -> dict[str, Any]:
    return {
        "tokenizer_class": "Wav2Vec2CTCTokenizer",
        "processor_class": "Wav2Vec2Processor",
        "pad_token": vocabulary.symbols[vocabulary.blank],
        # A special token that the vocabulary lacks would be added to it, with an id that the head does not have.
        "bos_token": "<s>" if "<s>" in vocabulary.ids else None,
        "eos_token": "</s>" if "</s>" in vocabulary.ids else None,
        "unk_token": "<unk>" if vocabulary.unknown is None else vocabulary.symbols[vocabulary.unknown],
        "word_delimiter_token": WORD_END,
        "do_lower_case": False,
        "clean_up_tokenization_spaces": False,
    }


def _card(model: Pretrained, name: str, training: str) -> str:
    encoder = model.config.model
    vocabulary = model.vocabulary
    family = family_of(encoder)
    shared = [tensor for name, tensor in model.tensors.items() if family.rename(name, "ours", "transformers")]
    scaling = "each clip at zero mean and unit variance" if model.config.task.normalize else "not normalised"
    rows = {
        "Parameters": f"{sum(torch.Size(tensor.shape).numel() for tensor in shared):,}",
        "Transformer": f"{encoder.encoder_layers} layers of width {encoder.encoder_embed_dim}",
        "Input": f"mono audio at 16 kHz, {scaling}",
        "Frames": f"one for every {encoder.geometry.hop} samples",
    }
    if vocabulary:
        rows["Vocabulary"] = f"{len(vocabulary)} symbols; the blank is id {vocabulary.blank}"
    if training:
        rows["Training"] = training
    return _CARD.format(
        name=_as_markdown(name),
        origin=_as_markdown(PurePath(model.source).name),
        task="automatic-speech-recognition" if vocabulary else "feature-extraction",
        kind="speech recogniser with a CTC head" if vocabulary else "speech encoder",
        method="transcribe" if vocabulary else "features",
        opener=_class_name(model),
        table="\n".join(f"| {key} | {value} |" for key, value in rows.items()),
    )


def _as_markdown(text: str) -> str:
    """Return a code span that shows `text` on one line, whatever Markdown or HTML it holds."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    text = " ".join(text.split())
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
