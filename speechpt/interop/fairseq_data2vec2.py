"""The settings and tensors of fairseq's data2vec 2.0 files, which are laid out unlike its other models'."""

import re
from functools import partial
from typing import Any

from torch import Tensor

from speechpt.interop.families import DATA2VEC2, DATA2VEC2_WITHOUT_ALIBI, Family
from speechpt.interop.pretrained import unsupported
from speechpt.interop.tensor_files import Stored
from speechpt.model.layers import NORM_EPS

# By fairseq's key: its default, the one value that we support, and the feature that any other value turns on.
_FIXED = {
    "layer_norm_first": (False, False, "pre-norm layers"),
    "norm_eps": (1e-6, NORM_EPS, "another epsilon in its norms"),
    "norm_affine": (True, True, "norms without weights"),
    "extractor_mode": ("layer_norm", "layer_norm", "a group norm in its convolutions"),
    "conv_pos_pre_ln": (False, False, "a norm before its positional convolutions"),
    "num_extra_tokens": (0, 0, "extra tokens"),
    "learned_alibi": (False, False, "learned ALiBi slopes"),
    "learned_alibi_scale_per_layer": (False, False, "an ALiBi scale for each layer"),
    "decoder_residual": (True, True, "a decoder without residuals"),
    "add_positions_masked": (False, False, "positions added in its decoder"),
    "add_positions_all": (False, False, "positions added in its decoder"),
}
_CONVOLUTIONS = "[(512, 10, 5)] + [(512, 3, 2)] * 4 + [(512, 2, 2)] * 2"


def architecture(
    source: str, model: dict[str, Any], audio: dict[str, Any], decoder: dict[str, Any]
) -> tuple[Family, dict[str, Any], int]:
    """Return the family, our `model` keys, and the number of layers that fairseq calls the prenet."""
    if model.get("supported_modality") not in (None, "AUDIO"):
        raise unsupported(source, f"a model of another modality ({model['supported_modality']})")
    given = decoder | audio | model
    for key, (default, supported, meaning) in _FIXED.items():
        if given.get(key, default) != supported:
            raise unsupported(source, f"{meaning} ({key}={given.get(key, default)})")
    family = DATA2VEC2 if audio.get("use_alibi_encoder") else DATA2VEC2_WITHOUT_ALIBI
    width, heads, prenet = model.get("embed_dim", 768), model.get("num_heads", 12), audio.get("prenet_depth", 4)
    if audio.get("use_alibi_encoder") and audio.get("num_alibi_heads") not in (None, heads, "${model.num_heads}"):
        raise unsupported(source, "ALiBi in only some of its heads")
    keys = {
        "conv_feature_layers": audio.get("feature_encoder_spec", _CONVOLUTIONS),
        "always_project": True,
        "encoder_layers": prenet + model.get("depth", 8),
        "encoder_embed_dim": width,
        "encoder_ffn_embed_dim": int(width * model.get("mlp_ratio", 4)),
        "encoder_attention_heads": heads,
        "conv_pos": audio.get("conv_pos_width", 95),
        "conv_pos_groups": audio.get("conv_pos_groups", 16),
        "pos_conv_depth": audio.get("conv_pos_depth", 5),
    }
    # These do not shape the encoder, but the file's own loss depends on them.
    for key in ("decoder_layers", "decoder_dim", "decoder_kernel", "decoder_groups", "average_top_k_layers"):
        if key in given:
            keys[key] = given[key]
    return family, family.options | keys, prenet


def respelled(stored: dict[str, Stored], prenet: int, heads: int) -> dict[str, Stored]:
    """Spell the tensors as the family's table does: one list of layers, stages from 0, and three matrices for qkv."""
    tensors = {}
    for name, tensor in stored.items():
        name = name.replace("modality_encoders.AUDIO.", "")
        name = re.sub(r"(?:^|(?<=^_ema\.))blocks\.(\d+)", lambda x: f"blocks.{int(x[1]) + prenet}", name)
        name = name.replace("context_encoder.blocks.", "blocks.")
        name = re.sub(r"(?<=relative_positional_encoder\.)\d+", lambda x: str(int(x[0]) - 1), name)
        if name.startswith(("_ema.local_encoder.", "_ema.project_features.", "_ema.decoder.")):
            continue  # the teacher reads the student's features
        if ".qkv." in name:
            shape = (tensor.shape[0] // 3, *tensor.shape[1:])
            for index, part in enumerate("qkv"):
                tensors[name.replace(".qkv.", f".{part}.")] = Stored(shape, partial(_third, tensor, index))
        elif name.endswith("alibi_scale"):
            tensors[name] = Stored((heads,), partial(_for_each_head, tensor, heads))
        else:
            tensors[name] = tensor
    return tensors


def _third(tensor: Stored, index: int) -> Tensor:
    return tensor.read().chunk(3)[index]


def _for_each_head(scale: Stored, heads: int) -> Tensor:
    return scale.read().flatten().expand(heads)
