"""Every config key, with its type, its default and the values that it takes. docs/reference.md gives the meanings."""

from collections.abc import Callable
from copy import copy
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple

from speechpt.config.geometry import ConvLayer, Geometry, parse_conv_layers


class Rule(NamedTuple):
    accepts: Callable[[Any], bool]
    wanted: str  # completes "it must be ..."


def one_of(*choices: str) -> Rule:
    return Rule(lambda value: value in choices, f"one of {', '.join(choices)}")


POSITIVE = Rule(lambda value: value > 0, "above 0")
NOT_NEGATIVE = Rule(lambda value: value >= 0, "0 or more")
PROBABILITY = Rule(lambda value: 0 <= value <= 1, "a probability, from 0 to 1")
DROPOUT = Rule(lambda value: 0 <= value < 1, "a probability, from 0 to below 1")
NOT_EMPTY = Rule(lambda value: value != "", "some text")
SPAN_LENGTHS = one_of("static", "uniform", "normal", "poisson")
BETAS = Rule(lambda value: len(value) == 2 and all(0 <= beta < 1 for beta in value), "two numbers from 0 to below 1")
LOSS_WEIGHTS = Rule(
    lambda value: len(value) == 2 and min(value) >= 0, "[diversity weight, feature penalty weight], each 0 or more"
)
PHASES = Rule(
    lambda value: len(value) == 3 and min(value) >= 0 and abs(sum(value) - 1) < 1e-6, "three shares that add up to 1"
)
TEMPERATURES = Rule(
    lambda value: len(value) == 3 and min(value) > 0 and value[2] <= 1,
    "[start, floor, decay], each above 0 and the decay at most 1",
)


def key(default: Any, rule: Rule) -> Any:
    if isinstance(default, list):
        return field(default_factory=lambda: copy(default), metadata={"rule": rule})
    return field(default=default, metadata={"rule": rule})


@dataclass
class CommonConfig:
    seed: int = key(1, NOT_NEGATIVE)
    log_interval: int = key(100, POSITIVE)
    precision: str = key("auto", one_of("auto", "bf16", "fp32"))
    kernels: str = key("auto", one_of("auto", "tpu"))
    compile: bool = False
    profile: bool = False
    stall_minutes: float = key(30.0, NOT_NEGATIVE)
    tpu: bool = False
    cpu: bool = False


@dataclass
class TaskConfig:
    data: str = key("data_manifests", NOT_EMPTY)
    audio_root: str | None = None
    max_sample_size: int = key(250_000, POSITIVE)
    min_sample_size: int = key(32_000, NOT_NEGATIVE)
    normalize: bool = False
    num_batch_buckets: int = key(6, NOT_NEGATIVE)
    labels: str | None = None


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
    max_update: int = key(400_000, POSITIVE)
    lr: float = key(5e-4, NOT_NEGATIVE)
    micro_batches: int = key(1, POSITIVE)
    clip_norm: float = key(0.0, NOT_NEGATIVE)
    stop_time_hours: float = key(0.0, NOT_NEGATIVE)


@dataclass
class OptimizerConfig:
    adam_betas: list[float] = key([0.9, 0.999], BETAS)
    adam_eps: float = key(1e-8, POSITIVE)
    weight_decay: float = key(0.0, NOT_NEGATIVE)


@dataclass
class SchedulerConfig:
    _name: str = key("polynomial_decay", one_of("polynomial_decay", "tri_stage"))
    # polynomial_decay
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
class EncoderConfig:
    _name: str = key("wav2vec2", one_of("wav2vec2", "wav2vec_ctc"))
    # Feature encoder
    conv_feature_layers: str = "[(512, 10, 5)] + [(512, 3, 2)] * 4 + [(512, 2, 2)] * 2"
    extractor_mode: str = key("default", one_of("default", "layer_norm"))
    conv_bias: bool = False
    feature_grad_mult: float = key(1.0, NOT_NEGATIVE)
    always_project: bool = False
    # Transformer
    encoder_layers: int = key(12, POSITIVE)
    encoder_embed_dim: int = key(768, POSITIVE)
    encoder_ffn_embed_dim: int = key(3072, POSITIVE)
    encoder_attention_heads: int = key(12, POSITIVE)
    activation_fn: str = key("gelu", one_of("gelu", "gelu_accurate", "gelu_fast", "relu", "tanh", "linear"))
    layer_norm_first: bool = False
    conv_pos: int = key(128, POSITIVE)
    conv_pos_groups: int = key(16, POSITIVE)
    checkpoint_activations: bool = False
    # Dropouts
    dropout: float = key(0.1, DROPOUT)
    attention_dropout: float = key(0.1, DROPOUT)
    activation_dropout: float = key(0.0, DROPOUT)
    dropout_input: float = key(0.0, DROPOUT)
    dropout_features: float = key(0.0, DROPOUT)
    final_dropout: float = key(0.0, DROPOUT)
    encoder_layerdrop: float = key(0.0, PROBABILITY)
    # Targets
    final_dim: int = key(0, NOT_NEGATIVE)
    latent_vars: int = key(320, POSITIVE)
    latent_groups: int = key(2, POSITIVE)
    latent_dim: int = key(0, NOT_NEGATIVE)
    latent_temp: list[float] = key([2.0, 0.5, 0.999995], TEMPERATURES)
    logit_temp: float = key(0.1, POSITIVE)
    num_negatives: int = key(100, POSITIVE)
    negatives_from_everywhere: bool = False
    # Time masks
    mask_prob: float = key(0.65, PROBABILITY)
    mask_length: int = key(10, POSITIVE)
    mask_selection: str = key("static", SPAN_LENGTHS)
    mask_other: float = key(0.0, NOT_NEGATIVE)
    no_mask_overlap: bool = False
    mask_min_space: int = key(1, NOT_NEGATIVE)
    mask_dropout: float = key(0.0, DROPOUT)
    require_same_masks: bool = False
    # Channel masks
    mask_channel_prob: float = key(0.0, PROBABILITY)
    mask_channel_length: int = key(10, POSITIVE)
    mask_channel_selection: str = key("static", SPAN_LENGTHS)
    mask_channel_other: float = key(0.0, NOT_NEGATIVE)
    no_mask_channel_overlap: bool = False
    mask_channel_min_space: int = key(1, NOT_NEGATIVE)
    mask_channel_before: bool = False
    # Fine-tuning
    w2v_path: str | None = key(None, NOT_EMPTY)
    no_pretrained_weights: bool = False
    reset_head: bool = False
    apply_mask: bool = False
    freeze_finetune_updates: int = key(0, NOT_NEGATIVE)

    @property
    def is_ctc(self) -> bool:
        return self._name == "wav2vec_ctc"

    @property
    def conv_layers(self) -> tuple[ConvLayer, ...]:
        return parse_conv_layers(self.conv_feature_layers)

    @property
    def geometry(self) -> Geometry:
        return Geometry.of(self.conv_layers)

    @property
    def feature_dim(self) -> int:
        return self.conv_layers[-1].channels

    @property
    def has_projection(self) -> bool:
        return self.always_project or self.feature_dim != self.encoder_embed_dim

    @property
    def target_dim(self) -> int:
        """The width in which context and targets are compared."""
        return self.final_dim or self.encoder_embed_dim

    @property
    def code_dim(self) -> int:
        """The width of one entry from each codebook group, joined."""
        return self.latent_dim or self.target_dim

    @property
    def min_samples(self) -> int:
        """The shortest clip that has room for two mask spans and still leaves a frame unmasked."""
        return self.geometry.samples(self.mask_length + 3)

    def architecture(self) -> dict[str, Any]:
        """The keys that give the weights their shapes and their meaning."""
        resolved = {"conv_feature_layers": [tuple(layer) for layer in self.conv_layers]}
        return (
            resolved
            | {"final_dim": self.target_dim, "latent_dim": self.code_dim}
            | {"always_project": self.always_project and self.feature_dim == self.encoder_embed_dim}
            | {name: getattr(self, name) for name in _ARCHITECTURE.split()}
        )


_ARCHITECTURE = """extractor_mode conv_bias encoder_layers encoder_embed_dim encoder_ffn_embed_dim
encoder_attention_heads activation_fn layer_norm_first conv_pos conv_pos_groups latent_vars latent_groups"""


@dataclass
class CheckpointConfig:
    save_dir: str = key("runs/pretrain", NOT_EMPTY)
    save_interval_updates: int = key(1000, NOT_NEGATIVE)
    save_interval_minutes: float = key(15.0, NOT_NEGATIVE)
    keep_interval_updates: int = 3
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
    model: EncoderConfig = field(default_factory=EncoderConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)


FIELDS = {
    f"{section.name}.{entry.name}": entry
    for section in fields(Config)
    for entry in fields(getattr(Config(), section.name))
}


# Where `finetune` starts from instead. The model's are those of fairseq's CTC model.
FINETUNING_DEFAULTS = {
    "task.labels": "ltr",
    "task.min_sample_size": 0,
    "task.max_sample_size": 640_000,
    "model._name": "wav2vec_ctc",
    "model.feature_grad_mult": 0.0,
    "model.dropout": 0.0,
    "model.attention_dropout": 0.0,
    "model.mask_prob": 0.5,
}


def inherited(config: Config) -> dict[str, Any]:
    """The keys that another config must take over to hold this one's weights, as `section.key` and value."""
    architecture = {f"model.{name}": getattr(config.model, name) for name in config.model.architecture()}
    return architecture | {"task.normalize": config.task.normalize}


def flatten(config: Config) -> dict[str, Any]:
    """The config as `section.key` and value."""
    return {f"{section}.{name}": value for section, keys in asdict(config).items() for name, value in keys.items()}
