"""Our tensor names against those of transformers and fairseq. Shapes are the same in all three."""

from collections.abc import Collection

# Ours, transformers', fairseq's. `#` is a layer's number; a name that ends in a dot goes on with `weight` or `bias`.
_LAYER = ("encoder.transformer.layers.#.", "wav2vec2.encoder.layers.#.", "encoder.layers.#.")
_BLOCK = (
    "encoder.feature_encoder.blocks.#.",
    "wav2vec2.feature_extractor.conv_layers.#.",
    "feature_extractor.conv_layers.#.",
)
_POSITION = ("encoder.transformer.position.", "wav2vec2.encoder.pos_conv_embed.conv.", "encoder.pos_conv.0.")
_TOP = ("", "", "")
_NAMES = [
    (_BLOCK, ("conv.", "conv.", "0.")),
    (_BLOCK, ("norm.", "layer_norm.", "2.")),
    (_TOP, ("encoder.feature_norm.", "wav2vec2.feature_projection.layer_norm.", "layer_norm.")),
    (_TOP, ("encoder.projection.", "wav2vec2.feature_projection.projection.", "post_extract_proj.")),
    (_TOP, ("encoder.mask_embedding", "wav2vec2.masked_spec_embed", "mask_emb")),
    (_POSITION, ("gain", "weight_g", "weight_g")),
    (_POSITION, ("direction", "weight_v", "weight_v")),
    (_POSITION, ("bias", "bias", "bias")),
    (_TOP, ("encoder.transformer.norm.", "wav2vec2.encoder.layer_norm.", "encoder.layer_norm.")),
    (_LAYER, ("attention.query.", "attention.q_proj.", "self_attn.q_proj.")),
    (_LAYER, ("attention.key.", "attention.k_proj.", "self_attn.k_proj.")),
    (_LAYER, ("attention.value.", "attention.v_proj.", "self_attn.v_proj.")),
    (_LAYER, ("attention.output.", "attention.out_proj.", "self_attn.out_proj.")),
    (_LAYER, ("attention_norm.", "layer_norm.", "self_attn_layer_norm.")),
    (_LAYER, ("expand.", "feed_forward.intermediate_dense.", "fc1.")),
    (_LAYER, ("contract.", "feed_forward.output_dense.", "fc2.")),
    (_LAYER, ("output_norm.", "final_layer_norm.", "final_layer_norm.")),
    (_TOP, ("quantizer.codebook", "quantizer.codevectors", "quantizer.vars")),
    (_TOP, ("quantizer.projection.", "quantizer.weight_proj.", "quantizer.weight_proj.")),
    (_TOP, ("project_codes.", "project_q.", "project_q.")),
    (_TOP, ("project_context.", "project_hid.", "final_proj.")),
    (_TOP, ("head.", "lm_head.", "w2v_encoder.proj.")),
]
_WEIGHT_NORM = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}
# Of transformers' models for classification and speaker verification.
OTHER_HEADS = ("projector.", "classifier.", "layer_weights", "tdnn.", "feature_extractor.", "objective.")


def transformers_name(ours: str) -> str:
    return _translate(ours, 1)


def fairseq_name(ours: str, extractor_mode: str) -> str:
    name = _translate(ours, 2)
    if extractor_mode == "layer_norm" and ours.startswith("encoder.feature_encoder.") and ".norm." in ours:
        return "{}.1.{}".format(*name.rsplit(".", 1))  # fairseq wraps this norm between two transposes
    return name


def usual_transformers_names(stored: Collection[str]) -> dict[str, str]:
    """By stored name, the spelling that `transformers_name` gives. A bare `Wav2Vec2Model` has no prefix."""
    prefix = "" if any(name.startswith("wav2vec2.") for name in stored) else "wav2vec2."
    names = {name: prefix + name for name in stored}
    for new, old in _WEIGHT_NORM.items():
        names = {name: usual.replace(new, old) for name, usual in names.items()}
    return names


def usual_fairseq_name(stored: str) -> str:
    """The spelling that `fairseq_name` gives. A fine-tuned model wraps the pretrained one."""
    return stored.removeprefix("w2v_encoder.w2v_model.")


def _translate(ours: str, column: int) -> str:
    number = next((part for part in ours.split(".") if part.isdigit()), "")
    for prefixes, names in _NAMES:
        start, replacement = ((prefixes[index] + names[index]).replace("#", number) for index in (0, column))
        if ours.startswith(start):
            return replacement + ours.removeprefix(start)
    raise KeyError(ours)
