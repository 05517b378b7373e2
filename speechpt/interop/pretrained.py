"""A trained model under our names, whoever wrote it, and the one loader of weights."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import nn

from speechpt.audio.reading import NORMALIZE_EPS
from speechpt.config.encoder import EncoderConfig
from speechpt.config.geometry import Geometry
from speechpt.config.load import load_config
from speechpt.config.objectives import OBJECTIVES
from speechpt.config.schema import Config, TaskConfig
from speechpt.errors import UserError
from speechpt.interop.families import Family, Format
from speechpt.interop.tensor_files import Stored
from speechpt.model.encoder import Encoder
from speechpt.text.vocabulary import DICTIONARY, Vocabulary, read_dictionary
from speechpt.util.console import count, say
from speechpt.util.ledger import digest_of
from speechpt.util.paths import Place

# The parts that a checkpoint may lack, as prefixes of our tensor names.
HEAD: tuple[str, ...] = ("head.",)
QUANTIZER = ("quantizer.", "project_codes.", "project_context.")
MASK_EMBEDDING = ("encoder.mask_embedding",)
OUTPUT_ADAPTER: tuple[str, ...] = ("encoder.output_adapter.",)
DECODER = ("decoder.",)
TEACHER = ("teacher.",)
KEPT_HEAD = ("kept_head.",)  # a CTC head that more pretraining has outdated: it only gives fine-tuning its start
_LACKING = {
    HEAD: "CTC head, so it cannot transcribe. Fine-tune it first, or give a fine-tuned model",
    QUANTIZER: "quantizer, which wav2vec 2.0's objective needs. Use --config continue, which does without one",
    MASK_EMBEDDING: "mask embedding, which pretraining and its scores need. Give a model that was saved whole",
    DECODER: "decoder, which data2vec 2.0's scores need. Give a checkpoint of its pretraining",
    TEACHER: "teacher, which data2vec 2.0's scores need. Give a checkpoint of its pretraining",
}
_FOR_PRETRAINING = QUANTIZER + DECODER + TEACHER


def adapters(model: EncoderConfig) -> tuple[str, ...]:
    """Return the prefixes of the layers' adapters, if the model has any."""
    layers = range(model.encoder_layers if model.adapter_dim else 0)
    return tuple(f"encoder.transformer.layers.{layer}.adapter." for layer in layers)


@dataclass
class Pretrained:
    source: str  # the folder, file or hub name that was opened
    config: Config  # a run's own; otherwise an objective's defaults, with the architecture and `task.normalize`
    tensors: dict[str, Stored]  # by our names
    vocabulary: Vocabulary | None = None  # of the head, if there is one and its symbols were found
    kept_vocabulary: Vocabulary | None = None  # of a `KEPT_HEAD`
    normalize_eps: float = NORMALIZE_EPS
    own_settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # a transformers model's, by file name
    hub_name: str = ""  # of this model, or of the public one that it was trained from
    hub_commit: str = ""  # of that name
    # Returns the `language_model/` folder that came with it. A hub model's is downloaded only then.
    own_language_model: Callable[[], Place | None] = field(default=lambda: None, compare=False)

    @property
    def geometry(self) -> Geometry:
        """Of the frames that its head scores."""
        return self.config.model.output_geometry

    def has(self, part: tuple[str, ...]) -> bool:
        return any(name.startswith(part) for name in self.tensors)

    def lacking(self) -> tuple[str, ...]:
        """Return the name prefixes of the optional parts that this model does not have."""
        return tuple(prefix for part in _LACKING if not self.has(part) for prefix in part)

    def forget_language(self, new: str) -> None:
        """Drop the adapters and the head, so that fine-tuning starts them afresh for another language."""
        if own := adapters(self.config.model):
            say(f"{self.source} has no adapter for {new}, so this run starts a new adapter and head.")
            self.tensors = {name: x for name, x in self.tensors.items() if not name.startswith(own + HEAD)}
            self.vocabulary = self.kept_vocabulary = None

    def restore_head(self) -> None:
        """Make any head that pretraining has kept the model's own again, for a run that starts from it."""
        if self.kept_vocabulary:
            self.tensors = {name.replace(KEPT_HEAD[0], HEAD[0]): x for name, x in self.tensors.items()}
            self.vocabulary, self.kept_vocabulary = self.kept_vocabulary, None

    def require(self, *parts: tuple[str, ...]) -> None:
        for part in parts:
            if not self.has(part):
                raise UserError(f"{self.source} has no {_LACKING[part]}.")

    @property
    def symbols(self) -> int:
        """The number of outputs of the head."""
        self.require(HEAD)
        return next(tensor.shape[0] for name, tensor in self.tensors.items() if name.startswith(HEAD))

    def require_vocabulary(self) -> Vocabulary:
        if self.vocabulary is None:
            raise UserError(
                f"{self.source} does not name the {self.symbols} symbols of its CTC head. Put the "
                f"{DICTIONARY} that it was fine-tuned with beside it; in a transformers folder, its vocab.json; "
                "for Omnilingual's .pt files, its tokenizer's .model file."
            )
        return self.vocabulary

    def fingerprint(self) -> str:
        """Return a text that tells one model from another, wherever each is kept. It reads the small tensors only."""
        digest = hashlib.sha256()
        for _, tensor in sorted(self.tensors.items()):
            if len(tensor.shape) == 1:
                digest.update(tensor.read().float().numpy().tobytes())
        return f"{count(len(self.tensors), 'tensor')} ({digest.hexdigest()[:12]})"

    def corpora(self) -> list[TaskConfig]:
        """Return the manifest folders that the model was trained on, as far as they are known and on this machine."""
        return []

    def digest(self) -> str:
        """Return a digest of all that decides the model's output."""
        scaling = self.config.task.normalize, self.normalize_eps
        vocabulary = self.vocabulary and self.vocabulary.described()
        if self.vocabulary and vocabulary and self.vocabulary.orthography:  # hotwords are spelled by it
            vocabulary["orthography"] = asdict(self.vocabulary.orthography)
        return digest_of(self.weights_digest(), self.config.model.architecture(), scaling, vocabulary)

    def weights_digest(self) -> str:
        digest = hashlib.sha256()
        for _, tensor in sorted(self.tensors.items()):
            digest.update(tensor.read().contiguous().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    @torch.no_grad()
    def load_weights(self, model: nn.Module, fresh: tuple[str, ...] = ()) -> None:
        """Fill a task's model, one tensor at a time. The parts in `fresh` keep the values that they have."""
        wanted = {name: tensor for name, tensor in model.state_dict().items() if not name.startswith(fresh)}
        self.require(*(part for part in _LACKING if any(name.startswith(part) for name in wanted)))
        _check_fit(self.source, self.tensors, {name: tuple(tensor.shape) for name, tensor in wanted.items()})
        for name, tensor in wanted.items():
            if not tensor.is_meta:
                tensor.copy_(self.tensors[name].read())

    def close(self) -> None:
        """Close the files, and delete any local copy of remote ones. No tensor can be read after this."""
        self.tensors = {}


def foreign_model(
    source: str, stored: dict[str, Stored], family: Family, kind: Format, architecture: dict[str, Any], normalize: Any
) -> Pretrained:
    """Rename a foreign file's tensors, and check that they hold the encoder that `architecture` describes.

    A task checks the heads when it loads them.
    """
    names = {name: family.rename(name, kind, "ours") or "" for name in stored}
    config = _foreign_config(source, architecture, normalize, names.values())
    with torch.device("meta"):
        encoder = Encoder(config.model)
    shapes = {name: tuple(tensor.shape) for name, tensor in encoder.state_dict(prefix="encoder.").items()}
    unknown = [
        name for name, ours in names.items() if ours not in shapes and not ours.startswith(HEAD + _FOR_PRETRAINING)
    ]
    if unknown:
        raise UserError(
            f"{source} has {_some(unknown)}, for which the model that it describes has no place. Either its settings "
            "belong to other weights, or it has layers that speechpt does not have."
        )
    tensors = {ours: stored[name] for name, ours in names.items()}
    if any(name.startswith(HEAD) for name in tensors):  # some fine-tuned files keep a quantizer, or a piece of one
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(_FOR_PRETRAINING)}
    needed = {name: shape for name, shape in shapes.items() if name in tensors or name not in MASK_EMBEDDING}
    _check_fit(source, tensors, needed, lambda name: family.rename(name, "ours", kind) or name)
    return Pretrained(source, config, tensors)


def _objective_for(family: str, names: Collection[str]) -> str:
    """Return the objective that can go on training a model with these tensors."""
    if any(name.startswith(HEAD) for name in names):
        return "wav2vec_ctc"
    if family == "data2vec2":
        return "data2vec2"
    return "wav2vec2" if any(name.startswith(QUANTIZER) for name in names) else "self_distillation"


def _foreign_config(source: str, architecture: dict[str, Any], normalize: Any, names: Collection[str]) -> Config:
    """Return the defaults of the model's objective, with its architecture."""
    objective = OBJECTIVES[_objective_for(architecture["family"], names)]
    keys = {key: value for key, value in architecture.items() if key in objective.__dataclass_fields__}
    try:
        return load_config(
            {"model": keys | {"_name": objective._name}, "task": {"normalize": normalize}}, command=objective.COMMAND
        )
    except UserError as error:
        cause = str(error).removeprefix("the config given in Python: ")
        raise UserError(f"{source} describes a model that speechpt cannot build: {cause}") from None


def unsupported(source: str, what: str) -> UserError:
    return UserError(f"{source} has {what}, which speechpt does not have. docs/models.md lists what it opens.")


def dictionary_in(folder: Place, symbols: int) -> Vocabulary | None:
    """Read the folder's `dict.ltr.txt`, if it has one, for a head with this many outputs."""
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


def _check_fit(
    source: str, stored: dict[str, Stored], shapes: dict[str, tuple[int, ...]], shown: Callable[[str], str] = str
) -> None:
    """Refuse a tensor that is missing or has another shape. `shown` gives its name in the user's file."""
    if missing := [shown(name) for name in shapes if name not in stored]:
        raise UserError(f"{source} lacks {_some(missing)}. Fetch it again, or check that its settings are its own.")
    for name, shape in shapes.items():
        if stored[name].shape != shape:
            raise UserError(
                f"{source} has {shown(name)} in the shape {stored[name].shape}, but the model's settings ask for "
                f"{shape}. Use the settings that it was trained with."
            )


def _some(names: Collection[str]) -> str:
    return min(names) + (f" and {count(len(names) - 1, 'more tensor')}" if len(names) > 1 else "")
