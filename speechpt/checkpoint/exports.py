"""Find the ONNX export that a name stands for, and what came with it. Nothing here imports torch."""

import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from speechpt.checkpoint.hub import HubName, hub_name
from speechpt.errors import UserError
from speechpt.interop.exported import FOLDER, FULL, QUANTIZED, WEIGHTS_SUFFIX, Exported
from speechpt.text.lm_folder import ALPHABET, language_model_in
from speechpt.text.orthography import ORTHOGRAPHY, orthography_in
from speechpt.util.paths import Place, locate

_PREFERRED = (QUANTIZED, FULL)


def is_export(name: str) -> bool:
    if hub := hub_name(name):
        return hub.path == FOLDER or hub.path.endswith(".onnx")
    with suppress(OSError):  # which opening it as a checkpoint will report
        return bool(name and _graph(locate(name)))
    return False


def open_export(name: str, language: str | None = None) -> Exported:
    model = _from_hub(hub) if (hub := hub_name(name)) else _from_place(locate(name))
    if language and language != model.language:
        raise UserError(
            f"{model.source} has no adapter for {language}. Export one with `convert --language {language}`."
        )
    return model


def _graph(place: Place) -> Place | None:
    """A model's whole folder stands for its export only where torch could not run it."""
    names = place.names()
    if not names and place.name.endswith(".onnx"):
        return place if place.exists() else None
    if any(name.endswith((".safetensors", ".bin")) for name in names) and find_spec("torch"):
        return None
    if FOLDER in names:
        place, names = place / FOLDER, (place / FOLDER).names()
    return next((place / name for name in _PREFERRED if name in names), None)


def _from_place(place: Place, source: str | None = None) -> Exported:
    file = _graph(place)
    assert file
    own = Place(os.path.abspath(file.parent.path)) if file.on_disk else file.parent
    folders = [own, own.parent] if own.name == FOLDER else [own]
    orthography = next(filter(None, map(orthography_in, folders)), None)
    if file.on_disk:
        model = Exported(file.on_disk, source or str(file), orthography)
    else:
        copy = _local_copy(file)
        model = Exported(copy / file.name, str(file), orthography)
        weakref.finalize(model, shutil.rmtree, copy, ignore_errors=True)
    model.own_language_model = partial(language_model_in, *folders)
    return model


def _local_copy(graph: Place) -> Path:
    """Return a temporary folder with a remote graph and any file of its weights."""
    folder = Path(tempfile.mkdtemp(prefix="speechpt_"))
    for file in (graph, graph.parent / (graph.name + WEIGHTS_SUFFIX)):
        if file.exists():
            with file.open() as remote, (folder / file.name).open("wb") as local:
                shutil.copyfileobj(remote, local, 1 << 24)
    return folder


def _from_hub(hub: HubName) -> Exported:
    repository = hub.pinned()
    for path in (f"{FOLDER}/{name}" for name in _PREFERRED) if hub.path == FOLDER else [hub.path]:
        folder = repository.download([path, path + WEIGHTS_SUFFIX, ORTHOGRAPHY, ALPHABET])
        if (folder / path).exists():
            model = _from_place(folder / path, str(hub._replace(path=path)))
            model.own_language_model = repository.language_model
            return model
    raise UserError(f"the hub's {hub.name} has no {hub.path}. Write an export with `speechpt convert --onnx`.")
