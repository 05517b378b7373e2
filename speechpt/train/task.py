"""The interface of a training objective. `speechpt.tasks` has the implementations."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from torch import Tensor, nn

from speechpt.backend.ranks import Ranks
from speechpt.checkpoint.format import Checkpoint
from speechpt.config.schema import Config, flatten
from speechpt.data.batch import Batch
from speechpt.data.corpus import Corpus, make_buckets, with_one_bucket
from speechpt.data.dataset import Targets
from speechpt.data.manifest import Manifest
from speechpt.interop.pretrained import Pretrained
from speechpt.model.noise import Noise
from speechpt.text.vocabulary import Vocabulary
from speechpt.util.console import say
from speechpt.util.paths import Place

Values = dict[str, Any]  # of a log line: numbers, but for the keys that tell corpora apart
Tensors = dict[str, Tensor]

FRAME_LABELS = "frame_labels"  # the [R, T] result of `Task.loss` that goes to the task's evaluator


class Start(NamedTuple):
    """Where a run starts. With neither field, it starts from random weights."""

    checkpoint: Checkpoint | None = None  # to resume
    origin: Pretrained | None = None  # another run's model, to take weights from

    @property
    def runs(self) -> list[Place]:
        """The run folders that these come from."""
        return [model.folder.parent for model in self if isinstance(model, Checkpoint)]


RANDOM_WEIGHTS = Start()


class Phase(NamedTuple):
    """A stretch of updates that trains the same parameters."""

    last_update: float = math.inf
    trained: tuple[str, ...] = ("",)  # the beginnings of their names


class Evaluator(Protocol):
    """Computes the validation scores that are not sums, on the host."""

    def add(self, clip: int, labels: Sequence[int]) -> None:
        """Score a clip by its row of `FRAME_LABELS`."""

    def finish(self, ranks: Ranks) -> tuple[Values, list[str]]:
        """Return the scores over all ranks' clips, and a few lines of examples."""


class Task(ABC):
    """An objective: its data, model, loss, schedules and diagnoses. Making one must be cheap and read no file."""

    # The shapes of the sums that `loss` returns. `loss` is differentiated, and divided by the update's `sample_size`.
    statistics: dict[str, tuple[int, ...]]
    # The same for the sums that it adds in validation alone, which the training step then has no place for.
    validation_statistics: Mapping[str, tuple[int, ...]] = {}
    shown: ClassVar[dict[str, str]] = {}  # log keys that people see beside the loss, most telling first, and formats
    ranked_by: ClassVar[tuple[str, ...]] = ("loss",)  # the validation scores that choose the best checkpoint, if any
    watched: ClassVar[tuple[str, ...]] = ("loss",)  # those of them in which a new lowest value keeps a run going
    scoring_keys: ClassVar[tuple[str, ...]] = ()  # beginnings of the config keys that change what those scores mean
    own_state: ClassVar[tuple[str, ...]] = ()  # beginnings of the names of the tensors that `after_update` changes
    most_passes: ClassVar[float] = 1000  # over the train split; a run that makes more gets a warning
    vocabulary: Vocabulary | None = None  # is saved with the model
    knows_labels = False  # whether the starting model already predicts most of the labels; known once `corpus` has run

    def __init__(self, config: Config, start: Start = RANDOM_WEIGHTS) -> None:
        self.config = config
        self.start = start

    @property
    def began_from_model(self) -> bool:
        """Whether this run, or the one that it continues, took a trained model's weights."""
        configs = [self.config, *([self.start.checkpoint.config] if self.start.checkpoint else [])]
        return any(flatten(config)[config.model.ORIGIN_KEYS[0]] for config in configs)

    # Setting up, in this order

    def corpus(self, manifest: Manifest, training: bool, compiles_shapes: bool = False) -> Corpus:
        """Sort a split's usable clips into buckets. The train split comes first.

        The valid split has one bucket on every device, so that scores which depend on the micro-batch are the same.
        """
        return Corpus(manifest, make_buckets(manifest, self.config if training else with_one_bucket(self.config)))

    @abstractmethod
    def targets(self, corpus: Corpus | None, training: bool) -> Targets:
        """Return the loader's part of the task. Without a corpus, it only has to make dummy rows."""

    @abstractmethod
    def build_model(self) -> nn.Module:
        """Return the plain model, with random weights. Its `encoder` attribute is the `Encoder`."""

    def take_weights(self, model: nn.Module, origin: Pretrained) -> None:
        """Fill a new model from the one that the run starts from."""
        say(f"Taking the weights of {origin.source}.")
        origin.load_weights(model)

    def phases(self) -> list[Phase]:
        return [Phase()]

    def announce(self, parameters: int, seconds: float) -> None:  # noqa: B027
        """Give advice before the first update, knowing the model's size and an update's seconds of audio."""

    # For each update

    def schedule(self, done: int) -> Values:
        """Return the task's own numbers for the update after `done` others. They are logged, and become `scalars`."""
        return {}

    @abstractmethod
    def loss(self, model: nn.Module, batch: Batch, scalars: Tensors, noise: Noise | None) -> Tensors:
        """On the device: return the `statistics`. In validation, `scalars` is empty and `noise` is None."""

    def after_update(self, model: nn.Module, scalars: Tensors, applied: Tensor) -> None:  # noqa: B027
        """On the device: change `own_state` in place. `applied` is false if the optimizer skipped this update.

        The model holds its fp32 weights here. With sharding a rank has only some rows, so go element by element.
        """

    @abstractmethod
    def flops(self, samples: int, tokens: int | None, phase: Phase) -> float:
        """Return the arithmetic of one clip's forward and backward pass. None stands for a usual number of tokens."""

    # For each log line

    @abstractmethod
    def report(self, sums: Tensors) -> Values:
        """Turn summed statistics into log values."""

    def evaluator(self, corpus: Corpus) -> Evaluator | None:
        """Return a new evaluator for one pass over the valid split, if the sums are not enough."""
        return None

    def pictures(self, sums: Tensors) -> dict[str, np.ndarray]:
        """Draw summed statistics for TensorBoard."""
        return {}

    def diagnose(self, split: str, line: Values) -> dict[str, str]:
        """Say in words what a `train` or `valid` line shows to be wrong, by the kind of fault."""
        return {}

    def defect(self, line: Values) -> str:
        """Say why a `valid` line shows the weights to be useless, if it does. They are then never the best."""
        return ""

    def is_starting(self, line: Values) -> bool:
        """Return whether a `valid` line shows a stage before learning, which neither ends a run nor is averaged."""
        return False

    def sort_key(self, scores: Values) -> tuple[float, ...]:
        """Order checkpoints by their `ranked_by` scores. The lowest is the best."""
        return tuple(scores[name] for name in self.ranked_by)


class MakeTask(Protocol):
    def __call__(self, config: Config, start: Start = RANDOM_WEIGHTS) -> Task: ...
