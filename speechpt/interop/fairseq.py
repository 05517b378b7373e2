"""Read fairseq's `.pt` files, pretrained or fine-tuned, with argparse or Hydra settings."""

import re
from pathlib import PureWindowsPath
from typing import Any

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.objectives import Wav2Vec2Config
from speechpt.errors import UserError
from speechpt.interop.families import FAMILIES, Family
from speechpt.interop.pretrained import HEAD, Pretrained, dictionary_in, foreign_model, unsupported
from speechpt.interop.safe_pickle import StandIn, TorchFile
from speechpt.text.vocabulary import DICTIONARY, Vocabulary, from_fairseq_symbols
from speechpt.util.console import say
from speechpt.util.paths import Place

# By fairseq's key: the one value that we support, and the feature that any other value turns on.
_ENCODER = {
    "layer_type": ("transformer", "Conformer or adapter layers"),
    "pos_conv_depth": (1, "a stack of positional convolutions"),
    "quantize_input": (False, "a quantized transformer input"),
    "crop_seq_to_multiple": (1, "an encoder that discards frames"),
}
_TARGETS = {
    "quantize_targets": (True, "targets without a quantizer"),
    "quantizer_depth": (1, "a deep quantizer"),
    "target_glu": (False, "a gated unit on the targets"),
}


def read_fairseq(file: Place) -> Pretrained:
    source = str(file)
    saved = TorchFile(file)
    with saved.reporting_damage():
        settings = _settings(source, saved.content)
        family, architecture = _architecture(source, _section(settings, "model"), file.parent)
        task = _section(settings, "task")
        if task.get("sample_rate") not in (None, SAMPLE_RATE):
            raise unsupported(source, f"a model for audio at {task['sample_rate']} Hz")
        stored = {_table_name(name): tensor for name, tensor in saved.tensors(saved.content["model"]).items()}
        model = foreign_model(source, stored, family, "fairseq", architecture, _plain(task.get("normalize")) or False)
    if model.has(HEAD):
        model.vocabulary = _own_vocabulary(saved.content, model.symbols) or dictionary_in(file.parent, model.symbols)
    return model


def _table_name(stored: str) -> str:
    """Spell a tensor's name as the family's table does."""
    name = stored.removeprefix("w2v_encoder.w2v_model.")  # a fine-tuned model wraps the pretrained one
    return re.sub(r"(conv_layers\.\d+\.2)\.1\.", r"\1.", name)  # a convolution's LayerNorm sits between two transposes


def _settings(source: str, content: Any) -> Any:
    settings = isinstance(content, dict) and (content.get("cfg") or content.get("args"))
    if not settings or not isinstance(content.get("model"), dict):
        raise UserError(
            f"{source} is not a checkpoint of fairseq's: it lacks `model`, or both `cfg` and `args`. For "
            "transformers' weights, give the folder that holds them with their config.json."
        )
    return settings


def _pretraining_settings(source: str, w2v_path: str, folder: Place) -> Any:
    """Read the settings of the model that a file was fine-tuned from, of which fairseq 0.10 kept only the path.

    The tensors alone do not show the number of heads, the strides or the order of the norms.
    """
    name = PureWindowsPath(w2v_path).name  # which takes either kind of slash
    for file in (folder / name, Place(w2v_path)):
        if name and (file.on_disk.is_file() if file.on_disk else file.exists()):
            say(f"{source} does not hold its architecture. Taking that of {file}, which it was fine-tuned from.")
            return _settings(str(file), TorchFile(file).content)
    raise UserError(
        f"{source} does not hold its architecture, only the path of the model that it was fine-tuned from: "
        f"{w2v_path}. Put {name} beside it, with the {DICTIONARY} of the fine-tuning."
    )


def _architecture(source: str, model: dict[str, Any], folder: Place) -> tuple[Family, dict[str, Any]]:
    fine_tuned = _kind(model) == "wav2vec_ctc"
    if fine_tuned:
        settings = model.get("w2v_args") or _pretraining_settings(source, str(model.get("w2v_path")), folder)
        model = _section(settings, "model")
    family = next((family for family in FAMILIES if family.fairseq_name == _kind(model)), None)
    if not family:
        raise unsupported(source, f"the architecture {_kind(model)}")
    for key, (usual, meaning) in (_ENCODER if fine_tuned else _ENCODER | _TARGETS).items():
        if model.get(key) not in (None, usual):
            raise unsupported(source, f"{meaning} ({key}={model[key]})")
    keys = [key for key in Wav2Vec2Config().architecture() if model.get(key) is not None]
    return family, family.options | {key: _plain(model[key]) for key in keys}


def _kind(model: dict[str, Any]) -> Any:
    return model.get("_name") or model.get("arch")


def _own_vocabulary(content: dict[str, Any], size: int) -> Vocabulary | None:
    dictionary = _fields(content.get("task_state")).get("target_dictionary")
    symbols = _fields(dictionary).get("symbols")
    if isinstance(symbols, list) and len(symbols) == size and all(isinstance(x, str) for x in symbols):
        return from_fairseq_symbols(symbols)
    return None


def _section(settings: Any, name: str) -> dict[str, Any]:
    """Return one section's keys. Before Hydra, all keys were in one Namespace, where `task` is only a name."""
    fields = _fields(settings)
    return _fields(fields.get(name)) or fields


def _fields(value: Any) -> dict[str, Any]:
    """Return the items of a dictionary, an omegaconf container, or an object such as a Namespace."""
    if isinstance(value, StandIn) and isinstance(value.state, dict):
        value = value.state.get("_content", value.state)
    return {key: _unwrapped(item) for key, item in value.items()} if isinstance(value, dict) else {}


def _unwrapped(value: Any) -> Any:
    """Return the value in an omegaconf node, or the name of an enum's member."""
    if isinstance(value, StandIn) and isinstance(value.state, dict) and "_val" in value.state:
        value = value.state["_val"]
    if isinstance(value, StandIn) and value.arguments and isinstance(value.arguments[-1], str):
        return value.arguments[-1]
    return value


def _plain(value: Any) -> Any:
    """Unwrap a value, turning omegaconf's lists into Python's."""
    value = _unwrapped(value)
    if isinstance(value, StandIn) and isinstance(value.state, dict):
        value = value.state.get("_content", value)
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
