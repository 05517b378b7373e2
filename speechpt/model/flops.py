"""The arithmetic of one clip's forward and backward pass, for the log's `mfu`."""

from speechpt.config.encoder import EncoderConfig


def encoder_flops(model: EncoderConfig, samples: int, frozen: bool = False) -> float:
    """Count two for each multiply-add in the matmuls and convolutions, and twice that again for the gradients."""
    convolutions = 0
    frames, channels = samples, 1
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
