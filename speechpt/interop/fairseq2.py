"""Read Omnilingual's `.pt` files, which fairseq2 wrote.

They hold tensors and no settings. What the shapes do not show is the same in all of Omnilingual's models: 16 heads,
pre-norm layers, normalised audio, and wav2vec 2.0's strides.
"""

import re
from typing import Any

from speechpt.errors import UserError
from speechpt.interop.families import OMNILINGUAL
from speechpt.interop.pretrained import HEAD, Pretrained, foreign_model, unsupported
from speechpt.interop.safe_pickle import TorchFile
from speechpt.interop.tensor_files import LocalFile, Stored
from speechpt.interop.tokenizers import space_in
from speechpt.model.positions import normed_weight
from speechpt.text.vocabulary import Vocabulary, from_tokens
from speechpt.util.extras import import_extra
from speechpt.util.paths import Place

HEADS = 16
STRIDES = (5, 2, 2, 2, 2, 2, 2)
_FRONTEND = "encoder_frontend."
_POSITIONS = f"{_FRONTEND}pos_encoder.conv."


def wrote(content: Any) -> bool:
    """Return whether what a torch file holds is a speech encoder of fairseq2's."""
    return any(str(name).removeprefix("module.").startswith(_FRONTEND) for name in _state(content))


def read(saved: TorchFile, file: Place) -> Pretrained:
    source = str(file)
    stored = {name.removeprefix("module."): x for name, x in saved.tensors(_state(saved.content)).items()}
    stored.pop("quantizer.num_updates", None)
    if f"{_FRONTEND}layer_norm.weight" in stored or any(".group_norm." in name for name in stored):
        raise unsupported(source, "a model of fairseq2's in another style than Omnilingual's")
    if any(name.startswith("llama_decoder.") for name in stored):
        raise unsupported(source, "a language model as its decoder (Omnilingual's LLM; take its CTC or W2V model)")
    if "quantizer.entries" not in stored:
        stored = {re.sub(r"^final_proj\.", "ctc_head.", name): tensor for name, tensor in stored.items()}
    if f"{_POSITIONS}weight_v" in stored:  # transformers' class has no weight norm
        gain, direction = stored.pop(f"{_POSITIONS}weight_g"), stored.pop(f"{_POSITIONS}weight_v")
        folded = Stored(direction.shape, lambda: normed_weight(gain.read().float(), direction.read().float()))
        stored[f"{_POSITIONS}weight"] = folded
    try:
        architecture = _architecture(stored)
    except KeyError as error:
        raise UserError(f"{source} lacks {error.args[0]}. Fetch it again, or check that it is Omnilingual's.") from None
    model = foreign_model(source, stored, OMNILINGUAL, "fairseq", architecture, normalize=True)
    if model.has(HEAD):
        model.vocabulary = _vocabulary_in(file.parent, model.symbols)
    return model


def _state(content: Any) -> dict[str, Any]:
    state = content.get("model", content) if isinstance(content, dict) else None
    return state if isinstance(state, dict) else {}


def _architecture(stored: dict[str, Stored]) -> dict[str, Any]:
    convolutions = [stored[f"{_FRONTEND}feature_extractor.layers.{n}.conv.weight"].shape for n in range(len(STRIDES))]
    width, group_width, kernel = stored[f"{_POSITIONS}weight"].shape
    keys = OMNILINGUAL.options | {
        "conv_feature_layers": [(x[0], x[2], stride) for x, stride in zip(convolutions, STRIDES, strict=True)],
        "conv_bias": f"{_FRONTEND}feature_extractor.layers.0.conv.bias" in stored,
        "always_project": f"{_FRONTEND}model_dim_proj.weight" in stored,
        "encoder_layers": sum(name.endswith(".ffn.inner_proj.weight") for name in stored),
        "encoder_embed_dim": width,
        "encoder_ffn_embed_dim": stored["encoder.layers.0.ffn.inner_proj.weight"].shape[0],
        "encoder_attention_heads": HEADS,
        "conv_pos": kernel,
        "conv_pos_groups": width // group_width,
    }
    if "quantizer.entries" in stored:
        _, entries, entry_width = stored["quantizer.entries"].shape
        final_dim, latent_dim = stored["final_target_proj.weight"].shape
        groups = latent_dim // entry_width
        keys |= {
            "final_dim": final_dim,
            "latent_dim": latent_dim,
            "latent_groups": groups,
            "latent_vars": entries // groups,
        }
    return keys


def _vocabulary_in(folder: Place, size: int) -> Vocabulary | None:
    """Read the SentencePiece file in this folder that has `size` symbols. Its first one is the blank."""
    for name in folder.names():
        if name.endswith(".model"):
            sentencepiece = import_extra("sentencepiece", "omnilingual", f"reading {folder / name}")
            local = LocalFile(folder / name)
            try:
                pieces = sentencepiece.SentencePieceProcessor(model_file=local.path)
            except RuntimeError:
                raise UserError(f"{folder / name} is not a SentencePiece file. Fetch it again, or move it.") from None
            if len(pieces) == size:
                ids = {pieces.id_to_piece(index): index for index in range(size)}
                return from_tokens(ids, size, 0, space_in(ids, str(folder / name)), spaced=False)
    return None
