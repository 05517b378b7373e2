"""A transformers folder to hand to others: the model and its card, with no training state and no local path."""

import json
from pathlib import PurePath
from typing import Any

from safetensors.torch import save

from speechpt.interop import transformers_format
from speechpt.interop.pretrained import HEAD, MASK_EMBEDDING, QUANTIZER, Pretrained
from speechpt.util.paths import Place

_CARD = """\
---
library_name: transformers
pipeline_tag: {task}
tags:
- wav2vec2
- speech
---

# {name}

A wav2vec 2.0 {kind}, written by speechpt from `{origin}`.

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


def write_for_sharing(pretrained: Pretrained, folder: Place) -> None:
    files = _settings(pretrained)
    weights = transformers_format.weights(pretrained.tensors, pretrained.config.model)
    (folder / "model.safetensors").write(save(weights, metadata={"format": "pt"}))
    (folder / "README.md").write(_card(pretrained, folder.name, files["config.json"]).encode(errors="replace"))
    for name in sorted(files, key="config.json".__eq__):  # last, since it makes the folder a model
        (folder / name).write((json.dumps(files[name], indent=2) + "\n").encode())


def _settings(pretrained: Pretrained) -> dict[str, Any]:
    config, eps = pretrained.config, pretrained.normalize_eps
    if pretrained.has(HEAD):
        files = transformers_format.ctc_files(config, pretrained.require_vocabulary(), eps)
    else:
        bare = {} if pretrained.has(QUANTIZER) else {"architectures": ["Wav2Vec2Model"]}
        files = {
            "config.json": transformers_format.model_config(config) | bare,
            "preprocessor_config.json": transformers_format.preprocessor_config(config, eps),
        }
    if not pretrained.has(MASK_EMBEDDING):  # with masks on, transformers would make one up
        files["config.json"] |= {"mask_time_prob": 0.0, "mask_feature_prob": 0.0}
    return files


def _card(pretrained: Pretrained, name: str, settings: dict[str, Any]) -> str:
    model, vocabulary, progress = pretrained.config.model, pretrained.vocabulary, pretrained.progress
    scaling = "each clip at zero mean and unit variance" if pretrained.config.task.normalize else "not normalised"
    rows = {
        "Parameters": f"{sum(tensor.numel() for tensor in pretrained.tensors.values()):,}",
        "Transformer": f"{model.encoder_layers} layers of width {model.encoder_embed_dim}",
        "Input": f"mono audio at 16 kHz, {scaling}",
        "Frames": f"one for every {model.geometry.hop} samples",
    }
    if vocabulary:
        rows["Vocabulary"] = f"{len(vocabulary)} symbols; the blank is id {vocabulary.blank}"
    if progress:
        rows["Training"] = f"{progress.update:,} updates on {progress.hours_seen:,.1f} hours of audio, with repeats"
    return _CARD.format(
        name=name,
        origin=PurePath(pretrained.source).name,
        task="automatic-speech-recognition" if vocabulary else "feature-extraction",
        kind="speech recogniser with a CTC head" if vocabulary else "speech encoder",
        method="transcribe" if vocabulary else "features",
        opener=settings["architectures"][0],
        table="\n".join(f"| {key} | {value} |" for key, value in rows.items()),
    )
