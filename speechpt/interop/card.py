"""The model card of a folder that is written for sharing. It holds no path of the machine that wrote it."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

import yaml

from speechpt.config.encoder import FAMILY_TITLES
from speechpt.errors import without_secrets
from speechpt.interop.card_code import usage
from speechpt.interop.families import family_of
from speechpt.interop.pretrained import Pretrained
from speechpt.text.orthography import ORTHOGRAPHY

UNKNOWN_LICENSE = "unknown"  # one of the hub's own names


class Score(NamedTuple):
    split: str
    method: str  # which file was run, and how it was decoded
    wer: float
    cer: float
    words: int
    is_default: bool = False  # the folder gives it when it is used as it is


@dataclass
class About:
    """What the card says that the model's own files do not."""

    language: str | None = None
    license: str = UNKNOWN_LICENSE
    facts: dict[str, str] = field(default_factory=dict)  # more rows of the table of properties
    scores: list[Score] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on the scores


def model_card(model: Pretrained, name: str, about: About, files: Collection[str]) -> str:
    """Return the card's Markdown, for a folder with these files."""
    kind = "speech recogniser with a CTC head" if model.vocabulary else "speech encoder"
    origin = _as_markdown(PurePath(without_secrets(model.source)).name)
    missing = "where its data came from" + ", or under which licence" * (about.license == UNKNOWN_LICENSE)
    parts = [
        f"---\n{yaml.safe_dump(_metadata(model, name, about), sort_keys=False, allow_unicode=True)}---",
        f"# {_as_markdown(name)}",
        f"A {kind} of the {FAMILY_TITLES[model.config.model.family]} family, written by speechpt from {origin}.",
        _table(("Property", "Value"), list((_properties(model) | about.facts).items())),
    ]
    if about.scores:
        rows = [
            (_as_markdown(x.split), x.method, f"{x.wer:.2f}%", f"{x.cer:.2f}%", f"{x.words:,}") for x in about.scores
        ]
        parts += ["## Scores", _table(("Split", "Method", "WER", "CER", "Words"), rows), *about.notes]
    parts += [
        "## Use",
        *usage(model, files),
        "## Training data and licence",
        f"The checkpoint does not record {missing}. Add that here, and as `license` above, before you share it. The "
        "original model's licence still applies.",
    ]
    return "\n\n".join(parts) + "\n"


def _metadata(model: Pretrained, name: str, about: About) -> dict[str, Any]:
    """Return what the hub reads."""
    task = "automatic-speech-recognition" if model.vocabulary else "feature-extraction"
    orthography = model.vocabulary and model.vocabulary.orthography
    adapted = model.config.model.language if model.vocabulary else None
    code = about.language or adapted or (orthography and orthography.language) or ""
    language = re.split("[-_]", code.lower())[0]  # the hub takes ISO 639 alone there
    metadata: dict[str, Any] = {"language": [language] if re.fullmatch("[a-z]{2,3}", language) else []}
    if "-" in code and metadata["language"]:
        metadata["language_bcp47"] = [code]
    metadata |= {"license": about.license, "library_name": "transformers", "pipeline_tag": task}
    if model.hub_name:
        metadata["base_model"] = model.hub_name
    metadata["tags"] = [model.config.model.family, "speech"]
    results = [
        {
            "task": {"type": task},
            "dataset": {"name": "The model's own corpus", "type": "custom", "split": x.split},
            "metrics": [
                {"type": rate, "name": rate.upper(), "value": round(getattr(x, rate), 2)} for rate in ("wer", "cer")
            ],
        }
        for x in about.scores
        if x.is_default
    ]
    return metadata | ({"model-index": [{"name": name, "results": results}]} if results else {})


def _properties(model: Pretrained) -> dict[str, str]:
    encoder, vocabulary = model.config.model, model.vocabulary
    family = family_of(encoder)
    shared = [tensor for name, tensor in model.tensors.items() if family.rename(name, "ours", "transformers")]
    scaling = "each clip at zero mean and unit variance" if model.config.task.normalize else "not normalised"
    rows = {
        "Parameters": f"{sum(math.prod(tensor.shape) for tensor in shared):,}",
        "Conformer"
        if encoder.is_conformer
        else "Transformer": f"{encoder.encoder_layers} layers of width {encoder.encoder_embed_dim}",
        "Input": f"mono audio at 16 kHz, {scaling}",
        "Frames": f"one for every {model.geometry.hop} samples",
    }
    if model.hub_commit:
        rows["Started from"] = _as_markdown(f"{model.hub_name}@{model.hub_commit}")
    if vocabulary:
        rows["Vocabulary"] = f"{len(vocabulary)} symbols; the blank is id {vocabulary.blank}"
    if vocabulary and vocabulary.orthography:
        rows["Spelling"] = f"as `{ORTHOGRAPHY}` describes"
    return rows


def _table(titles: tuple[str, ...], rows: Collection[tuple[str, ...]]) -> str:
    lines = ("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (titles, *rows))
    return "\n".join([next(lines), "|---" * len(titles) + "|", *lines])


def _as_markdown(text: str) -> str:
    """Return a code span that shows `text` on one line, whatever Markdown or HTML it holds."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    text = " ".join(text.split())
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
