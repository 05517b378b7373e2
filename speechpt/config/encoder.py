"""The keys of the `model` section that every objective has: the encoder, its dropouts and its masks."""

from dataclasses import dataclass
from typing import Any, ClassVar

from speechpt.config.geometry import LOG_MEL, ConvLayer, Geometry, parse_conv_layers
from speechpt.config.rules import (
    DROPOUT,
    LANGUAGE,
    NOT_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    SPAN_LENGTHS,
    Rule,
    key,
    one_of,
)
from speechpt.errors import UserError

_ARCHITECTURE = """extractor_mode conv_bias encoder_layers encoder_embed_dim encoder_ffn_embed_dim
encoder_attention_heads activation_fn layer_norm_first conv_pos conv_pos_groups family pos_conv_depth alibi adapter_dim
relative_buckets relative_max_distance depthwise_kernel relative_left relative_right output_adapter"""
FAMILY_TITLES = {  # by `model.family`
    "wav2vec2": "wav2vec 2.0",
    "omnilingual": "Omnilingual",
    "hubert": "HuBERT",
    "wavlm": "WavLM",
    "data2vec": "data2vec",
    "data2vec2": "data2vec 2.0",
    "w2v_bert": "w2v-BERT",
}
_DATA2VEC = ("data2vec", "data2vec2")
# What a family's class in transformers takes for granted.
_REQUIRED = {
    "omnilingual": {"extractor_mode": "layer_norm", "layer_norm_first": True},
    **{family: {"extractor_mode": "layer_norm", "layer_norm_first": False} for family in _DATA2VEC},
}
_ONLY_FOR = {  # the families that have each option
    "pos_conv_depth": _DATA2VEC,
    "alibi": ("data2vec2",),
    "adapter_dim": ("wav2vec2",),
    "relative_buckets": ("wavlm",),
    "relative_max_distance": ("wavlm",),
    **dict.fromkeys(("depthwise_kernel", "relative_left", "relative_right", "output_adapter"), ("w2v_bert",)),
}
_NOT_IN_A_CONFORMER = "conv_feature_layers extractor_mode conv_bias layer_norm_first conv_pos conv_pos_groups"


@dataclass
class EncoderConfig:
    """Each objective has a subclass, which adds its own keys and overrides these class variables."""

    COMMAND: ClassVar[str] = "pretrain"  # the command that trains this objective
    DEFAULTS: ClassVar[dict[str, Any]] = {}  # this objective's defaults for keys outside `model`
    OWN_KEYS: ClassVar[tuple[str, ...]] = ()  # keys outside `model` that only this objective reads
    # The key that names a model to start from, then any that say what is taken from that model.
    ORIGIN_KEYS: ClassVar[tuple[str, ...]] = ("checkpoint.finetune_from_model",)
    NEEDS_ORIGIN: ClassVar[bool] = False  # whether a model to start from must be named
    FAMILIES: ClassVar[tuple[str, ...]] = tuple(FAMILY_TITLES)  # the encoders that this objective can train

    _name: str = ""
    family: str = key("wav2vec2", one_of(*FAMILY_TITLES))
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
    activation_fn: str = key("gelu", one_of("gelu", "gelu_accurate", "gelu_fast", "relu", "swish", "tanh", "linear"))
    layer_norm_first: bool = False
    conv_pos: int = key(128, POSITIVE)
    conv_pos_groups: int = key(16, POSITIVE)
    checkpoint_activations: bool = False
    # What only some families have
    pos_conv_depth: int = key(1, POSITIVE)
    alibi: bool = False
    relative_buckets: int = key(320, Rule(lambda value: value >= 4, "4 or more"))
    relative_max_distance: int = key(800, POSITIVE)
    adapter_dim: int = key(0, NOT_NEGATIVE)
    language: str | None = key(None, LANGUAGE)
    depthwise_kernel: int = key(31, POSITIVE)
    relative_left: int = key(64, NOT_NEGATIVE)
    relative_right: int = key(8, NOT_NEGATIVE)
    output_adapter: bool = False
    # Dropouts
    dropout: float = key(0.1, DROPOUT)
    attention_dropout: float = key(0.1, DROPOUT)
    activation_dropout: float = key(0.0, DROPOUT)
    dropout_input: float = key(0.0, DROPOUT)
    encoder_layerdrop: float = key(0.0, PROBABILITY)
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

    @property
    def is_conformer(self) -> bool:
        """Whether it has Conformer blocks over log-mel features, in place of a transformer over convolutions."""
        return self.family == "w2v_bert"

    @property
    def conv_layers(self) -> tuple[ConvLayer, ...]:
        return LOG_MEL if self.is_conformer else parse_conv_layers(self.conv_feature_layers)

    @property
    def geometry(self) -> Geometry:
        """Of the encoder's frames, which are masked."""
        return Geometry.of(self.conv_layers)

    @property
    def output_geometry(self) -> Geometry:
        """Of the frames that a CTC head scores."""
        return self.geometry._replace(hop=self.geometry.hop * (2 if self.output_adapter else 1))

    @property
    def feature_dim(self) -> int:
        return self.conv_layers[-1].channels

    @property
    def has_projection(self) -> bool:
        return self.always_project or self.is_conformer or self.feature_dim != self.encoder_embed_dim

    @property
    def has_position_stack(self) -> bool:
        return self.family in _DATA2VEC

    @property
    def position_kernel(self) -> int:
        """The width of each positional convolution. As in fairseq, the stages of a stack share `conv_pos`."""
        return max(3, self.conv_pos // self.pos_conv_depth) if self.has_position_stack else self.conv_pos

    @property
    def has_mask_embedding(self) -> bool:
        """Whether masked frames become a learned vector. Otherwise they become noise."""
        return self.family != "data2vec2"

    @property
    def min_samples(self) -> int:
        """The shortest clip that has room for two mask spans and still leaves a frame unmasked."""
        return self.geometry.samples(self.mask_length + 3)

    def architecture(self) -> dict[str, Any]:
        """Return the keys that give the weights their shapes and their meaning, each in one spelling."""
        return {name: getattr(self, name) for name in _ARCHITECTURE.split()} | {
            "conv_feature_layers": [tuple(layer) for layer in self.conv_layers],
            "conv_pos": self.position_kernel * self.pos_conv_depth,
            "always_project": self.always_project and self.feature_dim == self.encoder_embed_dim,
        }

    def unused_keys(self) -> dict[str, str]:
        """Return the keys that the other values leave without effect, each with the reason."""
        unused = {}
        for mask in ("mask", "mask_channel"):
            if (selection := getattr(self, f"{mask}_selection")) in ("static", "poisson"):
                unused[f"{mask}_other"] = f"model.{mask}_selection is {selection}"
            if not getattr(self, f"no_{mask}_overlap"):
                unused[f"{mask}_min_space"] = f"model.no_{mask}_overlap is false"
            if not getattr(self, f"{mask}_prob"):
                names = [f"{mask}_{name}" for name in ("length", "selection", "other", "min_space")]
                names += [f"no_{mask}_overlap", "mask_dropout" if mask == "mask" else "mask_channel_before"]
                unused |= dict.fromkeys(names, f"model.{mask}_prob is 0")
        if self.feature_dim != self.encoder_embed_dim:
            unused["always_project"] = "features of another width are always projected"
        if self.is_conformer:
            unused |= dict.fromkeys(_NOT_IN_A_CONFORMER.split(), "w2v-BERT has log-mel features and Conformer blocks")
        return unused

    def check(self) -> None:
        """Refuse values that are each in range but do not work together."""
        try:
            _ = self.conv_layers
        except ValueError as problem:
            raise UserError(
                f"model.conv_feature_layers={self.conv_feature_layers} is not valid: {problem}. "
                "Write (channels, kernel, stride) layers like [(512, 10, 5)] + [(512, 3, 2)] * 4."
            ) from None

        self.check_multiple("encoder_embed_dim", "encoder_attention_heads")
        if not self.is_conformer:
            self.check_multiple("encoder_embed_dim", "conv_pos_groups")
        for prefix in ("mask", "mask_channel"):
            shortest = getattr(self, f"{prefix}_other")
            length = getattr(self, f"{prefix}_length")
            if getattr(self, f"{prefix}_selection") == "uniform" and shortest > 2 * length:
                raise UserError(
                    f"model.{prefix}_other={shortest} is the shortest uniform span, but the longest is twice "
                    f"model.{prefix}_length. Lower it to {2 * length} or less."
                )
        if self.mask_channel_prob > 0 and self.mask_channel_length >= self.encoder_embed_dim:
            raise UserError(
                f"model.mask_channel_length={self.mask_channel_length} would mask every channel. "
                f"Lower it below model.encoder_embed_dim, {self.encoder_embed_dim}."
            )

    def check_family(self) -> None:
        """Refuse options that the family does not have. The model that a run starts from may decide the family."""
        title = FAMILY_TITLES[self.family]
        for name, families in _ONLY_FOR.items():
            if self.family not in families and getattr(self, name) != getattr(EncoderConfig, name):
                owners = " and ".join(FAMILY_TITLES[family] for family in families)
                raise UserError(f"model.{name} is an option of {owners}, and this encoder is {title}'s. Remove it.")
        for name, value in _REQUIRED.get(self.family, {}).items():
            if getattr(self, name) != value:
                raise UserError(f"{title}'s encoder needs model.{name}={str(value).lower()}. Set it so.")
        if self.adapter_dim and not self.layer_norm_first:
            raise UserError("model.adapter_dim needs a pre-norm model, such as MMS or XLS-R. Remove it.")
        if self.relative_max_distance <= self.relative_buckets // 4:
            raise UserError("model.relative_max_distance must be above a quarter of model.relative_buckets. Raise it.")

    def check_multiple(self, whole: str, parts: str) -> None:
        if getattr(self, whole) % getattr(self, parts):
            raise UserError(
                f"model.{whole}={getattr(self, whole)} is not a multiple of model.{parts}={getattr(self, parts)}. "
                "Change one of them so that it is."
            )
