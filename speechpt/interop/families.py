"""The published encoders that we read and write, and all their foreign names. Shapes are the same everywhere."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from speechpt.config.encoder import EncoderConfig
from speechpt.model.layers import NORM_EPS

Format = Literal["ours", "transformers", "fairseq"]


class Name(NamedTuple):
    """One name in each format. `#` is a layer's number, and a final dot is followed by `weight` or `bias`."""

    ours: str
    transformers: str  # `@` stands for the family's prefix
    fairseq: str


def _within(parent: Name, *children: tuple[str, str, str]) -> list[Name]:
    return [Name(*(start + end for start, end in zip(parent, child, strict=True))) for child in children]


TENSORS = [
    *_within(
        Name(
            "encoder.feature_encoder.blocks.#.", "@feature_extractor.conv_layers.#.", "feature_extractor.conv_layers.#."
        ),
        ("conv.", "conv.", "0."),
        ("norm.", "layer_norm.", "2."),
    ),
    Name("encoder.feature_norm.", "@feature_projection.layer_norm.", "layer_norm."),
    Name("encoder.projection.", "@feature_projection.projection.", "post_extract_proj."),
    Name("encoder.mask_embedding", "@masked_spec_embed", "mask_emb"),
    *_within(
        Name("encoder.transformer.position.", "@encoder.pos_conv_embed.conv.", "encoder.pos_conv.0."),
        ("gain", "weight_g", "weight_g"),
        ("direction", "weight_v", "weight_v"),
        ("bias", "bias", "bias"),
    ),
    Name("encoder.transformer.norm.", "@encoder.layer_norm.", "encoder.layer_norm."),
    *_within(
        Name("encoder.transformer.layers.#.", "@encoder.layers.#.", "encoder.layers.#."),
        ("attention.query.", "attention.q_proj.", "self_attn.q_proj."),
        ("attention.key.", "attention.k_proj.", "self_attn.k_proj."),
        ("attention.value.", "attention.v_proj.", "self_attn.v_proj."),
        ("attention.output.", "attention.out_proj.", "self_attn.out_proj."),
        ("attention_norm.", "layer_norm.", "self_attn_layer_norm."),
        ("fc1.", "feed_forward.intermediate_dense.", "fc1."),
        ("fc2.", "feed_forward.output_dense.", "fc2."),
        ("output_norm.", "final_layer_norm.", "final_layer_norm."),
    ),
    Name("quantizer.codebook", "quantizer.codevectors", "quantizer.vars"),
    Name("quantizer.projection.", "quantizer.weight_proj.", "quantizer.weight_proj."),
    Name("project_codes.", "project_q.", "project_q."),
    Name("project_context.", "project_hid.", "final_proj."),
    Name("head.", "lm_head.", "w2v_encoder.proj."),
]


class Setting(NamedTuple):
    """A key of transformers' config.json."""

    name: str
    default: Any
    values: dict[str, str] = {}  # theirs to ours, where they differ. Of several, the first is written.  # noqa: RUF012


_TANH_GELU = dict.fromkeys(("gelu_new", "gelu_pytorch_tanh"), "gelu_accurate")
SETTINGS = {  # by our key
    "extractor_mode": Setting("feat_extract_norm", "group", {"group": "default", "layer": "layer_norm"}),
    "conv_bias": Setting("conv_bias", False),
    "encoder_layers": Setting("num_hidden_layers", 12),
    "encoder_embed_dim": Setting("hidden_size", 768),
    "encoder_ffn_embed_dim": Setting("intermediate_size", 3072),
    "encoder_attention_heads": Setting("num_attention_heads", 12),
    "activation_fn": Setting("hidden_act", "gelu", {"gelu": "gelu", "gelu_python": "gelu", **_TANH_GELU}),
    "layer_norm_first": Setting("do_stable_layer_norm", False),
    "conv_pos": Setting("num_conv_pos_embeddings", 128),
    "conv_pos_groups": Setting("num_conv_pos_embedding_groups", 16),
    "final_dim": Setting("proj_codevector_dim", 256),
    "latent_dim": Setting("codevector_dim", 256),
    "latent_vars": Setting("num_codevectors_per_group", 320),
    "latent_groups": Setting("num_codevector_groups", 2),
}


class Classes(NamedTuple):
    """transformers' class for each kind of model."""

    encoder: str
    ctc: str
    pretraining: str


@dataclass(frozen=True)
class Family:
    model_type: str  # in transformers' config.json
    fairseq_name: str  # `model._name` in fairseq's files
    prefix: str  # of the encoder's tensors in transformers
    classes: Classes
    tensors: list[Name]
    settings: dict[str, Setting]
    fixed: dict[str, tuple[Any, str]]  # by transformers' key: the value we support, and what another turns on
    options: dict[str, Any] = field(default_factory=dict)  # our `model` keys that set this family's encoder apart

    def rename(self, name: str, source: Format, target: Format) -> str | None:
        """Translate a tensor's name. Return None if the table does not have it."""
        number = re.search(r"(?<=\.)\d+(?=\.)", name)
        layer = number[0] if number else "#"
        for row in self.tensors:
            old = getattr(row, source).replace("@", self.prefix).replace("#", layer)
            new = getattr(row, target).replace("@", self.prefix).replace("#", layer)
            if name == old or (old.endswith(".") and name.startswith(old)):
                return new + name.removeprefix(old)
        return None


WAV2VEC2 = Family(
    model_type="wav2vec2",
    fairseq_name="wav2vec2",
    prefix="wav2vec2.",
    classes=Classes("Wav2Vec2Model", "Wav2Vec2ForCTC", "Wav2Vec2ForPreTraining"),
    tensors=TENSORS,
    settings=SETTINGS,
    fixed={
        "adapter_attn_dim": (None, "MMS adapters"),
        "add_adapter": (False, "an adapter after the transformer"),
        "feat_extract_activation": ("gelu", "another activation in its convolutions"),
        "layer_norm_eps": (NORM_EPS, "another epsilon in its norms"),
    },
)
FAMILIES = [WAV2VEC2]  # the most general comes last


def family_of(model: EncoderConfig) -> Family:
    """Return the first family whose options this encoder has."""
    return next(x for x in FAMILIES if all(getattr(model, key) == value for key, value in x.options.items()))
