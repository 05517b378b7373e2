"""The arithmetic of one clip's forward and backward pass, for the log's `mfu`."""

from speechpt.config.schema import EncoderConfig


def training_flops(model: EncoderConfig, samples: int, masked: int) -> float:
    """Two for each multiply-add in the model's matmuls and convolutions, and twice that again for the gradients."""
    frames = model.geometry.frames(samples)
    candidates = frames if model.negatives_from_everywhere else masked
    targets = (
        model.latent_vars * (model.feature_dim * model.latent_groups + model.code_dim)
        + model.code_dim * model.target_dim
    )
    contrast = (model.encoder_embed_dim + model.num_negatives + 1) * model.target_dim
    return encoder_flops(model, samples, frozen=False) + 6.0 * (candidates * targets + masked * contrast)


def encoder_flops(model: EncoderConfig, samples: int, frozen: bool) -> float:
    """All that counts in fine-tuning: a head of letters adds under a thousandth to Base."""
    convolutions, frames, channels = 0, samples, 1
    for layer in model.conv_layers:
        frames = max(0, (frames - layer.kernel) // layer.stride + 1)
        convolutions += frames * channels * layer.kernel * layer.channels
        channels = layer.channels

    width = model.encoder_embed_dim
    projection = channels * width if channels != width else 0
    position = width * (width // model.conv_pos_groups) * model.conv_pos
    transformer = model.encoder_layers * (4 * width + 2 * model.encoder_ffn_embed_dim + 2 * frames) * width
    rest = frames * (projection + position + transformer)
    if frozen:
        return 2.0 * (rest + convolutions)
    return 6.0 * rest + (6.0 if model.feature_grad_mult > 0 else 2.0) * convolutions
