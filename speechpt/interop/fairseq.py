"""fairseq's `.pt` files, pretrained or fine-tuned, from its argparse and its Hydra years."""

from functools import partial
from pathlib import PureWindowsPath
from typing import Any

from speechpt.interop.families import fairseq_name, usual_fairseq_name
from speechpt.interop.safe_pickle import StandIn, open_torch_file
from speechpt.interop.pretrained import (
    HEAD,
    Pretrained,
    dictionary_in,
    foreign_config,
    lacking_architecture,
    our_tensors,
)
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import EncoderConfig
from speechpt.util.console import say
from speechpt.text.vocabulary import DICTIONARY, Vocabulary, from_fairseq_symbols
from speechpt.errors import UserError
from speechpt.util.paths import Place

# Key: the value that means what we compute, and what any other asks for.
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


def read_fairseq(file: Place, folder: Place) -> Pretrained:
    """`folder` is the one that holds the file."""
    source = str(file)
    with open_torch_file(file) as saved:
        content, settings = saved.content, _settings(source, saved.content)
        architecture = _architecture(source, _section(settings, "model"), folder)
        task = _section(settings, "task")
        if task.get("sample_rate") not in (None, SAMPLE_RATE):
            raise lacking_architecture(source, f"a model for audio at {task['sample_rate']} Hz")
        config = foreign_config(source, architecture, _plain(task.get("normalize")) or False)
        stored = {usual_fairseq_name(name): tensor for name, tensor in saved.tensors(content["model"]).items()}
        dictionary = _fields(_fields(content.get("task_state")).get("target_dictionary"))

    their_name = partial(fairseq_name, extractor_mode=config.model.extractor_mode)
    pretrained = Pretrained(source, config, our_tensors(source, stored, config.model, their_name))
    if pretrained.has(HEAD):
        symbols = len(pretrained.tensors["head.bias"])
        pretrained.vocabulary = _own_vocabulary(dictionary, symbols) or dictionary_in(folder, symbols)
    return pretrained


def _settings(source: str, content: Any) -> Any:
    settings = isinstance(content, dict) and (content.get("cfg") or content.get("args"))
    if not settings or not isinstance(content.get("model"), dict):
        raise UserError(
            f"{source} is not a checkpoint of fairseq's: it lacks `model`, or both `cfg` and `args`. For "
            "transformers' weights, give the folder that holds them with their config.json."
        )
    return settings


def _pretraining_settings(source: str, w2v_path: str, folder: Place) -> Any:
    """fairseq 0.10 kept only a path to them. The tensors do not show the heads, the strides or the norms' order."""
    name = PureWindowsPath(w2v_path).name  # which takes either kind of slash
    for file in (folder / name, Place(w2v_path)):
        if name and (file.on_disk.is_file() if file.on_disk else file.exists()):
            say(f"{source} does not hold its architecture. Taking that of {file}, which it was fine-tuned from.")
            with open_torch_file(file) as saved:
                return _settings(str(file), saved.content)
    raise UserError(
        f"{source} does not hold its architecture, only the path of the model that it was fine-tuned from: "
        f"{w2v_path}. Put {name} beside it, with the {DICTIONARY} of the fine-tuning."
    )


def _architecture(source: str, model: dict[str, Any], folder: Place) -> dict[str, Any]:
    fine_tuned = _kind(model) == "wav2vec_ctc"
    if fine_tuned:
        settings = model.get("w2v_args") or _pretraining_settings(source, str(model.get("w2v_path")), folder)
        model = _section(settings, "model")
    if _kind(model) != "wav2vec2":
        raise lacking_architecture(source, f"the architecture {_kind(model)}")
    for key, (usual, meaning) in (_ENCODER if fine_tuned else _ENCODER | _TARGETS).items():
        if model.get(key) not in (None, usual):
            raise lacking_architecture(source, f"{meaning} ({key}={model[key]})")
    return {key: _plain(model[key]) for key in EncoderConfig().architecture() if model.get(key) is not None}


def _kind(model: dict[str, Any]) -> Any:
    return model.get("_name") or model.get("arch")


def _own_vocabulary(dictionary: dict[str, Any], size: int) -> Vocabulary | None:
    symbols = dictionary.get("symbols")
    whole = isinstance(symbols, list) and len(symbols) == size and all(isinstance(x, str) for x in symbols)
    return from_fairseq_symbols(dictionary["symbols"]) if whole else None


def _section(settings: Any, name: str) -> dict[str, Any]:
    """Before Hydra, all settings were in one Namespace, where `task` is only a name."""
    fields = _fields(settings)
    return _fields(fields.get(name)) or fields


def _fields(value: Any) -> dict[str, Any]:
    """Of a dictionary, an omegaconf container, or an object such as a Namespace."""
    if isinstance(value, StandIn) and isinstance(value.state, dict):
        value = value.state.get("_content", value.state)
    return {key: _unwrapped(item) for key, item in value.items()} if isinstance(value, dict) else {}


def _unwrapped(value: Any) -> Any:
    """The value in an omegaconf node, or the name of an enum's member."""
    if isinstance(value, StandIn) and isinstance(value.state, dict) and "_val" in value.state:
        value = value.state["_val"]
    if isinstance(value, StandIn) and value.arguments and isinstance(value.arguments[-1], str):
        return value.arguments[-1]
    return value


def _plain(value: Any) -> Any:
    """With omegaconf's lists as Python's."""
    value = _unwrapped(value)
    if isinstance(value, StandIn) and isinstance(value.state, dict):
        value = value.state.get("_content", value)
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
