"""Write the folder that `speechpt convert` gives: a model with all that its users need."""

import json
from collections.abc import Callable, Collection, Mapping

from speechpt.interop.card import About, model_card
from speechpt.interop.export import json_bytes, model_files
from speechpt.interop.exported import FOLDER, FULL, WEIGHTS_SUFFIX
from speechpt.interop.pretrained import Pretrained
from speechpt.interop.tokenizers import javascript_tokenizer
from speechpt.util.ledger import LEDGER
from speechpt.util.outputs import Content, Outputs
from speechpt.util.paths import Place


def write_for_sharing(
    model: Pretrained,
    folder: Place,
    about: About | None = None,
    more: Mapping[str, Content] | None = None,
    check: Callable[[Collection[str]], None] | None = None,
) -> None:
    """Write the model, `more` files and the card, with no training state and no local path.

    `check` gets the files' names once no other command can write in the folder.
    """
    files = model_files(model) | dict(more or {})
    settings = json.loads(b"".join(files.pop("config.json")))
    settings.pop("transformers.js_config", None)  # which describes the original's own export
    if f"{FOLDER}/{FULL}" in files:
        language = model.config.model.language if model.config.model.adapter_dim else None
        files.setdefault("tokenizer.json", [json_bytes(javascript_tokenizer(model.require_vocabulary(), language))])
    if large := [name.removeprefix(f"{FOLDER}/") for name in files if name.endswith(f".onnx{WEIGHTS_SUFFIX}")]:
        graphs = {name.removesuffix(WEIGHTS_SUFFIX): True for name in large}
        settings["transformers.js_config"] = {"use_external_data_format": graphs}
    files["README.md"] = [model_card(model, folder.name, about or About(), files).encode(errors="replace")]
    files["config.json"] = [json_bytes(settings)]  # last, since it makes the folder a model
    outputs = Outputs(folder)
    with outputs.locked():
        if check:
            check(files)
        outputs.write(files)
        (folder / LEDGER).remove()  # the model is now its owner's, and no later command replaces it
