"""Each objective's own keys. The code that reads them is in `speechpt.tasks`, which needs torch."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from speechpt.config.encoder import FAMILY_TITLES, EncoderConfig
from speechpt.config.rules import DROPOUT, NOT_EMPTY, NOT_NEGATIVE, POSITIVE, PROBABILITY, TEMPERATURES, key, one_of
from speechpt.errors import UserError


@dataclass
class Wav2Vec2Config(EncoderConfig):
    OWN_KEYS: ClassVar = ("criterion.infonce", "criterion.loss_weights")
    FAMILIES: ClassVar = ("wav2vec2", "omnilingual")

    _name: str = "wav2vec2"
    dropout_features: float = key(0.0, DROPOUT)
    final_dim: int = key(0, NOT_NEGATIVE)
    latent_vars: int = key(320, POSITIVE)
    latent_groups: int = key(2, POSITIVE)
    latent_dim: int = key(0, NOT_NEGATIVE)
    latent_temp: list[float] = key([2.0, 0.5, 0.999995], TEMPERATURES)
    logit_temp: float = key(0.1, POSITIVE)
    num_negatives: int = key(100, POSITIVE)
    negatives_from_everywhere: bool = False

    @property
    def target_dim(self) -> int:
        """The width in which context and targets are compared."""
        return self.final_dim or self.encoder_embed_dim

    @property
    def code_dim(self) -> int:
        """The width of one entry from each codebook group, joined."""
        return self.latent_dim or self.target_dim

    def architecture(self) -> dict[str, Any]:
        return super().architecture() | {
            "final_dim": self.target_dim,
            "latent_dim": self.code_dim,
            "latent_vars": self.latent_vars,
            "latent_groups": self.latent_groups,
        }

    def check(self) -> None:
        super().check()
        target_key = "final_dim" if self.final_dim else "encoder_embed_dim"
        self.check_multiple("latent_dim" if self.latent_dim else target_key, "latent_groups")


@dataclass
class Data2Vec2Config(EncoderConfig):
    """The keys of data2vec 2.0, with the published values for Base."""

    DEFAULTS: ClassVar = {"task.normalize": True, "task.max_sample_size": 320_000}
    FAMILIES: ClassVar = ("data2vec2",)

    _name: str = "data2vec2"
    family: str = key("data2vec2", one_of(*FAMILY_TITLES))
    extractor_mode: str = key("layer_norm", one_of("default", "layer_norm"))
    always_project: bool = True
    conv_pos: int = key(95, POSITIVE)
    pos_conv_depth: int = key(5, POSITIVE)
    alibi: bool = True
    mask_prob: float = key(0.5, PROBABILITY)
    mask_length: int = key(5, POSITIVE)
    mask_prob_adjust: float = key(0.05, PROBABILITY)
    clone_batch: int = key(8, POSITIVE)
    average_top_k_layers: int = key(8, POSITIVE)
    ema_decay: float = key(0.999, PROBABILITY)
    ema_end_decay: float = key(0.99999, PROBABILITY)
    ema_anneal_end_step: int = key(75_000, POSITIVE)
    decoder_layers: int = key(4, POSITIVE)
    decoder_dim: int = key(384, POSITIVE)
    decoder_kernel: int = key(7, POSITIVE)
    decoder_groups: int = key(16, POSITIVE)
    decoder_dropout: float = key(0.1, DROPOUT)

    def architecture(self) -> dict[str, Any]:
        decoder = ("decoder_layers", "decoder_dim", "decoder_kernel", "decoder_groups")
        return super().architecture() | {name: getattr(self, name) for name in decoder}

    def unused_keys(self) -> dict[str, str]:
        masks = [name for name in asdict(self) if "mask" in name]
        others = [name for name in masks if name not in ("mask_prob", "mask_length", "mask_prob_adjust")]
        return super().unused_keys() | dict.fromkeys(others, "data2vec 2.0 draws masks of its own")

    def check(self) -> None:
        super().check()
        self.check_multiple("encoder_embed_dim", "decoder_groups")
        self.check_multiple("decoder_dim", "decoder_groups")
        if self.mask_prob == 1:
            raise UserError("model.mask_prob=1 leaves the student no frame to see. The recipes use 0.5 and 0.55.")


@dataclass
class SelfDistillationConfig(EncoderConfig):
    """The keys of more pretraining with a teacher that is the model's own moving average."""

    ORIGIN_KEYS: ClassVar = ("checkpoint.finetune_from_model", "model.language")
    NEEDS_ORIGIN: ClassVar = True
    FAMILIES: ClassVar = tuple(family for family in FAMILY_TITLES if family not in Data2Vec2Config.FAMILIES)

    _name: str = "self_distillation"
    feature_grad_mult: float = key(0.0, NOT_NEGATIVE)
    ema_span: float = key(1.0, POSITIVE)


@dataclass
class CtcConfig(EncoderConfig):
    """The keys of CTC fine-tuning, with the defaults of fairseq's CTC model."""

    COMMAND: ClassVar = "finetune"
    DEFAULTS: ClassVar = {"task.labels": "ltr", "task.min_sample_size": 0, "task.max_sample_size": 640_000}
    OWN_KEYS: ClassVar = ("task.labels", "optimization.head_lr")
    ORIGIN_KEYS: ClassVar = ("model.w2v_path", "model.reset_head", "model.no_pretrained_weights", "model.language")
    NEEDS_ORIGIN: ClassVar = True

    _name: str = "wav2vec_ctc"
    feature_grad_mult: float = key(0.0, NOT_NEGATIVE)
    dropout: float = key(0.0, DROPOUT)
    attention_dropout: float = key(0.0, DROPOUT)
    mask_prob: float = key(0.5, PROBABILITY)
    final_dropout: float = key(0.0, DROPOUT)
    w2v_path: str | None = key(None, NOT_EMPTY)
    no_pretrained_weights: bool = False
    reset_head: bool = False
    adapters_only: bool = False
    apply_mask: bool = False
    freeze_finetune_updates: int = key(0, NOT_NEGATIVE)

    def unused_keys(self) -> dict[str, str]:
        unused = super().unused_keys()
        if not self.apply_mask:
            masks = [name for name in asdict(self) if "mask" in name and name != "apply_mask"]
            unused |= dict.fromkeys(masks, "model.apply_mask is false")
        if self.no_pretrained_weights:
            unused["reset_head"] = "model.no_pretrained_weights is true"
        return unused

    def check(self) -> None:
        super().check()
        if self.adapters_only and not self.language:
            raise UserError("model.adapters_only needs model.language, which names the adapter: a code such as swh.")


# By `model._name`. A command's first objective is its default.
OBJECTIVES: dict[str, type[EncoderConfig]] = {
    "wav2vec2": Wav2Vec2Config,
    "data2vec2": Data2Vec2Config,
    "self_distillation": SelfDistillationConfig,
    "wav2vec_ctc": CtcConfig,
}


def needs_self_distillation(model: EncoderConfig) -> bool:
    """Return whether a trained model with this config has no parts of its own to go on pretraining with."""
    return isinstance(model, CtcConfig | SelfDistillationConfig) and model.family in SelfDistillationConfig.FAMILIES
