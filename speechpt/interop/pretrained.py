"""A trained model, in our terms, whoever wrote it."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from speechpt.audio.reading import NORMALIZE_EPS
from speechpt.checkpoint.format import Progress
from speechpt.config.load import load_config
from speechpt.config.schema import Config, EncoderConfig
from speechpt.util.console import count
from speechpt.text.vocabulary import DICTIONARY, Vocabulary, read_dictionary
from speechpt.errors import UserError
from speechpt.model.ctc import CtcModel
from speechpt.model.layers import Compute
from speechpt.model.encoder import PretrainingModel
from speechpt.util.paths import Place

# The parts that a checkpoint may lack, as the beginnings of our parameter names.
HEAD = ("head.",)
QUANTIZER = ("quantizer.", "project_codes.", "project_context.")
MASK_EMBEDDING = ("encoder.mask_embedding",)
_LACKING = {
    HEAD: "CTC head, so it cannot transcribe. Fine-tune it first, or give a fine-tuned model",
    QUANTIZER: "quantizer, which pretraining and its scores need. Give a pretrained model that was not fine-tuned",
    MASK_EMBEDDING: "mask embedding, which pretraining and its scores need. Give a model that was saved whole",
}


@dataclass
class Pretrained:
    source: str  # the folder, file or hub name that was read
    config: Config  # a run's own; otherwise the defaults, with the architecture and `task.normalize`
    tensors: dict[str, Tensor]  # fp32, by our parameter names
    vocabulary: Vocabulary | None = None  # of the head, if there is one and its symbols were found
    progress: Progress | None = None  # of a run of ours
    normalize_eps: float = NORMALIZE_EPS
    folder: Place | None = None  # of a checkpoint of ours

    def has(self, part: tuple[str, ...]) -> bool:
        return any(name.startswith(part) for name in self.tensors)

    def require(self, *parts: tuple[str, ...]) -> None:
        for part in parts:
            if not self.has(part):
                raise UserError(f"{self.source} has no {_LACKING[part]}.")

    def require_vocabulary(self) -> Vocabulary:
        self.require(HEAD)
        if self.vocabulary is None:
            raise UserError(
                f"{self.source} does not name the {len(self.tensors['head.bias'])} symbols of its CTC head. Put the "
                f"{DICTIONARY} that it was fine-tuned with beside it; in a transformers folder, its vocab.json."
            )
        return self.vocabulary

    def describe(self) -> str:
        """Tells one model from another, wherever each is kept."""
        beginnings = (self.tensors[name].detach().flatten()[:64].numpy().tobytes() for name in sorted(self.tensors))
        return f"{count(len(self.tensors), 'tensor')} ({hashlib.sha256(b''.join(beginnings)).hexdigest()[:12]})"

    @torch.no_grad()
    def load_weights(self, model: nn.Module, fresh: tuple[str, ...] = ()) -> None:
        """Fill a `PretrainingModel` or a `CtcModel`. Only the parts in `fresh` keep the values that they have."""
        wanted = {name: tensor for name, tensor in model.state_dict().items() if not name.startswith(fresh)}
        self.require(*(part for part in _LACKING if any(name.startswith(part) for name in wanted)))
        _check_fit(self.source, self.tensors, {name: tensor.shape for name, tensor in wanted.items()})
        for name, tensor in wanted.items():
            tensor.copy_(self.tensors[name])


def foreign_config(source: str, architecture: dict[str, Any], normalize: Any) -> Config:
    try:
        return load_config({"model": architecture, "task": {"normalize": normalize}})
    except UserError as error:
        cause = str(error).removeprefix("the config given in Python: ")
        raise UserError(f"{source} describes a model that speechpt cannot build: {cause}") from None


def lacking_architecture(source: str, what: str) -> UserError:
    return UserError(f"{source} has {what}, which speechpt does not have. Give a plain wav2vec 2.0 model.")


def our_tensors(
    source: str, stored: dict[str, Tensor], config: EncoderConfig, their_name: Callable[[str], str]
) -> dict[str, Tensor]:
    """Rename `stored`, which must be a whole encoder and whole optional parts, and nothing else."""
    head = stored.get(their_name("head.bias"))
    with torch.device("meta"):
        models = PretrainingModel(config, Compute()), CtcModel(config, Compute(), 1 if head is None else head.numel())
    shapes = {name: tensor.shape for model in models for name, tensor in model.state_dict().items()}
    names = {name: their_name(name) for name in shapes}
    if unknown := stored.keys() - set(names.values()):
        raise UserError(
            f"{source} has {_some(unknown)}, for which the model that it describes has no place. Either its settings "
            "belong to other weights, or it is not a plain wav2vec 2.0 model."
        )
    for part in _LACKING:
        # Fine-tuning uses no quantizer, but some files keep one, or a piece of one.
        unused = part == QUANTIZER and head is not None
        if unused or not any(names[name] in stored for name in names if name.startswith(part)):
            names = {name: theirs for name, theirs in names.items() if not name.startswith(part)}
    _check_fit(source, stored, {theirs: shapes[name] for name, theirs in names.items()})
    return {name: stored[theirs].float() for name, theirs in names.items()}


def dictionary_in(folder: Place, symbols: int) -> Vocabulary | None:
    """The folder's `dict.ltr.txt`, for a head with this many outputs."""
    file = folder / DICTIONARY
    if not file.exists():
        return None
    vocabulary = read_dictionary(file)
    if len(vocabulary) != symbols:
        raise UserError(
            f"{file} gives {len(vocabulary)} symbols, with the 4 special ones, but the model beside it has {symbols}. "
            "Replace it with the dictionary that the model was fine-tuned with."
        )
    return vocabulary


def _check_fit(source: str, stored: dict[str, Tensor], shapes: dict[str, torch.Size]) -> None:
    if missing := shapes.keys() - stored.keys():
        raise UserError(f"{source} lacks {_some(missing)}. Fetch it again, or check that its settings are its own.")
    for name, shape in shapes.items():
        if stored[name].shape != shape:
            raise UserError(
                f"{source} has {name} in the shape {tuple(stored[name].shape)}, but the model's settings ask for "
                f"{tuple(shape)}. Use the settings that it was trained with."
            )


def _some(names: Collection[str]) -> str:
    return min(names) + (f" and {count(len(names) - 1, 'more tensor')}" if len(names) > 1 else "")
