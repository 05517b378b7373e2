"""Read fairseq's `.pt` files, pretrained or fine-tuned, with argparse or Hydra settings."""

import re
from pathlib import PureWindowsPath
from typing import Any

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.errors import UserError
from speechpt.interop import fairseq2, fairseq_data2vec2
from speechpt.interop.families import FAMILIES, HUBERT, WAV2VEC2, Family
from speechpt.interop.pretrained import HEAD, Pretrained, dictionary_in, foreign_model, unsupported
from speechpt.interop.safe_pickle import StandIn, TorchFile
from speechpt.text.vocabulary import DICTIONARY, Vocabulary, from_fairseq_symbols
from speechpt.util.console import say
from speechpt.util.paths import Place

_KEYS = """conv_feature_layers extractor_mode conv_bias encoder_layers encoder_embed_dim encoder_ffn_embed_dim
encoder_attention_heads activation_fn layer_norm_first conv_pos conv_pos_groups final_dim latent_dim latent_vars
latent_groups"""  # of the architecture, which fairseq spells as we do
# By fairseq's key: the one value that we support, and the feature that any other value turns on.
_ENCODER = {
    "layer_type": ("transformer", "Conformer or adapter layers"),
    "pos_conv_depth": (1, "a stack of positional convolutions"),
    "conv_pos_batch_norm": (False, "a batch norm before its positional convolution"),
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
        if fairseq2.wrote(saved.content):
            return fairseq2.read(saved, file)
        settings = _settings(source, saved.content)
        family, architecture, first_layers = _architecture(source, _section(settings, "model"), file.parent)
        task = _section(settings, "task")
        if task.get("sample_rate") not in (None, SAMPLE_RATE):
            raise unsupported(source, f"a model for audio at {task['sample_rate']} Hz")
        state = saved.content["model"]
        state = state | {f"_ema.{name}": tensor for name, tensor in _fields(state.get("_ema")).items()}
        stored = {_table_name(name): tensor for name, tensor in saved.tensors(state).items()}
        if family is HUBERT:  # these predict its clusters
            stored = {
                name: x for name, x in stored.items() if not name.startswith(("final_proj.", "label_embs_concat"))
            }
        elif family.options["family"] == "data2vec2":
            stored = fairseq_data2vec2.respelled(stored, first_layers, architecture["encoder_attention_heads"])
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


def _architecture(source: str, model: dict[str, Any], folder: Place) -> tuple[Family, dict[str, Any], int]:
    """Return the family, our `model` keys, and how many first layers the file keeps under other names."""
    fine_tuned = any(_kind(model) in family.fairseq_names[1:] for family in FAMILIES)
    if fine_tuned:
        settings = model.get("w2v_args") or _pretraining_settings(source, str(model.get("w2v_path")), folder)
        model = _section(settings, "model")
    if _kind(model) == "data2vec_multi":
        audio = _fields(_fields(model.get("modalities")).get("audio"))
        return fairseq_data2vec2.architecture(source, model, audio, _fields(audio.get("decoder")))
    family = next((family for family in FAMILIES if _kind(model) in family.fairseq_names[:1]), None)
    if not family:
        raise unsupported(source, f"the architecture {_kind(model)}")
    has_targets = family is WAV2VEC2 and not fine_tuned
    for key, (usual, meaning) in (_ENCODER | _TARGETS if has_targets else _ENCODER).items():
        if model.get(key) not in (None, usual):
            raise unsupported(source, f"{meaning} ({key}={model[key]})")
    keys = [key for key in _KEYS.split() if model.get(key) is not None]
    return family, family.options | {key: _plain(model[key]) for key in keys}, 0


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
