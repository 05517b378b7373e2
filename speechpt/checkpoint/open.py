"""Open whatever a user gives as a checkpoint, with the reader for its format."""

import difflib
import glob
import posixpath
from functools import partial
from pathlib import Path

from speechpt.checkpoint import CHECKPOINTS
from speechpt.checkpoint.exports import is_export
from speechpt.checkpoint.format import STATE
from speechpt.checkpoint.hub import HubName, hub_name
from speechpt.checkpoint.run_folder import RunFolder, open_checkpoint
from speechpt.config.rules import LANGUAGE
from speechpt.errors import UserError
from speechpt.interop.fairseq import read_fairseq
from speechpt.interop.pretrained import Pretrained
from speechpt.interop.tokenizers import tokenizer_settings
from speechpt.interop.transformers import WEIGHT_FILES, read_settings, read_transformers
from speechpt.text.lm_folder import ALPHABET, language_model_in
from speechpt.text.orthography import ORTHOGRAPHY
from speechpt.text.vocabulary import DICTIONARY
from speechpt.util.paths import Place, locate

_HUB_SETTINGS = [
    "config.json",
    "*_config.json",
    "vocab.json",
    "tokenizer.json",
    "*_tokens.json",
    "*_tokens_map.json",
    DICTIONARY,
    ALPHABET,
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
    if not text:
        raise UserError(f"the checkpoint's name is empty. Give {CHECKPOINTS}.")
    if is_export(text):
        raise UserError(f"{text} is an ONNX export, which can only recognise. Give the model that it was made from.")
    if hub := hub_name(text):
        return _from_hub(hub, language)
    place = locate(text)
    if (names := place.names()) or (place.on_disk and place.on_disk.is_dir()):
        return _from_folder(place, names, language)
    if not place.exists():
        raise UserError(f"{place} does not exist.{_suggestion(place)} Give {CHECKPOINTS}.")
    if place.name in (*WEIGHT_FILES, "config.json"):
        return _from_folder(place.parent, place.parent.names(), language)
    return read_fairseq(place)


def _from_folder(folder: Place, names: list[str], language: str | None) -> Pretrained:
    if STATE in names or RunFolder(folder).checkpoints():
        checkpoint = RunFolder(folder).best_for_use() or open_checkpoint(str(folder))
        checkpoint.stands_for_run = STATE not in names
        checkpoint.own_language_model = partial(language_model_in, checkpoint.folder, folder)
        return checkpoint
    if "config.json" in names:
        model = read_transformers(folder, str(folder), language)
        if _has_its_first_language(model, folder):
            model.own_language_model = partial(language_model_in, folder)
        return model
    if files := [name for name in names if name.endswith(".pt")]:
        raise UserError(f"{folder} is a folder of fairseq's checkpoints. Name one, such as {folder / files[0]}.")
    raise UserError(f"{folder} holds no checkpoint_<update> folder and no config.json. Give {CHECKPOINTS}.")


def _has_its_first_language(model: Pretrained, folder: Place) -> bool:
    """Return False if another adapter was chosen, for which the folder's language model would be wrong."""
    return model.config.model.language in (None, tokenizer_settings(folder).get("target_lang"))


def _suggestion(place: Place) -> str:
    if not place.on_disk:
        return ""
    near = difflib.get_close_matches(place.name, place.parent.names(), n=1)
    return f" Did you mean {place.parent / near[0]}?" if near else ""


def _from_hub(hub: HubName, language: str | None) -> Pretrained:
    repository = hub.pinned()
    if hub.path in ("", "config.json", *WEIGHT_FILES) and (repository.download(_HUB_SETTINGS) / "config.json").exists():
        model = _transformers_from_hub(repository, str(hub), language)
    else:
        model = _file_from_hub(repository, hub)
    model.hub_name, model.hub_commit = hub.name, repository.revision or ""
    return model


def _transformers_from_hub(repository: HubName, source: str, language: str | None) -> Pretrained:
    adapter = [f"adapter.{language}.*"] if language else []
    folder = repository.download(_HUB_SETTINGS)
    read_settings(folder, source)  # refuses an unsupported architecture before the weights are downloaded
    for weights in WEIGHT_FILES:
        stem, _, suffix = weights.partition(".")
        folder = repository.download([*adapter, weights, f"{weights}.index.json", f"{stem}-*-of-*.{suffix}"])
        if any(file.startswith(weights) for file in folder.names()):
            break
    model = read_transformers(folder, source, language)
    if _has_its_first_language(model, folder):
        model.own_language_model = repository.language_model
    return model


def _file_from_hub(repository: HubName, hub: HubName) -> Pretrained:
    """Open the file that is named, or else the repository's one `.pt` file, with any symbols beside it."""
    files = repository.files()
    if hub.path not in files:
        found = [file for file in files if file.endswith(".pt")]
        if hub.path or len(found) != 1:
            has = f"no file {hub.path}" if hub.path else f"no config.json, and {len(found)} .pt files"
            advice = f"Name one, such as {hub._replace(path=found[0])}" if found else f"Give {CHECKPOINTS}"
            raise UserError(f"the hub's {hub.name} has {has}. {advice}.")
        hub = hub._replace(path=found[0])
    beside = (posixpath.join(glob.escape(posixpath.dirname(hub.path)), name) for name in ("*.model", DICTIONARY))
    model = read_fairseq(repository.download([glob.escape(hub.path), *beside]) / hub.path)
    model.source = str(hub)
    return model
