"""The config's sections, with each key's type, default and accepted values. docs/reference.md gives the meanings."""

import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import yaml

from speechpt.config.encoder import EncoderConfig
from speechpt.config.objectives import Wav2Vec2Config
from speechpt.config.rules import (
    BETAS,
    DECIBELS,
    LOSS_WEIGHTS,
    NOT_EMPTY,
    NOT_NEGATIVE,
    PHASES,
    POSITIVE,
    PROBABILITY,
    SOME_CUDA_OPTIONS,
    SPEEDS,
    WEIGHTS,
    key,
    one_of,
    words_of,
)
from speechpt.errors import without_secrets


@dataclass
class CommonConfig:
    seed: int = key(1, NOT_NEGATIVE)
    log_interval: int = key(100, POSITIVE)
    precision: str = key("auto", one_of("auto", "bf16", "fp16", "fp32"))
    kernels: str = key("auto", one_of("auto", "plain", "gpu", "tpu"))
    cuda_options: str | None = key(None, SOME_CUDA_OPTIONS)
    compile: bool | None = None
    profile: bool = False
    stall_minutes: float = key(30.0, NOT_NEGATIVE)
    tpu: bool = False
    cpu: bool = False

    def has_cuda_option(self, name: str) -> bool:
        return name in words_of(self.cuda_options or "")


@dataclass
class TaskConfig:
    data: str = key("data_manifests", NOT_EMPTY)
    weights: list[float] | None = key(None, WEIGHTS)
    sampling_alpha: float = key(1.0, NOT_NEGATIVE)
    audio_root: str | None = None
    max_sample_size: int = key(250_000, POSITIVE)
    min_sample_size: int = key(32_000, NOT_NEGATIVE)
    normalize: bool = False
    num_batch_buckets: int = key(6, NOT_NEGATIVE)
    labels: str | None = None
    speed_perturb: list[float] | None = key(None, SPEEDS)
    noise_data: str | None = key(None, NOT_EMPTY)
    noise_snr: list[float] = key([5.0, 20.0], DECIBELS)
    noise_prob: float = key(0.5, PROBABILITY)

    @property
    def folders(self) -> list[str]:
        """The folder of each corpus."""
        return _listed(self.data)

    @property
    def audio_roots(self) -> list[str | None]:
        """The root of each corpus's audio, where it is not the one in its manifest."""
        roots: list[str | None] = (
            [None if x == "null" else x for x in _listed(self.audio_root)] if self.audio_root else [None]
        )
        return roots * len(self.folders) if len(roots) == 1 else roots


def _listed(text: str) -> list[str]:
    """Split `[a, b]` into its items. Any other text is one item, and so is a folder with brackets in its name."""
    if text.startswith("[") and text.endswith("]") and not os.path.exists(text):
        with suppress(yaml.YAMLError):
            items = yaml.load(text, yaml.BaseLoader)
            if isinstance(items, list) and items and all(isinstance(item, str) for item in items):
                return items
    return [text]


@dataclass
class DatasetConfig:
    max_tokens: int = key(1_400_000, POSITIVE)
    batch_size: int | None = key(None, POSITIVE)
    num_workers: int | None = key(None, NOT_NEGATIVE)
    train_subset: str = key("train", NOT_EMPTY)
    valid_subset: str = key("valid", NOT_EMPTY)
    validate_interval_updates: int = key(5000, NOT_NEGATIVE)
    validate_after_updates: int = key(0, NOT_NEGATIVE)
    disable_validation: bool = False


@dataclass
class OptimizationConfig:
    auto_size: bool = False
    max_update: int = key(400_000, POSITIVE)
    max_epoch: float = key(0.0, NOT_NEGATIVE)
    budget_hours: float = key(0.0, NOT_NEGATIVE)
    lr: float = key(5e-4, NOT_NEGATIVE)
    head_lr: float | None = key(None, NOT_NEGATIVE)
    micro_batches: int = key(1, POSITIVE)
    side_by_side: int | None = key(None, POSITIVE)
    clip_norm: float = key(0.0, NOT_NEGATIVE)
    stop_time_hours: float = key(0.0, NOT_NEGATIVE)
    shard: str = key("auto", one_of("auto", "none", "optimizer"))


@dataclass
class OptimizerConfig:
    adam_betas: list[float] = key([0.9, 0.999], BETAS)
    adam_eps: float = key(1e-8, POSITIVE)
    weight_decay: float = key(0.0, NOT_NEGATIVE)
    decay_vectors: bool = True


@dataclass
class SchedulerConfig:
    _name: str = key("polynomial_decay", one_of("polynomial_decay", "cosine", "tri_stage"))
    # polynomial_decay and cosine
    warmup_updates: int = key(0, NOT_NEGATIVE)
    end_learning_rate: float = key(0.0, NOT_NEGATIVE)
    power: float = key(1.0, NOT_NEGATIVE)
    total_num_update: int | None = key(None, POSITIVE)
    # tri_stage
    phase_ratio: list[float] = key([0.1, 0.4, 0.5], PHASES)
    init_lr_scale: float = key(0.01, NOT_NEGATIVE)
    final_lr_scale: float = key(0.01, POSITIVE)


@dataclass
class CriterionConfig:
    infonce: bool = True
    loss_weights: list[float] = key([0.1, 10.0], LOSS_WEIGHTS)


@dataclass
class CheckpointConfig:
    save_dir: str = key("runs/pretrain", NOT_EMPTY)
    save_interval_updates: int = key(1000, NOT_NEGATIVE)
    save_interval_minutes: float = key(15.0, NOT_NEGATIVE)
    keep_interval_updates: int = 3
    keep_every: int = key(0, NOT_NEGATIVE)
    keep_first: bool = False
    patience: int = 0
    average_best: int = key(0, NOT_NEGATIVE)
    no_save: bool = False
    restore_file: str | None = key(None, NOT_EMPTY)
    finetune_from_model: str | None = key(None, NOT_EMPTY)


@dataclass
class Config:
    common: CommonConfig = field(default_factory=CommonConfig)
    task: TaskConfig = field(default_factory=TaskConfig)
    dataset: DatasetConfig = field(default_factory=DatasetConfig)
    optimization: OptimizationConfig = field(default_factory=OptimizationConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    lr_scheduler: SchedulerConfig = field(default_factory=SchedulerConfig)
    criterion: CriterionConfig = field(default_factory=CriterionConfig)
    model: EncoderConfig = field(default_factory=Wav2Vec2Config)  # the subclass that `model._name` chooses
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)


def inherited(config: Config) -> dict[str, Any]:
    """Return the keys that another config must take over to hold this one's weights, as `section.key` and value."""
    architecture = {f"model.{name}": getattr(config.model, name) for name in config.model.architecture()}
    return architecture | {"task.normalize": config.task.normalize}


def assign(config: Config, values: dict[str, Any]) -> None:
    """Set typed values by `section.key`, in place and with no check."""
    for name, value in values.items():
        section, _, attribute = name.partition(".")
        setattr(getattr(config, section), attribute, value)


def public(values: dict[str, Any]) -> dict[str, Any]:
    """Return settings as they are stored and shown: without the tokens and passwords of their URLs."""
    return {key: without_secrets(x) if isinstance(x, str) else x for key, x in values.items()}


def flatten(config: Config) -> dict[str, Any]:
    """Return the config as `section.key` and value."""
    return {f"{section}.{name}": value for section, keys in asdict(config).items() for name, value in keys.items()}
