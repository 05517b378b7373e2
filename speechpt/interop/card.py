"""The model card of a folder that is written for sharing. It holds no path of the machine that wrote it."""

import json
import math
import re
from pathlib import PurePath

from speechpt.config.encoder import FAMILY_TITLES
from speechpt.errors import without_secrets
from speechpt.interop.families import family_of
from speechpt.interop.pretrained import Pretrained
from speechpt.text.orthography import ORTHOGRAPHY

_CARD = """\
---
library_name: transformers
pipeline_tag: {task}
{base_model}tags:
- {family}
- speech
---

# {name}

A {kind} of the {title} family, written by speechpt from {origin}.

| Property | Value |
|---|---|
{table}

## Use

```python
import speechpt

speechpt.load("path/to/this/folder").{method}("recording.wav")
```

transformers opens it with {opener}.

## Training data and licence

The checkpoint does not record where its data came from, or under which licence. Add these before you share it; the
original model's licence still applies.
"""


def model_card(model: Pretrained, name: str, class_name: str, facts: dict[str, str]) -> str:
    """Return the card's Markdown. `class_name` is transformers' class, and `facts` are more rows of the table."""
    encoder = model.config.model
    vocabulary = model.vocabulary
    family = family_of(encoder)
    shared = [tensor for name, tensor in model.tensors.items() if family.rename(name, "ours", "transformers")]
    scaling = "each clip at zero mean and unit variance" if model.config.task.normalize else "not normalised"
    rows = {
        "Parameters": f"{sum(math.prod(tensor.shape) for tensor in shared):,}",
        "Transformer": f"{encoder.encoder_layers} layers of width {encoder.encoder_embed_dim}",
        "Input": f"mono audio at 16 kHz, {scaling}",
        "Frames": f"one for every {encoder.geometry.hop} samples",
    }
    if vocabulary:
        rows["Vocabulary"] = f"{len(vocabulary)} symbols; the blank is id {vocabulary.blank}"
    if vocabulary and vocabulary.orthography:
        rows["Spelling"] = f"as `{ORTHOGRAPHY}` describes"
    opener = f"`{class_name}.from_pretrained`"
    if encoder.alibi:
        opener = f"`AutoModel{'ForCTC' if vocabulary else ''}.from_pretrained` and `trust_remote_code=True`"
    return _CARD.format(
        name=_as_markdown(name),
        origin=_as_markdown(PurePath(without_secrets(model.source)).name),
        base_model=f"base_model: {json.dumps(model.hub_name)}\n" if model.hub_name else "",
        family=encoder.family,
        title=FAMILY_TITLES[encoder.family],
        task="automatic-speech-recognition" if vocabulary else "feature-extraction",
        kind="speech recogniser with a CTC head" if vocabulary else "speech encoder",
        method="transcribe" if vocabulary else "features",
        opener=opener,
        table="\n".join(f"| {key} | {value} |" for key, value in (rows | facts).items()),
    )


def _as_markdown(text: str) -> str:
    """Return a code span that shows `text` on one line, whatever Markdown or HTML it holds."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    text = " ".join(text.split())
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
