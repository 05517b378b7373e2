"""The published encoders that we read and write, and all their foreign names. Shapes are the same everywhere."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeVar

from speechpt.config.encoder import EncoderConfig
from speechpt.model.layers import NORM_EPS

Format = Literal["ours", "transformers", "fairseq"]
T = TypeVar("T")


class Name(NamedTuple):
    """One name in each format. `#` is a layer's number, and a final dot is followed by `weight` or `bias`."""

    ours: str
    transformers: str  # `@` stands for the family's prefix
    fairseq: str  # for Omnilingual, fairseq2's. In either column, "" means that there is no such tensor.


def _within(parent: Name, *children: tuple[str, str, str]) -> list[Name]:
    return [Name(*(start + end for start, end in zip(parent, child, strict=True))) for child in children]


def _layer(fairseq: str, *children: str) -> list[Name]:
    """Return a transformer layer's names. `children` are fairseq's, in the order of `_LAYER`."""
    parent = Name("encoder.transformer.layers.#.", "@encoder.layers.#.", fairseq)
    return _within(
        parent, *((*ours_and_theirs, child) for ours_and_theirs, child in zip(_LAYER, children, strict=True))
    )


_LAYER = [
    ("attention.query.", "attention.q_proj."),
    ("attention.key.", "attention.k_proj."),
    ("attention.value.", "attention.v_proj."),
    ("attention.output.", "attention.out_proj."),
    ("attention_norm.", "layer_norm."),
    ("fc1.", "feed_forward.intermediate_dense."),
    ("fc2.", "feed_forward.output_dense."),
    ("output_norm.", "final_layer_norm."),
]
_QKV = ("self_attn.q_proj.", "self_attn.k_proj.", "self_attn.v_proj.")
_BLOCK = "encoder.feature_encoder.blocks.#."

_ENCODER = [
    *_within(
        Name(_BLOCK, "@feature_extractor.conv_layers.#.", "feature_extractor.conv_layers.#."),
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
    *_layer(
        "encoder.layers.#.", *_QKV, "self_attn.out_proj.", "self_attn_layer_norm.", "fc1.", "fc2.", "final_layer_norm."
    ),
    Name("head.", "lm_head.", "w2v_encoder.proj."),
]
_WAV2VEC2 = [
    *_ENCODER,
    Name("encoder.transformer.layers.#.adapter.norm.", "@encoder.layers.#.adapter_layer.norm.", ""),
    Name("encoder.transformer.layers.#.adapter.down.", "@encoder.layers.#.adapter_layer.linear_1.", ""),
    Name("encoder.transformer.layers.#.adapter.up.", "@encoder.layers.#.adapter_layer.linear_2.", ""),
    Name("quantizer.codebook", "quantizer.codevectors", "quantizer.vars"),
    Name("quantizer.projection.", "quantizer.weight_proj.", "quantizer.weight_proj."),
    Name("project_codes.", "project_q.", "project_q."),
    Name("project_context.", "project_hid.", "final_proj."),
]
_WAVLM = [
    *_ENCODER,
    Name("encoder.transformer.distance_bias.weight", "@encoder.layers.0.attention.rel_attn_embed.weight", ""),
    Name("encoder.transformer.layers.#.attention.gate.linear.", "@encoder.layers.#.attention.gru_rel_pos_linear.", ""),
    Name("encoder.transformer.layers.#.attention.gate.scale", "@encoder.layers.#.attention.gru_rel_pos_const", ""),
]
_DATA2VEC = [  # fairseq's names are data2vec 2.0's, as `fairseq_data2vec2.py` respells them
    *_within(
        Name(_BLOCK, "@feature_extractor.conv_layers.#.", "local_encoder.conv_layers.#."),
        ("conv.", "conv.", "0."),
        ("norm.", "layer_norm.", "2."),
    ),
    Name("encoder.feature_norm.", "@feature_projection.layer_norm.", "project_features.1."),
    Name("encoder.projection.", "@feature_projection.projection.", "project_features.2."),
    Name("encoder.mask_embedding", "@masked_spec_embed", ""),
    Name(
        "encoder.transformer.position.#.", "@encoder.pos_conv_embed.layers.#.conv.", "relative_positional_encoder.#.0."
    ),
    Name("encoder.transformer.norm.", "@encoder.layer_norm.", "context_encoder.norm."),
    Name("encoder.transformer.distance_bias.scale", "@encoder.alibi.scale", "alibi_scale"),
    *_layer("blocks.#.", "attn.q.", "attn.k.", "attn.v.", "attn.proj.", "norm1.", "mlp.fc1.", "mlp.fc2.", "norm2."),
    Name("decoder.stages.#.", "", "decoder.blocks.#.0."),
    Name("decoder.projection.", "", "decoder.proj."),
    Name("head.", "lm_head.", "w2v_encoder.proj."),
]
_TEACHER = [
    Name(row.ours.replace("encoder.transformer.", "teacher."), "", f"_ema.{row.fairseq}")
    for row in _DATA2VEC
    if row.ours.startswith("encoder.transformer.")
]
_OMNILINGUAL = [
    *_within(
        Name(_BLOCK, "@subsampling.conv_layers.#.", "encoder_frontend.feature_extractor.layers.#."),
        ("conv.", "conv.", "conv."),
        ("norm.", "layer_norm.", "layer_norm."),
    ),
    Name("encoder.feature_norm.", "@subsampling.layer_norm.", "encoder_frontend.post_extract_layer_norm."),
    Name("encoder.projection.", "@subsampling.projection.", "encoder_frontend.model_dim_proj."),
    Name("encoder.mask_embedding", "", "masker.temporal_mask_embed"),
    Name("encoder.transformer.position.", "@encode_positions.conv.", "encoder_frontend.pos_encoder.conv."),
    Name("encoder.transformer.norm.", "@layer_norm.", "encoder.layer_norm."),
    *(
        row._replace(transformers=row.transformers.replace("@encoder.", "@"))
        for row in _layer(
            "encoder.layers.#.",
            *_QKV,
            "self_attn.output_proj.",
            "self_attn_layer_norm.",
            "ffn.inner_proj.",
            "ffn.output_proj.",
            "ffn_layer_norm.",
        )
    ),
    Name("quantizer.codebook", "", "quantizer.entries"),
    Name("quantizer.projection.", "", "quantizer.entry_proj."),
    Name("project_codes.", "", "final_target_proj."),
    Name("project_context.", "", "final_proj."),
    Name("head.", "ctc_head.", "ctc_head."),  # `final_proj` too, in a file that has no quantizer
]


def _feed_forward(ours: str, theirs: str) -> list[tuple[str, str, str]]:
    names = {"norm.": "_layer_norm.", "fc1.": ".intermediate_dense.", "fc2.": ".output_dense."}
    return [(f"{ours}.{name}", theirs + other, "") for name, other in names.items()]


_BERT_ATTENTION = [
    (f"attention.{ours}.", f"self_attn.linear_{theirs}.", "")
    for ours, theirs in {"query": "q", "key": "k", "value": "v", "output": "out"}.items()
]
_W2V_BERT = [
    Name("encoder.feature_norm.", "@feature_projection.layer_norm.", ""),
    Name("encoder.projection.", "@feature_projection.projection.", ""),
    Name("encoder.mask_embedding", "@masked_spec_embed", ""),
    *_within(
        Name("encoder.transformer.layers.#.", "@encoder.layers.#.", ""),
        *_feed_forward("first", "ffn1"),
        ("attention_norm.", "self_attn_layer_norm.", ""),
        *_BERT_ATTENTION,
        ("attention.distances.", "self_attn.distance_embedding.", ""),
        ("convolution.norm.", "conv_module.layer_norm.", ""),
        ("convolution.expand.", "conv_module.pointwise_conv1.", ""),
        ("convolution.depthwise.", "conv_module.depthwise_conv.", ""),
        ("convolution.depthwise_norm.", "conv_module.depthwise_layer_norm.", ""),
        ("convolution.project.", "conv_module.pointwise_conv2.", ""),
        *_feed_forward("second", "ffn2"),
        ("output_norm.", "final_layer_norm.", ""),
    ),
    *_within(
        Name("encoder.output_adapter.", "@adapter.layers.0.", ""),
        ("residual.norm.", "residual_layer_norm.", ""),
        ("residual.conv.", "residual_conv.", ""),
        ("attended.norm.", "self_attn_layer_norm.", ""),
        ("attended.conv.", "self_attn_conv.", ""),
        *_BERT_ATTENTION,
        *_feed_forward("feed_forward", "ffn"),
    ),
    Name("head.", "lm_head.", ""),
]


class Setting(NamedTuple):
    """A key of transformers' config.json."""

    name: str
    default: Any
    values: dict[str, str] = {}  # theirs to ours, where they differ. Of several, the first is written.  # noqa: RUF012


_TANH_GELU = dict.fromkeys(("gelu_new", "gelu_pytorch_tanh"), "gelu_accurate")
_ACTIVATIONS = {"gelu": "gelu", "gelu_python": "gelu", **_TANH_GELU, "swish": "swish", "silu": "swish"}
_SIZES = {  # by our key
    "conv_bias": Setting("conv_bias", False),
    "encoder_layers": Setting("num_hidden_layers", 12),
    "encoder_embed_dim": Setting("hidden_size", 768),
    "encoder_ffn_embed_dim": Setting("intermediate_size", 3072),
    "encoder_attention_heads": Setting("num_attention_heads", 12),
    "activation_fn": Setting("hidden_act", "gelu", _ACTIVATIONS),
    "conv_pos": Setting("num_conv_pos_embeddings", 128),
    "conv_pos_groups": Setting("num_conv_pos_embedding_groups", 16),
}
_STYLE = {
    "extractor_mode": Setting("feat_extract_norm", "group", {"group": "default", "layer": "layer_norm"}),
    "layer_norm_first": Setting("do_stable_layer_norm", False),
}
_QUANTIZER = {
    "final_dim": Setting("proj_codevector_dim", 256),
    "latent_dim": Setting("codevector_dim", 256),
    "latent_vars": Setting("num_codevectors_per_group", 320),
    "latent_groups": Setting("num_codevector_groups", 2),
}
_STACK = {  # `conv_pos` is one stage's kernel in transformers, and the sum over the stages here
    "conv_pos": Setting("conv_pos_kernel_size", 19),
    "pos_conv_depth": Setting("num_conv_pos_embeddings", 5),
}
_DECODER = {
    f"decoder_{name}": Setting(f"speechpt_decoder_{name}", default)
    for name, default in {"layers": 4, "dim": 384, "kernel": 7, "groups": 16}.items()
}
_LARGE_SIZES = {
    "conv_bias": True,
    "encoder_layers": 24,
    "encoder_embed_dim": 1024,
    "encoder_ffn_embed_dim": 4096,
    "encoder_attention_heads": 16,
}
_FIXED: dict[str, tuple[Any, str]] = {
    "add_adapter": (False, "an adapter after the transformer"),
    "feat_extract_activation": ("gelu", "another activation in its convolutions"),
    "layer_norm_eps": (NORM_EPS, "another epsilon in its norms"),
}
_NO_ADAPTERS = {"adapter_attn_dim": (None, "adapters in another family than MMS's")}
_POST_NORM = {"extractor_mode": "layer_norm", "layer_norm_first": False}

ALIBI_MODULE = "modeling_data2vec2"  # is written beside the weights
# A stock class would ignore ALiBi and be silently wrong. It fails on this activation, and shows it in its error.
ALIBI_GUARD = "this data2vec 2.0 model has ALiBi: open it with an Auto class and trust_remote_code=True"


class Classes(NamedTuple):
    """transformers' class for each kind of model."""

    encoder: str
    ctc: str
    pretraining: str = ""


@dataclass(frozen=True)
class Family:
    options: dict[str, Any]  # our `model` keys that set this family's encoder apart
    model_type: str  # in transformers' config.json
    prefix: str  # of the encoder's tensors in transformers
    classes: Classes
    tensors: list[Name]
    settings: dict[str, Setting]
    fixed: dict[str, tuple[Any, str]]  # by transformers' key: the value we support, and what another turns on
    written: dict[str, Any] = field(default_factory=dict)  # more keys of config.json
    fairseq_names: tuple[str, ...] = ()  # `model._name` in fairseq's files: pretrained, and fine-tuned
    # If set, the encoder is a model of this type on its own: with no prefix, and in `audio_config` under a head.
    encoder_type: str = ""

    def rename(self, name: str, source: Format, target: Format) -> str | None:
        """Translate a tensor's name. Return None if the table does not have it."""
        number = re.search(r"(?<=\.)\d+(?=\.)", name)
        layer = number[0] if number else "#"
        for row in self.tensors:
            old = getattr(row, source).replace("@", self.prefix).replace("#", layer)
            new = getattr(row, target).replace("@", self.prefix).replace("#", layer)
            if new and (name == old or (old.endswith(".") and name.startswith(old))):
                return new + name.removeprefix(old)
        return None

    def with_prefix(self, stored: dict[str, T]) -> dict[str, T]:
        """Spell the tensors of a transformers file as the table does. Those of a bare encoder have no prefix."""
        if any(name.startswith(self.prefix) for name in stored):
            return stored
        return {self.prefix + name: tensor for name, tensor in stored.items()}


WAV2VEC2 = Family(
    options={"family": "wav2vec2"},
    model_type="wav2vec2",
    prefix="wav2vec2.",
    classes=Classes("Wav2Vec2Model", "Wav2Vec2ForCTC", "Wav2Vec2ForPreTraining"),
    tensors=_WAV2VEC2,
    settings=_SIZES | _STYLE | _QUANTIZER | {"adapter_dim": Setting("adapter_attn_dim", None)},
    fixed=_FIXED,
    fairseq_names=("wav2vec2", "wav2vec_ctc"),
)
HUBERT = Family(
    options={"family": "hubert"},
    model_type="hubert",
    prefix="hubert.",
    classes=Classes("HubertModel", "HubertForCTC"),
    tensors=_ENCODER,
    settings=_SIZES | _STYLE,
    fixed={
        **_FIXED,
        **_NO_ADAPTERS,
        "feat_proj_layer_norm": (True, "no norm before its projection"),
        "conv_pos_batch_norm": (False, "a batch norm before its positional convolution"),
    },
    fairseq_names=("hubert", "hubert_ctc"),
)
WAVLM = Family(
    options={"family": "wavlm"},
    model_type="wavlm",
    prefix="wavlm.",
    classes=Classes("WavLMModel", "WavLMForCTC"),
    tensors=_WAVLM,
    settings={
        **_SIZES,
        **_STYLE,
        "relative_buckets": Setting("num_buckets", 320),
        "relative_max_distance": Setting("max_bucket_distance", 800),
    },
    fixed=_FIXED,
)
DATA2VEC = Family(
    options={"family": "data2vec", **_POST_NORM},
    model_type="data2vec-audio",
    prefix="data2vec_audio.",
    classes=Classes("Data2VecAudioModel", "Data2VecAudioForCTC"),
    tensors=_DATA2VEC,
    settings=_SIZES | _STACK,
    fixed=_FIXED,
)
DATA2VEC2_WITHOUT_ALIBI = replace(
    DATA2VEC,
    options={"family": "data2vec2", "alibi": False, **_POST_NORM},
    tensors=_DATA2VEC + _TEACHER,
    settings=_SIZES | _STACK | _DECODER,
    written={"speechpt_family": "data2vec2"},
)
DATA2VEC2 = replace(
    DATA2VEC2_WITHOUT_ALIBI,
    options={"family": "data2vec2", "alibi": True, **_POST_NORM},
    model_type="data2vec2-audio",
    classes=Classes("Data2Vec2AudioModel", "Data2Vec2AudioForCTC"),
    fixed=_FIXED | {"feat_extract_activation": (ALIBI_GUARD, "another activation in its convolutions")},
    written={
        "feat_extract_activation": ALIBI_GUARD,
        "auto_map": {
            "AutoConfig": f"{ALIBI_MODULE}.Data2Vec2AudioConfig",
            "AutoModel": f"{ALIBI_MODULE}.Data2Vec2AudioModel",
            "AutoModelForCTC": f"{ALIBI_MODULE}.Data2Vec2AudioForCTC",
        },
    },
)
OMNILINGUAL = Family(
    options={"family": "omnilingual", "extractor_mode": "layer_norm", "layer_norm_first": True},
    model_type="omniasr_ctc",
    prefix="model.audio_tower.",
    classes=Classes("OmniASRAudioModel", "OmniASRForCTC"),
    tensors=_OMNILINGUAL,
    settings={key: x._replace(default=_LARGE_SIZES.get(key, x.default)) for key, x in _SIZES.items()},
    fixed=_FIXED,
    encoder_type="omniasr_audio",
)
W2V_BERT = Family(
    options={"family": "w2v_bert"},
    model_type="wav2vec2-bert",
    prefix="wav2vec2_bert.",
    classes=Classes("Wav2Vec2BertModel", "Wav2Vec2BertForCTC"),
    tensors=_W2V_BERT,
    settings={
        **{key: _SIZES[key]._replace(default=x) for key, x in _LARGE_SIZES.items() if key.startswith("encoder_")},
        "activation_fn": Setting("hidden_act", "swish", _ACTIVATIONS),
        "depthwise_kernel": Setting("conv_depthwise_kernel_size", 31),
        "relative_left": Setting("left_max_position_embeddings", 64),
        "relative_right": Setting("right_max_position_embeddings", 8),
        "output_adapter": Setting("add_adapter", False),
    },
    fixed={
        "layer_norm_eps": _FIXED["layer_norm_eps"],
        "feature_projection_input_dim": (160, "other features than pairs of 80 mel bands"),
        "position_embeddings_type": ("relative_key", "another kind of positions"),
        "use_intermediate_ffn_before_adapter": (False, "a feed-forward network before its adapter"),
        "num_adapter_layers": (1, "another number of adapter layers than one"),
        "adapter_kernel_size": (3, "another kernel in its adapter"),
        "adapter_stride": (2, "another stride in its adapter"),
        "adapter_act": ("relu", "another activation in its adapter"),
    },
)
# Of two rows with one model type, the one with `written` keys comes first.
FAMILIES = [WAV2VEC2, HUBERT, WAVLM, DATA2VEC2, DATA2VEC2_WITHOUT_ALIBI, DATA2VEC, OMNILINGUAL, W2V_BERT]


def family_of(model: EncoderConfig) -> Family:
    """Return the row whose options this encoder has."""
    return next(x for x in FAMILIES if all(getattr(model, key) == value for key, value in x.options.items()))
