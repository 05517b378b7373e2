"""Open whatever a user gives as a checkpoint, with the reader for its format."""

import difflib
import os
import re
import sys
from pathlib import Path
from typing import Any

from speechpt.checkpoint import CHECKPOINTS
from speechpt.checkpoint.format import STATE
from speechpt.checkpoint.run_folder import RunFolder, open_checkpoint
from speechpt.config.rules import LANGUAGE
from speechpt.errors import UserError
from speechpt.interop.fairseq import read_fairseq
from speechpt.interop.pretrained import Pretrained
from speechpt.interop.transformers import WEIGHT_FILES, read_settings, read_transformers
from speechpt.text.orthography import ORTHOGRAPHY
from speechpt.util.paths import Place, locate

HUB = "hf://"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors")
_HUB_SETTINGS = [
    "config.json",
    "*_config.json",
    "vocab.json",
    "tokenizer.json",
    "*_tokens.json",
    "*_tokens_map.json",
    "dict.ltr.txt",
    ORTHOGRAPHY,
]


def open_pretrained(checkpoint: str | Path, language: str | None = None, may_be_new: bool = False) -> Pretrained:
    """Open any of `CHECKPOINTS`, from a disk or a URL. A path that exists wins over a hub name.

    `language` chooses an adapter. If the model has none for it and it `may_be_new`, the model has no adapter or head.
    """
    if language is not None and not LANGUAGE.accepts(language):
        raise UserError(f"{language!r} is not a language. Give {LANGUAGE.wanted}.")
    model = _open(str(checkpoint), language)
    if language and language != model.config.model.language:
        if not may_be_new:
            has = "no adapter for it" if model.config.model.adapter_dim else "no adapters"
            raise UserError(
                f"the language {language} was asked for, but {model.source} has {has}. MMS's models have a file "
                "adapter.<language>.safetensors for each of theirs, named by its ISO 639-3 code, such as swh."
            )
        model.forget_language(language)
    return model


def _open(text: str, language: str | None) -> Pretrained:
    if text.startswith(HUB):
        return _from_hub(text.removeprefix(HUB), language)
    if not text:
        raise UserError(f"the checkpoint's name is empty. Give {CHECKPOINTS}.")
    place = locate(text)
    if (names := place.names()) or (place.on_disk and place.on_disk.is_dir()):
        return _from_folder(place, names, language)
    if not place.exists():
        if _could_be_on_the_hub(text):
            return _from_hub(text, language)
        raise UserError(f"{place} does not exist.{_suggestion(place)} Give {CHECKPOINTS}.")
    if place.name in (*WEIGHT_FILES, "config.json"):
        return _from_folder(place.parent, place.parent.names(), language)
    return read_fairseq(place)


def _from_folder(folder: Place, names: list[str], language: str | None) -> Pretrained:
    if STATE in names or RunFolder(folder).checkpoints():
        checkpoint = RunFolder(folder).best_for_use() or open_checkpoint(str(folder))
        checkpoint.stands_for_run = STATE not in names
        return checkpoint
    if "config.json" in names:
        return read_transformers(folder, str(folder), language)
    if files := [name for name in names if name.endswith(".pt")]:
        raise UserError(f"{folder} is a folder of fairseq's checkpoints. Name one, such as {folder / files[0]}.")
    raise UserError(f"{folder} holds no checkpoint_<update> folder and no config.json. Give {CHECKPOINTS}.")


def _could_be_on_the_hub(text: str) -> bool:
    """Return whether a missing path may be a hub name. A typo such as `runs/bsae` is not, if `runs` is a folder."""
    owner, _, name = text.partition("/")
    is_ours = name.endswith(_FILE_SUFFIXES) or re.fullmatch(r"checkpoint_\d+", name)
    return bool(_HUB_NAME.fullmatch(text)) and not is_ours and not os.path.isdir(owner)


def _suggestion(place: Place) -> str:
    if not place.on_disk:
        return ""
    near = difflib.get_close_matches(place.name, place.parent.names(), n=1)
    return f" Did you mean {place.parent / near[0]}?" if near else ""


def _from_hub(name: str, language: str | None) -> Pretrained:
    adapter = [f"adapter.{language}.*"] if language else []
    folder = _download(name, _HUB_SETTINGS)
    read_settings(folder, name)  # refuses an unsupported architecture before the weights are downloaded
    for weights in WEIGHT_FILES:
        stem, _, suffix = weights.partition(".")
        folder = _download(
            name, [*_HUB_SETTINGS, *adapter, weights, f"{weights}.index.json", f"{stem}-*-of-*.{suffix}"]
        )
        if any(file.startswith(weights) for file in folder.names()):
            break
    model = read_transformers(folder, name, language)
    model.hub_name = name
    return model


def _download(name: str, patterns: list[str]) -> Place:
    """Fetch the files that match `patterns`, from the commit that the model's config.json is served from."""
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.utils import tqdm

    class TerminalOnlyBar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"leave": False, "disable": not sys.stderr.isatty()})

    try:
        # The cache names a folder after its commit. A mirror may announce a latest commit that it cannot list.
        commit = Path(hf_hub_download(name, "config.json")).parent.name
        return Place(snapshot_download(name, revision=commit, allow_patterns=patterns, tqdm_class=TerminalOnlyBar))
    except Exception as error:  # each version's HTTP client has errors of its own
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            hub = "has no such public model with a config.json (a private one needs `hf auth login`)"
        else:
            hub = f"did not provide it either ({type(error).__name__}; check the name, the network and HF_HUB_OFFLINE)"
        raise UserError(
            f"{name} does not exist as a file or folder, and the Hugging Face hub {hub}. Give {CHECKPOINTS}."
        ) from None
