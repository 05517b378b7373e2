"""The contents of a folder that transformers' `Wav2Vec2ForPreTraining` or `Wav2Vec2ForCTC` opens."""

from typing import Any

import torch
from torch import Tensor

from speechpt.audio.reading import NORMALIZE_EPS
from speechpt.interop.families import transformers_name
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import Config, EncoderConfig
from speechpt.text.vocabulary import WORD_END, Vocabulary

_ACTIVATIONS = {"gelu_accurate": "gelu_new", "gelu_fast": "gelu_new"}


def weights(ours: dict[str, Tensor], model: EncoderConfig) -> dict[str, Tensor]:
    if not model.has_projection:  # transformers always has one
        width = model.encoder_embed_dim
        ours = ours | {"encoder.projection.weight": torch.eye(width), "encoder.projection.bias": torch.zeros(width)}
    return {transformers_name(name): tensor for name, tensor in ours.items()}


def model_config(config: Config) -> dict[str, Any]:
    model = config.model
    channels, kernels, strides = zip(*model.conv_layers, strict=True)
    return {
        "architectures": ["Wav2Vec2ForPreTraining"],
        "model_type": "wav2vec2",
        "conv_dim": channels,
        "conv_kernel": kernels,
        "conv_stride": strides,
        "conv_bias": model.conv_bias,
        "feat_extract_norm": "layer" if model.extractor_mode == "layer_norm" else "group",
        "feat_extract_activation": "gelu",
        "hidden_size": model.encoder_embed_dim,
        "intermediate_size": model.encoder_ffn_embed_dim,
        "num_hidden_layers": model.encoder_layers,
        "num_attention_heads": model.encoder_attention_heads,
        "hidden_act": _ACTIVATIONS.get(model.activation_fn, model.activation_fn),
        "do_stable_layer_norm": model.layer_norm_first,
        "num_conv_pos_embeddings": model.conv_pos,
        "num_conv_pos_embedding_groups": model.conv_pos_groups,
        "hidden_dropout": model.dropout,
        "attention_dropout": model.attention_dropout,
        "activation_dropout": model.activation_dropout,
        "feat_proj_dropout": model.dropout_input,
        "feat_quantizer_dropout": model.dropout_features,
        "layerdrop": model.encoder_layerdrop,
        "mask_time_prob": model.mask_prob,
        "mask_time_length": model.mask_length,
        "mask_feature_prob": model.mask_channel_prob,
        "mask_feature_length": model.mask_channel_length,
        "num_codevector_groups": model.latent_groups,
        "num_codevectors_per_group": model.latent_vars,
        "codevector_dim": model.code_dim,
        "proj_codevector_dim": model.target_dim,
        "num_negatives": model.num_negatives,
        "contrastive_logits_temperature": model.logit_temp,
        "diversity_loss_weight": config.criterion.loss_weights[0],
        "speechpt_identity_projection": not model.has_projection,
    }


def preprocessor_config(config: Config, normalize_eps: float = NORMALIZE_EPS) -> dict[str, Any]:
    return {
        "feature_extractor_type": "Wav2Vec2FeatureExtractor",
        "feature_size": 1,
        "sampling_rate": SAMPLE_RATE,
        "padding_side": "right",
        "padding_value": 0.0,
        "do_normalize": config.task.normalize,
        "return_attention_mask": config.model.extractor_mode == "layer_norm",
        "speechpt_normalize_eps": normalize_eps,
    }


def ctc_files(config: Config, vocabulary: Vocabulary, normalize_eps: float = NORMALIZE_EPS) -> dict[str, Any]:
    """By file name, all the JSON that the `automatic-speech-recognition` pipeline needs beside the weights."""
    ids = vocabulary.ids
    # A special token that the vocabulary lacks would be added to it, with an id that the head does not have.
    start, end = (symbol if symbol in ids else None for symbol in ("<s>", "</s>"))
    head = {
        "architectures": ["Wav2Vec2ForCTC"],
        "vocab_size": len(vocabulary),
        "pad_token_id": vocabulary.blank,
        "bos_token_id": ids.get("<s>"),
        "eos_token_id": ids.get("</s>"),
        "final_dropout": config.model.final_dropout,
        "ctc_loss_reduction": "sum",
        "ctc_zero_infinity": True,
    }
    tokenizer = {
        "tokenizer_class": "Wav2Vec2CTCTokenizer",
        "processor_class": "Wav2Vec2Processor",
        "pad_token": vocabulary.symbols[vocabulary.blank],
        "bos_token": start,
        "eos_token": end,
        "unk_token": "<unk>" if vocabulary.unknown is None else vocabulary.symbols[vocabulary.unknown],
        "word_delimiter_token": WORD_END,
        "do_lower_case": False,
        "clean_up_tokenization_spaces": False,
    }
    return {
        "vocab.json": ids,
        "tokenizer_config.json": tokenizer,
        "preprocessor_config.json": preprocessor_config(config, normalize_eps),
        "config.json": model_config(config) | head,
    }
